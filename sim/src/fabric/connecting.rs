//! Tells a rank which of its many connections have come up, so that it need not try each in turn.

use muslin_models::rules::Connect;
use muslin_transport::{Addr, EndpointId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::connection::State;
use super::table::{Ep, LinkKey};
use super::{Fabric, Memory};

#[derive(Default)]
pub(super) struct Watched {
    /// The addresses under which each link is watched.
    by_link: FxHashMap<LinkKey, SmallVec<[Addr; 1]>>,
    /// By rank, the peers that it has yet to be told of.
    changed: FxHashMap<usize, Vec<(EndpointId, Addr)>>,
}

impl<M: Memory> Fabric<M> {
    /// Watches the connection to a peer, if posts get `FI_EAGAIN` while it is being made.
    pub(crate) fn watch_connection(
        &mut self,
        rank: usize,
        endpoint: EndpointId,
        peer: Addr,
    ) -> bool {
        let Ok(ep) = self.find_endpoint(rank, endpoint, "") else {
            return false;
        };
        let is_refusing = self.endpoints[ep].profile.settings.connect == Connect::Refuse;
        let link = self.route(ep, peer, "").ok();
        let Some(link) =
            link.filter(|it| is_refusing && self.links[*it].state == State::Connecting)
        else {
            return false;
        };
        self.watched.by_link.entry(link).or_default().push(peer);
        true
    }

    pub(crate) fn next_connected(&mut self, rank: usize) -> Option<(EndpointId, Addr)> {
        self.watched.changed.get_mut(&rank)?.pop()
    }

    /// A link is no longer connecting.
    pub(super) fn end_watch(&mut self, link: LinkKey) {
        let ep = self.links[link].from;
        if let Some(peers) = self.watched.by_link.remove(&link) {
            let changed = self
                .watched
                .changed
                .entry(self.endpoints[ep].rank as usize)
                .or_default();
            changed.extend(
                peers
                    .into_iter()
                    .map(|peer| (EndpointId(ep.0.into()), peer)),
            );
        }
    }

    /// An endpoint's addresses have changed.
    pub(super) fn end_watches(&mut self, ep: Ep) {
        if !self.watched.by_link.is_empty() {
            self.endpoints[ep]
                .links
                .clone()
                .into_iter()
                .for_each(|link| self.end_watch(link));
        }
    }
}
