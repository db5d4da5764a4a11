//! What a process has to do with an MPI launcher.

use std::path::PathBuf;

use muslin_provider::protocol::{Placement, Wire};

use super::job::Job;
use crate::linux::procfs;
use crate::linux::programs::filled;
use crate::linux::units::ProcessId;
use crate::software::SOFTWARE;

/// A larger size than this is no launcher's.
const LARGEST_WORLD: usize = 1 << 16;

pub fn ancestors<'a>(job: &'a Job, process: ProcessId) -> impl Iterator<Item = ProcessId> + 'a {
    std::iter::successors(job.table[process].parent, |it| job.table[*it].parent)
}

/// Reads from a new program's variables whether an MPI launcher has started it.
pub fn note_membership(job: &mut Job, process: ProcessId) {
    // Muslin may itself run under mpirun, and then all of the job inherits its rank.
    let own = procfs::membership(std::process::id() as i32).map(|it| (it.rank, it.size, it.pmi_fd));
    let found = procfs::membership(job.table[process].pid)
        .filter(|it| it.size <= LARGEST_WORLD && Some((it.rank, it.size, it.pmi_fd)) != own);
    let is_first = job.table[process].mpi.is_none();
    job.table[process].mpi = found;
    if is_first && found.is_some_and(|it| it.rank == 0) {
        let is_launchers_child = ancestors(job, process).all(|it| job.table[it].mpi.is_none());
        job.ranks
            .inputs
            .extend(input_of(job, process).filter(|_| is_launchers_child));
    }
}

fn input_of(job: &Job, process: ProcessId) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{}/fd/0", job.table[process].pid)).ok()
}

/// Whether a process's standard input is what an MPI launcher passes on, and no pipe of a script's.
pub fn has_launchers_input(job: &Job, process: ProcessId) -> bool {
    job.table[process].mpi.is_some_and(|it| it.rank == 0)
        && input_of(job, process).is_some_and(|it| job.ranks.inputs.contains(&it))
}

/// The words of [`Placement`] for a process of an MPI launcher.
pub fn placement(job: &Job, process: ProcessId) -> Vec<u64> {
    let mut words = Vec::new();
    if let Some(it) = job.table[process].mpi {
        let variables = it
            .variables()
            .flat_map(|table| filled(table, job.launch, &job.run_dir));
        let placement = Placement {
            rank: it.rank,
            size: it.size,
            ranks_per_host: job.launch.ranks_per_host,
            pmi_fd: it.pmi_fd,
            fixed_pid_libraries: it.launcher.pids.libraries.clone(),
            private_files: it.launcher.pids.shared_memory.clone(),
            private_folder: job.run_dir.scratch().to_string_lossy().into_owned(),
            variables: variables
                .map(|(name, value)| (name.into(), value))
                .collect(),
        };
        placement.put(&mut words);
    }
    words
}

/// Whether a process is an MPI launcher that is to be given a fixed process id.
pub fn has_fixed_pid(job: &Job, process: ProcessId) -> bool {
    let file = std::fs::read_link(format!("/proc/{}/exe", job.table[process].pid));
    file.is_ok_and(|file| SOFTWARE.has_fixed_pid(&file))
}
