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
