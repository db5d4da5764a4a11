//! The true state of every live operation, whatever the program has been told about it.

mod post;
mod receive;
mod transfer;

use std::ops::IndexMut;

use slotmap::SlotMap;

use crate::base::{LinkKey, Rx, TableKey, Tx, grown, read_by_key};
use crate::memory::{Segment, Spares};
pub use post::{AtomicPost, Post};
pub use receive::{FIT_FACTS, Receive, Slice};
pub use transfer::{Extras, Pending, PoolUse, Stage, Summary, Transfer, Window, promised_level};

#[derive(Default)]
pub struct Ledger {
    transfers: SlotMap<Tx, Transfer>,
    receives: SlotMap<Rx, Receive>,
    /// By link, the newest of its transfers. Each transfer names its neighbours.
    newest: Vec<Option<Tx>>,
    /// The transfers whose last pending step has happened since the last sweep.
    finished: Vec<Tx>,
    pub spares: Spares,
    #[allow(clippy::vec_box, reason = "it is the boxes that are reused")]
    spare_extras: Vec<Box<Extras>>,
}

read_by_key!(Ledger, transfers[Tx] -> Transfer);
read_by_key!(Ledger, receives[Rx] -> Receive);

impl IndexMut<Tx> for Ledger {
    #[inline(always)]
    fn index_mut(&mut self, tx: Tx) -> &mut Transfer {
        &mut self.transfers[tx]
    }
}

impl IndexMut<Rx> for Ledger {
    #[inline(always)]
    fn index_mut(&mut self, rx: Rx) -> &mut Receive {
        &mut self.receives[rx]
    }
}

impl Ledger {
    pub fn reserve(&mut self, ranks: usize) {
        self.transfers.reserve(3 * ranks);
        self.newest.reserve_exact(2 * ranks);
        self.receives.reserve(ranks);
    }

    /// A transfer's extras, which an eager message gets only now.
    pub fn extras(&mut self, tx: Tx) -> &mut Extras {
        self.transfers[tx]
            .extras
            .get_or_insert_with(|| self.spare_extras.pop().unwrap_or_default())
    }

    /// The remote buffers and the atomic of a one-sided post.
    #[inline(never)]
    pub fn extras_for(&mut self, post: &Post) -> Box<Extras> {
        let mut extras = self.spare_extras.pop().unwrap_or_default();
        extras.remote.extend_from_slice(post.remote);
        if let Some(atomic) = post.atomic {
            extras.atomic = Some((atomic.op, atomic.datatype));
            extras.result.extend_from_slice(atomic.result);
        }
        extras
    }

    #[inline(always)]
    pub fn insert_transfer(&mut self, mut transfer: Transfer) -> Tx {
        let newest = grown(&mut self.newest, transfer.link.index());
        let older = *newest;
        transfer.older = older;
        let tx = self.transfers.insert(transfer);
        *newest = Some(tx);
        if let Some(older) = older {
            self.transfers[older].newer = Some(tx);
        }
        tx
    }

    /// A transfer that may have left the ledger, such as that of a late acknowledgement.
    #[inline(always)]
    pub fn transfer(&self, tx: Tx) -> Option<&Transfer> {
        self.transfers.get(tx)
    }

    /// Whether a transfer has completed. It may also have left the ledger.
    #[inline(always)]
    pub fn is_complete(&self, tx: Tx) -> bool {
        self.transfer(tx).is_none_or(Transfer::is_complete)
    }

    #[inline(always)]
    pub fn transfer_mut(&mut self, tx: Tx) -> Option<&mut Transfer> {
        self.transfers.get_mut(tx)
    }

    #[inline(always)]
    pub fn pair_mut(&mut self, tx: Tx, rx: Rx) -> (&mut Transfer, &mut Receive) {
        (&mut self.transfers[tx], &mut self.receives[rx])
    }

    #[inline]
    pub fn prefetch(&self, tx: Tx) {
        self.transfers
            .get(tx)
            .inspect(|it| crate::base::prefetch(*it));
    }

    /// Reuses the bytes of a message that has been delivered, and may yet wait long for its acknowledgement.
    #[inline(always)]
    pub fn drop_payload(&mut self, tx: Tx) {
        self.spares
            .give_back(std::mem::take(&mut self.transfers[tx].payload));
    }

    /// The buffers that live operations may still read or write.
    pub fn buffers_in_use(&self) -> impl Iterator<Item = &Segment> {
        // Without `take`, each call would walk all the empty slots that a burst has left.
        let transfers = self
            .transfers
            .values()
            .take(self.transfers.len())
            .filter(|it| !it.is_staged || it.fetches());
        self.receives
            .values()
            .take(self.receives.len())
            .flat_map(|it| &it.local)
            .chain(transfers.flat_map(Transfer::buffers))
    }

