//! What programs hold: owners of a transport's objects, and the futures that poll them.

mod backlog;
mod cq;
mod domain;
mod endpoint;
mod events;
mod job;
mod owner;
mod pending;
mod region;
mod setup;
mod tickets;

pub use cq::Cq;
pub use domain::{Av, Domain};
pub use endpoint::Endpoint;
pub use events::{Counter, EventQueue, Listener};
pub use job::{Gathered, Job};
pub use owner::is_drop;
pub use pending::{Pending, Submitted};
pub use region::{Region, Span};
pub use setup::Setup;
