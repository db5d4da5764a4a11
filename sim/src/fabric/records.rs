//! What one operation leaves in a provider's record, for the next that gets it.
//!
//! Providers keep free records on a stack and clear only some of their fields. Three such leftovers
//! reach programs: a receive's ignore mask, whether a message was tagged, and a transfer's size.

use muslin_models::rules::Fact;
use muslin_transport::Flags;
use rustc_hash::FxHashMap;

use super::ledger::Transfer;
use super::table::{Ep, Rx, Tx};
use super::{Fabric, Memory};

#[derive(Clone, Copy, Default)]
struct Record {
    ignore: u64,
    is_tagged: bool,
}

/// A transmit record.
#[derive(Clone, Copy, Default)]
struct Slot {
    holder: Option<Tx>,
    size: usize,
    stale_size: usize,
}

/// One endpoint's records. One that was never used is all zeros.
#[derive(Default)]
pub(super) struct Records {
    free: Vec<Record>,
    of_receives: FxHashMap<Rx, Record>,
    /// Those of the unexpected messages that the provider has stored.
    of_messages: FxHashMap<Tx, Record>,
    of_transfers: Vec<Slot>,
}

impl Records {
    fn take(&mut self) -> Record {
        self.free.pop().unwrap_or_default()
    }

    /// The ignore mask in an unexpected message's record.
    pub fn mask_of(&self, tx: Tx) -> u64 {
        self.of_messages.get(&tx).map_or(0, |record| record.ignore)
    }

    /// The size that an earlier transfer left in the record that `tx` has, or is about to get.
    pub fn stale_size(&self, tx: Tx) -> u64 {
        let held_by = |holder| self.of_transfers.iter().find(|it| it.holder == holder);
        held_by(Some(tx))
            .or(held_by(None))
            .map_or(0, |it| it.stale_size as u64)
    }

    /// A transfer takes the first free record of its own pool. A fetching atomic sets no size there.
    pub fn take_for_transfer(&mut self, tx: Tx, transfer: &Transfer) {
        self.note_use(transfer.flags.contains(Flags::TAGGED));
        let free = self.of_transfers.iter().position(|it| it.holder.is_none());
        let index = free.unwrap_or(self.of_transfers.len());
        self.of_transfers
            .resize(self.of_transfers.len().max(index + 1), Slot::default());
        let slot = &mut self.of_transfers[index];
        slot.holder = Some(tx);
        let is_fetch = transfer.fetches() && transfer.atomic().is_some();
        slot.size = if is_fetch {
            slot.stale_size
        } else {
            transfer.size.max(1)
        };
    }

    pub fn free_transfer(&mut self, tx: Tx) {
        if let Some(slot) = self
            .of_transfers
            .iter_mut()
            .find(|it| it.holder == Some(tx))
        {
            (slot.holder, slot.stale_size) = (None, slot.size);
        }
    }

    /// An operation borrows a record of the shared pool, and leaves its header there.
    pub fn note_use(&mut self, is_tagged: bool) {
        let record = Record {
            is_tagged,
            ..self.take()
        };
        self.free.push(record);
    }

    pub fn free_receive(&mut self, rx: Rx) {
        self.free.extend(self.of_receives.remove(&rx));
    }
}

impl<M: Memory> Fabric<M> {
    fn records_of(&mut self, ep: Ep) -> &mut Records {
        self.endpoints[ep].records.get_or_insert_default()
    }

    #[cold]
    pub(super) fn take_record_for_receive(&mut self, rx: Rx) {
        let (ep, ignore) = (self.receives[rx].origin.ep, self.receives[rx].ignore);
        // Where masks are left over, a receive takes over the record of a message that waits for it.
        let takes_over = !self.endpoints[ep].profile.settings.masks_unexpected
            && !self.receives[rx].flags.contains(Flags::MULTI_RECV)
            && self.find_message(rx).is_some();
        if !takes_over {
            let records = self.records_of(ep);
            let record = Record {
                ignore,
                ..records.take()
            };
            records.of_receives.insert(rx, record);
            self.receives[rx].facts = self.receives[rx]
                .facts
                .with(Fact::StaleTag, record.is_tagged);
        }
    }

    #[cold]
    pub(super) fn take_record_for_message(&mut self, tx: Tx) {
        let is_tagged = self.transfers[tx].flags.contains(Flags::TAGGED);
        let records = self.records_of(self.transfers[tx].to);
        let record = Record {
            is_tagged,
            ..records.take()
        };
        records.of_messages.insert(tx, record);
    }

    /// A receive has taken a message, whose header is in its own record or else in the receive's.
    #[cold]
    pub(super) fn free_record_of_message(&mut self, tx: Tx, rx: Rx, is_last: bool) {
        let is_tagged = self.transfers[tx].flags.contains(Flags::TAGGED);
        let records = self.records_of(self.transfers[tx].to);
        if let Some(record) = records.of_messages.remove(&tx) {
            return records.free.push(record);
        }
        if let Some(record) = records.of_receives.get_mut(&rx) {
            record.is_tagged = is_tagged;
        }
        if !is_last {
            // The rest of a multi-receive buffer goes on in a further record.
            let rest = Record {
                ignore: 0,
                ..records.take()
            };
            records.free.extend(records.of_receives.insert(rx, rest));
            let facts = self.receives[rx].facts.without(Fact::StaleTag);
            self.receives[rx].facts = facts.with(Fact::StaleTag, rest.is_tagged);
        }
    }

    /// A peek copies the header of the message that it finds.
    #[cold]
    pub(super) fn note_peek_in_records(&mut self, tx: Tx, rx: Rx) {
        let is_discarded = self.receives[rx].flags.contains(Flags::DISCARD);
        let records = self.records_of(self.transfers[tx].to);
        if let Some(record) = records.of_receives.get_mut(&rx) {
            record.is_tagged = true;
        }
        if is_discarded {
            records.free.extend(records.of_messages.remove(&tx));
        }
    }
}
