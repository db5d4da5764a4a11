//! `muslin exec`: runs unmodified libfabric programs on a model.
//!
//! The programs load the provider in `muslin-provider`, which turns each call into a request in
//! shared memory. The launcher serves the requests one at a time from the simulator's fabric, in an
//! order that wall time cannot change, and moves virtual time only when the whole job is at rest.

#![cfg_attr(not(launcher), allow(dead_code))]

mod error;
mod input;
mod launch;
#[cfg(launcher)]
mod linux;
mod run;
mod transcript;

pub use error::Error;
pub use input::Input;
pub use launch::Launch;
