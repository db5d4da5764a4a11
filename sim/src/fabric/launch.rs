//! An accepted transfer: its protocol, its buffers, and its departure.

use super::connection::State;
use super::incidents::Effect;
use super::ledger::{AtomicPost, Post, Stage, Window};
use super::memory::{self};
use super::post::{Decisions, End};
use super::random::Purpose;
use super::table::Tx;
use super::watch::Sight;
use super::wire::{Due, Word};
use super::{Fabric, Memory};
use muslin_models::rules::{Fact, Kill, Level, Payload, Protocol, RuleId};
use muslin_transport::{Flags, OpKind};

/// Above this size a buffer is read as late as its completion allows, which saves a copy.
pub(super) const LARGEST_EARLY_READ: usize = 16 << 10;

impl<M: Memory> Fabric<M> {
    /// From here on the post has succeeded.
    #[inline(always)]
    pub(super) fn commit(&mut self, tx: Tx, post: &Post, decisions: &Decisions) {
        let transfer = &self.transfers[tx];
        let (ep, key, rank) = (
            transfer.origin.ep,
            transfer.link,
            transfer.origin.serial.rank,
        );
        let link = &mut self.links[key];
        let overhead = self.network.overhead(link.route, transfer.size);
        let clock = &mut self.ranks[rank as usize].clock;
        *clock = self.now.max(*clock).saturating_add(overhead);
        self.acting_at = *clock;
        if let Some((End::Lose(Effect::Forgotten), rule)) = decisions.end {
            self.record_on(tx, Effect::Forgotten, rule);
            return self.release(tx);
        }
        link.unfinished += 1;
        let endpoint = &mut self.endpoints[ep];
        let is_overfilled = endpoint.transmitting == endpoint.profile.info.tx_size as u64;
        endpoint.transmitting += 1;
        if let Some(records) = &mut endpoint.records {
            records.take_for_transfer(tx, &self.transfers[tx]);
        }
        if is_overfilled && decisions.end.is_none() {
            let rule = endpoint.profile.settings.causes.tx_limit;
            self.record_on(tx, Effect::Overfilled, rule);
        }
        self.watch(Sight::Posted(tx, post));
        match decisions.end {
            Some((end, rule)) => self.end_at_post(tx, end, rule),
            None => {
                let may_leave = self.settle_protocol(tx, decisions);
                self.read_buffers(tx, post, decisions.payload);
                if may_leave {
                    self.launch(tx);
                } else {
                    self.hold_back(tx);
                }
            }
        }
        if let Some((Kill::Sequence, rule)) = decisions.kill {
            self.transfers[tx]
                .more
                .get_or_insert_default()
                .ends_sequence = Some(rule);
        } else if let Some((kill, rule)) = decisions.kill {
            self.record_on(tx, Effect::BrokeConnection, Some(rule));
            self.break_link(key, Some(rule), kill == Kill::Reset);
        }
    }

