//! The tables of the cases that only observe. A row is a configuration of nodes, a name, a summary
//! and a scenario.

mod connected;
mod datagram;
mod probe;
mod rdm;

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [
        probe::cases(),
        rdm::cases(),
        connected::cases(),
        datagram::cases(),
    ]
    .concat()
}
