//! What lies between two endpoints: their connection, the order of their packets, and what waits
//! at either end. It knows nothing of matching or of queues.

mod links;
mod order;
mod packet;
mod sources;
mod watches;

pub use links::{Channels, Link, Stall, State};
pub use packet::{Event, Kind, Packet};
