//! Performing writes, reads and atomics on their target's memory.

use muslin_models::rules::{Fact, Level, Payload, Protocol, Traffic};
use muslin_transport::{Code, Flags, OpKind};

use super::completion::{complete, end_landing, end_slice, remote_access};
use super::record::{accuse, audit, crash_on_address, record_on, set_stage};
use super::{arrival_rules, entries, nic_buffers, payload, wire};
use crate::base::Tx;
use crate::channel::Kind;
use crate::history::Misuse;
use crate::ledger::{Pending, Slice, Stage, Transfer};
use crate::memory::{self, AccessError, Segment, Segments, atomics};
use crate::parts::Parts;
use crate::policy::{Effect, Occasion, Treatment};

/// Finds where a transfer lands, and adds to its facts what is wrong with that.
pub fn check_access(p: &mut Parts, tx: Tx) -> (Segments, bool) {
    let (segments, facts) = p.regions.resolve(&remote_access(p, tx));
    p.ledger[tx].facts = p.ledger[tx].facts.union(facts);
    if facts.has(Fact::BadAccess) {
        note_access_error(p, tx);
    }
    (segments, !facts.has(Fact::BadAccess))
}

/// Keeps the reason with the transfer, as the target's regions may change before it is reported.
#[cold]
fn note_access_error(p: &mut Parts, tx: Tx) {
    let error = p.regions.explain(&remote_access(p, tx));
    p.ledger[tx].extras().access_error = Some(error);
}

/// Performs an operation for its target. `slice` is the receive that its CQ data uses up.
#[inline(never)]
pub fn perform(p: &mut Parts, tx: Tx, treatment: Treatment, slice: Option<Slice>) {
    let (mut segments, is_valid) = check_access(p, tx);
    if p.pins.has_losses() {
        nic_buffers::of_target(p, tx, &mut segments);
    }
    let is_allowed = is_valid || treatment.unchecked.is_some();
    if !is_allowed || !move_bytes(p, tx, &segments) {
        let code = if is_allowed {
            Code::EFAULT
        } else {
            Code::EACCES
        };
        note_access_error(p, tx);
        accuse_of_access(p, tx);
        arrival_rules::refuse(p, tx, code, None);
        return slice
            .iter()
            .for_each(|slice| end_slice(p, tx, slice, Some(code)));
    }
    if !is_valid {
        record_on(p, tx, Effect::Unchecked, treatment.unchecked);
    }
    set_stage(p, tx, Stage::Visible);
    let it = &p.ledger[tx];
    let Transfer {
        to,
        link,
        kind,
        flags,
        size,
        protocol,
        ..
    } = *it;
    let (fetches, counts_as) = (it.fetches(), it.kind_at_target());
    let is_watched = p.endpoints[it.origin.ep]
        .profile
        .of(kind)
        .is_watched_at_target;
    if let Some(records) = &mut p.endpoints.matching(to).records {
        records.note_use(false);
    }
    if !is_watched && p.endpoints[to].is_open {
        entries::count(p, to, counts_as, true);
    }
    if counts_as == Flags::REMOTE_WRITE {
        count_on_regions(p, tx);
    }
    p.ranks.wake(p.endpoints.rank_of(to));
    if protocol != Protocol::Direct {
        wire::acknowledge(
            p,
            tx,
            if fetches {
                Level::Received
            } else {
                Level::Delivered
            },
        );
        if fetches {
            p.ledger[tx].expect(Pending::RESPONSE);
            wire::send(p, link.reverse(), Kind::Response(tx), size, 0);
        }
    }
    let (has_data, target) = (
        flags.contains(Flags::REMOTE_CQ_DATA) && kind != OpKind::Read,
        &p.endpoints[to],
    );
    if let Some(slice) = slice {
        end_slice(p, tx, &slice, None);
    } else if has_data && !target.inbox.is_empty() && target.profile.is_unaided(Traffic::Rma) {
        // The entry must come after those of the earlier messages, which still wait for progress.
        p.ledger[tx].expect(Pending::CQ_DATA);
        wire::send_to_self(p, link, Kind::RemoteCqData(tx));
    } else if has_data || is_watched {
        end_landing(p, tx, None);
    }
}

fn count_on_regions(p: &mut Parts, tx: Tx) {
    let domain = p.endpoints[p.ledger[tx].to].domain;
    for index in 0..p.ledger[tx].remote().len() {
        let region = (p.regions).with_remote_key(domain, p.ledger[tx].remote()[index].key);
        if let Some(counter) = region.and_then(|it| it.counter) {
            entries::add_one(p, counter, true);
        }
    }
}

