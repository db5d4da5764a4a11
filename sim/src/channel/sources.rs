//! The stale records that make some providers report the wrong source of a message.

use muslin_transport::Addr;
use rustc_hash::FxHashMap;

use crate::base::{Ep, LinkKey};

#[derive(Default)]
pub struct StaleSources {
    /// Under `AfterRemove::KeepSource`, the address that each link's sender had for its peer.
    removed: FxHashMap<LinkKey, Addr>,
    /// Under `reuses_connections`, the incoming links whose connection records are free, the latest last.
    ended: FxHashMap<Ep, Vec<LinkKey>>,
    /// The outgoing link that has taken over each such record.
    reused_by: FxHashMap<LinkKey, LinkKey>,
}

impl StaleSources {
    pub fn keep_address(&mut self, outgoing: LinkKey, addr: Addr) {
        self.removed.insert(outgoing, addr);
    }

    pub fn forget_address(&mut self, outgoing: LinkKey) {
        self.removed.remove(&outgoing);
    }

    #[inline]
    pub fn has_addresses(&self) -> bool {
        !self.removed.is_empty()
    }

    pub fn kept_address(&self, outgoing: LinkKey) -> Option<Addr> {
        self.removed.get(&outgoing).copied()
    }

    pub fn free_record(&mut self, ep: Ep, outgoing: LinkKey) {
        self.ended.entry(ep).or_default().push(outgoing.reverse());
    }

    /// A connection of `ep` has come up, and takes the record that was freed last.
    pub fn take_record(&mut self, ep: Ep, outgoing: LinkKey) {
        if let Some(free) = self.ended.get_mut(&ep) {
            self.reused_by
                .extend(free.pop().map(|ended| (ended, outgoing)));
            self.reused_by.remove(&outgoing.reverse());
        }
    }

    /// The outgoing link whose peer the provider takes for the sender on `incoming`.
    #[inline]
    pub fn apparent_answer_link(&self, incoming: LinkKey) -> LinkKey {
        self.reused_by
            .get(&incoming)
            .copied()
            .unwrap_or(incoming.reverse())
    }
}
