//! Which rank runs next, and the faults that strike a rank when it wakes.

use super::{closing, record};
use crate::base::{Place, Time};
use crate::channel::Event;
use crate::faults::{Cause, Kind, Step};
use crate::parts::Parts;
use crate::policy::Effect;
use crate::verbs::{self, Engine};

/// The next rank that was woken, and is not paused.
#[inline(always)]
pub fn next_woken(p: &mut Parts) -> Option<usize> {
    loop {
        let rank = p.ranks.pop_woken()?;
        if !p.policy.faults.may_strike_ranks() || strike(p, rank) {
            return Some(rank);
        }
    }
}

#[inline]
pub fn set_alarm(p: &mut Parts, rank: usize, time: Time) {
    if p.ranks.set_alarm(rank, time) {
        p.net.schedule(time, Event::Alarm(rank as u32));
    }
}

pub fn set_fault_alarms(p: &mut Parts, rank: usize) {
    for time in p.policy.faults.set_alarms(rank) {
        p.net
            .schedule(time.max(p.ranks.floor()), Event::Alarm(rank as u32));
    }
}

pub fn synchronize(p: &mut Parts) {
    p.history.limiter.count_delivery();
    p.policy.faults.count_barrier();
    p.ranks.synchronize();
}

pub fn count_real_post(p: &mut Parts, rank: usize, call: &'static str, place: Place) {
    p.ranks.count_operation(rank);
    p.history.limiter.count_post(&p.ranks, rank, call, place);
    if p.policy.faults.notes_steps() {
        let step = Step {
            number: p.ranks[rank].operations,
            time: p.ranks.clock(rank),
            call,
            peer: None,
            site: None,
            mark: 0,
        };
        let facts = [p.ranks[rank].digest];
        p.policy.faults.note_step(rank, place, step, &facts);
    }
}

/// Brings a killed rank back, with nothing open, if the time for that has come.
pub fn restart_if_due(p: &mut Parts, rank: usize) -> bool {
    let time = p.policy.faults.restart_time(rank);
    let is_due = time.is_some_and(|time| time <= p.ranks.clock(rank));
    if is_due {
        p.policy.faults.restart(rank);
        p.ranks.restart(rank, p.endpoints.table().iter().count());
    }
    is_due
}

/// Whether a fault has paused or killed the rank.
pub fn is_paused_or_killed(p: &Parts, rank: usize) -> bool {
    p.policy.faults.is_killed(rank) || p.policy.faults.is_asleep(rank, p.ranks.floor())
}

pub fn may_run(p: &mut Parts, rank: usize) -> bool {
    if p.policy.faults.may_strike_ranks() && strike(p, rank) && p.policy.faults.is_killed(rank) {
        p.ranks.wake(rank);
    }
    !is_paused_or_killed(p, rank)
}

pub fn may_leave_barrier(p: &mut Parts, rank: usize) -> bool {
    if p.policy.faults.may_strike_ranks() && p.policy.faults.is_barrier_new_to(rank) {
        strike(p, rank);
    }
    if p.policy.faults.is_killed(rank) {
        p.net.schedule(p.ranks.floor(), Event::Alarm(rank as u32));
    }
    !is_paused_or_killed(p, rank)
}

/// Injects the faults and delays that are due for a rank. False if it must stay asleep. A rank
/// that has been killed is let through, for its driver to end it.
#[inline(never)]
fn strike(p: &mut Parts, rank: usize) -> bool {
    set_fault_alarms(p, rank);
    if p.policy.faults.is_killed(rank) {
        return true;
    }
    let (causes, delay) =
        p.policy
            .faults
            .strike_rank(rank, p.ranks[rank].operations, p.ranks.clock(rank));
    let delay = causes
        .iter()
        .fold(delay, |delay, cause| delay.max(carry_out(p, rank, cause)));
    let until = p.ranks.clock(rank).saturating_add(delay);
    if delay > 0 && p.policy.faults.sleep_until(rank, until) {
        p.net.schedule(until, Event::Alarm(rank as u32));
    }
    p.policy.faults.is_killed(rank) || !p.policy.faults.is_asleep(rank, p.ranks.floor())
}

/// Applies one fault to a rank, and returns how long the rank must pause.
#[cold]
fn carry_out(p: &mut Parts, rank: usize, cause: &Cause) -> Time {
    p.enter(rank);
    let effect = match cause.kind {
        Kind::Death | Kind::Restart => Effect::Killed,
        Kind::Partition | Kind::LinkDown => Effect::CutOff,
        _ => Effect::Paused,
    };
    if let Some(ep) = p.ranks[rank].first_endpoint {
        let origin =
            p.endpoints[ep].origin(ep, p.ranks.next_serial(rank), "process", Place::Unknown);
        record::record(p, effect, Some(cause.kind.rule()), &origin, None);
    }
    if let Some(mut engine) = Engine::of(p) {
        verbs::strike_rank(&mut engine, rank, cause);
    }
    match cause.kind {
        Kind::LinkDown => {
            let neighbours =
                (0..p.ranks.count()).filter(|it| p.ranks[*it].host == p.ranks[rank].host);
            neighbours.for_each(|it| p.net.partition(it as u32, None, cause.duration));
        }
        Kind::Death => closing::end_rank(p, rank),
        Kind::Restart => {
            closing::end_rank(p, rank);
            let time = p.ranks.clock(rank).saturating_add(cause.duration);
            p.net.schedule(time, Event::Alarm(rank as u32));
        }
        Kind::Partition => p.net.partition(cause.rank, cause.peer, cause.duration),
        _ => return cause.duration,
    }
    0
}
