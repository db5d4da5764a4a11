//! A matched message reaches its buffer: at once, or when its data has been fetched.

use muslin_models::rules::{BreakKeeps, Fact, Level, Payload, Protocol};
use muslin_transport::{Code, Flags, OpKind};

use super::completion::end_slice;
use super::record::{audit, crash_on_address, record, set_stage};
use super::{payload, rma, wire};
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
            p.endpoints[it.to].matching.minimum(),
        );
    }
}

/// Gives a transfer its part of a receive's buffer.
#[inline(always)]
pub fn take_room(p: &mut Parts, tx: Tx, rx: Rx, treatment: Treatment) -> Slice {
    note_fit(p, tx, rx);
    let (it, receive) = p.ledger.pair_mut(tx, rx);
    let (is_multi, matching) = (
        receive.flags.contains(Flags::MULTI_RECV),
        &p.endpoints[it.to].matching,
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
        && !p.ranks[it.origin.rank()].has_ended;
    if !is_readable && (it.is_complete() || it.epoch != answer.epoch) {
        end_slice(p, tx, &slice, Some(Code::ECANCELED));
    } else if it.protocol == Protocol::Pull {
        payload::spend_on_copy(p, tx, target.rank as usize, slice.copied);
        fill(p, tx, &slice);
    } else {
        it.expect(Pending::DATA);
        p.ledger.extras(tx).slice = Some(slice);
        set_stage(p, tx, Stage::Matched);
        wire::send(p, key, Kind::DataRequest(tx), 0, 0);
    }
}

/// Copies a message into its slice of a receive, and reports it.
#[inline(never)]
pub fn fill(p: &mut Parts, tx: Tx, slice: &Slice) {
    let (receive, only, several) = (
        &p.ledger[slice.rx],
        &mut [Segment::at(0, slice.copied)],
        &mut Segments::new(),
    );
    let rank = receive.origin.rank();
    let into: &[Segment] = if let [buffer] = receive.local[..] {
        // Not cut to the buffer's length, because a rule may make the copy overrun it.
        only[0].address = buffer.address.wrapping_add(slice.offset as u64);
        only
    } else {
        several.extend(
            pieces(&receive.local, slice.offset, slice.copied)
                .map(|(address, len)| Segment::at(address, len)),
        );
        several
    };
    audit(p, |auditor, ledger| {
        auditor.read_source(&ledger[tx]);
        auditor.fill(&ledger[slice.rx], into, slice.copied);
    });
    if !payload::copy_to_target(p, tx, rank, into, slice.copied) {
        crash_on_address(p, p.ledger[slice.rx].origin);
    }
    set_stage(p, tx, Stage::Visible);
    let is_truncated = p.ledger[tx].facts.has(Fact::Truncated);
    wire::acknowledge(p, tx, Level::Delivered);
    end_slice(p, tx, slice, is_truncated.then_some(Code::ETRUNC));
}
