//! The verbs interface, as the calls that the simulated adapter answers.
//!
//! The library in a job makes a [`Call`] of each function of libibverbs, librdmacm and libefa, and the
//! simulator gives a [`Reply`]. Names follow rdma-core, whose manual is the documentation.

#![allow(missing_docs)]

mod attributes;
mod calls;
mod codes;
mod connections;

pub use attributes::*;
pub use calls::*;
pub use codes::*;
pub use connections::*;

/// Where this crate's source is, for the build script that compiles it.
pub const MANIFEST_DIR: &str = env!("CARGO_MANIFEST_DIR");

/// The number of an object. No two objects of a job ever have the same.
pub type Handle = u32;
