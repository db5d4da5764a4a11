//! A provider processes its packets: on arrival under automatic progress, and
//! otherwise when its program next reads a queue.

use muslin_models::rules::{Fact, Kill, Scope, Traffic};

use super::completion::{complete, end_fetch, end_landing};
use super::{connection, delivery, launch, matching, pooling, requests, rma, wire};
use crate::base::{DomainKey, Ep, LinkKey};
use crate::channel::{Event, Kind, Packet, State};
use crate::endpoint::{Counter, EndpointList};
use crate::ledger::{Pending, Window};
use crate::parts::{FollowUp, Parts};

/// The endpoints that a read of a queue with these bindings drives.
#[inline]
pub fn driven<'a>(p: &'a Parts, domain: DomainKey, bound: &'a EndpointList) -> &'a EndpointList {
    let domain = &p.domains[domain];
    if domain.profile.settings.progress_scope == Scope::Domain {
        &domain.endpoints
    } else {
        bound
    }
}

/// A region may be reached through any endpoint of its domain, so its counter drives them all.
pub fn driven_by_counter<'a>(p: &'a Parts, counter: &'a Counter) -> &'a EndpointList {
    match counter.regions {
        0 => driven(p, counter.domain, &counter.bound),
        _ => &p.domains[counter.domain].endpoints,
    }
}

/// Processes all that waits for an endpoint.
#[inline(always)]
pub fn drive(p: &mut Parts, ep: Ep) {
    let inbox = p.endpoints.inbox(ep);
    inbox.note_progress(p.net.now());
    let is_empty = inbox.is_empty();
    if inbox.awaits_replenishing {
        pooling::replenish(p, ep);
    }
    if !is_empty {
        empty_inbox(p, ep);
    }
}

pub fn drive_all(p: &mut Parts, endpoints: EndpointList) {
    endpoints.into_iter().for_each(|ep| drive(p, ep));
}

#[inline(never)]
fn empty_inbox(p: &mut Parts, ep: Ep) {
    while let Some(packet) = p.endpoints.inbox(ep).pop() {
        process(p, packet);
    }
    p.ranks.advance(p.endpoints.rank_of(ep));
}

#[inline(always)]
pub fn process(p: &mut Parts, packet: Packet) {
    handle(p, packet);
    follow_up(p);
}

/// Does the work that the last step has left.
#[inline(always)]
pub fn follow_up(p: &mut Parts) {
    if !p.follow_ups.is_empty() {
        run_follow_ups(p);
    }
}

#[inline(never)]
fn run_follow_ups(p: &mut Parts) {
    while let Some(next) = p.follow_ups.pop_front() {
        match next {
            FollowUp::DrainBacklog(link) => launch::drain_backlog(p, link),
            FollowUp::Break(link, kill, rule) => {
                connection::break_link(p, link, Some(rule), kill == Kill::Reset)
            }
            FollowUp::Process(packet) if p.endpoints[packet.to].is_open => handle(p, packet),
            FollowUp::Process(packet) => wire::discard(p, packet),
            FollowUp::Resume(link, head) if p.channels[link].is_stalled_at(head) => resume(p, link),
            FollowUp::Resume(..) => {}
        }
    }
}

#[inline(always)]
fn handle(p: &mut Parts, packet: Packet) {
    let (answer, endpoint) = (packet.link.reverse(), &p.endpoints[packet.to]);
    let takes_answers_in_order = endpoint.inbox.takes_answers_in_order();
    if p.channels[packet.link].stall.is_some()
        && p.channels
            .hold_behind_stall(packet, &endpoint.profile.settings)
    {
        return;
    }
    if packet.epoch != p.channels[answer].epoch {
        if packet.epoch < p.channels[answer].epoch {
            return wire::discard(p, packet);
        }
        connection::tear_down(p, answer, packet.epoch);
    }
    if takes_answers_in_order && p.endpoints.inbox(packet.to).holds_back(packet) {
        return;
    }
    match packet.kind {
        Kind::Operation(tx) => matching::process_operation(p, tx),
        Kind::Ack(tx) => complete(p, tx, p.ledger.transfer(tx).and_then(|it| it.error)),
        _ => handle_control(p, packet),
    }
}

#[inline(never)]
fn handle_control(p: &mut Parts, packet: Packet) {
    let answer = packet.link.reverse();
    match packet.kind {
        Kind::Connect => {
            let link = &p.channels[answer];
            if link.state == State::Idle && link.from != link.to {
                p.channels.set_fact(answer, Fact::Accepted, true);
            }
            wire::send(p, answer, Kind::Accept, 0, 0);
            requests::establish(p, answer);
        }
        Kind::Accept => requests::establish(p, answer),
        Kind::SocketReset => connection::tear_down(p, answer, packet.epoch + 1),
        Kind::Dropped if p.channels.ask_for_resend(packet.link) => {
            wire::send(p, answer, Kind::Resend, 0, 0)
        }
        Kind::Resend if p.channels[answer].awaits_resend() => {
            let arrival = p.net.transmit(p.channels[answer].route, 0, 0);
            p.net.schedule(arrival, Event::Resume(answer));
        }
        Kind::Dropped | Kind::Resend => {}
        Kind::WindowRequest(tx) | Kind::DataRequest(tx) | Kind::Fetch(tx)
            if p.ledger.is_complete(tx) => {}
        Kind::Fetch(tx) => wire::send(p, answer, Kind::DataRequest(tx), 0, 0),
        Kind::WindowRequest(tx) => wire::send(p, answer, Kind::WindowGrant(tx), 0, 0),
        Kind::WindowGrant(tx) => {
            if !p.ledger.is_complete(tx) {
                p.ledger[tx].window = Window::Open;
            }
            launch::drain_backlog(p, answer);
        }
        Kind::DataRequest(tx) => wire::send(p, answer, Kind::Data(tx), p.ledger[tx].size, 0),
        Kind::Data(tx) => end_fetch(p, tx)
            .iter()
            .for_each(|slice| delivery::fill_fetched(p, tx, slice)),
        Kind::Response(tx) => rma::process_response(p, tx),
        Kind::LocalCompletion(tx) => complete(p, tx, None),
        Kind::RemoteCqData(tx) => {
            p.ledger.finish(tx, Pending::CQ_DATA);
            end_landing(p, tx, None);
        }
        // A disconnect has done its work through its epoch.
        Kind::Disconnect | Kind::Operation(_) | Kind::Ack(_) => {}
    }
}

/// The receiver of a stalled link goes on reading it, ahead of what has arrived on other links since.
pub fn resume(p: &mut Parts, key: LinkKey) {
    let Some(stall) = p.channels.take_stall(key) else {
        return;
    };
    p.ledger.finish(stall.head, Pending::RESUME);
    if !stall.is_until_matched {
        matching::process_late(p, stall.head);
    }
    let (ep, mut packets) = (p.channels[key].to, stall.packets);
    if p.endpoints[ep].profile.is_unaided(Traffic::Messages) {
        while let Some(packet) = packets.pop_front() {
            process(p, packet);
            p.channels.requeue_behind_stall(key, &mut packets);
        }
    } else {
        p.endpoints.inbox(ep).put_back(packets);
    }
    p.ranks.wake(p.endpoints.rank_of(ep));
}
