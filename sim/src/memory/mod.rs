//! The ranks' memory: buffers, registered regions and their keys, pinned pages, and the arithmetic of atomics.

pub mod atomics;
mod pins;
mod regions;
mod segments;
mod spares;

pub use pins::{CacheLimits, Loss, LostBy, PAGE, Pins, pages_in};
pub use regions::{AccessError, KEY_NOT_AVAILABLE, Region, Regions, RemoteAccess, WRITABLE};
pub use segments::*;
pub use spares::Spares;
