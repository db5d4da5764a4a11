//! Which process is which rank, and on which host.
//!
//! A process becomes a rank at its first call of libfabric. The first of an MPI launcher's processes
//! to do so takes numbers for them all, so that they are in MPI's order whenever each arrives.

use std::collections::BTreeSet;
use std::path::PathBuf;

use muslin_provider::protocol::{Placement, Wire};

use super::job::Job;
use super::lifecycle::kill_rank;
use super::thread::{Reason, Wait};
use super::waking::{begin_round, wake_where};
use crate::linux::procfs;
use crate::linux::programs::filled;
use crate::linux::units::{ProcessId, ThreadId};
use crate::software::{Membership, SOFTWARE};

/// A larger size than this is no launcher's.
const LARGEST_WORLD: usize = 1 << 16;

pub struct Rank {
    /// The process that is or last was this rank. An MPI rank has none until it arrives.
    pub process: Option<ProcessId>,
    pub name: String,
    pub host: usize,
    /// Whether another process may take the number, as none has opened anything under it.
    is_vacant: bool,
}

/// The ranks that one run of an MPI launcher has started.
pub struct World {
    /// The launcher's process that started them.
    starter: Option<ProcessId>,
    pub launcher: &'static str,
    pub ranks: std::ops::Range<usize>,
}

#[derive(Default)]
pub struct Ranks {
    pub all: Vec<Rank>,
    pub worlds: Vec<World>,
    /// The pipes that MPI launchers have given to their rank 0 as its standard input.
    inputs: Vec<PathBuf>,
    /// The threads of MPI ranks whose descriptors have changed, and that are yet to be woken.
    pub answered: BTreeSet<ThreadId>,
    /// The started programs that have ranks outside MPI, each with its host, first to last.
    programs: Vec<(usize, usize)>,
    /// For each started program that has run an MPI launcher, the first host of its ranks.
    first_hosts: Vec<(usize, usize)>,
}

impl Ranks {
    fn unused_host(&self) -> usize {
        self.all.iter().map(|it| it.host + 1).max().unwrap_or(0)
    }