    /// Marks a pending step of a transfer as done. After the last, the next sweep removes it.
    #[inline(always)]
    pub fn finish(&mut self, tx: Tx, step: Pending) -> &mut Transfer {
        let transfer = &mut self.transfers[tx];
        debug_assert!(transfer.pending.contains(step), "{step:?} happens once");
        transfer.pending -= step;
        if transfer.pending.is_empty() {
            self.finished.push(tx);
        }
        transfer
    }

    /// Removes the transfers that have nothing pending. It runs between calls, so a key that is
    /// valid when a call or event begins stays valid until that ends.
    #[inline(always)]
    pub fn sweep(&mut self) {
        while let Some(tx) = self.finished.pop() {
            self.remove_if_finished(tx);
        }
    }

    #[inline(never)]
    fn remove_if_finished(&mut self, tx: Tx) {
        let Some(transfer) = self
            .transfers
            .get_mut(tx)
            .filter(|it| it.pending.is_empty())
        else {
            return;
        };
        let Transfer {
            link, older, newer, ..
        } = *transfer;
        self.spares.give_back(std::mem::take(&mut transfer.payload));
        if let Some(mut extras) = transfer.extras.take() {
            extras.clear();
            self.spare_extras.push(extras);
        }
        self.transfers.remove(tx);
        if let Some(older) = older {
            self.transfers[older].newer = newer;
        }
        match newer {
            Some(newer) => self.transfers[newer].older = older,
            None => self.newest[link.index()] = older,
        }
    }

    #[inline(always)]
    pub fn insert_receive(&mut self, receive: Receive) -> Rx {
        self.receives.insert(receive)
    }

    #[inline(always)]
    pub fn remove_receive(&mut self, rx: Rx) {
        self.receives.remove(rx);
    }

    pub fn len(&self) -> usize {
        self.transfers.len() + self.receives.len()
    }

    pub fn transfers(&self) -> impl Iterator<Item = (Tx, &Transfer)> {
        self.transfers.iter()
    }

    pub fn receives(&self) -> impl Iterator<Item = (Rx, &Receive)> {
        self.receives.iter()
    }

    /// A link's transfers, from the newest.
    pub fn transfers_on(&self, link: LinkKey) -> impl Iterator<Item = (Tx, &Transfer)> {
        let newest = self.newest.get(link.index()).copied().flatten();
        std::iter::successors(newest, |tx| self.transfers[*tx].older)
            .map(|tx| (tx, &self.transfers[tx]))
    }

    pub fn check(&self) {
        let mut listed = 0;
        for link in (0..self.newest.len()).map(LinkKey::at) {
            let mut newer = None;
            for (tx, it) in self.transfers_on(link) {
                assert_eq!(
                    (it.link, it.newer),
                    (link, newer),
                    "a link's list runs both ways"
                );
                (newer, listed) = (Some(tx), listed + 1);
            }
        }
        assert_eq!(
            listed,
            self.transfers.len(),
            "each transfer is on its link's list"
        );
        for (tx, it) in &self.transfers {
            assert!(
                !it.pending.is_empty() || self.finished.contains(&tx),
                "a finished transfer leaves the ledger"
            );
            assert_eq!(
                it.pending.contains(Pending::DATA),
                it.slice().is_some(),
                "data is fetched for a slice of a receive"
            );
        }
        self.receives.values().for_each(Receive::check);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_lives_until_its_last_step_and_its_key_then_finds_nothing() {
        let mut ledger = Ledger::default();
        let [first, second, third] = [(); 3].map(|()| ledger.insert_transfer(Transfer::example()));
        ledger[second].expect(Pending::PROCESSING);
        ledger.finish(second, Pending::COMPLETION);
        ledger.sweep();
        assert!(ledger.transfer(second).is_some_and(Transfer::is_complete));
        ledger.finish(second, Pending::PROCESSING);
        ledger.sweep();
        let fourth = ledger.insert_transfer(Transfer::example());
        ledger.check();
        assert!(ledger.transfer(second).is_none());
        let listed: Vec<_> = ledger.transfers_on(LinkKey(0)).map(|(tx, _)| tx).collect();
        assert_eq!(listed, [fourth, third, first]);
    }

    #[test]
    fn a_step_that_follows_the_last_keeps_a_transfer() {
        let mut ledger = Ledger::default();
        let tx = ledger.insert_transfer(Transfer::example());
        ledger
            .finish(tx, Pending::COMPLETION)
            .expect(Pending::MATCH);
        ledger.sweep();
        ledger.check();
        assert!(ledger.transfer(tx).is_some());
    }
}
