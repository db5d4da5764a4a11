//! The launcher. Each folder uses only those before it.
//!
//! `tracer` stops and steers threads. `kernel` answers their system calls, and `service` their calls
//! of libfabric. `scheduler` decides who runs and when time moves, and `report` tells how it ended.

#![allow(
    non_upper_case_globals,
    reason = "the names of system calls are the C library's"
)]

mod adapter_files;
mod debugger;
mod kernel;
mod launcher;
mod os;
mod process_settings;
mod procfs;
mod programs;
mod report;
mod run_dir;
mod scheduler;
mod service;
mod stacks;
mod stdin;
mod tracer;
mod units;

pub use launcher::run;
pub use os::locked_memory_limit;
