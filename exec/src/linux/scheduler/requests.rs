//! Serving a thread's call of the model, and parking the thread if it gets nowhere.

use std::sync::atomic::Ordering::{Relaxed, Release};

use muslin_provider::mailbox::state;
use muslin_provider::protocol::{Patience, Question, Reply, Request, Wire};
use muslin_provider::trap::AWAIT_AGAIN;
use muslin_sim::fabric::Place;
use muslin_verbs::Call;

use super::admission::await_rank;
use super::backoff::{POLL_EFFORT, Source};
use super::job::{End, Halt, Job, Next};
use super::syscalls::{note_timeout, timed_wait};
use super::thread::{Pending, Reason, Stage, Task, Wait};
use super::waking::{look, note_advance, pass_point, pause, spend, watch_descriptors};
use crate::linux::debugger::Pause;
use crate::linux::service::{Answer, Yield, name_of};
use crate::linux::units::{END_OF_TIME, MILLISECOND, ThreadId, Time};
use crate::linux::{os, procfs};

/// How far one rank may get ahead of the others before they run.
const LONGEST_LEAD: Time = MILLISECOND;
/// A parked thread lingers if it lately ran again within this many hand-overs.
const MOST_LINGERING: u64 = 2;
/// How long `fi_getinfo` waits for a rank to make an unknown host known.
const HOST_WAIT: Time = 500 * MILLISECOND;

fn patience_of(request: &Request) -> Patience {
    match request {
        Request::CqRead { patience, .. }
        | Request::EqRead { patience, .. }
        | Request::Wait { patience, .. }
        | Request::CounterWait { patience, .. } => *patience,
        // Its owner may be about to take the name.
        Request::AvInsert { .. } => Patience::For { milliseconds: 1000 },
        // The server may be about to take the service.
        Request::GetInfo { .. } => Patience::For {
            milliseconds: (HOST_WAIT / MILLISECOND) as u32,
        },
        _ => Patience::Poll,
    }
}

fn polled_source(request: &Request) -> Option<Source> {
    match *request {
        Request::CqRead {
            fid,
            patience: Patience::Poll,
            ..
        }
        | Request::EqRead {
            fid,
            patience: Patience::Poll,
            ..
        }
        | Request::CounterRead { fid } => Some(Source::Queue(fid)),
        Request::Verbs {
            call: Call::Poll { cq, .. },
        } => Some(Source::Queue(cq.into())),
        _ => None,
    }
}

fn pending<'a>(job: &'a mut Job, id: ThreadId) -> &'a mut Pending {
    job.table[id]
        .request
        .as_mut()
        .expect("the thread has made a request")
}

/// Takes the request in `job.words`. `room` is given if the thread has trapped.
pub fn accept(job: &mut Job, id: ThreadId, room: Option<u64>) -> Result<(), Halt> {
    let (process, tid) = (job.table[id].process, job.table[id].tracee.id);
    let (callers, request) =
        Question::take(&mut &job.words[..]).ok_or(End::MailboxCorrupted(process))?;
    let place = job
        .service
        .fabric
        .memory()
        .place_of_call(job.table[process].pid, tid, &callers);
    let thread = &mut job.table[id];
    thread.request = Some(Pending {
        request,
        place,
        stage: Stage::New,
        room,
        ticket: job.mailbox.ticket.load(Relaxed),
        deferred: None,
    });
    (thread.task, thread.clock_reads) = (Task::Request, 0);
    Ok(())
}

/// Takes a thread's request as far as it can go now.
pub fn serve(job: &mut Job, id: ThreadId) -> Next {
    let wait = match pending(job, id).deferred.take() {
        Some(wait) => Some(wait),
        None => advance(job, id)?,
    };
    let Some(wait) = wait else {
        return Ok(None);
    };
    job.table[id].task = Task::Request;
    if pending(job, id).room.is_none() {
        // A thread that will soon run again waits for that without a trap.
        let thread = &job.table[id];
        let lingers = job.cores.is_far
            && job.table.watched.is_empty()
            && job.table.process_of(id).known_loops.is_empty()
            && thread.last_turn.1 <= MOST_LINGERING
            && thread.backoff.interests.is_empty()
            && thread.edges_left == 0;
        if lingers && job.mailbox.linger_from.load(Relaxed) == u64::MAX {
            job.mailbox
                .linger_from
                .store(job.mailbox.ticket.load(Relaxed), Relaxed);
        } else if !lingers {
            job.stop_lingering();
        }
        if lingers {
            job.mailbox.state.store(state::TAKEN, Release);
            job.lingering.push(id);
            return Ok(Some(wait));
        }
        job.mailbox.state.store(state::EMPTY, Release);
        (pending(job, id).deferred, job.table[id].task) = (Some(wait), Task::Run(0));
        return Ok(None);
    }
    if wait.reason == Reason::Poll {
        watch_descriptors(job, id)?;
    }
    Ok(Some(wait))
}

