//! The ways other than the fabric by which the ranks of an MPI job reach each other.

use std::collections::BTreeMap;

use muslin_sim::fabric::Place;

use crate::linux::kernel::Channel;
use crate::linux::units::ProcessId;

/// Who has used one channel.
#[derive(Default)]
pub struct Usage {
    /// Each process, with where it first did.
    pub users: Vec<(ProcessId, Place)>,
    pub bytes: u64,
    /// Whether it is the launcher's or a real provider's, and so carries none of MPI's payload past
    /// the fabric.
    pub is_exempt: bool,
}

#[derive(Default)]
pub struct SideChannels {
    pub channels: BTreeMap<Channel, Usage>,
    /// A hash of the memory that ranks share, when the job last seemed hung.
    pub contents: Option<u64>,
}
