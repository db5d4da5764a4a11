//! A transfer's bytes: when they are read from its buffer, and how they reach its target.

use super::ledger::{Stage, Transfer};
use super::memory;
use super::table::Tx;
use super::watch::Sight;
use super::{Fabric, Memory, Segment};

impl<M: Memory> Fabric<M> {
    /// Reads a transfer's buffer, if that has not happened yet.
    #[inline(always)]
    pub(super) fn stage_payload(&mut self, tx: Tx) {
        self.watch(Sight::Reading(tx));
        if !self.transfers[tx].is_staged {
            self.read_payload(tx);
        }
    }

    fn read_payload(&mut self, tx: Tx) {
        let transfer = &mut self.transfers[tx];
        transfer.is_staged = true;
        self.spares.make_room(&mut transfer.payload, transfer.size);
        let rank = transfer.origin.serial.rank as usize;
        if !memory::gather(
            &mut self.memory,
            rank,
            &transfer.local,
            transfer.size,
            &mut transfer.payload,
        ) {
            let origin = transfer.origin;
            self.crash_on_address(&origin);
        }
    }

    /// A completion gives the buffer back, so bytes that are still needed are read now.
    pub(super) fn read_before_completion(&mut self, tx: Tx) {
        let transfer = &self.transfers[tx];
        let is_needed = !matches!(transfer.stage, Stage::Visible | Stage::Lost);
        if is_needed && !transfer.is_read_late && self.endpoints[transfer.origin.ep].is_open {
            self.stage_payload(tx);
        }
    }

    /// Copies the first `len` of a transfer's bytes into buffers of its target. False if those
    /// are not mapped.
    #[inline(always)]
    pub(super) fn copy_to_target(&mut self, tx: Tx, into: &[Segment], len: usize) -> bool {
        self.watch(Sight::Landing(tx, into, len));
        let transfer = &self.transfers[tx];
        let (initiator, target) = (
            transfer.origin.serial.rank as usize,
            self.rank_of(transfer.to),
        );
        if transfer.is_staged {
            memory::scatter(
                &mut self.memory,
                target,
                into,
                &transfer.payload[..len.min(transfer.payload.len())],
            )
        } else {
            memory::transfer(
                &mut self.memory,
                (initiator, &transfer.local),
                (target, into),
                len,
            ) || self.blame_source(tx, len)
        }
    }

    /// A copy between two ranks has failed. If that is the initiator's doing, ends the run over it.
    #[cold]
    fn blame_source(&mut self, tx: Tx, len: usize) -> bool {
        let Transfer { origin, local, .. } = &self.transfers[tx];
        let (origin, rank) = (*origin, origin.serial.rank as usize);
        let is_unmapped = !memory::is_mapped(&mut self.memory, rank, local, len);
        if is_unmapped {
            self.crash_on_address(&origin);
        }
        is_unmapped
    }
}
