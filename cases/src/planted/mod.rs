//! Protocols with a bug planted in each, to test that the seed search finds it.
//!
//! Each takes `fixed`, and then passes under the same faults.

mod locks;
mod rendezvous;
mod requests;
mod rings;
mod support;
mod workers;

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [
        rings::cases(),
        rendezvous::cases(),
        locks::cases(),
        requests::cases(),
        workers::cases(),
    ]
    .concat()
}
