//! The stops that the library in the job makes, other than to wait for the model.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Acquire, Release};

use muslin_provider::clock::IDLE_READS;
use muslin_provider::hook::{Effect, HOOKS};
use muslin_provider::locks::POINTS;
use muslin_provider::mailbox::{WORDS, state};
use muslin_provider::protocol::Placement;
use muslin_provider::trap::{IN_MAILBOX, Trap};
use muslin_sim::fabric::Place;
use muslin_sim::faults::Detail;

use super::backoff::{POLL_EFFORT, Source};
use super::job::{End, Job, Next};
use super::requests::{accept, yield_lead};
use super::thread::{Reason, Task, Wait, Word};
use super::waking::{finish_look, hold_up, note_advance, pass_point, spend, wake_where};
use crate::linux::os;
use crate::linux::units::ThreadId;

/// The size of the word in a pthread lock that shows whether it is taken.
const LOCK_BYTES: usize = 4;

/// A `sched_yield` of the program's.
pub fn yield_turn(job: &mut Job, id: ThreadId) -> Next {
    Ok(finish_look(job, id, Source::Yield, 0, Vec::new())?.or(Some(Wait::new(Reason::Turn, None))))
}

pub fn serve(
    job: &mut Job,
    id: ThreadId,
    [_, trap, first, second, third, fourth]: [u64; 6],
) -> Next {
    let (process, tid) = (job.table[id].process, job.table[id].tracee.id);
    let damaged = End::MailboxCorrupted(process);
    let lock = || Vec::from_iter(Word::read(tid, first, LOCK_BYTES));
    let (mut result, mut wait) = (0, None);
    match Trap::ALL.get(trap as usize) {
        None => return Err(damaged.into()),
        Some(Trap::Hello) => {
            let path = job.mailbox.path();
            result =
                os::write_memory(tid, first, path.as_bytes()).map_or(0, |()| path.len() as i64);
        }
        Some(Trap::Mapped) => job.table[process].mailbox = Some(first),
        Some(Trap::Ask) => {
            os::read_words(tid, first, (second as usize).min(WORDS), &mut job.words)
                .map_err(|_| damaged)?;
            return accept(job, id, Some(first)).map(|()| None);
        }
        Some(Trap::Await) => match (
            job.mailbox.state.swap(state::EMPTY, Acquire),
            &mut job.table[id].request,
        ) {
            (state::ASKED, _) => {
                job.mailbox.read(&mut job.words);
                return accept(job, id, Some(first)).map(|()| None);
            }
            (_, Some(pending)) => {
                (pending.room, job.table[id].task) = (Some(first), Task::Request);
                return Ok(None);
            }
            (found, None) => {
                job.mailbox.state.store(found, Release);
                result = IN_MAILBOX;
            }
        },
        Some(Trap::Idle) => {
            let source = if first == 0 {
                Source::Clock
            } else {
                Source::Yield
            };
            spend(job, id, source, IDLE_READS.into(), POLL_EFFORT * IDLE_READS);
            return Ok(
                finish_look(job, id, source, 0, lock())?.or(Some(Wait::new(Reason::Turn, None)))
            );
        }
        Some(Trap::Spin) => {
            wait = Some(Wait {
                reason: Reason::Spin,
                deadline: None,
                words: lock(),
            })
        }
        Some(Trap::Switch) => {
            let of_hook = |number: usize| {
                HOOKS
                    .get(number.checked_sub(POINTS.len())?)
                    .map(|it| format!("before {}", it.name))
            };
            let number = first as usize;
            wait = hold_up(job, id, || {
                of_hook(number).unwrap_or_else(|| POINTS[number % POINTS.len()].into())
            });
        }
        Some(Trap::SkipCycles) => {
            job.table[process].tsc.lead_ns = job.table[process].tsc.lead_ns.wrapping_add(first)
        }
        Some(Trap::Placement) if super::membership::has_fixed_pid(job, process) => {
            result = Placement::FIX_PID
        }
        Some(Trap::Placement) => {
            let mut words = super::membership::placement(job, process);
            words.truncate(Placement::WORDS);
            result = os::write_words(tid, first, &words).map_or(0, |()| words.len() as i64);
        }
        Some(Trap::Join) => job.table[id].task = Task::Join,
        Some(Trap::Observed) => {
            let (hook, effect) = HOOKS
                .get(first as usize)
                .zip(Effect::ALL.get(fourth as usize))
                .ok_or(damaged)?;
            return observe(job, id, hook.name, second, third as i64, *effect);
        }
        Some(Trap::CreatedFile) => {
            let link = format!("/proc/{tid}/fd/{first}");
            job.shared_files.extend(
                fs::read_link(&link)
                    .ok()
                    .zip(fs::metadata(&link).ok().map(|it| it.ino())),
            );
        }
    }
    job.table[id].tracee.finish(result)?;
    Ok(wait)
}

/// A real provider has answered a call on an object.
fn observe(
    job: &mut Job,
    id: ThreadId,
    call: &'static str,
    object: u64,
    result: i64,
    effect: Effect,
) -> Next {
    job.table[id].clock_reads = 0;
    // A forked child may call on objects that it has inherited.
    let Some(rank) = job.rank_of(id) else {
        return finish_look(job, id, Source::Real(object), 0, Vec::new());
    };
    let wants_place = effect == Effect::Posted && job.launch.schedule.detail == Detail::Steps;
    let place = if wants_place {
        job.place_of(id)
    } else {
        Place::Unknown
    };
    if !job.service.observe(
        rank,
        job.table[id].number,
        (call, place),
        object,
        result,
        effect,
    ) {
        return finish_look(job, id, Source::Real(object), 0, Vec::new());
    }
    if job.service.death().is_some() {
        return Err(End::Died.into());
    }
    note_advance(job, id);
    job.table[id].tracee.finish(0)?;
    // Shared memory carries news without a system call, so any poller may have some.
    for rank in 0..job.ranks.all.len() {
        if let Some(process) = job.ranks.all[rank].process {
            wake_where(job, process, |reason| reason == Reason::Poll);
        }
    }
    Ok(pass_point(job, id, || format!("after {call}")).or_else(|| yield_lead(job, id)))
}
