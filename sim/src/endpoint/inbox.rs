//! The packets that have reached an endpoint, and wait for its rank to drive progress.

use std::collections::VecDeque;

use crate::base::{Time, Tx, push_sparingly};
use crate::channel::{Kind, Packet};

pub struct Inbox {
    packets: VecDeque<Packet>,
    last_progress: Option<Time>,
    /// Whether the endpoint has taken from a pool that its next progress replenishes.
    pub awaits_replenishing: bool,
    /// Under `answers_in_order`: the unfinished transfers, oldest first, each with its answer if
    /// that has come early.
    #[allow(clippy::box_collection, reason = "few providers have it")]
    awaited: Option<Box<VecDeque<Awaited>>>,
}

type Awaited = (Tx, Option<Packet>);

impl Inbox {
    pub(super) fn new(answers_in_order: bool) -> Self {
        Self {
            packets: VecDeque::new(),
            last_progress: None,
            awaits_replenishing: false,
            awaited: answers_in_order.then(Box::default),
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    /// The packets that the next progress call processes.
    pub fn packets(&self) -> impl Iterator<Item = &Packet> {
        self.packets.iter()
    }

    /// The answers that wait for an older transfer's.
    pub fn early_answers(&self) -> impl Iterator<Item = &Packet> {
        self.awaited
            .iter()
            .flat_map(|it| it.iter())
            .filter_map(|(_, answer)| answer.as_ref())
    }

    pub fn last_progress(&self) -> Option<Time> {
        self.last_progress
    }

    #[inline(always)]
    pub fn note_progress(&mut self, time: Time) {
        self.last_progress = Some(time);
    }

    #[inline(always)]
    pub fn push(&mut self, packet: Packet) {
        push_sparingly(&mut self.packets, packet);
    }

    /// Puts packets ahead of all that have arrived since.
    pub fn put_back(&mut self, packets: VecDeque<Packet>) {
        packets
            .into_iter()
            .rev()
            .for_each(|packet| self.packets.push_front(packet));
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Packet> {
        self.packets.pop_front()
    }

    #[inline(always)]
    pub fn takes_answers_in_order(&self) -> bool {
        self.awaited.is_some()
    }

    #[inline(always)]
    pub fn await_answer(&mut self, tx: Tx) {
        if let Some(awaited) = &mut self.awaited {
            awaited.push_back((tx, None));
        }
    }

    /// Keeps a packet if it answers a transfer that is not the oldest.
    #[cold]
    pub fn holds_back(&mut self, packet: Packet) -> bool {
        let (Kind::Ack(tx) | Kind::Response(tx), Some(awaited)) = (packet.kind, &mut self.awaited)
        else {
            return false;
        };
        let later = awaited
            .iter_mut()
            .skip(1)
            .find(|it| it.0 == tx && it.1.is_none());
        later.map(|(_, answer)| *answer = Some(packet)).is_some()
    }

    /// A transfer has ended. Returns its own answer if that was held back, and whether the next
    /// transfer's answer has now moved into the inbox.
    #[cold]
    pub fn stop_awaiting(&mut self, tx: Tx) -> (Option<Packet>, bool) {
        let Some(awaited) = &mut self.awaited else {
            return (None, false);
        };
        let index = awaited.iter().position(|it| it.0 == tx);
        let own = index.and_then(|index| awaited.remove(index)?.1);
        let next = awaited.front_mut().and_then(|it| it.1.take());
        (
            own,
            next.map(|packet| self.packets.push_back(packet)).is_some(),
        )
    }

    /// The oldest transfer, if the answer to `tx` waits for it.
    pub fn blocker_of(&self, tx: Tx) -> Option<Tx> {
        let is_held = self
            .early_answers()
            .any(|it| it.kind.transfer() == Some(tx));
        Some(self.awaited.as_ref()?.front()?.0).filter(|_| is_held)
    }
}
