//! The library that `muslin exec` loads into programs, and its protocol with the launcher.
//!
//! On a model it is a libfabric provider, and a thin client: each call becomes a
//! [`protocol::Request`], and the launcher reaches the program's buffers by itself. On a real
//! provider it wraps that provider's calls ([`hook`]). On a simulated adapter it is libibverbs. It always reads the virtual
//! clock without a system call, and makes each lock a point at which threads can be switched.
//!
//! Symbols are exported only under `--cfg loadable`, so the launcher links this crate for its
//! protocol and keeps the real clock.

#![cfg_attr(not(loadable), allow(dead_code))]

/// Where this crate's source is, for the build script that embeds it.
pub const MANIFEST_DIR: &str = env!("CARGO_MANIFEST_DIR");

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod adapter_files;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod calls;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod clock;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod hook;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod link;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod locks;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod mailbox;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod mpi;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod os;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod pids;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod preload;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod protocol;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod session;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod stack;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod trap;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod verbs;
