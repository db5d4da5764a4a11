//! Writing completion entries, and counting operations on counters.

use std::num::NonZeroU32;

use muslin_models::rules::{Counted, EndpointQueue, Entry, Fact, Kill, RuleId, Status};
use muslin_transport::{Addr, Caps, Code, Flags, OpKind};

use super::authorization;
use super::lookup::source_on;
use super::record::{die, note, record, record_on, trace, trace_effect};
use super::situation::surroundings;
use crate::base::{CounterKey, CqKey, Ep, IncidentKey, LinkKey, Origin, RECEIVE, Rx, TRANSMIT, Tx};
use crate::channel::Event;
use crate::endpoint::Queued;
use crate::history::Why;
use crate::ledger::{Slice, Transfer};
use crate::parts::{FollowUp, Parts};
use crate::policy::{Action, Actions, Draft, Effect, Subject, decide};

/// The flags of a message that rules also see on the receive that it matches.
const SHARED_FLAGS: Flags = Flags::REMOTE_CQ_DATA.union(Flags::DELIVERY_COMPLETE);

/// The initiator's entry for a transfer.
#[inline(never)]
pub fn report_transfer(p: &mut Parts, tx: Tx, error: Option<Code>) {
    write(p, &mut Draft::of_transfer(tx, &p.ledger[tx], error));
}

/// The entry for a receive that fails with no message.
#[cold]
pub fn report_failed_receive(p: &mut Parts, rx: Rx, code: Code) {
    write_rare(p, &mut Draft::of_receive(rx, &p.ledger[rx], Some(code)));
}

/// The entry for a message in its receive. `releases_buffer` is for a multi-receive.
#[inline(never)]
pub fn report_message(
    p: &mut Parts,
    tx: Tx,
    slice: &Slice,
    error: Option<Code>,
    releases_buffer: bool,
) {
    let (mut draft, message) = (
        Draft::of_receive(slice.rx, &p.ledger[slice.rx], error),
        &p.ledger[tx],
    );
    // A receive of a shared context completes on the endpoint that got the message.
    (draft.ep, draft.owner) = (message.to, message.to);
    draft.facts = draft.facts.union(message.facts.shared_with_receive());
    draft.flags |= message.flags & SHARED_FLAGS;
    draft.original.address = draft.original.address.wrapping_add(slice.offset as u64);
    (draft.peer, draft.message, draft.original.size) =
        (Some(message.origin.ep), Some(tx), message.size);
    let completion = &mut draft.entry.completion;
    completion.flags |= message.flags & Flags::REMOTE_CQ_DATA;
    (completion.tag, completion.data) = (message.tag, message.data);
    if error == Some(Code::ECANCELED) {
        draft.cause = message.cause;
    } else {
        completion.len = message.size.min(slice.room);
        completion.olen = message.size - completion.len;
    }
    if draft.flags.contains(Flags::MULTI_RECV) {
        completion.flags.set(Flags::MULTI_RECV, releases_buffer);
        draft.entry.buf = draft.original.address;
        draft.is_silent &= !releases_buffer;
    }
    add_source(p, &mut draft, message.link);
    write(p, &mut draft);
}

/// The end of a one-sided operation at its target: an entry if it has remote CQ data, and whatever
/// the rules add. `rx` is the receive that the data used up.
#[inline(never)]
pub fn report_landing(p: &mut Parts, tx: Tx, address: u64, rx: Option<Rx>) {
    let it = &p.ledger[tx];
    let mut draft = Draft::of_transfer(tx, it, None);
    (draft.owner, draft.side, draft.kind) = (it.to, RECEIVE, it.kind_at_target());
    let has_data = it.flags.contains(Flags::REMOTE_CQ_DATA) && it.kind != OpKind::Read;
    (draft.is_silent, draft.original.address) = (!has_data, address);
    if !p.endpoints[it.origin.ep]
        .profile
        .of(it.kind)
        .is_watched_at_target
    {
        draft.counted = Counted::None;
    }
    let is_counted = p.endpoints[it.to].counter_for(draft.kind).is_some();
    draft.facts = draft
        .facts
        .without(Fact::Counted)
        .with(Fact::Counted, is_counted)
        .with(Fact::Target, true);
    let completion = &mut draft.entry.completion;
    let class = if it.atomic().is_none() {
        Flags::RMA
    } else {
        Flags::ATOMIC
    };
    completion.flags = class
        | if has_data {
            Flags::REMOTE_WRITE | Flags::REMOTE_CQ_DATA
        } else {
            draft.kind
        };
    completion.context = rx.and_then(|rx| p.ledger[rx].origin.context);
    (completion.len, completion.data) = (it.size, it.data);
    add_source(p, &mut draft, it.link);
    write_rare(p, &mut draft);
}

