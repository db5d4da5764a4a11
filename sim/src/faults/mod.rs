//! Faults and delays: which are allowed, which a seed picks, and which struck.
//!
//! The fabric asks a `Chooser` at each moment where something could strike. Every answer is a
//! [`Cause`] that names its moment, so a run can be repeated with any subset of its causes.

mod cause;
mod chooser;
mod kind;
mod spec;
mod weather;

pub use cause::{Cause, Choice, Detail, Journal, Schedule, Step, SwitchPoint, Trigger};
pub(crate) use cause::{Key, Stage};
pub(crate) use chooser::{Chooser, Moment};
pub use kind::Kind;
pub(crate) use kind::rule;
pub use spec::{Fault, FaultError};
pub(crate) use weather::LONGEST_DELAY;
