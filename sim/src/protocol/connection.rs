//! How a connection starts, stalls and breaks, and what is lost with it.

use std::collections::VecDeque;

use muslin_models::rules::{AfterBreak, BreakKeeps, Connect, Fact, Kill, Level, RuleId};
use muslin_transport::{Code, EndpointId, Event, EventKind, Object, OpKind};

use super::completion::{
    abandon_fetch, cancel_receives, complete, remove_unexpected, stop_waiting,
};
use super::record::{record_on, set_stage};
use super::wire;
use crate::base::{Ep, LinkKey, TableKey, Tx};
use crate::channel::{Kind, Stall, State};
use crate::ledger::{Pending, Stage, Transfer};
use crate::parts::Parts;
use crate::policy::{Effect, Holder};

/// Starts to connect an idle link, if its provider has connections.
#[cold]
pub fn connect(p: &mut Parts, key: LinkKey) {
    let link = &p.channels[key];
    let style = p.endpoints[link.from].profile.settings.connect;
    if style == Connect::None {
        p.channels.set_state(key, State::Up);
    } else if p.endpoints[link.to].is_open {
        // A handshake that messages do not wait for sets nothing up, and takes only its round trip.
        let delay = match style {
            Connect::BeforeRma => 0,
            _ => p.policy.rulebook.model().timing().connect.0,
        };
        p.channels.set_state(key, State::Connecting);
        wire::send(p, key, Kind::Connect, 0, delay);
    }
}

/// Puts an event on an open endpoint's event queue.
pub fn notify(p: &mut Parts, ep: Ep, kind: EventKind, data: Vec<u8>) {
    let endpoint = &p.endpoints[ep];
    if let Some(eq) = endpoint.eq.filter(|_| endpoint.is_open) {
        let object = Object::Endpoint(EndpointId(ep.number()));
        p.queues
            .push_event(eq, Event::new(kind, Some(object), data));
        p.ranks.wake(endpoint.rank as usize);
    }
}

/// The target stops reading the link that a transfer came on.
pub fn stall(p: &mut Parts, head: Tx, rule: RuleId, is_until_matched: bool) {
    let it = &mut p.ledger[head];
    it.cause = Some(rule);
    it.add_fact(Fact::Stalled, true);
    it.expect(Pending::RESUME);
    p.channels.stall(
        it.link,
        Stall {
            rule,
            head,
            is_until_matched,
            awaits_resend: false,
            packets: VecDeque::new(),
        },
    );
}

/// Carries out a rule's `kill` of the connection, from the side that sends on `key`.
#[cold]
pub fn kill(p: &mut Parts, tx: Tx, key: LinkKey, (kill, rule): (Kill, RuleId)) {
    record_on(p, tx, Effect::BrokeConnection, Some(rule));
    let (it, ep) = (&p.ledger[tx], p.channels[key].from);
    let is_target_of_rma = it.link != key && it.kind != OpKind::Send;
    // `FI_SHUTDOWN` comes only with a failed entry, and an RMA's target gets no entry.
    // A link that is marked broken before `break_link` gives no event and cancels no receives.
    let is_unannounced = is_target_of_rma && p.endpoints[ep].profile.settings.break_gives_event;
    if is_unannounced {
        p.channels.set_state(key, State::Broken);
    }
    break_link(p, key, Some(rule), kill == Kill::Reset);
    if is_unannounced {
        cancel_receives(p, ep);
    }
}

/// The sender of a link gives up the connection, and tells its peer.
pub fn break_link(p: &mut Parts, key: LinkKey, cause: Option<RuleId>, is_abrupt: bool) {
    let (from, to) = (&p.endpoints[p.channels[key].from], p.channels[key].to);
    let (profile, is_closing) = (from.profile.clone(), !from.is_open);
    let (settings, is_noticed) = (
        &profile.settings,
        profile.settings.after_break != AfterBreak::Unnoticed,
    );
    if !is_noticed && cause.is_none() {
        return flush(p, key);
    }
    // Closing a socket can reset it, but shutting it down cannot.
    let is_only_shut = settings.is_socket() && from.facts.has(Fact::Msg) && from.is_open;
    let has_unread =
        settings.is_socket() && p.channels[key.reverse()].has_unread_bytes(|tx| p.ledger[tx].size);
    p.channels.blame_break(key, cause);
    if !is_only_shut && (is_abrupt || (cause.is_none() && has_unread)) {
        reset(
            p,
            key.reverse(),
            if is_abrupt {
                Code::ENOTCONN
            } else {
                Code::ECONNRESET
            },
        );
    }
    // A close also ends a newer connection, which the peer began and this side has not heard of.
    let peers_epoch = if is_closing {
        p.channels[key.reverse()].epoch
    } else {
        0
    };
    tear_down(p, key, p.channels[key].epoch.max(peers_epoch) + 1);
    if p.endpoints[to].is_open && is_noticed {
        wire::send(p, key, Kind::Disconnect, 0, settings.break_notice.0);
    }
}

/// The socket of a link's sender is reset, so that its next post fails with `code`.
#[cold]
fn reset(p: &mut Parts, key: LinkKey, code: Code) {
    if p.channels[key].reset.is_none() {
        p.channels.set_reset(key, code);
        let from = &p.endpoints[p.channels[key].from];
        if from.profile.settings.reset_ends_stall && from.is_open {
            wire::send_to_self(p, key.reverse(), Kind::SocketReset);
        }
    }
}

