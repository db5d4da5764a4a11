//! Which process is which rank, and on which host.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::linux::units::{ProcessId, ThreadId};

pub struct Rank {
    /// The process that is or last was this rank. An MPI rank has none until it arrives.
    pub process: Option<ProcessId>,
    pub name: String,
    pub host: usize,
    /// Whether another process may take the number, as none has opened anything under it.
    pub is_vacant: bool,
}

/// The ranks that one run of an MPI launcher has started.
pub struct World {
    /// The launcher's process that started them.
    pub starter: Option<ProcessId>,
    pub launcher: &'static str,
    pub ranks: std::ops::Range<usize>,
}

#[derive(Default)]
pub struct Ranks {
    pub all: Vec<Rank>,
    pub worlds: Vec<World>,
    /// The pipes that MPI launchers have given to their rank 0 as its standard input.
    pub inputs: Vec<PathBuf>,
    /// The threads of MPI ranks whose descriptors have changed, and that are yet to be woken.
    pub answered: BTreeSet<ThreadId>,
    /// The started programs that have ranks outside MPI, each with its host, first to last.
    programs: Vec<(usize, usize)>,
    /// For each started program that has run an MPI launcher, the first host of its ranks.
    pub first_hosts: Vec<(usize, usize)>,
}

impl Ranks {
    pub fn unused_host(&self) -> usize {
        self.all.iter().map(|it| it.host + 1).max().unwrap_or(0)
    }

    pub fn host_of_program(&mut self, program: usize, ranks_per_host: usize) -> usize {
        if let Some((_, host)) = self.programs.iter().find(|it| it.0 == program) {
            return *host;
        }
        let has_room = !self.programs.len().is_multiple_of(ranks_per_host);
        let last = self.programs.last().filter(|_| has_room);
        let host = last.map_or_else(|| self.unused_host(), |(_, host)| *host);
        self.programs.push((program, host));
        host
    }
}
