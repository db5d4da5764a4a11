//! The launcher's loop, and what it does when no thread is ready.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::admission::admit_rank;
use super::job::{End, Flow, Job};
use super::lifecycle::{apply, kill_rank, reap, start_program};
use super::side_traffic::has_shared_memory_changed;
use super::syscalls::{LONG_WAIT, await_outside, may_end_soon};
use super::thread::Reason;
use super::ticks::has_left_native_wait;
use super::turn::take_turn;
use super::waking::{release, tell_news, wake, wake_spinners};
use crate::linux::debugger::Pause;
use crate::linux::kernel::Blocker;
use crate::linux::procfs;
use crate::linux::units::{END_OF_TIME, ProcessId, SECOND, ThreadId, Time};

/// How long a program that sleeps as it starts can keep the next from starting.
const LONGEST_START: Time = 10 * SECOND;
/// How many events the fabric handles between two looks at the limits on wall time.
const MOST_EVENTS: usize = 4096;

/// Runs the job to its end.
pub fn run(job: &mut Job) -> End {
    let end = loop {
        if let Err(end) = step(job) {
            break end;
        }
    };
    // The user may want to see where a hung rank waits.
    let hung = (job.ranks.all.iter())
        .filter_map(|it| Some(&job.table[it.process?]))
        .find(|it| job.launch.debugs(it.rank));
    if let Some(&id) = hung
        .and_then(|it| it.threads.first())
        .filter(|_| matches!(end, End::Hung | End::Overslept(_) | End::Died))
        && let Err(failed @ End::Failed(_)) = job.pause_for_debugger(id, Pause::Here)
    {
        return failed;
    }
    end
}

fn step(job: &mut Job) -> Flow {
    job.check_limits()?;
    if let Some((id, left)) = job.table.next_ready() {
        return take_turn(job, id, left);
    }
    reap(job);
    job.programs.stdin.feed()?;
    // Only here, where it cannot race with a call, does the fabric learn that a process has ended.
    if wake_watched(job)
        || admit_rank(job)
        || job.service.end_detached_ranks()
        || deliver_wakeups(job)?
    {
        return Ok(());
    }
    if job.programs.has_more() && !is_starting_up(job) {
        return start_program(job);
    }
    if has_finished(job) {
        return Err(End::Finished);
    }
    if job
        .notes
        .input_reader
        .is_some_and(|reader| job.table.contains(reader))
    {
        return await_outside(job);
    }
    advance_time(job).or_else(|end| reconsider(job, end))
}

/// Wakes the threads whose descriptors, words or native waits have changed. Returns whether any is
/// now ready.
fn wake_watched(job: &mut Job) -> bool {
    wake_launchers_first(job);
    if !job.table.watched.is_empty() {
        wake_spinners(job);
        let has_left = |id: &ThreadId| {
            matches!(job.table.reason_of(*id), Some(Reason::Native(_)))
                && has_left_native_wait(job, *id)
        };
        let left: Vec<_> = job.table.watched.iter().copied().filter(has_left).collect();
        left.into_iter().for_each(|id| _ = wake(job, id));
    }
    job.table.has_ready()
}

/// An MPI launcher answers its ranks in an order that depends on whether its output is a terminal, a
/// pipe or a file. So ranks wake only once it has no more to do, and then in their own order.
fn wake_launchers_first(job: &mut Job) {
    for id in job.kernel.readiness.harvest(Duration::ZERO) {
        if job.table.contains(id) && job.table.process_of(id).mpi.is_some() {
            job.ranks.answered.insert(id);
        } else {
            wake(job, id);
        }
    }
    if !job.table.has_ready() {
        for id in std::mem::take(&mut job.ranks.answered) {
            wake(job, id);
        }
    }
}

