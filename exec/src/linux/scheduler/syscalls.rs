//! What a system call means for its thread's turn.

use std::time::{Duration, Instant};

use muslin_provider::clock::IDLE_READS;

use super::backoff::{Source, TRAP_EFFORT};
use super::job::{Halt, Job, Next};
use super::lifecycle::apply;
use super::membership::has_launchers_input;
use super::thread::{Reason, Task, Wait};
use super::waking::{as_caller, begin_round, finish_look, look, pass_point, pause, spend};
use crate::linux::kernel::{Block, Blocker, Call, Verdict, is_write};
use crate::linux::units::{MILLISECOND, NANOSECOND, ThreadId, Time};
use crate::linux::{os, procfs};

/// A thread that makes this many calls while virtual time stands still is parked for
/// [`BUSY_PAUSE`]. Otherwise two threads that keep each other busy would starve every timer.
const MOST_BUSY_CALLS: u32 = 1024;
const BUSY_PAUSE: Time = MILLISECOND;
/// A wait at least this long is deliberate.
pub const LONG_WAIT: Time = 100 * MILLISECOND;
/// After this many shorter timeouts while nothing else goes on, a thread counts as a poller, and its
/// timeouts grow.
const FREE_TIMEOUTS: u32 = 10_000;
/// The longest wall time for which the job stands still for a process outside it.
const OUTSIDE_WAIT: Duration = Duration::from_secs(5);

/// Tries a thread's system call, for the first time or again.
pub fn serve(job: &mut Job, id: ThreadId, mut call: Call) -> Next {
    let (is_retry, start) = (call.is_retry, Instant::now());
    let verdict = loop {
        let (verdict, effects) =
            as_caller(job, id, &mut call, |kernel, caller| kernel.handle(caller));
        apply(job, Some(id), effects);
        match verdict
            .ok()
            .filter(|_| job.table.contains(id))
            .ok_or(Halt::Gone)?
        {
            Verdict::Block(block) if !is_retry && holds_job(job, id, &block, start) => {
                await_outside(job)?
            }
            verdict => break verdict,
        }
    };
    job.notes.input_reader.take_if(|reader| *reader == id);
    let result = match verdict {
        Verdict::Pass => return Ok(job.table[id].tracee.pass().map(|()| None)?),
        Verdict::Block(block) => return wait(job, id, call, block),
        Verdict::Empty(result, interests) => {
            let known = &mut job.table[id].backoff.interests;
            interests
                .into_iter()
                .for_each(|it| known.extend((!known.contains(&it)).then_some(it)));
            return finish_look(job, id, Source::Kernel, result, Vec::new());
        }
        Verdict::Clock(result) if count_clock_read(job, id) => {
            return finish_look(job, id, Source::Clock, result, Vec::new());
        }
        Verdict::Clock(result) => return Ok(job.table[id].tracee.finish(result).map(|()| None)?),
        Verdict::TimedOut(result) => {
            note_timeout(job, id);
            result
        }
        Verdict::Done(result) | Verdict::Progress(result) | Verdict::Woke(result) => result,
    };
    job.table[id].tracee.finish(result)?;
    if is_retry && job.table[id].points.is_round_spent() {
        begin_round(job, id);
    }
    let delay = match verdict {
        Verdict::Progress(_) => {
            job.table[id].backoff.end();
            pass_point(job, id, || "after a system call".into())
                .or_else(|| await_forwarding(job, id, &call))
        }
        // The woken thread goes first. Otherwise one that unlocks and locks again could starve it.
        Verdict::Woke(_) => pass_point(job, id, || "after waking a thread".into())
            .or(Some(Wait::new(Reason::Turn, None))),
        _ if is_retry => pass_point(job, id, || "after waiting".into()),
        _ => None,
    };
    let is_stopped = job.table.process_of(id).is_stopped;
    Ok(throttle(
        job,
        id,
        delay.or(is_stopped.then(|| Wait::new(Reason::Turn, None))),
    ))
}

/// An MPI launcher gets to forward what a rank has printed before the rank goes on. Otherwise an
/// abort would overtake the message that explains it.
fn await_forwarding(job: &mut Job, id: ThreadId, call: &Call) -> Option<Wait> {
    let (process, fd) = (job.table[id].process, call.arguments[0]);
    if !is_write(call.number) || !matches!(fd, 1 | 2) || job.table[process].mpi.is_none() {
        return None;
    }
    if fd == 2
        && job.table[process]
            .complaint
            .is_none_or(|(_, calls)| calls > 0)
    {
        job.table[process].complaint = Some((job.place_of(id), 0));
    }
    Some(Wait::new(Reason::Delay, Some(job.now(id) + NANOSECOND)))
}

/// Counts a call that takes no virtual time. Returns the thread's wait, which is `wait` unless it has
/// been busy for long.
pub fn throttle(job: &mut Job, id: ThreadId, wait: Option<Wait>) -> Option<Wait> {
    let now = job.now(id);
    let (count, since) = &mut job.table[id].busy_calls;
    *count = if std::mem::replace(since, now) == now {
        *count + 1
    } else {
        0
    };
    let is_held = wait
        .as_ref()
        .is_some_and(|wait| wait.reason == Reason::Delay);
    if *count < MOST_BUSY_CALLS || is_held {
        wait
    } else {
        Some(Wait::new(Reason::Delay, Some(now + BUSY_PAUSE)))
    }
}

