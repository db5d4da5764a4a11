//! The libfabric objects that ranks open: domains, address vectors, queues, endpoints and listeners.

mod addresses;
mod domains;
mod endpoints;
mod inbox;
mod listeners;
mod matching;
mod queues;
mod records;
mod relinking;
mod tag_queue;

pub use addresses::{AddressVectors, Name, Roster};
pub use domains::{Child, Domains, EndpointList};
pub use endpoints::{Batch, Endpoints, Reason, Refusal};
pub use listeners::{Answer, Listeners};
pub use matching::{TAGGED, queue_of};
pub use queues::{Counter, Queued, Queues};
pub use tag_queue::Position;
