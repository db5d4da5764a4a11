//! The small types that every part of the engine uses.

mod fifo;
mod keys;
mod origin;
mod prefetch;

pub use fifo::{Fifo, push_sparingly};
pub use keys::*;
pub use origin::{Origin, Place};
pub use prefetch::prefetch;

/// Virtual time, in picoseconds.
pub type Time = u64;

/// The index of the transmit side in a pair of CQs.
pub const TRANSMIT: usize = 0;
/// The index of the receive side.
pub const RECEIVE: usize = 1;
