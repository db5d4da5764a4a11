//! The simulated fabric, as drivers see it: a state machine with no I/O and no clock of its own.
//!
//! Calls go in, ranks to wake come out, and memory is reached through [`Memory`]. A driver runs
//! the ranks that [`Fabric::next_woken`] names, and calls [`Fabric::step`] when there are none.
//! It carries calls and memory, and decides nothing that a provider decides.

mod adapter;
mod calls;
mod report;
mod run;

pub use muslin_models::rules::{Death, Entry};

pub use crate::base::{Place, RegionKey, Time};
pub use crate::diagnose::Unmatched;
pub use crate::endpoint::Roster;
pub use crate::history::Limits;
pub use crate::ledger::{AtomicPost, Post};
pub use crate::memory::{Memory, Protection, Segment};
pub use crate::nic::{Caller, is_adapter_address};
pub use crate::policy::Rulebook;
pub use crate::protocol::opening::QueueAttr;
pub use crate::protocol::registration::RegionAttr;
pub use crate::verbs::Effect as VerbsEffect;
pub use run::Fabric;
