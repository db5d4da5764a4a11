//! Sending packets, and losing them.

use muslin_models::random::{Purpose, Serial};
use muslin_models::rules::{Level, PoolSet, RuleId, Traffic};
use muslin_transport::{Caps, Flags, OpKind, Order};

use super::payload;
use super::record::{note_freedom, record_on, set_stage};
use crate::base::{LinkKey, Time, Tx};
use crate::channel::{Event, Kind, Packet};
use crate::faults::Stage as FaultStage;
use crate::ledger::{Pending, Stage, Transfer};
use crate::parts::{FollowUp, Parts};
use crate::policy::{Claim, Effect, Profile};

/// Sends a packet, `delay` later than it would otherwise arrive.
#[inline(never)]
pub fn send(p: &mut Parts, key: LinkKey, kind: Kind, bytes: usize, delay: Time) {
    let serial = match kind.transfer() {
        Some(tx) => p.ledger[tx].origin.serial,
        None => {
            let [rank, peer] =
                [p.channels[key].from, p.channels[key].to].map(|ep| p.endpoints[ep].rank);
            Serial {
                rank,
                number: peer.into(),
            }
        }
    };
    send_as(p, key, (kind, serial), bytes, delay);
}

/// As [`send`], given the serial that seeds the packet's random delays.
#[inline(always)]
pub fn send_as(
    p: &mut Parts,
    key: LinkKey,
    (kind, serial): (Kind, Serial),
    bytes: usize,
    delay: Time,
) {
    let link = &p.channels[key];
    let (packet, may_reorder) = (
        Packet {
            kind,
            link: key,
            to: link.to,
            epoch: link.epoch,
        },
        link.may_reorder,
    );
    let random = p
        .policy
        .rules
        .random
        .draw(serial, Purpose::Delay(kind.delay_key()));
    let mut arrival = p
        .net
        .transmit(link.route, bytes, random)
        .saturating_add(delay);
    if p.policy.faults.may_delay_packets() {
        arrival = add_fault_delays(p, packet, serial, arrival, delay);
    }
    if p.channels[key].joins_one_queue && matches!(kind, Kind::Operation(_)) {
        arrival = p.net.queue_behind_others(p.channels[key].route, arrival);
    }
    let arrival = match kind {
        Kind::Disconnect => p.channels[key].order.after_all(arrival),
        Kind::Operation(tx) if p.ledger[tx].is_unordered => {
            p.channels.order_mut(key).ignore(arrival)
        }
        Kind::Operation(tx) if may_reorder => keep_promised_order(p, tx, arrival),
        _ => p.channels.order_mut(key).keep(arrival),
    };
    p.net.schedule(arrival, Event::Packet(packet));
}

#[inline(never)]
fn add_fault_delays(
    p: &mut Parts,
    packet: Packet,
    serial: Serial,
    mut arrival: Time,
    held: Time,
) -> Time {
    let (link, now) = (&p.channels[packet.link], p.net.now());
    let (sender, flight) = (&p.endpoints[link.from], arrival - now);
    let ranks = (sender.rank, p.endpoints[link.to].rank);
    // A replay names a delay by its stage, so no two packets of a transfer may share one.
    let stage = match packet.kind {
        Kind::Operation(_) => Some(FaultStage::Post),
        Kind::Ack(_) => Some(FaultStage::Ack),
        Kind::DataRequest(_) => Some(FaultStage::Fetch),
        Kind::Data(_) | Kind::Response(_) => Some(FaultStage::Data),
        _ => None,
    };
    if let Some(stage) = stage {
        let ahead = match packet.kind {
            Kind::Operation(tx) if p.ledger[tx].is_unordered => 0,
            Kind::Operation(tx) if link.may_reorder => {
                let follows_sends = p.ledger[tx].kind == OpKind::Send
                    && order_of(&sender.profile, &p.ledger[tx]).contains(Order::SAS);
                if follows_sends {
                    link.order.last_send()
                } else {
                    0
                }
            }
            _ => link.order.last_in_order(),
        };
        let journey = (flight.saturating_sub(held), ahead.saturating_sub(arrival));
        arrival = arrival.saturating_add(p.policy.faults.delay_packet(
            (serial, stage),
            ranks,
            now,
            journey,
        ));
    }
    let repair = p.net.repair_time(ranks.0, ranks.1, p.ranks.floor());
    repair.map_or(arrival, |repair| arrival.max(repair.saturating_add(flight)))
}

fn order_of(profile: &Profile, it: &Transfer) -> Order {
    match it.relaxed_by {
        Some(_) => profile.info.order,
        None => profile.info.order | profile.settings.kept_order,
    }
}

#[inline(never)]
fn keep_promised_order(p: &mut Parts, tx: Tx, arrival: Time) -> Time {
    let it = &p.ledger[tx];
    let (profile, target) = (&p.endpoints[it.origin.ep].profile, &p.endpoints[it.to]);
    // fi_cq(3): a completion at the target vouches for the data of all that is ordered before it.
    let is_seen_at_target = it.flags.contains(Flags::REMOTE_CQ_DATA)
        || (!target.counters.is_empty() && target.profile.info.caps.contains(Caps::RMA_EVENT));
    let heeds_sizes = profile.settings.heeds_order_sizes && !is_seen_at_target;
    let relaxed_by = it.relaxed_by;
    let promised = (&profile.info, order_of(profile, it));
    let placed = (p.channels.order_mut(it.link)).keep_promises(it, promised, heeds_sizes, arrival);
    let (reorder, by_size) = (
        profile.settings.causes.reorder,
        profile.settings.causes.heeds_order_sizes,
    );
    if placed.has_passed {
        let origin = it.origin;
        note_freedom(p, reorder, &origin);
    }
    if placed.has_passed && relaxed_by.is_some() {
        record_on(p, tx, Effect::Passed, relaxed_by);
    }
    if placed.has_passed_by_size {
        record_on(p, tx, Effect::Overtook, by_size);
    }
    placed.arrival
}

