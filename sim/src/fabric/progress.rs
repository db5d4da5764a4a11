//! Who takes up a packet, and when: on arrival if the provider works unaided, and otherwise when
//! the program next reads a queue.

use std::collections::VecDeque;

use muslin_models::rules::{Fact, Level, RuleId, Scope, Traffic};
use muslin_transport::OpKind;

use super::connection::State;
use super::ledger::{Stage, Window};
use super::objects::Endpoints;
use super::table::{DomainKey, Ep, LinkKey, Tx};
use super::wire::{Packet, Word};
use super::{Fabric, Memory};

/// Work that one step leaves for after it has ended.
pub(super) enum FollowUp {
    Drain(LinkKey),
    Break(LinkKey, RuleId, bool),
    TakeUp(Packet),
    Resume(LinkKey, Tx),
}

/// A target has stopped reading one peer's stream.
pub(super) struct Stall {
    pub rule: RuleId,
    /// The message at its head.
    pub head: Tx,
    /// Whether it ends when a receive takes that message.
    pub is_until_matched: bool,
    pub packets: VecDeque<Packet>,
}

impl<M: Memory> Fabric<M> {
    /// A packet reaches its target's host.
    #[inline(always)]
    pub(super) fn arrive(&mut self, packet: Packet) {
        if self.is_crowded() {
            self.prefetch_for(packet);
        }
        if matches!(packet.word, Word::Operation(_)) {
            self.reset_if_closed(packet.link, packet.epoch);
        }
        let ep = packet.to;
        if !self.endpoints[ep].is_open {
            return self.discard(packet);
        }
        if let Word::Operation(tx) = packet.word {
            self.set_stage(tx, Stage::Arrived);
            if packet.epoch == self.links[packet.link.reverse()].epoch {
                self.acknowledge(tx, Level::Arrived);
            }
        }
        let is_silent = matches!(packet.word, Word::Ack(tx) if self.is_silent_ack(tx));
        if self.needs_no_progress(packet) {
            self.take_up(packet);
        } else {
            self.endpoints[ep].inbox.push_back(packet);
        }
        if !is_silent {
            self.wake(self.rank_of(ep));
        }
    }

    /// Whether taking up an acknowledgement changes nothing that its rank could be waiting for.
    fn is_silent_ack(&mut self, tx: Tx) -> bool {
        let it = &mut self.transfers[tx];
        if it.is_complete {
            return true;
        }
        let sender = &self.endpoints[it.origin.ep];
        it.is_success_unseen = it.error.is_none() && sender.is_success_unseen(it);
        if it.is_success_unseen {
            self.fail_unseen_success(tx);
        }
        let it = &self.transfers[tx];
        let sender = &self.endpoints[it.origin.ep];
        it.is_success_unseen
            && sender.last_refusal.is_none()
            && sender.awaited.is_none()
            && self.links[it.link].backlog.is_empty()
    }

    pub(super) fn run_follow_ups(&mut self) {
        while let Some(next) = self.follow_ups.pop_front() {
            match next {
                FollowUp::Drain(link) => self.drain_backlog(link),
                FollowUp::Break(link, rule, is_abrupt) => {
                    self.break_link(link, Some(rule), is_abrupt)
                }
                FollowUp::TakeUp(packet) if self.endpoints[packet.to].is_open => self.heed(packet),
                FollowUp::TakeUp(packet) => self.discard(packet),
                FollowUp::Resume(link, head) => {
                    if self.links[link]
                        .stall
                        .as_ref()
                        .is_some_and(|it| it.head == head)
                    {
                        self.resume(link)
                    }
                }
            }
        }
    }

    fn needs_no_progress(&self, packet: Packet) -> bool {
        let traffic = match packet.word {
            Word::Hello | Word::Welcome => Traffic::Connections,
            Word::Operation(tx) | Word::Response(tx) => match self.transfers[tx].kind {
                OpKind::Send => Traffic::Messages,
                OpKind::Write | OpKind::Read => Traffic::Rma,
                _ => Traffic::Atomics,
            },
            // A rendezvous moves its data with an RMA read.
            Word::Fetch(_) => Traffic::Rma,
            Word::Knock(_) | Word::Credit(_) | Word::Abort => Traffic::Messages,
            Word::Reset | Word::Ack(_) | Word::Data(_) | Word::Sent(_) | Word::Landed(_) => {
                Traffic::Messages
            }
        };
        self.endpoints[packet.to].profile.is_unaided(traffic)
    }

    /// Hands over a packet that never travels: the provider's note to itself.
    #[inline]
    pub(super) fn hand_to_self(&mut self, incoming: LinkKey, word: Word) {
        if let Some(tx) = word.transfer() {
            self.transfers[tx].holders += 1;
        }
        let packet = Packet {
            word,
            link: incoming,
            to: self.links[incoming].to,
            epoch: self.links[incoming.reverse()].epoch,
        };
        if self.needs_no_progress(packet) && self.endpoints[packet.to].is_open {
            self.follow_ups.push_back(FollowUp::TakeUp(packet));
        } else if self.endpoints[packet.to].is_open {
            self.endpoints[packet.to].inbox.push_back(packet);
        } else {
            return self.discard(packet);
        }
        self.wake(self.rank_of(packet.to));
    }

    /// The endpoints that a read of a queue with these bindings drives.
    #[inline]
    pub(super) fn driven<'a>(&'a self, domain: DomainKey, bound: &'a Endpoints) -> &'a Endpoints {
        let domain = &self.domains[domain];
        if domain.profile.settings.progress_scope == Scope::Domain {
            &domain.endpoints
        } else {
            bound
        }
    }

