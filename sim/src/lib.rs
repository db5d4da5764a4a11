//! Muslin's deterministic simulator.
//!
//! It reads no wall clock, OS randomness, address or hash order: a model, a seed and a program
//! decide a run. Wall time only ends one in which a rank has blocked the thread.

mod driver;
#[doc(hidden)]
pub mod fabric;
#[doc(hidden)]
pub mod faults;
#[doc(hidden)]
pub mod replay;
#[doc(hidden)]
pub mod search;
mod setting;
mod shrink;
mod sim;
mod trace;

pub use faults::{Fault, FaultError};
pub use replay::{Replay, ReplayError, Replayed};
pub use search::SearchSummary;
pub use sim::Sim;
pub use trace::Trace;