/// The entry that only says that a multi-receive buffer has been released.
pub fn report_release(p: &mut Parts, origin: &Origin) {
    let owner = &p.endpoints[origin.ep];
    if let Some(cq) = owner.cqs[RECEIVE].filter(|_| owner.is_open) {
        enqueue(p, cq, bare_entry(origin, Flags::MULTI_RECV, None, None));
    }
}

/// An entry that a rule adds during a post, whatever becomes of the post.
#[cold]
pub fn report_extra(p: &mut Parts, it: &Transfer, status: Status, rule: RuleId) {
    let incident = record(p, Effect::ExtraEntry, Some(rule), &it.origin, Some(it.to));
    if let Some(cq) = p.endpoints[it.origin.ep].cqs[TRANSMIT] {
        let flags = it.kind.completion_flags(it.flags.contains(Flags::TAGGED));
        enqueue(
            p,
            cq,
            bare_entry(&it.origin, flags, status.0, Some(incident)),
        );
    }
}

fn bare_entry(
    origin: &Origin,
    flags: Flags,
    error: Option<Code>,
    incident: Option<IncidentKey>,
) -> Queued {
    let mut entry = Entry::default();
    (
        entry.completion.context,
        entry.completion.flags,
        entry.completion.error,
    ) = (origin.context, flags, error);
    Queued {
        entry,
        serial: origin.serial,
        incident,
    }
}

#[inline(always)]
fn add_source(p: &Parts, draft: &mut Draft, link: LinkKey) {
    let owner = &p.endpoints[draft.owner];
    let caps = owner.profile.info.caps;
    if caps.contains(Caps::SOURCE) {
        let (source, completion) = (source_on(p, link), &mut draft.entry.completion);
        draft.facts = draft.facts.with(Fact::Stranger, source.is_none());
        completion.source = match source.zip(owner.av) {
            Some((source, av)) => p.addresses[av].user_id(source),
            None => Addr::NOTAVAIL,
        };
        if source.is_none() && caps.contains(Caps::SOURCE_ERR) && completion.error.is_none() {
            make_source_error(p, draft, link);
        }
    }
}

#[cold]
fn make_source_error(p: &Parts, draft: &mut Draft, link: LinkKey) {
    let (sender, entry) = (p.channels[link].from, &mut draft.entry);
    (entry.completion.error, draft.is_silent) = (Some(Code::EADDRNOTAVAIL), false);
    entry.stranger = NonZeroU32::new(sender.0 + 1);
    entry.completion.source =
        authorization::id_of_key(p, sender, draft.owner).unwrap_or(Addr::NOTAVAIL);
}

/// [`write`], not inlined.
#[inline(never)]
fn write_rare(p: &mut Parts, draft: &mut Draft) {
    write(p, draft);
}

/// Lets rules and faults act on a draft, and then writes and counts what is left of it.
#[inline(always)]
fn write(p: &mut Parts, draft: &mut Draft) {
    let (owner, profile) = (&p.endpoints[draft.owner], &*p.endpoints[draft.ep].profile);
    if !owner.is_open {
        return;
    }
    if profile.of(draft.op).at_entry.asks_for(Fact::CqFull) {
        let cq = owner.cqs[draft.side].map(|cq| &p.queues[cq]);
        draft.facts = draft.facts.with(
            Fact::CqFull,
            cq.is_some_and(|cq| cq.entries.len() >= cq.size),
        );
        if let Some(cq) = cq.filter(|_| !draft.is_silent) {
            let origin = match draft.subject {
                Subject::Transfer(tx) => &p.ledger[tx].origin,
                Subject::Receive(rx) => &p.ledger[rx].origin,
            };
            let level = (cq.entries.len() as u64 + 1, cq.size as u64);
            (p.policy.pools.peaks).note_queue(
                EndpointQueue::Completion,
                level,
                draft.owner,
                origin,
            );
        }
    }
    let (cqs, has_counters) = (owner.cqs, !owner.counted.is_empty());
    let is_observed = p.history.audit.is_on || p.history.recorder.is_some();
    let is_usual = !p.policy.faults.may_strike_entries()
        && decide::on_usual_entry(&p.policy.rules, profile, draft, is_observed);
    let kill = if is_usual {
        None
    } else {
        apply_rules_and_faults(p, draft, has_counters)
    };
    if let Some(recorder) = &mut p.history.recorder {
        recorder.entry(
            p.net.now(),
            draft.original.serial,
            p.endpoints[draft.owner].rank,
            draft.error(),
            draft.is_silent,
        );
    }
    if has_counters && draft.counted != Counted::None {
        count(p, draft.owner, draft.kind, draft.counted != Counted::Error);
        if draft.counted == Counted::Twice {
            count(p, draft.owner, draft.kind, true);
        }
    }
    if draft.error().is_some()
        || kill.is_some()
        || draft.delay != 0
        || draft.is_on_both
        || draft.extra.is_some()
    {
        write_irregular(p, draft, kill);
    } else if let Some(cq) = cqs[draft.side].filter(|_| !draft.is_silent) {
        enqueue(
            p,
            cq,
            Queued {
                entry: draft.entry,
                serial: draft.original.serial,
                incident: None,
            },
        );
    }
}