    #[cold]
    fn hold_back(&mut self, tx: Tx) {
        let link = self.transfers[tx].link;

        self.links[link].backlog.push_back(tx);
        self.drain_backlog(link);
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

    /// Makes the protocol, the level and the kind of operation agree. True if it may leave at once.
    #[inline(always)]
    fn settle_protocol(&mut self, tx: Tx, decisions: &Decisions) -> bool {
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
        let profile = &*self.endpoints[transfer.origin.ep].profile;
        let waiting = link
            .unread_bytes
            .saturating_add(transfer.bytes_on_wire() as u64);
        if transfer.level < Level::Received && waiting > profile.stream_buffer {
            transfer.level = Level::Received;
            transfer.paced_by = profile.settings.causes.stream_buffer;
        }
        if transfer.bytes_on_wire() as u64 > profile.send_window {
            transfer.window = Window::Closed;
        }

        link.exclusive = decisions.exclusive.map(|rule| (tx, rule));
        transfer.is_deferred = profile.settings.defers_more && transfer.flags.contains(Flags::MORE);
        let must_wait = transfer.flags.contains(Flags::FENCE)
            || transfer.window != Window::Open
            || transfer.is_deferred;
        link.state == State::Up && link.backlog.is_empty() && !must_wait
    }

    /// Reads the buffers now, or pins them to be read later.
    #[inline(always)]
    fn read_buffers(&mut self, tx: Tx, post: &Post, treatment: Option<Payload>) {
        match post.bytes {
            Some(bytes) => {
                let transfer = &mut self.transfers[tx];
                transfer.is_staged = true;
                self.spares.make_room(&mut transfer.payload, transfer.size);
                transfer.payload.extend_from_slice(&bytes[..transfer.size]);
            }
            None => self.read_if_due(tx, post, treatment),
        }
        if let Some(treatment) = treatment {
            self.damage(tx, post, treatment);
        }
        if let Some(atomic) = &post.atomic {
            self.read_comparands(tx, atomic);
            if treatment == Some(Payload::Address) {
                self.send_addresses(tx, post, atomic);
            }
        }
    }

    fn read_if_due(&mut self, tx: Tx, post: &Post, treatment: Option<Payload>) {
        let transfer = &mut self.transfers[tx];
        transfer.is_read_late = treatment == Some(Payload::ReadLate);
        let is_early = transfer.level <= Level::Sent
            || post.atomic.is_some()
            || (transfer.size <= LARGEST_EARLY_READ && !transfer.facts.has(Fact::Rendezvous));
        let settings = &self.endpoints[transfer.origin.ep].profile.settings;
        let is_due = transfer.flags.contains(Flags::INJECT)
            || treatment.is_some()
            || (is_early && !settings.late_reads);
        if transfer.kind == OpKind::Read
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
    }

    #[cold]
    fn damage(&mut self, tx: Tx, post: &Post, treatment: Payload) {
        let transfer = &mut self.transfers[tx];
        let origin = transfer.origin;
        match treatment {
            Payload::FirstSegment => {
                let kept = post.local.first().map_or(usize::MAX, |first| first.len);
                transfer
                    .payload
                    .iter_mut()
                    .skip(kept)
                    .for_each(|byte| *byte = 0);
            }
            Payload::Garbage => {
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
    }

    #[cold]
    fn send_addresses(&mut self, tx: Tx, post: &Post, atomic: &AtomicPost) {
        let transfer = &mut self.transfers[tx];
        let comparands = &mut transfer.more.get_or_insert_default().compare;
        for (bytes, buffers) in [
            (&mut transfer.payload, post.local),
            (comparands, atomic.compare),
        ] {
            let address = buffers.first().map_or(0, |it| it.address).to_ne_bytes();
            bytes
                .iter_mut()
                .zip(address.iter().cycle())
                .for_each(|(byte, it)| *byte = *it);
        }
    }

    fn read_comparands(&mut self, tx: Tx, atomic: &AtomicPost) {
        let transfer = &mut self.transfers[tx];
        let (origin, size) = (transfer.origin, transfer.size);
        let into = &mut transfer.more.get_or_insert_default().compare;
        let rank = origin.serial.rank as usize;
        if !memory::gather(&mut self.memory, rank, atomic.compare, size, into) {
            self.crash_on_address(&origin);
        }
    }

    /// Puts a transfer on the wire.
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
        let fetches_early = transfer.protocol == Protocol::EarlyFetch;
        let (arrival, packet) = self.dispatch(link, Word::Operation(tx), bytes, delay);
        self.agenda.add(arrival, Due::Packet(packet));
        let sender = &mut self.endpoints[self.links[link].from];
        if let Some(awaited) = sender.awaited.as_mut().filter(|_| level > Level::Sent) {
            awaited.add(tx);
        }

        if self.links[link].facts.has(Fact::SameHost) {
            // On one host the kernel answers during the write.
            self.reset_if_closed(link, packet.epoch);
        }
        if fetches_early {
            return self.fetch_early(tx);
        }
        match level {
            Level::Posted => self.complete(tx, None),
            Level::Sent => self.hand_to_self(link.reverse(), Word::Sent(tx)),
            _ => {}
        }
    }
}
