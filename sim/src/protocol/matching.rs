//! The target's provider processes an operation: performs it, matches it or keeps it as unexpected.

use muslin_models::rules::{Fact, Level};
use muslin_transport::{Flags, Mode, OpKind};

use super::completion::{remove_unexpected, stop_waiting};
use super::delivery::{deliver, note_fit, take_room};
use super::record::set_stage;
use super::{arrival_rules, connection, lookup, payload, pooling, rma, wire};
use crate::base::{Rx, Tx};
use crate::endpoint::{Position, TAGGED, queue_of};
use crate::ledger::{Pending, Stage};
use crate::parts::Parts;
use crate::policy::{Effect, Occasion, Treatment};

#[inline(never)]
pub fn process_operation(p: &mut Parts, tx: Tx) {
    let it = wire::end_transit(p, tx);
    if it.is_complete() && !it.is_staged && !it.is_read_late {
        // Its initiator has cancelled it, and taken back the buffer that was never read.
        let cause = it.cause;
        wire::lose(p, tx, Effect::ConnectionLost, cause);
        return stall_if_sequence_ends(p, tx);
    }
    let (kind, profile) = (
        p.ledger[tx].kind,
        &p.endpoints[p.ledger[tx].origin.ep].profile,
    );
    let filter = &profile.of(kind).on_arrival;
    let has_target_pools = profile.of(kind).may_evict || filter.asks_for(Fact::Onloaded);
    if profile.rules.asks_for_strangers()
        || filter.asks_for(Fact::Contested)
        || (kind != OpKind::Send && !filter.all().is_empty())
    {
        add_costly_facts(p, tx);
    }
    let destination = destination_of(p, tx);
    if has_target_pools {
        add_facts_of_target(p, tx, destination);
    }
    let mut treatment = Treatment::default();
    if arrival_rules::may_apply(p, tx) {
        treatment = arrival_rules::apply(p, tx, Occasion::Process);
    }
    if !treatment.is_stopped {
        go_to(p, tx, destination, treatment);
    }
    arrival_rules::finish(p, tx, treatment);
    stall_if_sequence_ends(p, tx);
}

#[inline(always)]
fn stall_if_sequence_ends(p: &mut Parts, tx: Tx) {
    let it = &p.ledger[tx];
    if let Some(rule) = it.extras.as_ref().and_then(|extras| extras.ends_sequence)
        && p.channels[it.link].stall.is_none()
    {
        connection::stall(p, tx, rule, false);
    }
}

/// Goes on with an operation at which a rule had stalled its link for a time.
#[inline(never)]
pub fn process_late(p: &mut Parts, tx: Tx) {
    let destination = destination_of(p, tx);
    go_to(p, tx, destination, Treatment::default());
}

#[derive(Clone, Copy)]
enum Destination {
    Memory,
    Receive(Position, Rx),
    UnexpectedQueue,
}

/// Whether a transfer is a message, or a write whose CQ data uses up a receive.
#[inline(always)]
fn needs_receive(p: &Parts, tx: Tx) -> bool {
    let it = &p.ledger[tx];
    it.kind == OpKind::Send
        || (it.flags.contains(Flags::REMOTE_CQ_DATA)
            && p.endpoints[it.to]
                .profile
                .info
                .mode
                .contains(Mode::RX_CQ_DATA))
}

/// Finds where an operation goes, and adds to its facts how it fits there.
#[inline(always)]
fn destination_of(p: &mut Parts, tx: Tx) -> Destination {
    if !needs_receive(p, tx) {
        return Destination::Memory;
    }
    let it = &p.ledger[tx];
    let (matching, profile) = p.endpoints.matching_with_profile(it.to);
    let Some((position, rx)) = matching.find_receive(&p.ledger, it, &profile.settings) else {
        p.ledger[tx].add_fact(Fact::Unexpected, true);
        return Destination::UnexpectedQueue;
    };
    note_fit(p, tx, rx);
    Destination::Receive(position, rx)
}

#[inline(never)]
fn add_facts_of_target(p: &mut Parts, tx: Tx, destination: Destination) {
    let it = &mut p.ledger[tx];
    let is_onloaded = p.endpoints[it.to].facts.has(Fact::Onloaded);
    it.facts = it
        .facts
        .without(Fact::Onloaded)
        .with(Fact::Onloaded, is_onloaded);
    if matches!(destination, Destination::UnexpectedQueue) {
        pooling::evict_for_message(p, tx);
    }
}

