//! Endpoints: what each is bound to, and how full its queues are.

use std::rc::Rc;

use muslin_models::random::Serial;
use muslin_models::rules::{Fact, Facts, Per, RuleId, RxScope};
use muslin_transport::{Addr, Flags, OpKind};

use super::inbox::Inbox;
use super::matching::Matching;
use crate::base::{
    AvKey, CounterKey, CqKey, DomainKey, Ep, EqKey, LinkKey, Origin, Place, RECEIVE, RequestKey,
    TRANSMIT, Table, Time,
};
use crate::ledger::Post;
use crate::policy::Profile;

/// The fields that every message touches come first, to share cache lines.
#[repr(C)]
pub struct Endpoint {
    pub rank: u32,
    /// The job's number for its NIC.
    pub nic: u32,
    pub profile: Rc<Profile>,
    /// Its type, its bindings and whether it is enabled.
    pub facts: Facts,
    /// The kinds of operation that it has a counter for.
    pub counted: Flags,
    /// How many of its transfers, and of its receives, have not completed.
    pub unfinished: [u32; 2],
    pub is_open: bool,
    /// By side, whether the CQ was bound with `FI_SELECTIVE_COMPLETION`.
    pub is_selective: [bool; 2],
    pub domain: DomainKey,
    /// Whose receives its messages get: its own, or those of a shared receive context.
    pub receiver: Ep,
    pub cqs: [Option<CqKey>; 2],
    /// Its last `FI_EAGAIN`, until a post from the same place is accepted.
    pub refusal: Option<Box<Refusal>>,
    /// The last address that it posted to, and where that leads.
    pub last_route: Option<(Addr, LinkKey)>,
    pub inbox: Inbox,
    pub matching: Matching,
    pub batch: Option<Box<Batch>>,
    pub av: Option<AvKey>,
    pub eq: Option<EqKey>,
    /// The connection request that it made, or was opened to accept.
    pub request: Option<RequestKey>,
    pub counters: Box<[(Flags, CounterKey)]>,
    pub auth_key: Option<u64>,
}

/// Why a post got `FI_EAGAIN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Connecting,
    PeerClosed,
    TransmitQueueFull,
    ReceiveQueueFull,
    PoolEmpty(Per),
    /// A pool is empty that the endpoint's next progress replenishes.
    NeedsProgress,
    Rule,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Connecting => "the connection to the peer is not up yet",
            Self::PeerClosed => "the peer has closed its endpoint",
            Self::TransmitQueueFull => "the transmit queue is full",
            Self::ReceiveQueueFull => "the receive queue is full",
            Self::PoolEmpty(Per::Endpoint) => {
                "the endpoint's earlier operations have used up a pool"
            }
            Self::PoolEmpty(Per::Peer) => "too many operations to that peer are unfinished",
            Self::PoolEmpty(Per::Target) => "the peer's queue is full",
            Self::PoolEmpty(Per::TargetHost) => {
                "operations for its target's host have used up a pool"
            }
            Self::PoolEmpty(Per::Host) => "operations on its host have used up a pool",
            Self::NeedsProgress => "its earlier operations hold their place until it reads a CQ",
            Self::Rule => "the provider chose to refuse it",
        }
    }
}

pub struct Refusal {
    pub origin: Origin,
    pub peer: Option<Ep>,
    pub reason: Reason,
    pub rule: Option<RuleId>,
    /// When the post was first refused.
    pub since: Time,
    /// Whether it has been refused again.
    pub is_repeated: bool,
}

/// The posts with `FI_MORE` that an endpoint has had since its last post without that flag.
pub struct Batch {
    pub last: Origin,
    /// When its rank had last driven progress, at that post.
    pub last_progress: Option<Time>,
    /// The links on which its transfers wait.
    pub links: Vec<LinkKey>,
}

impl Endpoint {
    pub fn counter_for(&self, kind: Flags) -> Option<CounterKey> {
        self.counters
            .iter()
            .find(|(kinds, _)| kinds.intersects(kind))
            .map(|(_, counter)| *counter)
    }

    /// The origin of a call on this endpoint that is not a post.
    pub fn origin(&self, ep: Ep, serial: Serial, call: &'static str, place: Place) -> Origin {
        Origin {
            ep,
            serial,
            is_receive: false,
            call,
            place,
            context: None,
        }
    }

