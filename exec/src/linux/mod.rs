//! The launcher.
//!
//! `job` is its loop. `census` says when the job is quiescent, `turns` decides who is served and who
//! is parked, `service` answers from the fabric, and `watchdog` ends what cannot go on.

mod attach;
mod caller;
mod census;
mod cutoff;
mod exits;
mod faults;
mod job;
mod os;
mod programs;
mod retries;
mod segment;
mod service;
mod sleepers;
mod spin;
mod stage;
mod stdin;
mod stewardship;
mod streak;
mod task;
mod turns;
mod verdict;
mod watchdog;

pub use job::run;

use crate::Error;

/// Says what the launcher was trying when the system refused.
fn cannot(action: &'static str) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| Error::System { action, cause }
}
