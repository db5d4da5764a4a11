//! An accepted transfer: its protocol, its buffers, and its departure.

use super::connection::State;
use super::incidents::Effect;
use super::ledger::{Post, Stage, Transfer, Window};
use super::memory::{self};
use super::post::{Decisions, End};
use super::random::Purpose;
use super::table::Tx;
use super::watch::Sight;
use super::wire::Word;
use super::{Fabric, Memory};
use muslin_models::rules::{Fact, Kill, Level, Payload, Protocol, RuleId};
use muslin_transport::{Flags, OpKind};

/// Above this size a buffer is read as late as its completion allows, which saves a copy.
const LARGEST_EARLY_READ: usize = 16 << 10;

impl<M: Memory> Fabric<M> {
    /// From here on the post has succeeded.
    #[inline]
    pub(super) fn commit(&mut self, tx: Tx, post: &Post, decisions: &Decisions) {
        let Transfer {
            origin,
            to,
            link,
            size,
            ..
        } = self.transfers[tx];
        let overhead = self
            .rulebook
            .model()
            .timing()
            .piece(self.links[link].path, size as u64)
            .overhead;
        self.charge(origin.serial.rank as usize, overhead.0);
        self.enter(origin.serial.rank as usize);
        if let Some((End::Lose(Effect::Forgotten), rule)) = decisions.end {
            self.record(Effect::Forgotten, rule, &origin, Some(to));
            return self.release(tx);
        }
        let endpoint = &self.endpoints[origin.ep];
        if endpoint.transmitting == endpoint.profile.info.tx_size as u64 && decisions.end.is_none()
        {
            let rule = endpoint.profile.settings.causes.tx_limit;
            self.record(Effect::Overfilled, rule, &origin, Some(to));
        }
        self.watch(Sight::Posted(tx, post));
        self.endpoints[origin.ep].transmitting += 1;
        self.links[link].unfinished += 1;
        match decisions.end {
            Some((end, rule)) => self.end_at_post(tx, end, rule),
            None => {
                self.settle_protocol(tx, decisions);
                self.read_buffers(tx, post, decisions.payload);
                let transfer = &self.transfers[tx];
                let must_wait =
                    transfer.flags.contains(Flags::FENCE) || transfer.window != Window::Open;
                let link_state = &mut self.links[link];
                if link_state.state == State::Up && link_state.backlog.is_empty() && !must_wait {
                    self.launch(tx);
                } else {
                    link_state.backlog.push_back(tx);
                    self.drain_backlog(link);
                }
            }
        }
        if let Some((kill, rule)) = decisions.kill {
            self.record(Effect::BrokeConnection, Some(rule), &origin, Some(to));
            self.break_link(link, Some(rule), kill == Kill::Reset);
        }
    }

    #[cold]
    fn end_at_post(&mut self, tx: Tx, end: End, rule: Option<RuleId>) {
        match end {
            End::Fail(code) => {
                self.set_stage(tx, Stage::Lost);
                self.transfers[tx].cause = rule;
                self.complete(tx, Some(code));
            }
            End::Lose(effect) => {
                self.lose(tx, effect, rule);
                let is_local = self.transfers[tx].level <= Level::Sent && effect != Effect::Held;
                if is_local || effect == Effect::FalseSuccess {
                    self.complete(tx, None);
                }
            }
        }
    }

    /// Makes the protocol, the level and the kind of operation agree.
    #[inline]
    fn settle_protocol(&mut self, tx: Tx, decisions: &Decisions) {
        let transfer = &mut self.transfers[tx];
        let is_possible = match transfer.protocol {
            Protocol::Eager => true,
            Protocol::Rendezvous | Protocol::Pull => {
                transfer.kind == OpKind::Send && !transfer.flags.contains(Flags::INJECT)
            }
            // What is held back must travel.
            Protocol::Direct => transfer.kind != OpKind::Send && transfer.delay == 0,
            Protocol::EarlyFetch => transfer.fetches() && transfer.kind != OpKind::Read,
        };
        if !is_possible {
            transfer.protocol = Protocol::Eager;
        } else if matches!(transfer.protocol, Protocol::Rendezvous | Protocol::Pull) {
            transfer.facts = transfer.facts.with(Fact::Rendezvous, true);
            transfer.level = Level::Delivered;
        }
        let is_direct = transfer.protocol == Protocol::Direct;
        transfer.facts = transfer.facts.with(Fact::Direct, is_direct);
        let link = &mut self.links[transfer.link];
        let settings = &self.endpoints[transfer.origin.ep].profile.settings;
        let waiting = link
            .unread_bytes
            .saturating_add(transfer.bytes_on_wire() as u64);
        if transfer.level < Level::Received && waiting > settings.stream_buffer.resolve(usize::MAX)
        {
            transfer.level = Level::Received;
            transfer.paced_by = settings.causes.stream_buffer;
        }
        if transfer.bytes_on_wire() as u64 > settings.send_window.resolve(usize::MAX) {
            transfer.window = Window::Closed;
        }
        link.exclusive = decisions.exclusive.map(|rule| (tx, rule));
    }

