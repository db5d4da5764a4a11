//! The tables of observing cases: each row is a set of nodes, a name, a summary and a scene.

mod connected;
mod datagram;
mod probe;
mod rdm;

use muslin_transport::Flags;

use crate::Case;
use crate::rig::{BIG, Config};

pub(crate) fn cases() -> Vec<Case> {
    [
        probe::cases(),
        rdm::cases(),
        connected::cases(),
        datagram::cases(),
    ]
    .concat()
}

/// The variations of nodes that several tables use.
impl Config {
    fn counting(self, tx: Flags, rx: Flags) -> Self {
        self.with(|config| config.counted = Some((tx, rx)))
    }

    fn selective(self, direction: Flags) -> Self {
        self.with(|config| config.selective = direction)
    }

    fn big_window(self) -> Self {
        self.with(|config| config.window_len = BIG)
    }

    fn b_knows_nobody(self) -> Self {
        self.with(|config| config.b_knows_nobody = true)
    }
}