    fn host_of_program(&mut self, program: usize, ranks_per_host: usize) -> usize {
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
        let variables = filled(&it.launcher.ranks, job.launch, &job.run_dir);
        let placement = Placement {
            rank: it.rank,
            size: it.size,
            ranks_per_host: job.launch.ranks_per_host,
            pmi_fd: it.pmi_fd,
            fixed_pid_libraries: it.launcher.pids.libraries.clone(),
            private_files: it.launcher.pids.shared_memory.clone(),
            job_name: job.run_dir.name(),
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

/// The wait of a thread whose process is not yet a rank. Ranks are numbered once nothing else can
/// run, so that their order is that of the programs.
pub fn await_rank(job: &mut Job, id: ThreadId) -> Option<Wait> {
    let process = job.table[id].process;
    if job.table[process].rank.is_some() {
        return None;
    } else if job.launch.numbers_by_arrival {
        make_rank(job, process);
        return Some(Wait::new(Reason::Turn, None));
    }
    Some(Wait::new(Reason::Joining, None))
}

/// Makes a rank of the first process that waits to become one. Returns whether there was one.
pub fn admit_rank(job: &mut Job) -> bool {
    let joining =
        (job.table.watched.iter()).filter(|id| job.table.reason_of(**id) == Some(Reason::Joining));
    let order = |process: &ProcessId| {
        let it = &job.table[*process];
        (it.program, it.mpi.map(|it| it.rank), *process)
    };
    let first = joining.map(|id| job.table[*id].process).min_by_key(order);
    first.inspect(|process| make_rank(job, *process)).is_some()
}

fn ancestors<'a>(job: &'a Job, process: ProcessId) -> impl Iterator<Item = ProcessId> + 'a {
    std::iter::successors(job.table[process].parent, |it| job.table[*it].parent)
}

fn add_rank(job: &mut Job, host: usize) -> usize {
    job.ranks.all.push(Rank {
        process: None,
        name: String::new(),
        host,
        is_vacant: true,
    });
    job.service.add_rank(host)
}

/// Takes numbers and hosts for all ranks of a launcher, and returns the first number.
fn add_world(
    job: &mut Job,
    process: ProcessId,
    it: Membership,
    starter: Option<ProcessId>,
) -> usize {
    // A script may have run `fi_info` first.
    let earlier = job.ranks.worlds.last().map_or(0, |world| world.ranks.end);
    let spare = job.ranks.all[earlier..]
        .iter()
        .rev()
        .take(it.size)
        .take_while(|it| it.is_vacant);
    let (first, program) = (
        job.ranks.all.len() - spare.count(),
        job.table[process].program,
    );
    let reused = job.ranks.all.drain(first..).count();
    let known = job.ranks.first_hosts.iter().find(|it| it.0 == program);
    let first_host = known.map_or_else(|| job.ranks.unused_host(), |(_, host)| *host);
    job.ranks.first_hosts.push((program, first_host));
    for rank in 0..it.size {
        let host = first_host + rank / job.launch.ranks_per_host;
        if rank < reused {
            job.ranks.all.push(Rank {
                process: None,
                name: String::new(),
                host,
                is_vacant: true,
            });
            job.service.move_rank(first + rank, host);
        } else {
            add_rank(job, host);
        }
    }
    let (launcher, ranks) = (it.launcher.name.as_str(), first..first + it.size);
    job.ranks.worlds.push(World {
        starter,
        launcher,
        ranks,
    });
    first
}

fn number_in_world(job: &mut Job, process: ProcessId, it: Membership) -> usize {
    let starter = ancestors(job, process).find(|it| job.table[*it].mpi.is_none());
    let started = job
        .ranks
        .worlds
        .iter()
        .filter(|world| world.starter == starter && world.ranks.len() == it.size);
    let ranks: Vec<_> = started.map(|world| world.ranks.start + it.rank).collect();
    if let Some(rank) = ranks.iter().find(|rank| job.ranks.all[**rank].is_vacant) {
        return *rank;
    }
    // The launcher's own child for this rank is an ancestor of all that the rank starts.
    let child_of_starter = |process| {
        let line = [process].into_iter().chain(ancestors(job, process));
        line.take_while(|it| Some(*it) != starter).last()
    };
    let is_related = |rank: &&usize| {
        job.ranks.all[**rank].process.and_then(child_of_starter) == child_of_starter(process)
    };
    match ranks.iter().find(is_related) {
        Some(rank) => add_rank(job, job.ranks.all[*rank].host),
        None => add_world(job, process, it, starter) + it.rank,
    }
}

fn make_rank(job: &mut Job, process: ProcessId) {
    let (program, each) = (job.table[process].program, job.launch.ranks_per_host);
    let rank = match job.table[process].mpi {
        Some(it) if !job.launch.numbers_by_arrival => number_in_world(job, process, it),
        Some(_) => add_rank(job, job.ranks.all.len() / each),
        None => {
            let host = job.ranks.host_of_program(program, each);
            add_rank(job, host)
        }
    };
    let (it, slot) = (&mut job.table[process], &mut job.ranks.all[rank]);
    it.rank = Some(rank);
    (slot.process, slot.name, slot.is_vacant) = (Some(process), it.name.clone(), false);
    job.service.attach(rank, it.pid, it.mpi);
    for id in it.threads.clone() {
        begin_round(job, id);
    }
    wake_where(job, process, |reason| reason == Reason::Joining);
    if job.service.fabric.is_killed(rank) {
        kill_rank(job, rank);
    }
}

/// A process has ended, or has called `exec`.
pub fn leave(job: &mut Job, process: ProcessId) {
    if let Some(rank) = job.table[process].rank {
        job.ranks.all[rank].is_vacant = job.service.detach(rank);
    }
}
