//! Muslin's deterministic simulator.
//!
//! It reads no wall clock, OS randomness, address or hash order: a model, a seed and a program
//! decide a run. Wall time only ends one in which a rank has blocked the thread.

mod base;
mod channel;
mod diagnose;
mod driver;
mod endpoint;
#[doc(hidden)]
pub mod fabric;
#[doc(hidden)]
pub mod faults;
mod history;
mod ledger;
mod memory;
mod net;
mod nic;
mod parts;
mod policy;
mod protocol;
mod ranks;
#[doc(hidden)]
pub mod replay;
#[doc(hidden)]
pub mod search;
mod setting;
mod shrink;
mod sim;
mod trace;
mod verbs;

pub use faults::{Fault, FaultError};
pub use replay::{Replay, ReplayError, Replayed};
pub use search::SearchSummary;
pub use sim::Sim;
pub use trace::Trace;