fn advance(job: &mut Job, id: ThreadId) -> Next {
    let Some(rank) = job.rank_of(id) else {
        return Ok(await_rank(job, id));
    };
    if matches!(pending(job, id).stage, Stage::New) {
        let place = pending(job, id).place;
        if job.debugger.is_none()
            && job
                .launch
                .stops_for_gdb(rank, job.service.fabric.memory_ref().call_number(place))
        {
            job.table[id].tracee.finish(AWAIT_AGAIN)?;
            job.pause_for_debugger(id, Pause::Here)?;
            return Ok(None);
        }
        pending(job, id).stage = Stage::Admitted;
        if let Some(wait) = admit(job, id, rank) {
            return Ok(Some(wait));
        }
    }
    match std::mem::replace(&mut pending(job, id).stage, Stage::Admitted) {
        Stage::Answered(repeats, it) => reply(job, id, rank, repeats, it),
        Stage::Waiting(deadline) => attempt(job, id, rank, Some(deadline)),
        Stage::New | Stage::Admitted => attempt(job, id, rank, None),
    }
}

/// The wait, if any, that comes before a call is made.
fn admit(job: &mut Job, id: ThreadId, rank: usize) -> Option<Wait> {
    let may_overlap = job.service.audits_threads() && check_threading(job, id, rank);
    let source = polled_source(&pending(job, id).request);
    if let Some(source) = source.filter(|it| job.table[id].backoff.was_empty(*it)) {
        let polls = job.table[id].free_polls;
        spend(job, id, source, polls, POLL_EFFORT * polls as u32);
        return Some(pause(job, id, source, Vec::new()));
    }
    let name = name_of(&pending(job, id).request);
    if let Some(Pending {
        request: Request::Verbs { call },
        ..
    }) = &job.table[id].request
        && let Some(delay) = job.service.fabric.verbs_delay(call)
    {
        return Some(Wait::new(Reason::Delay, Some(job.now(id) + delay)));
    }
    // While it waits inside the call, any other thread that nothing keeps out gets in.
    pass_point(job, id, || format!("on entering {name}"))
        .or((may_overlap && job.table.has_ready()).then(|| Wait::new(Reason::Turn, None)))
}

/// Compares a new call with those that the rank's other threads are in. Returns whether this call is
/// one that the program has to serialize against other threads.
fn check_threading(job: &mut Job, id: ThreadId, rank: usize) -> bool {
    fn call<'a>(job: &'a super::table::Table, id: &ThreadId) -> Option<(u32, &'a Request, Place)> {
        job[*id]
            .request
            .as_ref()
            .map(|it| (job[*id].number, &it.request, it.place))
    }
    let threads = &job.table.process_of(id).threads;
    let others = threads
        .iter()
        .filter(|other| **other != id)
        .filter_map(|other| call(&job.table, other));
    threads.len() > 1
        && call(&job.table, &id).is_some_and(|own| job.service.check_threading(rank, own, others))
}

/// The latest deadline among blocking reads that have more than `HOST_WAIT` to go. A server may bind
/// its port only after such a read.
fn end_of_long_waits(job: &Job, now: Time) -> Option<Time> {
    let is_read = |id: ThreadId| {
        job.table.reason_of(id) == Some(Reason::Fabric)
            && job.table[id]
                .request
                .as_ref()
                .is_some_and(|it| !matches!(it.request, Request::GetInfo { .. }))
    };
    let reads = job
        .table
        .timed_waits()
        .filter(|(id, deadline, _)| *deadline >= now + HOST_WAIT && is_read(*id));
    reads.last().map(|(_, deadline, _)| deadline)
}

/// Lets a read see all that has happened by its rank's own clock, as the simulator's own executor
/// does, unless another thread may have to run before then.
fn catch_up(job: &mut Job, rank: usize, request: &Request) {
    use Request::{CounterRead, CounterWait, CqRead, EqRead, Verbs};
    // The adapter must not reach for the memory of a process that has gone.
    let is_verbs = matches!(request, Verbs { .. }) && !job.service.has_detached_ranks();
    // A poller's deadline is the launcher's own, so it may be missed by a little.
    let horizons = [
        job.table.next_deadline(),
        job.kernel.timers.next_time(),
        job.table.next_poll().map(|it| it + LONGEST_LEAD),
    ];
    if (is_verbs
        || matches!(
            request,
            CqRead { .. } | EqRead { .. } | CounterRead { .. } | CounterWait { .. }
        ))
        && !job.table.has_ready()
        && horizons
            .into_iter()
            .flatten()
            .all(|horizon| job.service.clock(Some(rank)) < horizon)
    {
        job.service.fabric.catch_up(rank);
    }
}

