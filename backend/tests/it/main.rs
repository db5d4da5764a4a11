//! The backend on real providers.
//!
//! `LD_LIBRARY_PATH` chooses the library. `MUSLIN_TEST_PROVIDER=verbs` puts that provider in place
//! of the software ones in the tests that run on each.

#![cfg(target_os = "linux")]

mod abi;
mod connections;
mod devices;
mod hosts;
mod jobs;
mod memory;
mod misuse;
mod overlay;
mod processes;
mod support;
mod transfers;
