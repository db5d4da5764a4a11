//! The command, as users run it.

mod bad_input;
mod catalogue;
mod command;
mod completions;
mod conform;
mod diagnostics;
mod drift;
#[cfg(target_os = "linux")]
mod exec;
mod explain;
mod latency;
mod latency_hosts;
mod models;
mod negotiation;
mod random;
mod repro;
mod search;
