//! Making ranks of processes.
//!
//! A process becomes a rank at its first call of libfabric. The first of an MPI launcher's processes
//! to do so takes numbers for them all, so that they are in MPI's order whenever each arrives.

use super::job::Job;
use super::lifecycle::kill_rank;
use super::membership::ancestors;
use super::ranks::{Rank, World};
use super::thread::{Reason, Wait};
use super::waking::{begin_round, wake_where};
use crate::linux::units::{ProcessId, ThreadId};
use crate::software::Membership;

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
