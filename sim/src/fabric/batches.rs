//! `FI_MORE`: a provider may keep such posts back until their endpoint gets one without the flag.

use std::collections::BTreeMap;

use muslin_transport::{Flags, OpKind};

use super::ledger::{Origin, Post};
use super::table::{Ep, LinkKey};
use super::{Fabric, Memory, Time};

/// The posts with `FI_MORE` that an endpoint has had since its last post without.
struct Batch {
    last: Origin,
    /// When its rank had last read a queue, at that post.
    last_progress: Option<Time>,
    /// The links on which its transfers wait.
    links: Vec<LinkKey>,
}

#[derive(Default)]
pub(super) struct Batches(BTreeMap<Ep, Batch>);

impl<M: Memory> Fabric<M> {
    /// Adds a post to its endpoint's batch, or starts the batch. `fi_msg(3)` also has a failed
    /// post start it.
    #[cold]
    pub(super) fn batch(&mut self, origin: &Origin, post: &Post, is_accepted: bool) {
        let earlier = self.batches.0.remove(&origin.ep);
        let mut links = earlier.map_or_else(Vec::new, |batch| batch.links);
        if is_accepted && post.flags.is_some_and(|it| it.contains(Flags::MORE)) {
            let route = self.endpoints[origin.ep]
                .last_route
                .filter(|_| post.kind != OpKind::Recv);
            let link = route.map(|(_, link)| link);
            links.extend(link.filter(|link| !links.contains(link)));
            let last_progress = self.endpoints[origin.ep].last_progress;
            let batch = Batch {
                last: *origin,
                last_progress,
                links,
            };
            self.batches.0.insert(origin.ep, batch);
            return;
        }
        for link in links {
            for tx in self.links[link].backlog.iter() {
                self.transfers[*tx].is_deferred = false;
            }
            self.drain_backlog(link);
        }
    }

    /// The last post of each batch whose rank went on to poll or to close the endpoint.
    pub(super) fn unfinished_batches(&self) -> impl Iterator<Item = &Origin> {
        let is_abandoned = |batch: &&Batch| {
            let endpoint = &self.endpoints[batch.last.ep];
            !self.is_killed(endpoint.rank as usize)
                && (!endpoint.is_open || endpoint.last_progress != batch.last_progress)
        };
        (self.batches.0.values().filter(is_abandoned)).map(|batch| &batch.last)
    }
}