/// Whether the provider that gets a packet processes it while its program makes no call.
#[inline(always)]
pub fn needs_no_progress(p: &Parts, packet: Packet) -> bool {
    let traffic = match packet.kind {
        Kind::Connect | Kind::Accept => Traffic::Connections,
        Kind::Operation(tx) | Kind::Response(tx) => match p.ledger[tx].kind {
            OpKind::Send => Traffic::Messages,
            OpKind::Write | OpKind::Read => Traffic::Rma,
            _ => Traffic::Atomics,
        },
        Kind::Dropped | Kind::Resend | Kind::Fetch(_) => return false,
        Kind::DataRequest(tx) if is_fetched_by_read(p, packet, tx) => Traffic::Rma,
        _ => Traffic::Messages,
    };
    p.endpoints[packet.to].profile.is_unaided(traffic)
}

fn is_fetched_by_read(p: &Parts, request: Packet, tx: Tx) -> bool {
    let least = p.endpoints[request.to].profile.settings.min_read_rendezvous;
    (p.ledger.transfer(tx)).is_none_or(|it| it.size as u64 >= least.0)
}

/// Gives the receiver of a link a packet from itself, as if it had come on that link.
pub fn send_to_self(p: &mut Parts, incoming: LinkKey, kind: Kind) {
    let (to, epoch) = (
        p.channels[incoming].to,
        p.channels[incoming.reverse()].epoch,
    );
    let packet = Packet {
        kind,
        link: incoming,
        to,
        epoch,
    };
    if !p.endpoints[to].is_open {
        return discard(p, packet);
    }
    match needs_no_progress(p, packet) {
        true => p.follow_ups.push_back(FollowUp::Process(packet)),
        false => p.endpoints.inbox(to).push(packet),
    }
    p.ranks.wake(p.endpoints.rank_of(to));
}

/// Tells the initiator that its operation has come as far as `reached`, if that completes it.
#[inline(always)]
pub fn acknowledge(p: &mut Parts, tx: Tx, reached: Level) {
    let it = &p.ledger[tx];
    if !it.is_acknowledged && reached >= it.level {
        send_ack(p, tx);
    }
}

fn send_ack(p: &mut Parts, tx: Tx) {
    let it = &mut p.ledger[tx];
    it.is_acknowledged = true;
    let (key, epoch, serial) = (it.link.reverse(), it.epoch, it.origin.serial);
    if !it.is_staged && it.needs_bytes() && !it.is_read_late {
        payload::stage(p, tx);
    }
    if p.channels[key].epoch == epoch {
        send_as(p, key, (Kind::Ack(tx), serial), 0, 0);
    }
}

#[inline(always)]
pub fn take_from_pools(p: &mut Parts, tx: Tx, which: PoolSet) {
    if !which.is_empty() {
        let it = &p.ledger[tx];
        p.policy.pools.take(
            &p.endpoints[it.origin.ep].profile.of(it.kind).pools,
            &Claim::from(it),
            which,
        );
    }
}

#[inline(always)]
pub fn return_to_pools(p: &mut Parts, tx: Tx, which: PoolSet) {
    if !which.is_empty() {
        let it = &p.ledger[tx];
        let pools = &p.endpoints[it.origin.ep].profile.of(it.kind).pools;
        p.policy
            .pools
            .give_back(pools, &Claim::from(it), which, |rank| p.ranks.wake(rank));
    }
}

/// An operation's packet has been processed or discarded.
#[inline(always)]
pub fn end_transit(p: &mut Parts, tx: Tx) -> &Transfer {
    let pools = p.ledger.finish(tx, Pending::PROCESSING).pools;
    return_to_pools(p, tx, pools.in_transit);
    &p.ledger[tx]
}

/// Throws away a packet whose endpoint has closed, or whose connection has broken.
#[cold]
pub fn discard(p: &mut Parts, packet: Packet) {
    match packet.kind {
        Kind::Operation(tx) => {
            end_transit(p, tx);
            match p.endpoints[packet.to].is_open {
                true => lose(
                    p,
                    tx,
                    Effect::ConnectionLost,
                    p.channels[packet.link].broken_by,
                ),
                false => lose(p, tx, Effect::PeerClosed, None),
            }
        }
        Kind::Response(tx) => _ = p.ledger.finish(tx, Pending::RESPONSE),
        Kind::RemoteCqData(tx) => _ = p.ledger.finish(tx, Pending::CQ_DATA),
        _ => {}
    }
}

/// A transfer will get no further.
#[cold]
pub fn lose(p: &mut Parts, tx: Tx, effect: Effect, cause: Option<RuleId>) {
    set_stage(p, tx, Stage::Lost).cause = cause;
    record_on(p, tx, effect, cause);
}
