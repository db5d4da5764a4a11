//! Reading completion queues, counters and event queues. Each read drives progress.

use muslin_models::random::Serial;
use muslin_models::rules::{Call, Entry, Fact, RuleId, Situation};
use muslin_transport::{
    Code, Completion, Count, CounterId, CqId, EqId, Error, Event, EventKind, Result,
};

use super::record::{end_call, note, record, trace};
use super::situation::{Surroundings, surroundings};
use super::{call_rules, lookup, progress};
use crate::base::{CounterKey, CqKey, Ep, Origin, TRANSMIT};
use crate::memory::Memory;
use crate::parts::Parts;
use crate::policy::{Effect, SetupCall, decide};

const READ: &str = "fi_cq_read";

/// Gives `take` up to `most` entries, and returns how many.
#[inline(always)]
pub fn cq_read(
    p: &mut Parts,
    rank: usize,
    id: CqId,
    most: usize,
    mut take: impl FnMut(&Entry, &dyn Memory),
) -> Result<usize> {
    let key = lookup::cq(p, rank, id, READ)?;
    if !drive(p, rank, key)? {
        return Ok(0);
    }
    if let Some(rule) = p.queues[key].broken_by {
        return Err(overrun(p, rule));
    }
    let mut count = 0;
    while let Some(next) = p.queues[key].entries.front() {
        if next.entry.completion.error.is_some() && count == 0 {
            return Err(Error::call(READ, Code::EAVAIL));
        } else if next.entry.completion.error.is_some() || count == most {
            break;
        }
        pop_entry(p, key, &mut take);
        count += 1;
        if count == most {
            break;
        }
    }
    if count > 0 {
        p.ranks.spend(rank, p.net.poll_cost());
    }
    Ok(count)
}

pub fn cq_read_error(p: &mut Parts, rank: usize, id: CqId) -> Result<Option<Entry>> {
    let key = lookup::cq(p, rank, id, "fi_cq_readerr")?;
    p.enter(rank);
    let mut error = None;
    if p.queues[key]
        .entries
        .front()
        .is_some_and(|next| next.entry.completion.error.is_some())
    {
        pop_entry(p, key, |entry, _| error = Some(*entry));
    }
    Ok(error)
}

/// Drives the progress that a read of a CQ makes. False if a rule makes the CQ look empty.
#[inline(always)]
fn drive(p: &mut Parts, rank: usize, key: CqKey) -> Result<bool> {
    p.enter(rank);
    match p.queues[key].sole {
        Some(ep) => progress::drive(p, ep),
        None => return drive_under_rules(p, key),
    }
    Ok(true)
}

#[inline(never)]
fn drive_under_rules(p: &mut Parts, key: CqKey) -> Result<bool> {
    if let Some(ep) = p.queues[key].reader {
        let (origin, next) = (
            call_rules::origin(p, ep, READ),
            p.queues[key].entries.front().map(|it| it.entry),
        );
        let situation = situation_of_read(&surroundings!(p), key, ep, &next.unwrap_or_default());
        let ruling = decide::on_cq_read(
            &mut p.policy.rules,
            &p.endpoints[ep].profile,
            &origin,
            &situation,
        );
        match end_call(p, ruling.call, &origin, None) {
            Err(error) if error.is_again() => return Ok(false),
            result => result?,
        }
        if let Some(rule) = ruling.held_by {
            if has_work(p, &[ep]) {
                record(p, Effect::Starved, Some(rule), &origin, None);
            }
            return Ok(true);
        }
    }
    let cq = &p.queues[key];
    progress::drive_all(p, progress::driven(p, cq.domain, &cq.bound).clone());
    Ok(true)
}

fn situation_of_read(around: &Surroundings, cq: CqKey, ep: Ep, next: &Entry) -> Situation {
    let Completion {
        flags,
        len,
        tag,
        data,
        ..
    } = next.completion;
    let cq_fill = around.queues[cq].entries.len() as u64;
    Situation {
        flags,
        size: len as u64,
        tag,
        data,
        cq_fill,
        ..around.of_endpoint(ep, None, TRANSMIT)
    }
}

