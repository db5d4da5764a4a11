//! The provider that libfabric loads under `muslin exec`, and its protocol with the launcher.
//!
//! It is a thin client: each call becomes a [`protocol::Request`] in the calling thread's mailbox,
//! and the launcher reaches the program's buffers by itself. Preloaded, the same library shows the
//! program virtual time.
//!
//! Symbols are exported only under `--cfg loadable`, so the launcher links this crate for its
//! protocol and keeps the real clock.

#![cfg_attr(not(loadable), allow(dead_code))]

/// Where this crate's source is, for the build script that embeds it.
pub const MANIFEST_DIR: &str = env!("CARGO_MANIFEST_DIR");

#[cfg(target_os = "linux")]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod calls;
#[cfg(target_os = "linux")]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod clock;
#[cfg(target_os = "linux")]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod link;
#[cfg(target_os = "linux")]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod mailbox;
#[cfg(target_os = "linux")]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod os;
#[cfg(target_os = "linux")]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod preload;
#[cfg(target_os = "linux")]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod protocol;
#[cfg(target_os = "linux")]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod stack;
