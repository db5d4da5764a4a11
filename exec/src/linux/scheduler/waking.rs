//! Parking a thread that gets nowhere, holding one up for the seed, and waking others.

use muslin_sim::faults::{Cause, Detail, SwitchPoint};

use super::backoff::{Source, TRAP_EFFORT};
use super::job::{Halt, Job, Next};
use super::thread::{Reason, Wait, Word};
use crate::linux::kernel::{Call, Caller, Effect};
use crate::linux::service::Service;
use crate::linux::units::{ProcessId, ThreadId};

/// MPI may make a few more calls of libfabric between printing an error and ending.
const CALLS_OF_AN_ABORT: u32 = 16;

/// Makes a waiting thread ready, before its deadline. Returns whether it was waiting.
pub fn wake(job: &mut Job, id: ThreadId) -> bool {
    job.table.contains(id) && job.table.wake(id, job.now(id), false)
}

/// Wakes the threads of a process that wait for one of these reasons. Returns how many.
pub fn wake_where(job: &mut Job, process: ProcessId, is_wanted: impl Fn(Reason) -> bool) -> usize {
    let mut woken = 0;
    for index in 0..job.table[process].threads.len() {
        let id = job.table[process].threads[index];
        woken += usize::from(job.table.reason_of(id).is_some_and(&is_wanted) && wake(job, id));
    }
    woken
}

/// Lets the threads go on that a pause or SIGSTOP has held.
pub fn release(job: &mut Job, process: ProcessId) {
    std::mem::take(&mut job.table[process].held)
        .into_iter()
        .for_each(|id| job.table.requeue(id));
}

/// The fabric has done something for a rank, so its threads' empty answers are stale.
pub fn tell_news(job: &mut Job, process: ProcessId) {
    for index in 0..job.table[process].threads.len() {
        let id = job.table[process].threads[index];
        job.table[id].epoch += 1;
        job.table[id].backoff.look_again();
    }
    wake_where(job, process, |reason| {
        matches!(reason, Reason::Fabric | Reason::Poll)
    });
}

/// A process may have a signal pending. Its main thread gets the first chance, as on Linux.
pub fn tell_signal(job: &mut Job, process: ProcessId) {
    job.stop_lingering();
    for id in job.table[process].threads.clone() {
        job.table[id].may_have_signal = true;
    }
    let woken = wake_where(job, process, |it| {
        matches!(
            it,
            Reason::Kernel(_) | Reason::Fabric | Reason::Poll | Reason::Spin
        )
    });
    job.table.hurry(woken);
}

/// Wakes the threads whose words have changed. Returns whether there were any.
pub fn wake_spinners(job: &mut Job) -> bool {
    let has_news = |id: &ThreadId| {
        let words = job.table.wait_of(*id).map_or(&[][..], |wait| &wait.words);
        words
            .iter()
            .any(|word| word.has_changed(job.table[*id].tracee.id))
    };
    let changed: Vec<_> = job.table.watched.iter().copied().filter(has_news).collect();
    changed.iter().for_each(|id| _ = wake(job, *id));
    !changed.is_empty()
}

/// Lends the kernel a thread that is stopped in a system call.
pub fn as_caller<T>(
    job: &mut Job,
    id: ThreadId,
    call: &mut Call,
    work: impl FnOnce(&mut crate::linux::kernel::Kernel, &mut Caller) -> T,
) -> (T, Vec<Effect>) {
    let (now, pid, mut effects) = (job.now(id), job.table.process_of(id).pid, Vec::new());
    let host = job
        .table
        .process_of(id)
        .mpi
        .map(|it| it.rank / job.launch.ranks_per_host);
    let (thread, is_member) = job.table.with_members(id);
    let (tracee, process) = (&mut thread.tracee, thread.process);
    let mut caller = Caller {
        tracee,
        thread: id,
        process,
        pid,
        host,
        now,
        call,
        effects: &mut effects,
        is_member: &is_member,
    };
    let result = work(&mut job.kernel, &mut caller);
    (result, effects)
}

/// Counts looks of a thread's that found nothing, and the wall time that we reckon for them.
pub fn spend(job: &mut Job, id: ThreadId, source: Source, polls: u64, effort: std::time::Duration) {
    let is_poll = source != Source::Clock;
    job.table[id].backoff.has_alarm = job.kernel.timers.has_alarm(job.table[id].process);
    job.table[id]
        .backoff
        .spend(if is_poll { polls } else { 0 }, effort);
    job.watchdog.spend(polls, effort, is_poll);
}