#[cold]
fn overrun(p: &mut Parts, rule: RuleId) -> Error {
    p.history.calls.explain_failure(Some(rule), None);
    Error::refused(READ, Code::EOVERRUN, format!("rule {}", p.rule(rule).name))
}

/// Gives `take` the first entry of a CQ that has one.
#[inline(always)]
fn pop_entry(p: &mut Parts, key: CqKey, take: impl FnOnce(&Entry, &dyn Memory)) {
    if let Some(ep) = p.queues[key].reader {
        edit_first_entry(p, key, ep);
    }
    let cq = &p.queues[key];
    let (Some(queued), rank) = (cq.entries.front(), cq.rank as usize) else {
        return;
    };
    take(&queued.entry, &*p.memory);
    let (serial, incident, it) = (queued.serial, queued.incident, &queued.entry.completion);
    let (is_missed_peek, hash) = (it.error == Some(Code::ENOMSG), hash_of(serial, it));
    p.queues.drop_front(key);
    if is_missed_peek {
        return p.ranks.forget_peek(rank, serial);
    }
    if let Some(incident) = incident {
        p.history
            .incidents
            .note_read(incident, p.ranks[rank].work());
    }
    p.ranks.add_to_digest(rank, hash);
    p.ranks.advance(rank);
    trace(p, |recorder, _, now| recorder.read(now, serial, rank));
}

/// Contexts and addresses stay out of the digest, because in a C program they are pointers.
#[inline(always)]
fn hash_of(serial: Serial, it: &Completion) -> u64 {
    let error = it.error.map_or(0, |code| code.0 as u64);
    let fields = [
        serial.number,
        it.flags.bits(),
        it.len as u64,
        it.olen as u64,
        it.tag,
        it.data,
        it.source.0,
        error,
    ];
    fields.into_iter().fold(0, |hash, field| {
        hash.rotate_left(23).wrapping_mul(5) ^ field
    })
}

#[inline(never)]
fn edit_first_entry(p: &mut Parts, key: CqKey, ep: Ep) {
    let Some(mut first) = p.queues[key].entries.front().copied() else {
        return;
    };
    let situation = |entry: &Entry| situation_of_read(&surroundings!(p), key, ep, entry);
    let effects = decide::on_entry_read(
        &mut p.policy.rules,
        &p.endpoints[ep].profile,
        (ep, first.serial),
        &mut first.entry,
        situation,
    );
    p.queues.replace_front(key, first.entry);
    let origin = Origin {
        serial: first.serial,
        ..call_rules::origin(p, ep, READ)
    };
    effects
        .into_iter()
        .for_each(|(effect, rule)| note(p, effect, rule, &origin, None));
}

#[inline(always)]
fn has_work(p: &Parts, endpoints: &[Ep]) -> bool {
    endpoints
        .iter()
        .any(|ep| !p.endpoints[*ep].inbox.is_empty())
}

#[inline(always)]
pub fn cq_is_ready(p: &Parts, id: CqId) -> bool {
    p.queues.cqs().find(id.0).is_some_and(|(_, cq)| {
        !cq.entries.is_empty()
            || match cq.sole {
                Some(ep) => has_work(p, &[ep]),
                None => has_work(p, progress::driven(p, cq.domain, &cq.bound)),
            }
    })
}

pub fn counter_is_ready(p: &Parts, id: CounterId) -> bool {
    let counter = p.queues.counters().find(id.0);
    counter.is_some_and(|(_, it)| {
        it.count != it.seen || has_work(p, progress::driven_by_counter(p, it))
    })
}

pub fn eq_is_ready(p: &Parts, id: EqId) -> bool {
    p.queues
        .eqs()
        .find(id.0)
        .is_some_and(|(_, it)| !it.events.is_empty() || has_work(p, &it.bound))
}