/// `waited` is the deadline of a blocking call that has been tried before.
fn attempt(job: &mut Job, id: ThreadId, rank: usize, waited: Option<Option<Time>>) -> Next {
    let it = job.table[id]
        .request
        .take()
        .expect("the thread has made a request");
    let (now, patience) = (job.now(id), patience_of(&it.request));
    let deadline = match (waited, patience) {
        (Some(deadline), _) if matches!(it.request, Request::GetInfo { .. }) => {
            deadline.max(end_of_long_waits(job, now).map(|end| end + HOST_WAIT))
        }
        (Some(deadline), _) => deadline,
        (None, Patience::For { milliseconds }) => {
            Some(now + Time::from(milliseconds) * MILLISECOND).filter(|it| *it < END_OF_TIME)
        }
        _ => None,
    };
    let is_last_chance = deadline.is_some_and(|deadline| deadline <= now);
    job.service.call_from(it.place);
    catch_up(job, rank, &it.request);
    let answer = job.service.answer(rank, &it.request, is_last_chance);
    if answer.has_advanced {
        job.service.note_thread(rank, job.table[id].number);
        note_advance(job, id);
    } else if job.service.fabric.has_news(rank) || matches!(it.request, Request::Post { .. }) {
        // The thread's next poll must reach the launcher, which ends its turn there.
        job.table[id].epoch += 1;
    }
    job.table[id].request = Some(it);
    if job.service.death().is_some() {
        return Err(End::Died.into());
    }
    if !matches!(answer.yielded, Yield::Empty(_)) || patience == Patience::Poll || is_last_chance {
        return conclude(job, id, rank, answer, waited.is_some());
    }
    pending(job, id).stage = Stage::Waiting(deadline);
    let thread = &mut job.table[id];
    if std::mem::take(&mut thread.may_have_signal) && procfs::has_signal(thread.tracee.id, None) {
        // The call goes on after the handler.
        return Ok(thread.tracee.finish(AWAIT_AGAIN).map(|()| None)?);
    }
    thread.backoff.spend(1, Default::default());
    Ok(Some(timed_wait(job, id, Reason::Fabric, deadline)))
}

/// Replies to a call that does not block, or holds the reply back until time has passed.
fn conclude(job: &mut Job, id: ThreadId, rank: usize, answer: Answer, has_waited: bool) -> Next {
    let (now, mut repeats) = (job.now(id), 0);
    let (source, name) = (
        polled_source(&pending(job, id).request),
        name_of(&pending(job, id).request),
    );
    let wait = match (answer.yielded, source) {
        (Yield::Empty(_), Some(source)) => {
            look(job, id, source);
            repeats = job.table[id].backoff.free_polls(
                job.service.fabric.empty_poll_cost(),
                job.watchdog.is_overdue(now),
            );
            job.table[id].free_polls = repeats;
            None
        }
        (Yield::Empty(_), None) if has_waited => {
            note_timeout(job, id);
            None
        }
        (Yield::Empty(_) | Yield::Futile, _) if look(job, id, Source::Failure) => {
            Some(pause(job, id, Source::Failure, Vec::new()))
        }
        _ => (answer
            .has_advanced
            .then(|| pass_point(job, id, || format!("on leaving {name}")))
            .flatten())
        .or_else(|| yield_lead(job, id)),
    };
    if wait.is_none() {
        return reply(job, id, rank, repeats, answer.reply);
    }
    pending(job, id).stage = Stage::Answered(repeats, answer.reply);
    Ok(wait)
}

/// The wait of a thread whose rank has been busy for so long that the others must catch up.
pub fn yield_lead(job: &Job, id: ThreadId) -> Option<Wait> {
    let now = job.now(id);
    (now - job.service.clock(None) > LONGEST_LEAD).then(|| Wait::new(Reason::Fabric, Some(now)))
}

fn reply(job: &mut Job, id: ThreadId, rank: usize, repeats: u64, reply: Reply) -> Next {
    let answer = job
        .service
        .fabric
        .memory()
        .take_poisoned_access(rank)
        .map_or((repeats, reply), |it| (0, it));
    job.words.clear();
    answer.put(&mut job.words);
    let thread = &mut job.table[id];
    match thread
        .request
        .take()
        .map_or((None, 0), |it| (it.room, it.ticket))
    {
        (Some(room), _) => {
            // An answer that is cut or lost reads as damaged, and the call fails.
            job.words.truncate(muslin_provider::mailbox::WORDS);
            let len =
                os::write_words(thread.tracee.id, room, &job.words).map_or(0, |()| job.words.len());
            thread.tracee.finish(len as i64)?;
        }
        (None, ticket) => {
            job.mailbox.ticket.store(ticket, Release);
            job.mailbox.write(&job.words);
            job.has_answer = true;
        }
    }
    Ok(None)
}
