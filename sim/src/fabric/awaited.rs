//! Answers that an initiator takes up only in the order of its posts: `answers_in_order`.

use std::collections::VecDeque;

use super::table::{Ep, Tx};
use super::wire::{Packet, Word};
use super::{Fabric, Memory};

/// An endpoint's unfinished transfers, oldest first, each with its answer if that has come.
#[derive(Default)]
pub(super) struct Awaited(VecDeque<(Tx, Option<Packet>)>);

impl Awaited {
    pub fn add(&mut self, tx: Tx) {
        self.0.push_back((tx, None));
    }

    /// Keeps a packet if it answers a transfer that is not the oldest.
    pub fn holds_back(&mut self, packet: Packet) -> bool {
        let (Word::Ack(tx) | Word::Response(tx)) = packet.word else {
            return false;
        };
        let later = self
            .0
            .iter_mut()
            .skip(1)
            .find(|it| it.0 == tx && it.1.is_none());
        later.map(|(_, answer)| *answer = Some(packet)).is_some()
    }

    /// The oldest transfer, if the answer to `tx` waits for it.
    pub fn ahead_of_answered(&self, tx: Tx) -> Option<Tx> {
        let is_held = self.0.iter().any(|it| it.0 == tx && it.1.is_some());
        self.0.front().map(|(first, _)| *first).filter(|_| is_held)
    }
}

impl<M: Memory> Fabric<M> {
    /// A transfer has ended, so the next one's answer is due.
    #[cold]
    pub(super) fn stop_awaiting(&mut self, ep: Ep, tx: Tx) {
        let Some(Awaited(awaited)) = self.endpoints[ep].awaited.as_deref_mut() else {
            return;
        };
        let index = awaited.iter().position(|it| it.0 == tx);
        let own = index.and_then(|index| awaited.remove(index)?.1);
        let next = awaited.front_mut().and_then(|it| it.1.take());
        if let Some(packet) = own {
            self.discard(packet);
        }
        if let Some(packet) = next {
            self.endpoints[ep].inbox.push_back(packet);
            self.wake(self.rank_of(ep));
        }
    }
}
