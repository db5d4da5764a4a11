//! The backend on real providers.
//!
//! `LD_LIBRARY_PATH` chooses the library. `MUSLIN_TEST_PROVIDER=verbs` puts that provider in place
//! of the software ones in `transfers` and `connections`.

#![cfg(target_os = "linux")]

mod connections;
mod support;
mod transfers;