    /// The flags of a post of `size` bytes, and those of its facts that do not depend on its peer.
    #[inline(always)]
    pub fn describe(&self, post: &Post, size: usize) -> (Flags, Facts) {
        match post.kind {
            OpKind::Recv => self.describe_receive(post),
            _ => self.describe_transfer(post, size),
        }
    }

    #[inline(always)]
    pub fn describe_transfer(&self, post: &Post, size: usize) -> (Flags, Facts) {
        let info = &self.profile.info;
        let given = if post.is_inject {
            Flags::INJECT
        } else {
            post.flags.unwrap_or(info.tx_flags)
        };
        let mut flags = given | post.kind.completion_flags(post.tag.is_some());
        flags.set(Flags::REMOTE_CQ_DATA, post.data.is_some());
        let is_counted = self.counted.intersects(flags);
        if post.is_inject && is_counted {
            // An inject frees its buffer at once, but its counter still waits for the default level.
            flags |= info.tx_flags & (Flags::TRANSMIT_COMPLETE | Flags::DELIVERY_COMPLETE);
        }
        // Only a `fi_*msg` call can have these, so on a real provider the backend makes one.
        let needs_message = post.remote.len() > 1 || (post.data.is_some() && post.local.len() > 1);
        let is_injectable = size <= info.inject_size;
        let facts = (self.facts.with(Fact::Inject, post.is_inject))
            .with(
                Fact::DefaultFlags,
                post.flags.is_none() && !post.is_inject && !needs_message,
            )
            .with(Fact::Selective, self.is_selective[TRANSMIT])
            .with(Fact::Counted, is_counted)
            .with(Fact::Injectable, is_injectable)
            .with(
                Fact::Oversize,
                flags.contains(Flags::INJECT) && !is_injectable,
            )
            .with(
                Fact::QueueFull,
                u64::from(self.unfinished[TRANSMIT]) >= self.profile.tx_limit,
            );
        (flags, facts)
    }

    #[inline(always)]
    pub fn describe_receive(&self, post: &Post) -> (Flags, Facts) {
        let (receives, is_tagged) = (self.unfinished[RECEIVE] as usize, post.tag.is_some());
        let queued = match self.profile.settings.rx_limit_scope {
            RxScope::Receives => receives,
            RxScope::EachQueue => self.matching.posted(is_tagged.into()).len(),
            RxScope::WithUnexpected => {
                receives + self.matching.unexpected(0).len() + self.matching.unexpected(1).len()
            }
        };
        let facts = (self.facts.with(Fact::DefaultFlags, post.flags.is_none()))
            .with(Fact::Selective, self.is_selective[RECEIVE])
            .with(Fact::Counted, self.counted.contains(Flags::RECV))
            .with(Fact::QueueFull, queued as u64 >= self.profile.rx_limit);
        let given = post.flags.unwrap_or(self.profile.info.rx_flags);
        (given | OpKind::Recv.completion_flags(is_tagged), facts)
    }

    /// Whether the program's use of its buffers is being checked.
    #[inline(always)]
    pub fn is_audited(&self) -> bool {
        self.is_open && self.profile.settings.audit
    }
}

#[derive(Default)]
pub struct Endpoints {
    endpoints: Table<Ep, Endpoint>,
}

crate::base::read_by_key!(Endpoints, endpoints[Ep] -> Endpoint);

impl Endpoints {
    pub fn reserve(&mut self, ranks: usize) {
        self.endpoints.reserve(ranks);
    }

    #[inline(always)]
    pub fn table(&self) -> &Table<Ep, Endpoint> {
        &self.endpoints
    }

    #[inline(always)]
    pub fn rank_of(&self, ep: Ep) -> usize {
        self.endpoints[ep].rank as usize
    }

    pub fn open(
        &mut self,
        (rank, nic): (usize, u32),
        domain: DomainKey,
        profile: Rc<Profile>,
        request: Option<RequestKey>,
    ) -> Ep {
        self.endpoints.push(Endpoint {
            receiver: self.endpoints.next_key(),
            auth_key: None,
            rank: rank as u32,
            nic,
            facts: Facts::of(&profile.info),
            counted: Flags::empty(),
            unfinished: [0; 2],
            is_open: true,
            is_selective: [false; 2],
            domain,
            cqs: [None; 2],
            refusal: None,
            last_route: None,
            inbox: Inbox::new(profile.settings.answers_in_order),
            matching: Matching::new(&profile),
            batch: None,
            av: None,
            eq: None,
            request,
            counters: Box::default(),
            profile,
        })
    }

