//! `muslin exec`: runs unmodified libfabric programs on a model or a real provider, from a seed.
//!
//! The launcher traces the job, and lets exactly one of its threads run at a time. It answers every
//! call that can wait or tell the time, so that wall time cannot change the run. On a model, the
//! programs load the provider in `muslin-provider`, whose calls the simulator's fabric serves.

#![cfg_attr(not(launcher), allow(dead_code))]

mod error;
mod input;
mod launch;
#[cfg(launcher)]
mod linux;
mod run;
mod software;
mod transcript;

pub use error::Error;
pub use input::Input;
pub use launch::Launch;

/// The limit on locked memory that a job would inherit, if somebody seems to have chosen it. Linux's
/// defaults, 8 MiB and formerly 64 KiB, would fail most jobs, and no cluster keeps them.
pub fn chosen_locked_limit() -> Option<u64> {
    #[cfg(launcher)]
    return linux::locked_memory_limit().filter(|limit| *limit < 8 << 20 && *limit != 64 << 10);
    #[cfg(not(launcher))]
    None
}