/// The facts that take a search, and that only some rules ask for.
#[inline(never)]
fn add_costly_facts(p: &mut Parts, tx: Tx) {
    let it = &p.ledger[tx];
    let is_stranger = p.endpoints[it.origin.ep].profile.rules.asks_for_strangers()
        && lookup::is_from_stranger(p, it.link);
    p.ledger[tx].facts = it
        .facts
        .without(Fact::Stranger)
        .with(Fact::Stranger, is_stranger);
    if needs_receive(p, tx) {
        let it = &p.ledger[tx];
        let (matching, profile) = p.endpoints.matching_with_profile(it.to);
        let is_contested = matching.is_contested(&p.ledger, it, &profile.settings);
        p.ledger[tx].add_fact(Fact::Contested, is_contested);
    }
    if p.ledger[tx].kind != OpKind::Send {
        rma::check_access(p, tx);
    }
}

#[inline(always)]
fn go_to(p: &mut Parts, tx: Tx, destination: Destination, treatment: Treatment) {
    let it = &p.ledger[tx];
    let pools = p.endpoints[it.origin.ep].profile.of(it.kind).until_progress;
    if !pools.if_unexpected.is_empty() {
        pooling::take_at_target(p, tx, matches!(destination, Destination::UnexpectedQueue));
    }
    match destination {
        Destination::Memory => rma::perform(p, tx, treatment, None),
        Destination::UnexpectedQueue => keep_unexpected(p, tx, treatment),
        Destination::Receive(position, rx) => {
            let it = &p.ledger[tx];
            let (to, queue) = (it.to, queue_of(it.flags));
            let slice = take_room(p, tx, rx, treatment);
            if slice.is_last {
                p.endpoints.matching(to).remove_receive(queue, position);
            }
            deliver(p, tx, slice, treatment);
        }
    }
}

#[inline(never)]
fn keep_unexpected(p: &mut Parts, tx: Tx, treatment: Treatment) {
    set_stage(p, tx, Stage::Unexpected);
    if p.ledger[tx].level <= Level::Sent {
        payload::stage_before_completion(p, tx);
    }
    let it = &mut p.ledger[tx];
    it.expect(Pending::MATCH);
    let (to, is_tagged) = (it.to, it.flags.contains(Flags::TAGGED));
    p.channels.count_unexpected(it.link);
    p.endpoints.matching(to).keep_unexpected(tx, it);
    wire::take_from_pools(p, tx, p.ledger[tx].pools.unexpected);
    if let Some(rule) = treatment.stall {
        return connection::stall(p, tx, rule, true);
    }
    if let Some(records) = &mut p.endpoints.matching(to).records {
        records.take_for_message(tx, is_tagged);
    }
    wire::acknowledge(p, tx, Level::Received);
    if p.endpoints[to]
        .matching
        .relinking()
        .is_some_and(|it| it.loses_new_messages())
    {
        lose_from_list(p, tx);
    }
}

/// A provider whose list of tagged messages is damaged loses one of them.
#[cold]
pub fn lose_from_list(p: &mut Parts, tx: Tx) {
    let to = p.ledger[tx].to;
    if let Some((position, _)) = p
        .endpoints
        .matching(to)
        .find_message_that(TAGGED, |it| it == tx)
    {
        remove_unexpected(p, tx, position);
        wire::lose(
            p,
            tx,
            Effect::FalseSuccess,
            p.endpoints[to].profile.settings.causes.claim_unlinks_twice,
        );
        stop_waiting(p, tx);
    }
}

/// Runs the rules on a message that has waited, now that they can see how it fits a receive.
pub fn judge_late_match(p: &mut Parts, tx: Tx, rx: Rx) -> Treatment {
    if p.ledger[tx].kind != OpKind::Send {
        return Treatment::default();
    }
    note_fit(p, tx, rx);
    let it = &p.ledger[tx];
    let stall = p.channels[it.link].stall.as_ref();
    let is_bad_access_pending =
        stall.is_some_and(|stall| p.ledger[stall.head].facts.has(Fact::BadAccess));
    // The sender has closed, or the message's connection has gone and none has replaced it.
    let answer = &p.channels[it.link.reverse()];
    let is_disconnected = answer.facts.has(Fact::Dead)
        || (answer.state != crate::channel::State::Up && answer.epoch != it.epoch);
    p.ledger[tx].facts = it
        .facts
        .with(Fact::BadAccessPending, is_bad_access_pending)
        .with(Fact::Disconnected, is_disconnected);
    if arrival_rules::may_apply(p, tx) {
        arrival_rules::apply(p, tx, Occasion::LateMatch)
    } else {
        Treatment::default()
    }
}

/// Gives a receive a message that has waited, unless a rule has stopped that. Returns whether the
/// receive is used up.
#[inline(never)]
pub fn deliver_late(p: &mut Parts, tx: Tx, rx: Rx, treatment: Treatment) -> bool {
    let is_spent = !treatment.is_stopped && {
        let slice = take_room(p, tx, rx, treatment);
        deliver(p, tx, slice, treatment);
        slice.is_last
    };
    arrival_rules::finish(p, tx, treatment);
    stop_waiting(p, tx);
    is_spent
}