pub fn admit_cq_wait(p: &mut Parts, rank: usize, id: CqId, has_wait_object: bool) -> Result<bool> {
    const CALL: &str = "fi_cq_sread";
    let key = lookup::cq(p, rank, id, CALL)?;
    let call = call_rules::on_domain(p, p.queues[key].domain, (Call::CqWait, CALL))
        .with(Fact::WaitObject, has_wait_object);
    let ruling = call_rules::apply(p, &call)?;
    let held_by = ruling.held_by.filter(|_| p.queues[key].entries.is_empty());
    if let Some(rule) = held_by.filter(|_| cq_is_ready(p, id)) {
        call_rules::record_on_call(p, &call, Effect::Starved, rule);
    }
    Ok(held_by.is_none() && ruling.dropped_by.is_none())
}

pub fn counter_read(p: &mut Parts, rank: usize, id: CounterId) -> Result<Count> {
    const CALL: &str = "fi_cntr_read";
    let key = lookup::counter(p, rank, id, CALL)?;
    let call = call_rules::on_domain(p, p.queues[key].domain, (Call::CounterRead, CALL));
    let held_by = call_rules::apply(p, &call)?.held_by;
    Ok(drive_counter(p, key, &call, held_by))
}

pub fn counter_wait(
    p: &mut Parts,
    rank: usize,
    id: CounterId,
    threshold: u64,
    has_wait_object: bool,
) -> Result<Option<Count>> {
    const CALL: &str = "fi_cntr_wait";
    let key = lookup::counter(p, rank, id, CALL)?;
    let call = call_rules::on_domain(p, p.queues[key].domain, (Call::CounterWait, CALL))
        .with_size(threshold);
    let call = call
        .with(Fact::Short, p.queues[key].count.successes < threshold)
        .with(Fact::WaitObject, has_wait_object);
    let ruling = call_rules::apply(p, &call)?;
    Ok(ruling
        .dropped_by
        .is_none()
        .then(|| drive_counter(p, key, &call, ruling.held_by)))
}

fn drive_counter(
    p: &mut Parts,
    key: CounterKey,
    call: &SetupCall,
    held_by: Option<RuleId>,
) -> Count {
    let driven = progress::driven_by_counter(p, &p.queues[key]).clone();
    match held_by {
        None => progress::drive_all(p, driven),
        Some(rule) if has_work(p, &driven) => {
            call_rules::record_on_call(p, call, Effect::Starved, rule)
        }
        Some(_) => {}
    }
    let (count, is_new) = p.queues.read_counter(key);
    if is_new {
        p.ranks
            .add_to_digest(call.rank, count.successes ^ count.errors.rotate_left(32));
        p.ranks.advance(call.rank);
    }
    count
}

pub fn counter_update(
    p: &mut Parts,
    rank: usize,
    id: CounterId,
    update: impl FnOnce(&mut Count),
) -> Result {
    let key = lookup::counter(p, rank, id, "fi_cntr_set")?;
    update(p.queues.count_mut(key));
    p.ranks.wake(rank);
    Ok(())
}

pub fn eq_read(p: &mut Parts, rank: usize, id: EqId, is_peek: bool) -> Result<Option<Event>> {
    let key = lookup::eq(p, rank, id, "fi_eq_read")?;
    p.enter(rank);
    progress::drive_all(p, p.queues[key].bound.clone());
    if is_peek {
        return Ok(p.queues[key].events.front().cloned());
    }
    Ok(p.queues.pop_event(key).inspect(|event| {
        let kind = match event.kind {
            EventKind::Error(code) => code.0 as u64,
            EventKind::Connected => 1 << 32,
            EventKind::Shutdown => 2 << 32,
            _ => 3 << 32,
        };
        p.ranks.add_to_digest(rank, kind);
        p.ranks.advance(rank);
        p.history.limiter.count_delivery();
    }))
}