/// Bytes that were sent in `epoch` reset a socket whose other end has closed since.
#[inline(always)]
pub fn reset_if_closed(p: &mut Parts, key: LinkKey, epoch: u32) {
    if p.channels[key.reverse()].epoch > epoch {
        reset_closed(p, key, epoch);
    }
}

#[cold]
fn reset_closed(p: &mut Parts, key: LinkKey, epoch: u32) {
    let link = &p.channels[key];
    if link.epoch == epoch && p.endpoints[link.from].profile.settings.is_socket() {
        // The kernel also resets a socket that gets bytes after its own shutdown.
        if link.reset.is_none() && p.channels[key.reverse()].state == State::Broken {
            p.channels.set_reset(key.reverse(), Code::ECONNRESET);
        }
        reset(p, key, Code::ENOTCONN);
    }
}

/// The sender of a link learns that its connection is gone.
#[cold]
pub fn tear_down(p: &mut Parts, key: LinkKey, epoch: u32) {
    let link = &p.channels[key];
    let (ep, was_up, is_fault) = (link.from, link.state == State::Up, link.broken_by.is_some());
    let (profile, is_connected_type) = (
        p.endpoints[ep].profile.clone(),
        p.endpoints[ep].facts.has(Fact::Msg),
    );
    let settings = &profile.settings;
    p.channels.tear_down(
        key,
        epoch,
        is_connected_type || (is_fault && settings.after_break == AfterBreak::StayBroken),
    );
    if was_up {
        (p.policy.pools).release_last(Holder::Connections(ep), profile.connection_pools);
    }
    if was_up && settings.reuses_connections {
        p.channels.sources.free_record(ep, key);
    }
    if is_connected_type && (!settings.ends_by_halves || is_fault) {
        p.endpoints.add_fact(ep, Fact::Disconnected);
    }
    flush(p, key);
    let drops_all = settings.break_keeps == BreakKeeps::Nothing;
    if (drops_all || settings.is_socket()) && p.channels[key.reverse()].unexpected > 0 {
        drop_unexpected(
            p,
            key.reverse(),
            drops_all,
            settings.causes.break_keeps.filter(|_| drops_all),
        );
    }
    if is_connected_type && was_up && p.endpoints[ep].is_open {
        if !settings.ends_by_halves || is_fault {
            cancel_receives(p, ep);
        }
        if !settings.ends_by_halves || !is_fault || settings.break_gives_event {
            notify(p, ep, EventKind::Shutdown, Vec::new());
        }
    }
    p.ranks.wake(p.endpoints.rank_of(ep));
}

/// Loses the unexpected messages of a link: all, or only one that is still in its socket.
fn drop_unexpected(p: &mut Parts, key: LinkKey, drops_all: bool, rule: Option<RuleId>) {
    let (to, cause) = (p.channels[key].to, rule.or(p.channels[key].broken_by));
    let is_lost = |it: &Transfer| it.link == key && (drops_all || it.facts.has(Fact::Stalled));
    for queue in 0..2 {
        while let Some((position, tx)) = p
            .endpoints
            .matching(to)
            .find_message_that(queue, |tx| is_lost(&p.ledger[tx]))
        {
            remove_unexpected(p, tx, position);
            wire::lose(p, tx, Effect::ConnectionLost, cause);
            stop_waiting(p, tx);
        }
    }
}

/// The sender of a link drops what it has not read from its peer, and cancels its own transfers.
fn flush(p: &mut Parts, key: LinkKey) {
    if let Some(stall) = p.channels.take_stall(key.reverse()) {
        p.ledger.finish(stall.head, Pending::RESUME);
        stall
            .packets
            .into_iter()
            .for_each(|packet| wire::discard(p, packet));
    }
    cancel_transfers(p, key);
}

/// Cancels the unfinished transfers of a link, and the fetches from its peer, oldest first.
pub fn cancel_transfers(p: &mut Parts, key: LinkKey) {
    p.channels.clear_backlog(key);
    let link = &p.channels[key];
    let (from, cause) = (&p.endpoints[link.from], link.broken_by);
    let may_survive = from.is_open
        && p.endpoints[link.to].is_open
        && from.profile.settings.break_keeps == BreakKeeps::Rendezvous;
    let survives = |it: &Transfer| {
        may_survive && it.facts.has(Fact::Rendezvous) && it.stage == Stage::Unexpected
    };
    let unfinished = p
        .ledger
        .transfers_on(key)
        .filter(|(_, it)| !it.is_complete() && !survives(it));
    let fetching = p
        .ledger
        .transfers_on(key.reverse())
        .filter(|(_, it)| it.slice().is_some());
    let mut cancelled: Vec<_> = unfinished
        .chain(fetching)
        .map(|(tx, it)| ((it.origin.serial.number, it.link != key), tx))
        .collect();
    cancelled.sort_unstable();
    for ((_, is_fetch), tx) in cancelled {
        let it = &mut p.ledger[tx];
        it.cause = cause;
        // A transfer that has left its buffer, and only waits for a local completion, did succeed.
        let has_left = it.is_acknowledged && it.level <= Level::Sent;
        if is_fetch {
            abandon_fetch(p, tx);
            continue;
        }
        if it.stage == Stage::Posted {
            set_stage(p, tx, Stage::Lost);
        }
        complete(p, tx, (!has_left).then_some(Code::ECANCELED));
    }
}
