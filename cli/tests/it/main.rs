//! The command, as users run it.

mod catalogue;
mod command;
#[cfg(target_os = "linux")]
mod exec;
mod models;
mod negotiation;
mod search;
