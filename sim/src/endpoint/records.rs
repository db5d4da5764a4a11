//! What one operation leaves in a provider's record, for the next operation that gets that record.
//!
//! Providers keep free records on a stack and clear only some of their fields. Three such leftovers
//! reach programs: a receive's ignore mask, whether a message was tagged, and a transfer's size.

use muslin_models::random::Serial;
use muslin_transport::Flags;
use rustc_hash::FxHashMap;

use crate::base::{Rx, Tx};
use crate::ledger::Transfer;

#[derive(Clone, Copy, Default)]
struct Record {
    ignore: u64,
    is_tagged: bool,
}

#[derive(Clone, Copy, Default)]
struct TransmitRecord {
    holder: Option<Serial>,
    size: usize,
    stale_size: usize,
}

/// One endpoint's records. A record that was never used is all zeros.
#[derive(Default)]
pub struct Records {
    free: Vec<Record>,
    of_receives: FxHashMap<Rx, Record>,
    /// The records of the unexpected messages that the provider has stored.
    of_messages: FxHashMap<Tx, Record>,
    of_transfers: Vec<TransmitRecord>,
}

impl Records {
    fn take(&mut self) -> Record {
        self.free.pop().unwrap_or_default()
    }

    /// The ignore mask in an unexpected message's record.
    pub fn mask_of(&self, tx: Tx) -> u64 {
        self.of_messages.get(&tx).map_or(0, |record| record.ignore)
    }

    /// The size that an earlier transfer left in the record that this one has, or is about to get.
    pub fn stale_size(&self, transfer: Serial) -> u64 {
        let held_by = |holder| self.of_transfers.iter().find(|it| it.holder == holder);
        held_by(Some(transfer))
            .or(held_by(None))
            .map_or(0, |it| it.stale_size as u64)
    }

    /// A transfer takes the first free transmit record. A fetching atomic sets no size in it.
    pub fn take_for_transfer(&mut self, transfer: &Transfer) {
        self.note_use(transfer.flags.contains(Flags::TAGGED));
        let free = self.of_transfers.iter().position(|it| it.holder.is_none());
        let index = free.unwrap_or(self.of_transfers.len());
        let record = crate::base::grown(&mut self.of_transfers, index);
        let is_fetch = transfer.fetches() && transfer.atomic().is_some();
        record.holder = Some(transfer.origin.serial);
        record.size = if is_fetch {
            record.stale_size
        } else {
            transfer.size.max(1)
        };
    }

    pub fn free_transfer(&mut self, transfer: Serial) {
        if let Some(record) = self
            .of_transfers
            .iter_mut()
            .find(|it| it.holder == Some(transfer))
        {
            (record.holder, record.stale_size) = (None, record.size);
        }
    }

    /// An operation borrows a record for a moment, and leaves its header there.
    pub fn note_use(&mut self, is_tagged: bool) {
        let record = Record {
            is_tagged,
            ..self.take()
        };
        self.free.push(record);
    }

    /// Returns whether the record last served a tagged message.
    pub fn take_for_receive(&mut self, rx: Rx, ignore: u64) -> bool {
        let record = Record {
            ignore,
            ..self.take()
        };
        self.free.extend(self.of_receives.insert(rx, record));
        record.is_tagged
    }

    pub fn free_receive(&mut self, rx: Rx) {
        self.free.extend(self.of_receives.remove(&rx));
    }

    pub fn take_for_message(&mut self, tx: Tx, is_tagged: bool) {
        let record = Record {
            is_tagged,
            ..self.take()
        };
        self.of_messages.insert(tx, record);
    }

    /// Returns whether the message had a record.
    pub fn free_message(&mut self, tx: Tx) -> bool {
        self.of_messages
            .remove(&tx)
            .map(|record| self.free.push(record))
            .is_some()
    }

    /// A message's header is copied into the record of its receive or peek.
    pub fn copy_header(&mut self, rx: Rx, is_tagged: bool) {
        if let Some(record) = self.of_receives.get_mut(&rx) {
            record.is_tagged = is_tagged;
        }
    }
}
