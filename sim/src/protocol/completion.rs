//! The end of a transfer at its initiator, and of a receive at its target.

use muslin_models::random::Purpose;
use muslin_models::rules::{Fact, Release};
use muslin_transport::{Code, Flags, MrMode, OpKind};

use super::entries::{
    report_failed_receive, report_landing, report_message, report_nothing, report_release,
    report_transfer,
};
use super::record::{audit, record, set_stage, trace};
use super::{payload, wire};
use crate::base::{Ep, RECEIVE, Rx, TRANSMIT, Tx};
use crate::endpoint::{Position, queue_of};
use crate::ledger::{Pending, Slice, Stage};
use crate::memory::RemoteAccess;
use crate::parts::{FollowUp, Parts};
use crate::policy::{Claim, Effect};

/// A transfer is over as far as its initiator is concerned. Only the first call for it acts.
pub fn complete(p: &mut Parts, tx: Tx, error: Option<Code>) {
    if p.ledger.is_complete(tx) {
        return;
    }
    let it = p.ledger.finish(tx, Pending::COMPLETION);
    let (ep, key, serial, is_silent) = (
        it.origin.ep,
        it.link,
        it.origin.serial,
        it.ends_silently && error.is_none(),
    );
    let (pools, is_staged) = (it.pools, it.is_staged);
    if it.kind == OpKind::Atomic {
        p.channels.order_mut(key).fence_behind_writes();
    }
    if it.facts.has(Fact::Rendezvous) {
        note_unfetched(p, tx, error);
    }
    if error.is_none() && !is_staged {
        payload::stage_before_completion(p, tx);
    }
    wire::return_to_pools(p, tx, pools.until_complete);
    let has_backlog = !p.channels.count_completion(key).backlog.is_empty();
    let endpoint = p.endpoints.count_completion(ep, TRANSMIT);
    let (has_records, takes_answers_in_order) = (
        endpoint.matching.records.is_some(),
        endpoint.inbox.takes_answers_in_order(),
    );
    if has_records && let Some(records) = &mut p.endpoints.matching(ep).records {
        records.free_transfer(serial);
    }
    trace(p, |recorder, _, _| recorder.end(serial));
    audit(p, |auditor, ledger| auditor.end(&ledger[tx].origin, None));
    if is_silent {
        report_nothing(p, tx)
    } else {
        report_transfer(p, tx, error)
    }
    if has_backlog {
        p.follow_ups.push_back(FollowUp::DrainBacklog(key));
    }
    if takes_answers_in_order {
        let (own_answer, is_next_ready) = p.endpoints.inbox(ep).stop_awaiting(tx);
        own_answer
            .into_iter()
            .for_each(|packet| wire::discard(p, packet));
        if is_next_ready {
            p.ranks.wake(serial.rank as usize);
        }
    }
}

/// Some providers cannot close a domain in which a rendezvous left data unfetched.
fn note_unfetched(p: &mut Parts, tx: Tx, error: Option<Code>) {
    let it = &p.ledger[tx];
    let is_cut = it.facts.has(Fact::LastBufferCut);
    if error.is_some() || is_cut || it.facts.has(Fact::Discarded) {
        p.domains.note_unfetched(p.endpoints[it.origin.ep].domain);
    }
    if is_cut {
        p.domains.note_unfetched(p.endpoints[it.to].domain);
    }
}

/// A one-sided transfer, as its target's memory sees it.
pub fn remote_access(p: &Parts, tx: Tx) -> RemoteAccess<'_> {
    let it = &p.ledger[tx];
    let target = &p.endpoints[it.to];
    let is_virtual = target
        .profile
        .info
        .mr_mode
        .spelled_out()
        .contains(MrMode::VIRT_ADDR);
    RemoteAccess {
        domain: target.domain,
        ep: it.to,
        is_virtual,
        spans: it.remote(),
        needs: it.access_needed(),
    }
}

/// Ends a one-sided operation at its target. `rx` is the receive that its CQ data used up.
pub fn end_landing(p: &mut Parts, tx: Tx, rx: Option<Rx>) {
    let (segments, _) = p.regions.resolve(&remote_access(p, tx));
    report_landing(p, tx, segments.first().map_or(0, |first| first.address), rx);
}

/// How the release of a multi-receive buffer is reported with one of its messages.
#[derive(Clone, Copy, PartialEq)]
enum Released {
    No,
    ByFlag,
    ByOwnEntry,
}

/// Reports one message of a receive, and ends the receive if that was its last.
#[inline(always)]
pub fn end_slice(p: &mut Parts, tx: Tx, slice: &Slice, error: Option<Code>) {
    let rx = slice.rx;
    trace(p, |recorder, ledger, _| {
        recorder.pair(ledger[tx].origin.serial, ledger[rx].origin.serial)
    });
    audit(p, |auditor, ledger| {
        auditor.check_registered(&ledger[rx].origin, &ledger[rx].local)
    });
    let receive = &mut p.ledger[rx];
    let (ep, is_over) = (receive.origin.ep, receive.end_slice());
    let released = if receive.flags.contains(Flags::MULTI_RECV) {
        release(p, tx, slice, is_over)
    } else {
        Released::No
    };
    if p.ledger[tx].kind == OpKind::Send || error.is_some() {
        report_message(p, tx, slice, error, released == Released::ByFlag);
    } else {
        end_landing(p, tx, Some(rx));
    }
    if released == Released::ByOwnEntry {
        let origin = p.ledger[rx].origin;
        report_release(p, &origin);
    }
    if p.endpoints[ep].matching.records.is_some() {
        free_record_of_message(p, tx, rx, is_over);
    }
    if is_over {
        retire_receive(p, rx);
    }
}

