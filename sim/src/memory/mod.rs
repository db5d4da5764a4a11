//! The ranks' memory: buffers, registered regions and their keys, and the arithmetic of atomics.

pub mod atomics;
mod regions;
mod segments;
mod spares;

pub use regions::{AccessError, KEY_NOT_AVAILABLE, Region, Regions, RemoteAccess, WRITABLE};
pub use segments::*;
pub use spares::Spares;
