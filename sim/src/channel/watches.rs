//! Tells a rank which of its many connections have come up, so that it need not retry each in turn.

use muslin_transport::Addr;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::base::{Ep, LinkKey};

#[derive(Default)]
pub struct Watches {
    /// For each watched link, its rank and the addresses by which that knows the peer.
    by_link: FxHashMap<LinkKey, (usize, SmallVec<[Addr; 1]>)>,
    /// By rank, the peers that it has yet to be told of.
    ended: FxHashMap<usize, Vec<(Ep, Addr)>>,
}

impl Watches {
    pub fn add(&mut self, link: LinkKey, rank: usize, peer: Addr) {
        self.by_link
            .entry(link)
            .or_insert((rank, SmallVec::new()))
            .1
            .push(peer);
    }

    pub fn next_ended(&mut self, rank: usize) -> Option<(Ep, Addr)> {
        self.ended.get_mut(&rank)?.pop()
    }

    pub(super) fn end(&mut self, link: LinkKey, ep: Ep) {
        if let Some((rank, peers)) = self.by_link.remove(&link) {
            self.ended
                .entry(rank)
                .or_default()
                .extend(peers.into_iter().map(|peer| (ep, peer)));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_link.is_empty()
    }
}