    /// Reads the buffers now, or pins them to be read later.
    #[inline]
    fn read_buffers(&mut self, tx: Tx, post: &Post, treatment: Option<Payload>) {
        let transfer = &mut self.transfers[tx];
        transfer.is_read_late = treatment == Some(Payload::ReadLate) && post.bytes.is_none();
        let is_early = transfer.level <= Level::Sent
            || post.atomic.is_some()
            || (transfer.size <= LARGEST_EARLY_READ && !transfer.facts.has(Fact::Rendezvous));
        let settings = &self.endpoints[transfer.origin.ep].profile.settings;
        let is_due = transfer.flags.contains(Flags::INJECT)
            || treatment.is_some()
            || (is_early && !settings.late_reads);
        if let Some(bytes) = post.bytes {
            transfer.payload.extend_from_slice(&bytes[..transfer.size]);
            transfer.is_staged = true;
        } else if transfer.kind == OpKind::Read
            || post
                .atomic
                .is_some_and(|it| it.op == muslin_transport::AtomicOp::Read)
        {
            transfer.is_staged = true;
        } else if is_due
            && !transfer.is_read_late
            && (transfer.protocol != Protocol::Direct || treatment.is_some())
        {
            self.stage_payload(tx);
        }
        let transfer = &mut self.transfers[tx];
        let origin = transfer.origin;
        match treatment {
            Some(Payload::FirstSegment) => {
                let kept = post.local.first().map_or(usize::MAX, |first| first.len);
                transfer
                    .payload
                    .iter_mut()
                    .skip(kept)
                    .for_each(|byte| *byte = 0);
            }
            Some(Payload::Garbage) => {
                for (word, chunk) in (16..).zip(transfer.payload.chunks_mut(8)) {
                    let garbage = self
                        .random
                        .draw(origin.serial, Purpose::Garbage(word))
                        .to_le_bytes();
                    chunk.copy_from_slice(&garbage[..chunk.len()]);
                }
            }
            _ => {}
        }
        let needs_pin = !transfer.is_staged || transfer.fetches();
        if let Some((atomic, more)) = post.atomic.zip(transfer.one_sided.as_mut())
            && !memory::gather(
                &mut self.memory,
                origin.serial.rank as usize,
                atomic.compare,
                transfer.size,
                &mut more.compare,
            )
        {
            self.fault(&origin);
        }
        if needs_pin {
            self.pin(tx);
        }
    }

    /// Puts a transfer on the wire.
    #[inline]
    pub(super) fn launch(&mut self, tx: Tx) {
        self.set_stage(tx, Stage::Sent);
        let transfer = &mut self.transfers[tx];
        if transfer.protocol == Protocol::Direct {
            return self.perform_directly(tx);
        }
        let (link, level, bytes, delay) = (
            transfer.link,
            transfer.level,
            transfer.bytes_on_wire(),
            transfer.delay,
        );
        transfer.is_acknowledged = level <= Level::Sent;
        self.endpoints[transfer.to].incoming += 1;
        self.links[link].unread_bytes += bytes as u64;
        self.send(link, Word::Operation(tx), bytes, delay);
        if self.transfers[tx].protocol == Protocol::EarlyFetch {
            return self.fetch_early(tx);
        }
        match level {
            Level::Posted => self.complete(tx, None),
            Level::Sent => self.hand_to_self(link.reverse(), Word::Sent(tx)),
            _ => {}
        }
    }
}
