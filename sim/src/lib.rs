//! Muslin's deterministic simulator.
//!
//! It reads no wall clock, OS randomness, address or hash order: a model, a seed and a program
//! decide a run.

mod driver;
#[doc(hidden)]
pub mod fabric;
mod sim;

pub use sim::Sim;
