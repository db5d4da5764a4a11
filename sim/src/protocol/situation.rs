//! Gathering from the parts the numbers that a rule may test. Few rules test any.

use muslin_models::rules::Situation;
use muslin_transport::OpKind;

use crate::base::{Ep, RECEIVE, TRANSMIT, Time};
use crate::channel::Channels;
use crate::endpoint::{Endpoints, Queues};
use crate::ledger::{Ledger, Receive, Transfer};
use crate::policy::{Claim, Draft, Pools};

/// The parts that a situation is read from.
pub struct Surroundings<'a> {
    pub endpoints: &'a Endpoints,
    pub queues: &'a Queues,
    pub channels: &'a Channels,
    pub pools: &'a Pools,
    pub now: Time,
}

/// Borrows only those parts, so that the rules and the ledger can be borrowed beside them.
macro_rules! surroundings {
    ($p:ident) => {
        $crate::protocol::situation::Surroundings {
            endpoints: &$p.endpoints,
            queues: &$p.queues,
            channels: &$p.channels,
            pools: &$p.policy.pools,
            now: $p.net.now(),
        }
    };
}
pub(super) use surroundings;

impl Surroundings<'_> {
    /// One side of an endpoint, and its peer, with no operation in mind.
    pub fn of_endpoint(&self, ep: Ep, peer: Option<Ep>, side: usize) -> Situation {
        let (endpoint, peer) = (&self.endpoints[ep], peer.map(|peer| &self.endpoints[peer]));
        Situation {
            facts: endpoint.facts,
            peer_caps: peer.map(|it| it.profile.info.caps).unwrap_or_default(),
            cq_fill: endpoint.cqs[side].map_or(0, |cq| self.queues[cq].entries.len() as u64),
            outstanding: endpoint.unfinished[side].into(),
            rank: endpoint.rank.into(),
            peer_rank: peer.map(|it| it.rank.into()),
            time: self.now,
            ..Situation::default()
        }
    }

    /// A transfer, as its initiator sees it.
    #[inline(never)]
    pub fn of_transfer(&self, it: &Transfer) -> Situation {
        let sender = &self.endpoints[it.origin.ep];
        let (empty_pools, pool_fill) =
            (self.pools).levels(&sender.profile.of(it.kind).pools, &Claim::from(it));
        Situation {
            facts: it.facts,
            flags: it.flags,
            size: it.size as u64,
            stale_size: sender
                .matching
                .records
                .as_ref()
                .map_or(0, |records| records.stale_size(it.origin.serial)),
            segments: it.local.len() as u64,
            remote_segments: it.remote().len() as u64,
            tag: it.tag,
            data: it.data,
            atomic: it.atomic(),
            unexpected: self.channels[it.link].unexpected.into(),
            key: it.remote().first().map_or(0, |span| span.key),
            empty_pools,
            pool_fill,
            ..self.of_endpoint(it.origin.ep, Some(it.to), TRANSMIT)
        }
    }

    /// On arrival, the queues in question are the target's.
    pub fn of_arrival(&self, it: &Transfer) -> Situation {
        let Situation {
            cq_fill,
            outstanding,
            ..
        } = self.of_endpoint(it.to, None, RECEIVE);
        Situation {
            cq_fill,
            outstanding,
            ..self.of_transfer(it)
        }
    }

    pub fn of_receive(&self, it: &Receive) -> Situation {
        let pools = &self.endpoints[it.origin.ep].profile.of(OpKind::Recv).pools;
        let (empty_pools, pool_fill) = self.pools.levels(pools, &Claim::from(it));
        Situation {
            facts: it.facts,
            flags: it.flags,
            size: it.size as u64,
            segments: it.local.len() as u64,
            tag: it.tag,
            empty_pools,
            pool_fill,
            ..self.of_endpoint(it.origin.ep, it.source, RECEIVE)
        }
    }

    #[inline(never)]
    pub fn of_entry(&self, ledger: &Ledger, draft: &Draft) -> Situation {
        let unmatched = Situation {
            tag: draft.original.posted_tag,
            ..Situation::default()
        };
        let side = if draft.op == OpKind::Recv {
            RECEIVE
        } else {
            TRANSMIT
        };
        let Situation {
            peer_caps,
            outstanding,
            rank,
            peer_rank,
            time,
            ..
        } = self.of_endpoint(draft.ep, draft.peer, side);
        Situation {
            facts: draft.facts,
            flags: draft.flags,
            size: draft.original.size as u64,
            error: draft.error(),
            cq_fill: self.of_endpoint(draft.owner, None, draft.side).cq_fill,
            peer_caps,
            outstanding,
            rank,
            peer_rank,
            time,
            ..draft
                .message
                .map_or(unmatched, |tx| self.of_transfer(&ledger[tx]))
        }
    }
}