#[inline(never)]
fn release(p: &mut Parts, tx: Tx, slice: &Slice, is_over: bool) -> Released {
    let origin = p.ledger[slice.rx].origin;
    let settings = &p.endpoints[origin.ep].profile.settings;
    let has_own_entry = || p.policy.rules.random.draw(origin.serial, Purpose::Release) & 1 == 0;
    let (is_due, how) = match settings.multi_recv_release {
        Release::OwnEntry => (is_over, Released::ByOwnEntry),
        Release::Either if has_own_entry() => (is_over, Released::ByOwnEntry),
        Release::OwnEntryIfLate if p.ledger[tx].facts.has(Fact::Unexpected) => {
            (is_over, Released::ByOwnEntry)
        }
        Release::LastCompleted | Release::Either => (is_over, Released::ByFlag),
        Release::LastAllocated | Release::OwnEntryIfLate => (slice.is_last, Released::ByFlag),
    };
    if let Some(rule) = settings
        .causes
        .multi_recv_release
        .filter(|_| is_due && !is_over)
    {
        record(p, Effect::ReleasedEarly, Some(rule), &origin, None);
    }
    if is_due { how } else { Released::No }
}

/// A message's header is in its own record if it was stored, and otherwise in its receive's.
#[cold]
fn free_record_of_message(p: &mut Parts, tx: Tx, rx: Rx, is_over: bool) {
    let (to, is_tagged) = (p.ledger[tx].to, p.ledger[tx].flags.contains(Flags::TAGGED));
    let Some(records) = &mut p.endpoints.matching(to).records else {
        return;
    };
    if records.free_message(tx) {
        return;
    }
    records.copy_header(rx, is_tagged);
    if !is_over {
        // The rest of a multi-receive buffer goes on in a further record.
        let (was_tagged, facts) = (records.take_for_receive(rx, 0), &mut p.ledger[rx].facts);
        *facts = facts
            .without(Fact::StaleTag)
            .with(Fact::StaleTag, was_tagged);
    }
}

#[inline(always)]
pub fn retire_receive(p: &mut Parts, rx: Rx) {
    trace(p, |recorder, ledger, _| {
        recorder.end(ledger[rx].origin.serial)
    });
    audit(p, |auditor, ledger| {
        auditor.end(&ledger[rx].origin, ledger[rx].local.first())
    });
    let it = &p.ledger[rx];
    let ep = it.origin.ep;
    if !it.pools.is_empty() {
        let pools = &p.endpoints[ep].profile.of(OpKind::Recv).pools;
        p.policy
            .pools
            .give_back(pools, &Claim::from(it), it.pools, |rank| p.ranks.wake(rank));
    }
    p.endpoints.count_completion(ep, RECEIVE);
    if let Some(records) = &mut p.endpoints.matching(ep).records {
        records.free_receive(rx);
    }
    p.ledger.remove_receive(rx);
}

/// Ends, with an error, a receive that is not in the posted queue.
#[cold]
pub fn fail_receive(p: &mut Parts, rx: Rx, code: Code) {
    report_failed_receive(p, rx, code);
    if p.ledger[rx].withdraw() {
        retire_receive(p, rx);
    }
}

/// The receives of a shared context outlive the endpoints that use it.
pub fn cancel_receives(p: &mut Parts, ep: Ep) {
    if p.endpoints[ep].receiver != ep {
        return;
    }
    for rx in p.endpoints.matching(ep).take_receives() {
        fail_receive(p, rx, Code::ECANCELED);
    }
}

/// Takes a message out of the unexpected queue. It goes on waiting until [`stop_waiting`].
pub fn remove_unexpected(p: &mut Parts, tx: Tx, position: Position) {
    let it = &p.ledger[tx];
    p.endpoints
        .matching(it.to)
        .remove_message(queue_of(it.flags), position);
    wire::return_to_pools(p, tx, it.pools.unexpected);
}

/// A message that was unexpected has been received, discarded or lost.
pub fn stop_waiting(p: &mut Parts, tx: Tx) {
    let key = p.ledger.finish(tx, Pending::MATCH).link;
    p.channels.count_matched(key);
    if p.channels[key].is_stalled_at(tx) {
        p.follow_ups.push_back(FollowUp::Resume(key, tx));
    }
}

/// Takes back the room that a rendezvous was given, if its data is still being fetched.
pub fn end_fetch(p: &mut Parts, tx: Tx) -> Option<Slice> {
    let slice = p.ledger.transfer(tx)?.slice()?;
    p.ledger.finish(tx, Pending::DATA).extras().slice = None;
    Some(slice)
}

/// The data of a rendezvous will never come.
pub fn abandon_fetch(p: &mut Parts, tx: Tx) {
    if let Some(slice) = end_fetch(p, tx) {
        set_stage(p, tx, Stage::Lost);
        end_slice(p, tx, &slice, Some(Code::ECANCELED));
    }
}