    /// Takes up all that waits for an endpoint.
    #[inline(always)]
    pub(super) fn progress(&mut self, ep: Ep) {
        let endpoint = &mut self.endpoints[ep];
        endpoint.last_progress = Some(self.acting_at);
        let has_packets = !endpoint.inbox.is_empty();

        if has_packets {
            self.empty_inbox(ep);
        }
    }

    pub(super) fn progress_all(&mut self, endpoints: Endpoints) {
        endpoints.into_iter().for_each(|ep| self.progress(ep));
    }

    fn empty_inbox(&mut self, ep: Ep) {
        loop {
            let endpoint = &mut self.endpoints[ep];
            let Some(packet) = endpoint.inbox.pop_front() else {
                return;
            };
            let rank = endpoint.rank as usize;
            self.take_up(packet);
            self.advance(rank);
        }
    }

    #[inline(always)]
    fn take_up(&mut self, packet: Packet) {
        self.heed(packet);
        self.run_follow_ups();
    }

    #[inline(never)]
    fn heed(&mut self, packet: Packet) {
        let answer = packet.link.reverse();

        let was_accepted = self.links[answer].facts.has(Fact::Accepted);
        if let Some(stall) = &mut self.links[packet.link].stall
            && packet
                .word
                .waits_behind_stall(&self.endpoints[packet.to].profile.settings, was_accepted)
        {
            return stall.packets.push_back(packet);
        }
        if packet.epoch != self.links[answer].epoch {
            if packet.epoch < self.links[answer].epoch {
                return self.discard(packet);
            }
            self.tear_down(answer, packet.epoch);
        }
        if let Some(awaited) = &mut self.endpoints[packet.to].awaited
            && awaited.holds_back(packet)
        {
            return;
        }
        match packet.word {
            Word::Hello => {
                let link = &mut self.links[answer];
                link.facts = link.facts.with(
                    Fact::Accepted,
                    link.state == State::Idle && link.from != link.to,
                );
                self.send(answer, Word::Welcome, 0, 0);
                self.establish(answer);
            }
            Word::Welcome => self.establish(answer),
            Word::Reset => {}
            Word::Abort => self.tear_down(answer, packet.epoch + 1),
            Word::Knock(tx) if self.transfers[tx].is_complete => {}
            Word::Knock(tx) => self.send(answer, Word::Credit(tx), 0, 0),
            Word::Credit(tx) => {
                self.transfers[tx].window = Window::Open;
                self.drain_backlog(answer);
            }
            Word::Operation(tx) => {
                self.on_operation(tx);
                let rule = self.transfers[tx]
                    .more
                    .as_ref()
                    .and_then(|it| it.ends_sequence);
                if let Some(rule) = rule.filter(|_| self.links[packet.link].stall.is_none()) {
                    self.stall(tx, rule, false);
                }
            }
            Word::Ack(tx) => self.complete(tx, self.transfers[tx].error),
            Word::Sent(tx) => self.complete(tx, None),
            Word::Fetch(tx) if self.transfers[tx].is_complete => {}
            Word::Fetch(tx) => self.send(answer, Word::Data(tx), self.transfers[tx].size, 0),
            Word::Data(tx) => self.on_data(tx),
            Word::Response(tx) => self.on_response(tx),
            Word::Landed(tx) => self.report_landing(tx, None),
        }
        if let Some(tx) = packet.word.transfer() {
            self.release(tx);
        }
    }

    /// An operation no longer takes up room on its way to the target.
    #[inline(always)]
    pub(super) fn leave_stream(&mut self, tx: Tx) {
        let transfer = &self.transfers[tx];
        self.links[transfer.link].unread_bytes -= transfer.bytes_on_wire() as u64;
        let target = &mut self.endpoints[transfer.to];
        target.incoming -= 1;
        if target.blocked_senders.is_some() {
            self.unblock_senders(transfer.to);
        }
    }

    #[cold]
    pub(super) fn unblock_senders(&mut self, target: Ep) {
        for rank in *self.endpoints[target]
            .blocked_senders
            .take()
            .unwrap_or_default()
        {
            self.wake(rank as usize);
        }
    }

    /// Stops reading the stream that a transfer came on.
    pub(super) fn stall(&mut self, head: Tx, rule: RuleId, is_until_matched: bool) {
        let transfer = &mut self.transfers[head];
        transfer.cause = Some(rule);
        transfer.facts = transfer.facts.with(Fact::Stalled, true);
        transfer.holders += 1;
        let stall = Stall {
            rule,
            head,
            is_until_matched,
            packets: VecDeque::new(),
        };
        self.links[transfer.link].stall = Some(Box::new(stall));
    }

    /// Goes on reading a stream, ahead of what has arrived since.
    pub(super) fn resume(&mut self, key: LinkKey) {
        let Some(stall) = self.links[key].stall.take() else {
            return;
        };
        if !stall.is_until_matched {
            self.accept_operation(stall.head, Default::default());
        }
        self.release(stall.head);
        let ep = self.links[key].to;
        if self.endpoints[ep].profile.is_unaided(Traffic::Messages) {
            let mut packets = stall.packets;
            while let Some(packet) = packets.pop_front() {
                self.take_up(packet);
                if let Some(next) = &mut self.links[key].stall {
                    next.packets = packets;
                    break;
                }
            }
        } else {
            let inbox = &mut self.endpoints[ep].inbox;
            stall
                .packets
                .into_iter()
                .rev()
                .for_each(|packet| inbox.insert(0, packet));
        }
        self.wake(self.rank_of(ep));
    }

    pub(super) fn drop_stall(&mut self, key: LinkKey) {
        if let Some(stall) = self.links[key].stall.take() {
            self.release(stall.head);
            stall
                .packets
                .into_iter()
                .for_each(|packet| self.discard(packet));
        }
    }
}