fn origin_of(p: &Parts, draft: &Draft) -> Origin {
    match draft.subject {
        Subject::Transfer(tx) => p.ledger[tx].origin,
        Subject::Receive(rx) => p.ledger[rx].origin,
    }
}

/// Returns how the connection is to be broken once the entry has been written.
#[inline(never)]
fn apply_rules_and_faults(
    p: &mut Parts,
    draft: &mut Draft,
    has_counters: bool,
) -> Option<(Kill, RuleId)> {
    let (profile, mut actions) = (&p.endpoints[draft.ep].profile, Actions::new());
    let situation = |draft: &Draft| surroundings!(p).of_entry(&p.ledger, draft);
    decide::on_entry(
        &mut p.policy.rules,
        profile,
        draft,
        has_counters,
        &mut actions,
        situation,
    );
    if let Some(message) = draft
        .message
        .filter(|_| p.policy.faults.may_strike_entries())
    {
        let it = &p.ledger[message];
        p.policy.faults.strike_entry(
            draft,
            (it, p.endpoints[it.to].rank),
            p.net.now(),
            &mut actions,
        );
    }
    if actions.is_empty() {
        None
    } else {
        carry_out(p, draft, &actions)
    }
}

fn carry_out(p: &mut Parts, draft: &Draft, actions: &Actions) -> Option<(Kill, RuleId)> {
    let (origin, peer, rank) = (
        origin_of(p, draft),
        draft.peer,
        p.endpoints.rank_of(draft.owner),
    );
    let mut kill = None;
    for &(action, rule) in actions {
        match action {
            Action::Note(effect) => note(p, effect, rule, &origin, peer),
            // No program may wait for an entry from an endpoint that it has closed.
            Action::Record(Effect::NoEntry) if draft.facts.has(Fact::Closing) => {
                trace_effect(p, Effect::NoEntry, Some(rule), &origin)
            }
            Action::Record(effect) => _ = record(p, effect, Some(rule), &origin, peer),
            Action::FailAllQueues(code) => {
                let incident = record(p, Effect::ExtraEntry, Some(rule), &origin, peer);
                let queued = bare_entry(
                    &Origin {
                        context: None,
                        ..origin
                    },
                    Flags::empty(),
                    Some(code),
                    Some(incident),
                );
                p.endpoints[draft.owner]
                    .cqs
                    .into_iter()
                    .flatten()
                    .for_each(|cq| enqueue(p, cq, queued));
                for kind in [Flags::SEND, Flags::RECV, Flags::WRITE, Flags::READ] {
                    count(p, draft.owner, kind, false);
                }
            }
            Action::Die(death) => _ = die(p, (death, Some(rule)), rank, origin.call, origin.place),
            Action::CorruptHeap => p.ranks.corrupt_heap(rank, rule),
            Action::BreakCq { side } => {
                if p.endpoints[draft.owner].cqs[side].is_some_and(|cq| p.queues.break_cq(cq, rule))
                {
                    record(p, Effect::BrokeCq, Some(rule), &origin, peer);
                }
            }
            Action::BreakConnection(how) => kill = Some((how, rule)),
        }
    }
    kill
}

