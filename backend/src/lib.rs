//! Muslin's transport on the installed libfabric, which is loaded at run time.
//!
//! [`Libfabric`] runs a program on a real provider. `fabric` holds one rank's libfabric objects,
//! and `job` starts the ranks, connects them out of band and watches them. `attached` is one rank
//! under the program's own executor. `overlay` applies a
//! model's rules to the real provider's posts and completions.

#[cfg(target_os = "linux")]
mod attached;
#[doc(hidden)]
pub mod command;
mod error;
#[cfg(target_os = "linux")]
mod fabric;
#[cfg(all(test, target_os = "linux"))]
mod fuzz_tests;
#[cfg(target_os = "linux")]
mod job;
#[cfg(not(target_os = "linux"))]
#[path = "unsupported.rs"]
mod job;
#[cfg(all(test, target_os = "linux"))]
mod mock_tests;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod overlay;
mod runner;
mod settings;
mod this_program;

pub use error::LibfabricError;
pub use runner::Libfabric;