    pub fn close(&mut self, ep: Ep) {
        self.endpoints[ep].is_open = false;
    }

    pub fn bind_av(&mut self, ep: Ep, av: AvKey) {
        self.endpoints[ep].av = Some(av);
    }

    pub fn bind_receiver(&mut self, ep: Ep, shared: Ep) {
        self.endpoints[ep].receiver = shared;
    }

    pub fn set_auth_key(&mut self, ep: Ep, key: u64) {
        self.endpoints[ep].auth_key = Some(key);
    }

    pub fn bind_eq(&mut self, ep: Ep, eq: EqKey) {
        self.endpoints[ep].eq = Some(eq);
    }

    pub fn bind_cq(&mut self, ep: Ep, side: usize, cq: CqKey, is_selective: bool) {
        let it = &mut self.endpoints[ep];
        (it.cqs[side], it.is_selective[side]) = (Some(cq), is_selective);
        self.add_fact(ep, [Fact::TxCq, Fact::RxCq][side]);
    }

    pub fn bind_counter(&mut self, ep: Ep, kinds: Flags, counter: CounterKey) {
        let it = &mut self.endpoints[ep];
        it.counters = [&it.counters[..], &[(kinds, counter)]].concat().into();
        it.counted |= kinds;
    }

    pub fn add_fact(&mut self, ep: Ep, fact: Fact) {
        let facts = &mut self.endpoints[ep].facts;
        *facts = facts.with(fact, true);
    }

    pub fn set_request(&mut self, ep: Ep, request: RequestKey) {
        self.endpoints[ep].request = Some(request);
    }

    pub fn set_route(&mut self, ep: Ep, route: Option<(Addr, LinkKey)>) {
        self.endpoints[ep].last_route = route;
    }

    /// The queues in which an endpoint's messages are matched.
    #[inline(always)]
    pub fn matching(&mut self, ep: Ep) -> &mut Matching {
        self.matching_with_profile(ep).0
    }

    /// The same, to read.
    #[inline(always)]
    pub fn matching_of(&self, ep: Ep) -> &Matching {
        &self.endpoints[self.endpoints[ep].receiver].matching
    }

    /// An endpoint's queues, with the profile that says how they match.
    #[inline(always)]
    pub fn matching_with_profile(&mut self, ep: Ep) -> (&mut Matching, &Profile) {
        let receiver = self.endpoints[ep].receiver;
        let it = &mut self.endpoints[receiver];
        (&mut it.matching, &it.profile)
    }

    #[inline(always)]
    pub fn inbox(&mut self, ep: Ep) -> &mut Inbox {
        &mut self.endpoints[ep].inbox
    }

    #[inline(always)]
    pub fn count_post(&mut self, ep: Ep, side: usize) {
        self.endpoints[ep].unfinished[side] += 1;
    }

    #[inline(always)]
    pub fn count_completion(&mut self, ep: Ep, side: usize) -> &Endpoint {
        let it = &mut self.endpoints[ep];
        it.unfinished[side] -= 1;
        it
    }

    pub fn note_refusal(&mut self, mut refusal: Refusal) {
        match &mut self.endpoints[refusal.origin.ep].refusal {
            Some(last) => {
                if last.origin.serial == refusal.origin.serial {
                    (refusal.since, refusal.is_repeated) = (last.since, true);
                }
                **last = refusal;
            }
            none => *none = Some(Box::new(refusal)),
        }
    }

    /// A post has been accepted, which ends a refusal of the same call from the same place.
    #[inline(always)]
    pub fn note_acceptance(&mut self, post: &Origin) {
        self.endpoints[post.ep]
            .refusal
            .take_if(|last| last.origin.call == post.call && last.origin.place == post.place);
    }

    pub fn replace_batch(&mut self, ep: Ep, batch: Option<Batch>) -> Option<Box<Batch>> {
        std::mem::replace(&mut self.endpoints[ep].batch, batch.map(Box::new))
    }

    pub fn check(&self) {
        for (_, it) in self.endpoints.iter() {
            it.matching.check();
            assert!(
                it.matching.receives().count() <= it.unfinished[RECEIVE] as usize,
                "a posted receive is unfinished"
            );
            let is_idle = it.inbox.is_empty()
                && it.matching.receives().next().is_none()
                && it.matching.messages().next().is_none();
            assert!(it.is_open || is_idle, "a closed endpoint holds nothing");
        }
    }
}
