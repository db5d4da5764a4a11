//! Handling the next event on the agenda.

use muslin_models::rules::{Fact, Level};

use super::record::set_stage;
use super::{arrival_rules, connection, entries, progress, requests, wire};
use crate::base::{RECEIVE, Tx, prefetch};
use crate::channel::{Event, Kind, Packet};
use crate::ledger::Stage;
use crate::parts::Parts;
use crate::policy::is_unwanted;
use crate::verbs::{self, Engine};

pub use super::progress::follow_up;

/// Jumps to the next event and handles it. False if there is none.
pub fn step(p: &mut Parts) -> bool {
    let Some((time, event)) = p.net.pop() else {
        return false;
    };
    p.net.set_now(p.ranks.raise_floor(time));
    match event {
        Event::Packet(packet) => arrive(p, packet),
        Event::Alarm(rank) => p.ranks.ring_alarm(rank as usize, time),
        Event::Resume(link) => progress::resume(p, link),
        Event::Entry(key) => p
            .queues
            .take_late(key)
            .into_iter()
            .for_each(|(cq, queued)| entries::enqueue(p, cq, queued)),
        Event::Request(key) => requests::arrive(p, key),
        Event::Adapter(key) => Engine::of(p)
            .into_iter()
            .for_each(|mut it| verbs::handle(&mut it, key)),
    }
    true
}

/// A packet reaches its endpoint's host.
#[cold]
fn arrive_after_close(p: &mut Parts, packet: Packet) {
    if let Kind::Operation(tx) = packet.kind {
        let it = &p.ledger[tx];
        let settings = &p.endpoints[it.origin.ep].profile.settings;
        if settings.closed_peer_refuses && !it.is_acknowledged && !it.is_complete() {
            let (code, rule) = (
                settings.closed_peer_error,
                settings.causes.closed_peer_refuses,
            );
            // The NIC answers even on a connection that the endpoint never heard of.
            if p.channels[packet.link.reverse()].epoch < packet.epoch {
                p.channels
                    .tear_down(packet.link.reverse(), packet.epoch, false);
            }
            wire::end_transit(p, tx);
            return arrival_rules::refuse(p, tx, code, rule);
        }
    }
    wire::discard(p, packet);
}

#[inline(always)]
fn arrive(p: &mut Parts, packet: Packet) {
    if p.net.is_crowded() {
        prefetch_for(p, packet);
    }
    if matches!(packet.kind, Kind::Operation(_)) {
        connection::reset_if_closed(p, packet.link, packet.epoch);
    }
    let endpoint = &p.endpoints[packet.to];
    let rank = endpoint.rank as usize;
    if !endpoint.is_open {
        return arrive_after_close(p, packet);
    }
    let mut is_news = true;
    match packet.kind {
        Kind::Operation(tx) => {
            let settings = &endpoint.profile.settings;
            if settings.acks_after_first_progress && endpoint.inbox.last_progress().is_none() {
                let it = &mut p.ledger[tx];
                if it.level == Level::Arrived {
                    let rule = settings.causes.acks_after_first_progress;
                    (it.level, it.paced_by) = (Level::Received, rule);
                }
            }
            set_stage(p, tx, Stage::Arrived);
            if packet.epoch == p.channels[packet.link.reverse()].epoch {
                wire::acknowledge(p, tx, Level::Arrived);
            }
        }
        Kind::Ack(tx) => is_news = is_awaited_ack(p, tx),
        _ => {}
    }
    match wire::needs_no_progress(p, packet) {
        true => progress::process(p, packet),
        false => p.endpoints.inbox(packet.to).push(packet),
    }
    if is_news {
        p.ranks.wake(rank);
    }
}

/// Whether processing an acknowledgement could end a wait on its rank.
///
/// That of an inject usually only frees a place in a queue that is not full. It then stays in the
/// inbox until the rank next drives progress for some other reason.
#[inline(always)]
fn is_awaited_ack(p: &mut Parts, tx: Tx) -> bool {
    let Some(it) = p.ledger.transfer_mut(tx).filter(|it| !it.is_complete()) else {
        return false;
    };
    if it.error.is_some() || !is_unwanted(it.facts, it.flags) || it.facts.has(Fact::Counted) {
        return true;
    }
    let sender = &p.endpoints[it.origin.ep];
    let applicable = sender.profile.of(it.kind);
    let (filter, facts) = (&applicable.at_entry, it.facts.with(Fact::Silent, true));
    if applicable.has_rules_for_silent {
        let has_rule = |facts| !filter.candidates(facts, it.flags, it.size).is_empty();
        if has_rule(facts)
            || (filter.asks_for(Fact::CqFull) && has_rule(facts.with(Fact::CqFull, true)))
        {
            return true;
        }
    }
    if p.policy.faults.may_strike_entries()
        && let Some((code, rule)) =
            p.policy
                .faults
                .fail_silent_success(it, p.endpoints[it.to].rank, p.net.now())
    {
        (it.error, it.cause) = (Some(code), Some(rule));
        return true;
    }
    it.ends_silently = true;
    let frees_shared_pool = !it
        .pools
        .until_complete
        .intersection(applicable.shared)
        .is_empty();
    sender.refusal.is_some()
        || sender.inbox.takes_answers_in_order()
        || frees_shared_pool
        || !p.channels[it.link].backlog.is_empty()
}

/// The rank that the next packet is for.
#[inline]
pub fn next_target(p: &Parts) -> Option<usize> {
    match p.net.peek()[0]? {
        Event::Packet(
            packet @ Packet {
                kind: Kind::Operation(_),
                ..
            },
        ) => Some(p.endpoints.rank_of(packet.to)),
        _ => None,
    }
}

/// In a large job, each packet goes to a rank whose state has left the processor's cache. Fetching
/// that state early overlaps the misses. Each of three stages finds its addresses in the data that
/// the stage before it fetched.
#[inline(never)]
fn prefetch_for(p: &Parts, current: Packet) {
    let [next, after_next] = p.net.peek();
    if let Some(Event::Packet(packet)) = after_next {
        prefetch(&p.channels[packet.link]);
        prefetch(&p.channels[packet.link.reverse()]);
        prefetch(&p.endpoints[packet.to]);
        packet
            .kind
            .transfer()
            .into_iter()
            .for_each(|tx| p.ledger.prefetch(tx));
    }
    let only_receives = |packet: Packet| {
        (0..2).filter_map(move |queue| p.endpoints[packet.to].matching.posted(queue).lone())
    };
    if let Some(Event::Packet(
        packet @ Packet {
            kind: Kind::Operation(tx),
            ..
        },
    )) = next
    {
        let target = &p.endpoints[packet.to];
        prefetch(&p.endpoints[p.channels[packet.link].from].rank);
        prefetch(&p.ledger[tx].payload[..]);
        p.ranks.prefetch(target.rank as usize);
        target.cqs[RECEIVE].inspect(|cq| prefetch(&p.queues[*cq]));
        target
            .last_route
            .inspect(|(_, onward)| prefetch(&p.channels[*onward]));
        only_receives(packet).for_each(|rx| prefetch(&p.ledger[rx]));
    }
    if matches!(current.kind, Kind::Operation(_)) {
        for buffer in only_receives(current).filter_map(|rx| p.ledger[rx].local.first()) {
            p.memory.prefetch(buffer.address);
            buffer.region.inspect(|key| p.regions.prefetch(*key));
        }
        p.endpoints[current.to]
            .last_route
            .inspect(|(_, onward)| p.net.prefetch(p.channels[*onward].route));
    }
}
