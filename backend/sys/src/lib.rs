//! libfabric's ABI as of release 1.17, under libfabric's own names. Its manual is the documentation.
//!
//! Nothing here links to the library, and the crate uses no crate of others', so that a build script can
//! compile it with `rustc`. Later releases only add fields at the ends of these
//! structures, so leave the allocation of an `fi_info` to the loaded library's `fi_dupinfo`.

#![allow(non_camel_case_types, missing_docs)]

#[macro_use]
mod declare;

mod constants;
mod domain;
mod endpoint;
mod fabric;
mod later;
mod nic;
mod queues;
mod wire;

pub use constants::*;
pub use declare::{Constant, Layout};
pub use domain::*;
pub use endpoint::*;
pub use fabric::*;
pub use later::*;
pub use nic::*;
pub use queues::*;

/// Where this crate's source lies, for a build script that compiles it.
pub const MANIFEST_DIR: &str = env!("CARGO_MANIFEST_DIR");

/// The newest API that these declarations describe. The library decides from the requested version
/// how much of a structure to read and write, so never request a newer one. 1.18 changed no
/// structure, and before it efa leaves the RDMA of its older devices switched off.
pub const API_VERSION: u32 = fi_version(1, 18);

/// `FI_VERSION`
pub const fn fi_version(major: u16, minor: u16) -> u32 {
    (major as u32) << 16 | minor as u32
}

/// The layout of every structure declared here, to check against the C headers.
pub fn layouts() -> impl Iterator<Item = &'static Layout> {
    [
        fabric::STRUCTS,
        fabric::TABLES,
        domain::STRUCTS,
        domain::TABLES,
        queues::STRUCTS,
        queues::TABLES,
        endpoint::STRUCTS,
        endpoint::TABLES,
        nic::STRUCTS,
    ]
    .into_iter()
    .flatten()
}
