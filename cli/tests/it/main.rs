//! The command, as users run it.

mod catalogue;
mod command;
mod completions;
mod conform;
mod drift;
#[cfg(target_os = "linux")]
mod exec;
mod hostile;
mod latency;
mod latency_hosts;
mod models;
mod negotiation;
mod random;
mod repro;
mod scrutiny;
mod search;