/// Notes one look that took a trap and found nothing. Returns whether the thread is to be parked.
pub fn look(job: &mut Job, id: ThreadId, source: Source) -> bool {
    spend(job, id, source, 1, TRAP_EFFORT);
    let is_overdue = job.watchdog.is_overdue(job.now(id));
    job.table[id].backoff.look(source, is_overdue)
}

/// The wait of a thread that is going round a loop. The descriptors that it has polled are left out.
pub fn pause(job: &mut Job, id: ThreadId, source: Source, words: Vec<Word>) -> Wait {
    let now = job.now(id);
    let length = job.table[id]
        .backoff
        .pause(source, job.watchdog.is_overdue(now));
    Wait {
        reason: Reason::Poll,
        deadline: Some(now + length),
        words,
    }
}

/// Has a poller woken by the descriptors that it found empty. It must be stopped in a system call
/// that has not yet been given its result.
pub fn watch_descriptors(job: &mut Job, id: ThreadId) -> Result<(), Halt> {
    let interests = std::mem::take(&mut job.table[id].backoff.interests);
    if !interests.is_empty() {
        as_caller(job, id, &mut Call::new((0, [0; 6]), 0), |kernel, caller| {
            kernel.watch(caller, &interests)
        })
        .0?;
    }
    Ok(())
}

/// Ends a system call that found nothing with this result, and parks the thread if it loops.
pub fn finish_look(
    job: &mut Job,
    id: ThreadId,
    source: Source,
    result: i64,
    words: Vec<Word>,
) -> Next {
    let wait = look(job, id, source).then(|| pause(job, id, source, words));
    if wait.is_some() {
        watch_descriptors(job, id)?;
    }
    job.table[id].tracee.finish(result)?;
    Ok(wait)
}

/// The seed holds up the threads of a rank that has several, and all threads on a real provider or an adapter.
/// A lone thread on a model is delayed by the engine alone, as a Rust rank is.
fn delays_of<'a>(job: &Job, id: ThreadId) -> impl Fn(&Service, SwitchPoint) -> Option<Cause> + 'a {
    let process = job.table.process_of(id);
    let rank = process
        .rank
        .filter(|_| process.threads.len() > 1 || job.launch.is_real || job.launch.device.is_some());
    move |service, from| service.fabric.next_switch(rank?, from)
}

pub fn begin_round(job: &mut Job, id: ThreadId) {
    let find = delays_of(job, id);
    job.table[id]
        .points
        .begin_round(|from| find(&job.service, from));
}

/// The wait of a thread that has reached its next delay. `what` names the point.
pub fn hold_up(job: &mut Job, id: ThreadId, what: impl FnOnce() -> String) -> Option<Wait> {
    let find = delays_of(job, id);
    let (cause, point) = job.table[id].points.take(|from| find(&job.service, from))?;
    job.service.fabric.note_switch(cause);
    if job.launch.schedule.detail == Detail::Steps {
        let place = job.table[id]
            .request
            .as_ref()
            .map(|it| it.place)
            .unwrap_or_else(|| job.place_of(id));
        job.notes
            .switches
            .insert((cause.rank, point), (what(), place));
    }
    Some(Wait::new(
        Reason::Delay,
        Some(job.now(id).saturating_add(cause.duration)),
    ))
}

/// Passes a switch point that lies in the launcher.
pub fn pass_point(job: &mut Job, id: ThreadId, what: impl FnOnce() -> String) -> Option<Wait> {
    job.table[id]
        .points
        .pass()
        .then(|| hold_up(job, id, what))
        .flatten()
}

/// A call of libfabric has got the job somewhere.
pub fn note_advance(job: &mut Job, id: ThreadId) {
    job.watchdog.note_progress(job.now(id));
    let thread = &mut job.table[id];
    thread.backoff.end();
    thread.epoch += 1;
    let process = thread.process;
    let it = &mut job.table[process];
    it.crash = None;
    it.complaint = (it.complaint.map(|(place, calls)| (place, calls + 1)))
        .filter(|it| it.1 < CALLS_OF_AN_ABORT);
    begin_round(job, id);
}
