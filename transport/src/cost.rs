//! What a simulated run cost.

use std::fmt;
use std::time::Duration;

use muslin_text::counted;
use serde::{Deserialize, Serialize};

use crate::{Op, OpKind};

/// The virtual time of a simulated run, and the posts that were accepted, over all ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cost {
    /// The latest of the ranks' clocks at the end.
    pub time_ns: u64,
    /// Sends and injects.
    pub sends: u64,
    /// Receives and peeks.
    pub receives: u64,
    /// RMA writes.
    pub writes: u64,
    /// RMA reads.
    pub reads: u64,
    /// Atomics of any kind.
    pub atomics: u64,
    /// The bytes of all but the receives.
    pub bytes: u64,
}

impl Cost {
    /// The virtual time that the run took.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.time_ns)
    }

    /// All the operations.
    pub fn operations(&self) -> u64 {
        self.sends + self.receives + self.writes + self.reads + self.atomics
    }

    /// Adds an accepted post.
    #[doc(hidden)]
    #[inline]
    pub fn count(&mut self, op: &Op) {
        *match op.kind {
            OpKind::Recv => return self.receives += 1,
            OpKind::Send => &mut self.sends,
            OpKind::Write => &mut self.writes,
            OpKind::Read => &mut self.reads,
            _ => &mut self.atomics,
        } += 1;
        self.bytes += op.size() as u64;
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:.1?} of virtual time, {}, {}",
            self.time(),
            counted(self.operations() as usize, "operation", "operations"),
            counted(self.bytes as usize, "byte", "bytes")
        )
    }
}