/// Passes the fabric's wake-ups on, until a thread may have something to do. Returns whether so.
fn deliver_wakeups(job: &mut Job) -> Flow<bool> {
    if job.service.death().is_some() {
        return Err(End::Died);
    }
    while let Some(rank) = job.service.fabric.next_woken() {
        let Some(process) = job.ranks.all[rank].process else {
            continue;
        };
        if job.service.fabric.is_killed(rank) {
            kill_rank(job, rank);
            return Ok(true);
        }
        release(job, process);
        tell_news(job, process);
        if job.service.refresh_wait_fds(rank) || job.table.has_ready() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a program is in a sleep that is no part of a wait, and so may not be listening yet.
fn is_starting_up(job: &Job) -> bool {
    let is_asleep = |id: ThreadId| match job.table.reason_of(id) {
        Some(Reason::Kernel(Blocker::Sleep)) => {
            job.table[id].number == 0 && !job.table[id].backoff.has_begun()
        }
        reason => matches!(reason, Some(Reason::Delay | Reason::Joining)),
    };
    let is_held =
        (job.ranks.all.iter().filter_map(|it| it.process)).any(|it| !job.table[it].held.is_empty());
    let is_early = job
        .programs
        .started
        .last()
        .is_some_and(|(_, time)| job.service.clock(None) < time + LONGEST_START);
    is_early && (is_held || job.table.timed_waits().any(|(id, ..)| is_asleep(id)))
}

/// Whether the programs and all ranks have ended. Any other process is left over, and is killed.
fn has_finished(job: &Job) -> bool {
    let has_ended = |process: ProcessId| job.table[process].status.is_some();
    !job.programs.has_more()
        && job
            .programs
            .started
            .iter()
            .all(|(process, _)| has_ended(*process))
        && (0..job.ranks.all.len()).all(|rank| job.process_of_rank(rank).is_none())
}

/// Moves virtual time until a thread has something to do.
fn advance_time(job: &mut Job) -> Flow {
    let asked = [job.table.next_deadline(), job.kernel.timers.next_time()]
        .into_iter()
        .flatten()
        .min();
    let (polled, start) = (job.table.next_poll(), job.service.clock(None));
    let deadline = asked.into_iter().chain(polled).min();
    for count in 0.. {
        if !job.service.step(deadline) {
            break;
        } else if deliver_wakeups(job)? | (!job.table.watched.is_empty() && wake_spinners(job))
            || count == MOST_EVENTS
        {
            return Ok(());
        }
    }
    let deadline = deadline.filter(|it| *it < END_OF_TIME).ok_or(End::Hung)?;
    if Some(deadline) == asked
        && job.watchdog.oversleeps(deadline.saturating_sub(start))
        && polled.is_none()
    {
        return Err(End::Overslept(job.table.next_due(deadline)));
    }
    let usage = || {
        let own =
            clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Into::into);
        let processes = job.table.live_processes();
        let theirs = processes
            .iter()
            .map(|it| procfs::cpu_time(job.table[*it].pid));
        (own + theirs.sum::<Duration>(), processes.len())
    };
    if job
        .watchdog
        .is_hung(deadline, usage)
        .is_some_and(|is_overdue| is_overdue || !may_end_soon(job))
    {
        let sleeps = |id: &ThreadId| {
            job.table.reason_of(*id) == Some(Reason::Kernel(Blocker::Sleep))
                && job.table[*id].number == 0
        };
        let mut long_waits = job
            .table
            .timed_waits()
            .filter(|(.., length)| *length >= LONG_WAIT)
            .map(|(id, ..)| id);
        return Err(long_waits
            .find(sleeps)
            .filter(|_| job.watchdog.is_overdue(deadline))
            .map_or(End::Hung, |id| End::Overslept(Some(id))));
    }
    job.service.pass_time(deadline);
    while let Some(id) = job.table.next_due(deadline) {
        job.table.wake(id, job.now(id), true);
    }
    let mut effects = Vec::new();
    job.kernel.timers.fire(deadline, &mut effects);
    job.watchdog
        .spend(effects.len() as u64, Duration::ZERO, false);
    apply(job, None, effects);
    Ok(())
}

/// A job that seems hung may have lost a process from outside, may be waiting for its input, or may
/// be at work in shared memory.
fn reconsider(job: &mut Job, end: End) -> Flow {
    if !matches!(end, End::Hung | End::Overslept(_)) {
        return Err(end);
    }
    let ended = job.notes.ended.len();
    job.stops.collect();
    reap(job);
    let threads = job
        .table
        .live_processes()
        .into_iter()
        .flat_map(|it| job.table[it].threads.clone());
    let mut readers =
        threads.filter(|id| job.table.reason_of(*id) == Some(Reason::Kernel(Blocker::Input)));
    let has_failed = job
        .programs
        .started
        .iter()
        .any(|(it, _)| job.table[*it].status.is_some_and(|it| !it.success()));
    job.notes.input_reader = readers.find(|id| job.table[*id].number == 0 && !has_failed);
    let is_polling = job.table.next_poll().is_some();
    if job.notes.input_reader.is_none()
        && job.notes.ended.len() == ended
        && !(is_polling && has_shared_memory_changed(job))
    {
        return Err(end);
    }
    job.watchdog.note_progress(job.service.clock(None));
    Ok(())
}