/// A read or fetch leaves its answer in the payload. False if the target's memory is not mapped.
fn move_bytes(p: &mut Parts, tx: Tx, at: &[Segment]) -> bool {
    let it = &p.ledger[tx];
    let (target, size, kind) = (p.endpoints.rank_of(it.to), it.size, it.kind);
    if it.copying == Some(Payload::None) && !it.fetches() {
        return true;
    }
    if kind == OpKind::Read {
        let payload = p.ledger.spares.take(size);
        p.ledger[tx].payload = payload;
        return memory::gather(&mut *p.memory, target, at, size, &mut p.ledger[tx].payload);
    }
    audit(p, |auditor, ledger| {
        auditor.read_source(&ledger[tx]);
        auditor.land(target, at, size);
    });
    if kind == OpKind::Write {
        p.history.limiter.count_delivery();
        return payload::copy_to_target(p, tx, target, at, size);
    }
    payload::stage(p, tx);
    let mut old = p.ledger.spares.take(size);
    let it = &mut p.ledger[tx];
    let Some((op, datatype)) = it
        .atomic()
        .filter(|_| memory::gather(&mut *p.memory, target, at, size, &mut old))
    else {
        return false;
    };
    let mut new = std::mem::take(&mut it.payload);
    new.resize(old.len(), 0);
    atomics::apply(op, datatype, &old, &mut new, &it.extras().compare);
    let is_written = new == old || {
        p.history.limiter.count_delivery();
        memory::scatter(&mut *p.memory, target, at, &new)
    };
    it.payload = old;
    p.ledger.spares.give_back(new);
    is_written
}

/// Reports the program's part in an access that its target has failed.
#[cold]
fn accuse_of_access(p: &mut Parts, tx: Tx) {
    let it = &p.ledger[tx];
    let (origin, rank, is_told) = (it.origin, p.endpoints.rank_of(it.to), !it.is_acknowledged);
    let (what, is_closed) = match it.access_error() {
        Some(
            error @ (AccessError::Disabled
            | AccessError::OtherEndpoint
            | AccessError::KeyNotAvailable),
        ) => {
            let detail = format!(
                "named a region that was not ready. {}",
                error.describe(rank)
            );
            return accuse(p, Misuse::UnreadyRegion, &origin, detail);
        }
        _ if !p.endpoints[it.to].profile.settings.audit => return,
        Some(AccessError::ClosedKey(_)) => ("closed the region", true),
        Some(AccessError::Unmapped) => ("unmapped the memory", false),
        _ => return,
    };
    let end = if is_told {
        "It failed"
    } else {
        "It had already completed as a success"
    };
    // Closing a region is also how a target revokes a key, provided that the initiator hears of it.
    let misuse = if is_told && is_closed {
        Misuse::KeyRevoked
    } else {
        Misuse::TargetReleased
    };
    accuse(
        p,
        misuse,
        &origin,
        format!("reached rank {rank} after that rank had {what}. {end}"),
    );
}

/// The initiator performs an operation by itself, inside the post.
#[inline(never)]
pub fn perform_directly(p: &mut Parts, tx: Tx) {
    check_access(p, tx);
    let Transfer {
        origin, to, size, ..
    } = p.ledger[tx];
    payload::spend_on_copy(p, tx, origin.rank(), size);
    if p.has_process_ended(to) {
        wire::lose(p, tx, Effect::PeerClosed, None);
        return complete(p, tx, None);
    }
    let treatment = arrival_rules::apply(p, tx, Occasion::Direct);
    if !treatment.is_stopped {
        perform(p, tx, treatment, None);
    }
    if p.ledger[tx].stage == Stage::Visible && p.ledger[tx].fetches() {
        store_answer(p, tx);
    }
    complete(p, tx, p.ledger[tx].error);
    arrival_rules::finish(p, tx, treatment);
}

/// The initiator of a fetching atomic reads the old value by itself, while the update travels.
#[cold]
pub fn fetch_early(p: &mut Parts, tx: Tx) {
    let (segments, _) = p.regions.resolve(&remote_access(p, tx));
    let (target, size, mut old) = (
        p.endpoints.rank_of(p.ledger[tx].to),
        p.ledger[tx].size,
        Vec::new(),
    );
    let is_read = memory::gather(&mut *p.memory, target, &segments, size, &mut old);
    if is_read {
        let operands = std::mem::replace(&mut p.ledger[tx].payload, old);
        store_answer(p, tx);
        p.ledger[tx].payload = operands;
    }
    p.ledger[tx].level = Level::Delivered;
    complete(p, tx, (!is_read).then_some(Code::EFAULT));
}

/// The initiator's provider processes the answer to a read or fetch.
#[inline(never)]
pub fn process_response(p: &mut Parts, tx: Tx) {
    let it = p.ledger.finish(tx, Pending::RESPONSE);
    if it.level == Level::Never || (it.is_complete() && it.level == Level::Delivered) {
        return;
    }
    it.add_fact(Fact::Response, true);
    let treatment = arrival_rules::apply(p, tx, Occasion::Response);
    if !treatment.is_stopped {
        store_answer(p, tx);
        complete(p, tx, None);
    }
    arrival_rules::finish(p, tx, treatment);
}

fn store_answer(p: &mut Parts, tx: Tx) {
    if p.ledger[tx].copying == Some(Payload::None) {
        return;
    }
    audit(p, |auditor, ledger| auditor.answer(&ledger[tx]));
    let it = &p.ledger[tx];
    let (origin, address) = (it.origin, it.remote().first().map_or(0, |span| span.addr));
    p.history
        .limiter
        .note_answer(origin.rank(), origin.place, address, &it.payload);
    if !memory::scatter(
        &mut *p.memory,
        origin.rank(),
        it.answer_buffers(),
        &it.payload,
    ) {
        crash_on_address(p, origin);
    }
}
