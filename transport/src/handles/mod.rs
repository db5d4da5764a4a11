//! What programs hold: owners of a transport's objects, and the futures that poll them.

mod backlog;
mod cq;
mod domain;
mod endpoint;
mod events;
mod job;

mod pending;

mod setup;
mod tickets;

pub use cq::Cq;
pub use domain::{Av, Domain};
pub use endpoint::Endpoint;
pub use events::{Counter, EventQueue, Listener};
pub use job::Job;

pub use pending::{Pending, Submitted};

pub use setup::Setup;
