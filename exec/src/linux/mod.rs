//! The launcher.
//!
//! `job` is its main loop. `threads` tells when the job is quiescent, `serve` answers or parks a
//! caller, `service` turns requests into calls on the fabric, and `watchdog` ends a job that makes
//! no progress.

mod attach;
mod backoff;
mod caller;
mod exits;
mod faults;
mod job;
mod limits;
mod os;
mod process_settings;
mod programs;
mod report;
mod retries;
mod run_dir;
mod segment;
mod serve;
mod service;
mod sleepers;
mod spin;
mod stdin;
mod task;
mod threads;
mod turn;
mod watchdog;

pub use job::run;
