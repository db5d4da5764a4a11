//! An accepted transfer leaves its initiator.

use muslin_models::rules::{Connect, Fact, Level, Protocol};
use muslin_transport::{Flags, OpKind};

use super::completion::complete;
use super::record::set_stage;
use super::{connection, rma, wire};
use crate::base::{LinkKey, Tx};
use crate::channel::{Kind, State};
use crate::ledger::{Pending, Stage, Transfer, Window};
use crate::parts::Parts;

#[inline(always)]
pub fn launch(p: &mut Parts, tx: Tx) {
    let it = set_stage(p, tx, Stage::Sent);
    if it.protocol == Protocol::Direct {
        return rma::perform_directly(p, tx);
    }
    it.expect(Pending::PROCESSING);
    it.is_acknowledged = it.level <= Level::Sent;
    let Transfer {
        link: key,
        level,
        protocol,
        delay,
        facts,
        pools,
        ..
    } = *it;
    let (ep, serial, bytes) = (it.origin.ep, it.origin.serial, it.bytes_on_wire());
    wire::take_from_pools(p, tx, pools.in_transit);
    wire::send_as(p, key, (Kind::Operation(tx), serial), bytes, delay);
    if level > Level::Sent {
        p.endpoints.inbox(ep).await_answer(tx);
    }
    if facts.has(Fact::SameHost) {
        // On one host, the kernel answers during the write.
        connection::reset_if_closed(p, key, p.channels[key].epoch);
    }
    match level {
        _ if protocol == Protocol::EarlyFetch => rma::fetch_early(p, tx),
        Level::Posted => complete(p, tx, None),
        Level::Sent => wire::send_to_self(p, key.reverse(), Kind::LocalCompletion(tx)),
        _ => {}
    }
}

/// Whether a link's connection is far enough for this kind of transfer.
fn is_open_to(p: &Parts, key: LinkKey, kind: OpKind) -> bool {
    let link = &p.channels[key];
    link.state == State::Up
        || (link.state == State::Connecting
            && p.endpoints[link.from].profile.settings.connect == Connect::BeforeRma
            && !matches!(kind, OpKind::Read | OpKind::Write))
}

/// Starts the waiting transfers of a link that nothing holds back any more.
#[inline(never)]
pub fn drain_backlog(p: &mut Parts, key: LinkKey) {
    while let Some(&tx) = p.channels[key].backlog.front() {
        let is_open = is_open_to(p, key, p.ledger[tx].kind);
        let (link, it) = (&p.channels[key], &mut p.ledger[tx]);
        let is_fenced =
            it.flags.contains(Flags::FENCE) && link.unfinished as usize > link.backlog.len();
        if !is_open || is_fenced || it.is_deferred || it.window == Window::Asked {
            return;
        }
        if it.window == Window::Closed {
            it.window = Window::Asked;
            return wire::send(p, key, Kind::WindowRequest(tx), 0, 0);
        }
        p.channels.pop_backlog(key);
        launch(p, tx);
    }
}