/// Writes an error, or an entry that comes late, twice or with a broken connection.
#[cold]
fn write_irregular(p: &mut Parts, draft: &Draft, kill: Option<(Kill, RuleId)>) {
    let is_own_doing = draft.peer.is_none() || draft.facts.has(Fact::Closing);
    let was_asked_for = |code| code == Code::ENOMSG || (code == Code::ECANCELED && is_own_doing);
    let incident = draft
        .error()
        .filter(|code| !was_asked_for(*code))
        .map(|code| record_error(p, draft, code));
    let mut queued = Queued {
        entry: draft.entry,
        serial: draft.original.serial,
        incident,
    };
    let cqs = p.endpoints[draft.owner].cqs;
    if let Some(cq) = cqs[draft.side].filter(|_| !draft.is_silent) {
        match draft.delay {
            0 => enqueue(p, cq, queued),
            delay => p
                .net
                .schedule_after(delay, Event::Entry(p.queues.hold_back(cq, queued))),
        }
        for _ in 0..draft.repeats {
            enqueue(p, cq, queued);
            if draft.counted == Counted::Error {
                count(p, draft.owner, draft.kind, false);
            }
        }
        if let Some(other) = cqs[1 - draft.side].filter(|_| draft.is_on_both) {
            enqueue(p, other, queued);
        }
    }
    if let Some((Status(error), cq)) = draft.extra.zip(cqs[draft.side]) {
        queued.entry.completion.error = error;
        enqueue(p, cq, queued);
    }
    if let Some(((kill, rule), tx)) = kill.zip(draft.message) {
        record(
            p,
            Effect::BrokeConnection,
            Some(rule),
            &origin_of(p, draft),
            draft.peer,
        );
        let link = p.ledger[tx].link;
        let own = if draft.facts.has(Fact::Target) {
            link.reverse()
        } else {
            link
        };
        p.follow_ups.push_back(FollowUp::Break(own, kill, rule));
    }
}

fn record_error(p: &mut Parts, draft: &Draft, code: Code) -> IncidentKey {
    let key = match draft.subject {
        Subject::Transfer(tx) => record_on(p, tx, Effect::Failed(code), draft.cause),
        Subject::Receive(_) => record(
            p,
            Effect::Failed(code),
            draft.cause,
            &origin_of(p, draft),
            draft.peer,
        ),
    };
    let why = reason_for(p, draft, code);
    p.history.incidents.give_reason(key, why);
    key
}

fn reason_for(p: &Parts, draft: &Draft, code: Code) -> Option<Why> {
    let (peer, size) = (&p.endpoints[draft.peer?], draft.original.size);
    let is_truncated = draft.facts.has(Fact::Truncated);
    Some(if is_truncated && draft.op == OpKind::Recv {
        let room = match draft.entry.completion.olen {
            0 => draft.original.posted_len,
            cut => size.saturating_sub(cut),
        };
        Why::TooLongToReceive {
            message: p.ledger[draft.message?].summary(),
            size,
            room,
        }
    } else if is_truncated {
        Why::TooLongToSend(size)
    } else if p.was_killed(draft.peer?) {
        Why::PeerKilled
    } else if p.ranks[peer.rank as usize].has_ended {
        Why::PeerEnded
    } else if !peer.is_open {
        Why::PeerClosed
    } else if code == Code::EADDRNOTAVAIL && draft.facts.has(Fact::Stranger) {
        Why::UnknownSource
    } else if [Code::ECANCELED, Code::ENOTCONN].contains(&code) {
        Why::Disconnected
    } else {
        return None;
    })
}

#[inline(always)]
pub fn enqueue(p: &mut Parts, cq: CqKey, queued: Queued) {
    let rank = p.queues.push(cq, queued);
    p.ranks.wake(rank);
}

/// Adds to the counter, if any, that an endpoint has for this kind of operation.
pub fn count(p: &mut Parts, ep: Ep, kind: Flags, is_success: bool) {
    if let Some(counter) = p.endpoints[ep].counter_for(kind) {
        add_one(p, counter, is_success);
    }
}

pub fn add_one(p: &mut Parts, counter: CounterKey, is_success: bool) {
    let count = p.queues.count_mut(counter);
    let value = if is_success {
        &mut count.successes
    } else {
        &mut count.errors
    };
    *value = value.wrapping_add(1);
    p.ranks.wake(p.queues[counter].rank as usize);
}

/// Ends a transfer whose success gets no entry, for the trace's sake.
#[inline(always)]
pub fn report_nothing(p: &mut Parts, tx: Tx) {
    trace(p, |recorder, ledger, now| {
        let serial = ledger[tx].origin.serial;
        recorder.entry(now, serial, serial.rank, None, true);
    });
}
