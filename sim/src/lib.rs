//! Muslin's deterministic simulator.
//!
//! It reads no wall clock, OS randomness, address or hash order: a model, a seed and a program
//! decide a run.

mod driver;
#[doc(hidden)]
pub mod fabric;
#[doc(hidden)]
pub mod faults;
mod sim;

pub use faults::{Fault, FaultError};
pub use sim::Sim;
