//! Acknowledgements that nobody will see, such as an inject's.
//!
//! All that one does is make room in its sender's queue. So its transfer ends at once, and leaves
//! a receipt that takes no place on the wire or the agenda, and wakes nobody. The sender's next
//! progress collects it. As soon as that room may matter, it is posted as a packet after all.

use muslin_models::rules::Traffic;

use super::table::{Ep, LinkKey, Tx};
use super::wire::{Due, Packet, Word};
use super::{Fabric, Memory, Time};

#[derive(Clone, Copy)]
pub(super) struct Receipt {
    pub arrival: Time,
    /// The link that its transfer took.
    link: LinkKey,
}

impl<M: Memory> Fabric<M> {
    /// Allows receipts. The driver must then call [`Self::post_all_receipts`] when nothing is due.
    pub(crate) fn keep_receipts(&mut self) {
        self.keeps_receipts = true;
    }

    /// Ends a transfer with a receipt in place of an acknowledgement, if its success makes no entry.
    #[inline(always)]
    pub(super) fn leave_receipt(&mut self, tx: Tx) -> bool {
        let it = &mut self.transfers[tx];
        let (link, sender) = (&self.links[it.link], &mut self.endpoints[it.origin.ep]);
        let is_left = self.keeps_receipts
            && it.is_success_unseen
            && it.error.is_none()
            && !it.is_complete
            && link.backlog.is_empty()
            && link.exclusive.is_none()
            && sender.last_refusal.is_none();
        if is_left {
            it.is_complete = true;
            let flight = self.network.bare_flight(link.route);
            let receipt = Receipt {
                arrival: self.acting_at.saturating_add(flight),
                link: it.link,
            };
            // One from a near peer overtakes one from afar.
            sender.receipts.insert_by(receipt, |it| it.arrival);
            self.conclude(tx, None);
        }
        is_left
    }

    /// Takes up the receipts that have reached an endpoint.
    #[inline(always)]
    pub(super) fn collect_receipts(&mut self, ep: Ep) {
        while let Some(&Receipt { arrival, link }) = self.endpoints[ep].receipts.front()
            && arrival <= self.acting_at
        {
            self.endpoints[ep].receipts.drop_front();
            self.free_place(link);
        }
    }

    /// A receipt has come as a packet.
    pub(super) fn on_receipt(&mut self, key: LinkKey) {
        self.free_place(key);
        self.drain_backlog(key);
    }

    /// Turns an endpoint's receipts into packets.
    #[cold]
    pub(super) fn post_receipts(&mut self, ep: Ep) {
        while let Some(Receipt { arrival, link }) = self.endpoints[ep].receipts.pop_front() {
            let packet = Packet {
                word: Word::Receipt,
                link: link.reverse(),
                to: ep,
                epoch: self.links[link].epoch,
            };
            if arrival > self.acting_at {
                self.agenda.add(arrival, Due::Packet(packet));
                continue;
            }
            if self.endpoints[ep].profile.is_unaided(Traffic::Messages) {
                self.on_receipt(link);
            } else {
                self.endpoints[ep].inbox.push_back(packet);
            }
            self.wake(self.rank_of(ep));
        }
    }

    /// Posts every endpoint's receipts. False if there were none.
    pub(crate) fn post_all_receipts(&mut self) -> bool {
        let all = self.endpoints.iter();
        let holders = all.filter_map(|(ep, it)| (!it.receipts.is_empty()).then_some(ep));
        let holders: Vec<_> = holders.collect();
        self.acting_at = self.now;
        holders.iter().for_each(|ep| self.post_receipts(*ep));
        !holders.is_empty()
    }
}