/// Counts a clock read that took a trap. Returns whether the thread seems to wait for time to pass.
pub fn count_clock_read(job: &mut Job, id: ThreadId) -> bool {
    spend(job, id, Source::Clock, 1, TRAP_EFFORT);
    let reads = &mut job.table[id].clock_reads;
    *reads = (*reads + 1) % IDLE_READS;
    *reads == 0
}

pub fn note_timeout(job: &mut Job, id: ThreadId) {
    let (advances, thread) = (job.watchdog.advances, &mut job.table[id]);
    thread.timeouts = (thread.timeouts_since(advances).saturating_add(1), advances);
    job.watchdog.spend(1, 2 * TRAP_EFFORT, false);
}

/// Whether some thread is in a long wait that will end in time, and that is no part of a loop.
pub fn may_end_soon(job: &Job) -> bool {
    let mut waits = job
        .table
        .timed_waits()
        .take_while(|(_, deadline, _)| !job.watchdog.is_overdue(*deadline));
    waits.any(|(id, _, length)| {
        length >= LONG_WAIT && job.table[id].timeouts_since(job.watchdog.advances) == 0
    })
}

/// A wait that ends at a deadline of the program's, or later if the job seems to be hung.
pub fn timed_wait(job: &mut Job, id: ThreadId, reason: Reason, deadline: Option<Time>) -> Wait {
    let is_loop = job.table[id].timeouts_since(job.watchdog.advances) > FREE_TIMEOUTS
        && deadline.is_some_and(|deadline| deadline < job.now(id) + LONG_WAIT);
    if !is_loop || job.service.has_events() || may_end_soon(job) {
        return Wait::new(reason, deadline);
    }
    look(job, id, Source::Yield);
    if job.table[id].backoff.is_unhurried() {
        return Wait::new(reason, deadline);
    }
    let wait = pause(job, id, Source::Yield, Vec::new());
    Wait {
        deadline: wait.deadline.max(deadline),
        ..wait
    }
}

/// Whether the job is to stand still until this call can go on, so that a late answer from outside
/// gives the same run as a prompt one.
fn holds_job(job: &mut Job, id: ThreadId, block: &Block, start: Instant) -> bool {
    let process = job.table.process_of(id);
    match block.blocker {
        // A process in the background may read input that the job does not need.
        Blocker::Input if job.table[id].number == 0 => {
            let is_needed =
                job.launch.input.is_some() || process.rank.is_some() || process.parent.is_none();
            job.notes.input_reader = is_needed.then_some(id).or(job.notes.input_reader);
            is_needed
        }
        Blocker::Outside => {
            let left = block
                .deadline
                .map(|it| Duration::from_nanos(it.saturating_sub(job.now(id)) / NANOSECOND));
            start.elapsed() < left.unwrap_or(OUTSIDE_WAIT).min(OUTSIDE_WAIT)
        }
        _ => false,
    }
}

/// Lets a little wall time pass.
pub fn await_outside(job: &mut Job) -> Result<(), super::job::End> {
    job.programs.stdin.feed()?;
    std::thread::sleep(Duration::from_millis(1));
    job.check_limits()
}

fn wait(job: &mut Job, id: ThreadId, mut call: Call, block: Block) -> Next {
    if interrupt(job, id, &block)? {
        return Ok(None);
    }
    as_caller(job, id, &mut call, |kernel, caller| {
        kernel.watch(caller, &block.interests)
    })
    .0?;
    // mpirun passes its own input on to rank 0.
    let reads_input = block.blocker == Blocker::Read
        && call.arguments[0] == 0
        && has_launchers_input(job, job.table[id].process);
    if reads_input && job.table[id].number == 0 {
        job.notes.input_reader = Some(id);
    }
    job.table[id].backoff.look_again();
    job.table[id].task = Task::Syscall(call);
    Ok(Some(timed_wait(
        job,
        id,
        Reason::Kernel(block.blocker),
        block.deadline,
    )))
}

/// Ends a call that would block, if its thread has a signal to take. Returns whether so.
fn interrupt(job: &mut Job, id: ThreadId, block: &Block) -> Result<bool, Halt> {
    let thread = &mut job.table[id];
    let mask = (block.mask != 0)
        .then(|| os::read_word(thread.tracee.id, block.mask).ok())
        .flatten();
    let may_have_signal = std::mem::take(&mut thread.may_have_signal) || mask.is_some();
    if !may_have_signal || !procfs::has_signal(thread.tracee.id, mask) {
        return Ok(false);
    }
    // The kernel restarts or fails a call only on its way out of one. With the call's own mask in
    // force, rt_sigsuspend returns at once.
    match mask {
        Some(_) => thread.tracee.call(
            libc::SYS_rt_sigsuspend,
            &[block.mask, size_of::<u64>() as u64],
        )?,
        None => thread.tracee.call(libc::SYS_getpid, &[])?,
    };
    thread.tracee.finish(block.on_signal)?;
    job.kernel.futexes.forget(id);
    Ok(true)
}
