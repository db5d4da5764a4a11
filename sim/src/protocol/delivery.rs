//! A matched message reaches its buffer: at once, or when its data has been fetched.

use muslin_models::rules::{BreakKeeps, Fact, Level, Payload, Protocol};
use muslin_transport::{Code, Flags, OpKind};

use super::completion::end_slice;
use super::record::{audit, crash_on_address, record, set_stage};
use super::{nic_buffers, payload, rma, wire};
use crate::base::{Rx, Tx};
use crate::channel::{Kind, State};
use crate::ledger::{Pending, Slice, Stage};
use crate::memory::{Segment, Segments, pieces};
use crate::parts::Parts;
use crate::policy::{Effect, Treatment};

/// Adds to a message's facts how it fits a receive.
#[inline(always)]
pub fn note_fit(p: &mut Parts, tx: Tx, rx: Rx) {
    let (it, receive) = p.ledger.pair_mut(tx, rx);
    if it.kind == OpKind::Send {
        it.facts = receive.with_fit(
            it.facts,
            (it.size, &it.local),
            p.endpoints.matching_of(it.to).minimum(),
        );
    }
}

/// Gives a transfer its part of a receive's buffer. [`note_fit`] comes first.
#[inline(always)]
pub fn take_room(p: &mut Parts, tx: Tx, rx: Rx, treatment: Treatment) -> Slice {
    let (it, receive) = p.ledger.pair_mut(tx, rx);
    let (is_multi, matching) = (
        receive.flags.contains(Flags::MULTI_RECV),
        p.endpoints.matching_of(it.to),
    );
    let slice = if is_multi && treatment.unchecked.is_some() && it.facts.has(Fact::Truncated) {
        it.facts = it.facts.without(Fact::LastMessage).without(Fact::OverHalf);
        if it.copying == Some(Payload::Overrun) {
            it.facts = it.facts.without(Fact::Truncated);
        }
        receive.overfill(rx, it.size, it.copying)
    } else {
        receive.take_room(rx, (it.kind, it.size), matching.minimum())
    };
    // A rule that ignored `FI_OPT_MIN_MULTI_RECV` is reported only where the option would have mattered.
    if is_multi
        && let Some((minimum, rule)) = matching.ignored_minimum()
        && receive.is_spent() != (receive.room() < minimum)
    {
        let origin = receive.origin;
        record(p, Effect::OtherMinimum, Some(rule), &origin, None);
    }
    slice
}

#[inline(always)]
pub fn deliver(p: &mut Parts, tx: Tx, mut slice: Slice, treatment: Treatment) {
    p.history.limiter.count_delivery();
    let it = &p.ledger[tx];
    if it.kind != OpKind::Send {
        return rma::perform(p, tx, treatment, Some(slice));
    }
    match it.copying {
        Some(Payload::None) => slice.copied = 0,
        Some(Payload::Overrun) => slice.copied = it.size,
        _ => {}
    }
    if it.protocol == Protocol::Eager {
        fill(p, tx, &slice)
    } else {
        fetch(p, tx, slice)
    }
}

/// Gets the data of a message that has sent only its header.
#[inline(never)]
fn fetch(p: &mut Parts, tx: Tx, slice: Slice) {
    let it = &mut p.ledger[tx];
    let (key, target) = (it.link.reverse(), &p.endpoints[it.to]);
    let answer = &p.channels[key];
    if target.profile.settings.break_keeps == BreakKeeps::Rendezvous && answer.state == State::Up {
        it.epoch = answer.epoch;
    }
    // A target that pulls copies from the sender's process, whether or not its endpoint is open.
    let is_readable = it.protocol == Protocol::Pull
        && answer.facts.has(Fact::Dead)
        && !p.ranks[it.origin.rank()].has_ended
        && !p.ranks[it.origin.rank()].has_restarted_since(it.origin.ep);
    if !is_readable && (it.is_complete() || it.epoch != answer.epoch) {
        end_slice(p, tx, &slice, Some(Code::ECANCELED));
    } else if it.protocol == Protocol::Pull {
        payload::spend_on_copy(p, tx, target.rank as usize, slice.copied);
        fill_fetched(p, tx, &slice);
    } else {
        let needs_progress = !it.facts.has(Fact::Unexpected)
            && (target.profile.settings.fetch_needs_progress || target.facts.has(Fact::Onloaded));
        if needs_progress {
            it.paced_by = (target.profile.settings.causes.fetch_needs_progress).or(it.paced_by);
        }
        it.expect(Pending::DATA);
        p.ledger.extras(tx).slice = Some(slice);
        set_stage(p, tx, Stage::Matched);
        if p.inspects_buffers {
            nic_buffers::of_rendezvous(p, &slice);
        }
        match needs_progress {
            true => wire::send_to_self(p, key.reverse(), Kind::Fetch(tx)),
            false => wire::send(p, key, Kind::DataRequest(tx), 0, 0),
        }
    }
}

#[inline(never)]
pub fn fill_fetched(p: &mut Parts, tx: Tx, slice: &Slice) {
    fill(p, tx, slice);
}

/// Copies a message into its slice of a receive, and reports it.
#[inline(always)]
fn fill(p: &mut Parts, tx: Tx, slice: &Slice) {
    let receive = &p.ledger[slice.rx];
    let rank = receive.origin.rank();
    let is_copied = match receive.local[..] {
        // Not cut to the buffer's length, because a rule may make the copy overrun it.
        [only] => copy(
            p,
            tx,
            slice,
            rank,
            &[Segment::at(
                only.address.wrapping_add(slice.offset as u64),
                slice.copied,
            )],
        ),
        _ => copy_to_several(p, tx, slice, rank),
    };
    if !is_copied {
        crash_on_address(p, p.ledger[slice.rx].origin);
    }
    let it = set_stage(p, tx, Stage::Visible);
    let is_truncated = it.facts.has(Fact::Truncated);
    p.ledger.drop_payload(tx);
    wire::acknowledge(p, tx, Level::Delivered);
    end_slice(p, tx, slice, is_truncated.then_some(Code::ETRUNC));
}

#[inline(always)]
fn copy(p: &mut Parts, tx: Tx, slice: &Slice, rank: usize, into: &[Segment]) -> bool {
    audit(p, |auditor, ledger| {
        auditor.fill(&ledger[tx], &ledger[slice.rx], into, slice.copied)
    });
    payload::copy_to_target(p, tx, rank, into, slice.copied)
}

#[inline(never)]
fn copy_to_several(p: &mut Parts, tx: Tx, slice: &Slice, rank: usize) -> bool {
    let parts = pieces(&p.ledger[slice.rx].local, slice.offset, slice.copied);
    let into: Segments = parts
        .map(|(address, len)| Segment::at(address, len))
        .collect();
    copy(p, tx, slice, rank, &into)
}
