//! The objects that ranks open, and finding them by the numbers that ranks hold.

use std::collections::VecDeque;
use std::rc::Rc;

use muslin_models::rules::{Facts, RuleId};
use muslin_transport::{
    Access, Addr, AvId, Code, Count, CounterId, CqId, DomainId, EndpointId, EqId, Error, Event,
    Flags, ListenerId, RegionId, Result,
};
use smallvec::SmallVec;

use super::awaited::Awaited;
use super::connection::Refusal;
use super::entries::Queued;
use super::fifo::Fifo;
use super::matching::TagQueue;

use super::records::Records;
use super::relinking::Relinking;
use super::rulebook::Profile;
use super::table::{
    AvKey, CounterKey, CqKey, DomainKey, Ep, EqKey, LinkKey, ListenerKey, RegionKey, RequestKey,
    Rx, Tx,
};
use super::wire::Packet;
use super::{Fabric, Memory, Time};

pub(super) type Endpoints = SmallVec<[Ep; 2]>;

pub(super) struct Domain {
    pub rank: u32,
    pub is_open: bool,
    pub profile: Rc<Profile>,
    pub endpoints: Endpoints,
    pub open_children: u32,
    pub region_count: u32,
    pub registered_bytes: u64,
    pub keys_issued: u64,
    /// Whether a rendezvous send has ended without its data being fetched.
    pub has_unfetched: bool,
    /// Whether a rule has refused to close it.
    pub was_refused: bool,
}

/// What every read touches comes first, here and in [`Endpoint`], to share cache lines.
#[repr(C)]
pub(super) struct Cq {
    pub rank: u32,
    pub is_open: bool,
    pub killed_by: Option<RuleId>,
    /// How many error entries have been moved to the front of `entries`.
    pub errors_ahead: u32,
    /// The endpoint that a read drives, if that is its one binding and has no rules for reads.
    pub sole: Option<Ep>,
    /// The endpoint whose rules act on reads, if it has any such.
    pub reader: Option<Ep>,
    pub entries: Fifo<Queued>,
    pub domain: DomainKey,
    pub size: usize,
    pub bound: Endpoints,
}

pub(super) struct Counter {
    pub rank: u32,
    pub is_open: bool,
    pub domain: DomainKey,
    pub count: Count,
    /// What the rank last saw, so that only a change enters the digest.
    pub seen: Count,
    pub bound: Endpoints,
}

pub(super) struct Eq {
    pub rank: u32,
    pub is_open: bool,
    pub events: VecDeque<Event>,
    pub bound: Endpoints,
    pub listeners: u32,
}

pub(super) struct Region {
    pub rank: u32,
    pub is_open: bool,
    /// False under `FI_MR_ENDPOINT`, until `fi_mr_enable`.
    pub is_enabled: bool,
    /// Tells it from an earlier region in the same slot.
    pub generation: u32,
    pub domain: DomainKey,
    /// Under `FI_MR_ENDPOINT`, the endpoint that it is bound to.
    pub endpoint: Option<Ep>,
    pub address: u64,
    pub len: usize,
    /// How a peer addresses its first byte.
    pub base: u64,
    pub key: u64,
    pub access: Access,
}

impl Region {
    #[inline]
    pub fn holds(&self, offset: u64, len: usize) -> bool {
        (offset.checked_add(len as u64)).is_some_and(|end| end <= self.len as u64)
    }

    /// Whether peers of this endpoint can use it.
    #[inline]
    pub fn is_reached_through(&self, ep: Ep) -> bool {
        self.is_enabled && self.endpoint.is_none_or(|bound| bound == ep)
    }
}

/// The kinds of operation that a counter can be bound for.
pub(super) const COUNTED: [Flags; 6] = [
    Flags::SEND,
    Flags::RECV,
    Flags::READ,
    Flags::WRITE,
    Flags::REMOTE_READ,
    Flags::REMOTE_WRITE,
];

#[repr(C)]
pub(super) struct Endpoint {
    pub rank: u32,
    pub is_open: bool,
    pub is_selective: [bool; 2],
    pub profile: Rc<Profile>,
    /// Its type, its bindings and whether it is enabled.
    pub facts: Facts,
    /// The kinds of operation that it has a counter for.
    pub counted: Flags,
    pub last_refusal: Option<Box<Refusal>>,
    /// Operations on their way to it that it has not taken up.
    pub incoming: u64,
    pub transmitting: u64,
    pub receiving: u64,
    /// Packets that have arrived and wait for progress.
    pub inbox: Fifo<Packet>,

    /// Ranks that found no room among the incoming operations.
    #[allow(clippy::box_collection, reason = "it keeps the busy fields close")]
    pub blocked_senders: Option<Box<Vec<u32>>>,
    pub last_progress: Option<Time>,
    /// The transmit and the receive CQ.
    pub cqs: [Option<CqKey>; 2],
    /// The last address that it posted to, and where that leads.
    pub last_route: Option<(Addr, LinkKey)>,
    pub av: Option<AvKey>,
    /// Untagged, then tagged.
    pub posted: [TagQueue<Rx>; 2],
    pub unexpected: [TagQueue<Tx>; 2],

    pub domain: DomainKey,
    pub eq: Option<EqKey>,
    /// The request that it was opened to accept.
    pub request: Option<RequestKey>,
    pub counters: Vec<(Flags, CounterKey)>,
    pub min_multi_recv: usize,
    /// A value of that option which a rule made the provider ignore.
    pub ignored_min_multi_recv: Option<Box<(usize, RuleId)>>,
    /// Its directions towards each peer. A connected endpoint has one.
    pub links: SmallVec<[LinkKey; 2]>,
    /// Messages that a peek has claimed, with its context.
    pub claimed: Vec<(Option<u64>, Tx)>,
    /// Under `answers_in_order`, the transfers that wait for an answer.
    pub awaited: Option<Box<Awaited>>,
    /// The provider's free records, if a rule or setting depends on what is left in them.
    pub records: Option<Box<Records>>,
    pub relinking: Option<Box<Relinking>>,
}

impl Endpoint {
    pub fn counter_for(&self, kind: Flags) -> Option<CounterKey> {
        self.counters
            .iter()
            .find(|(kinds, _)| kinds.intersects(kind))
            .map(|(_, counter)| *counter)
    }

    pub fn unexpected_count(&self) -> u64 {
        self.unexpected.iter().map(|it| it.len() as u64).sum()
    }

    /// How many operations count against a sender's `inbox_limit`.
    #[inline(always)]
    pub fn inbox_fill(&self, sender: &Profile) -> u64 {
        match sender.settings.inbox_holds_unexpected {
            true => self.incoming + self.unexpected_count(),
            false => self.incoming,
        }
    }
}

#[cold]
fn not_open(call: &'static str, what: &str) -> Error {
    Error::refused(
        call,
        Code::EINVAL,
        format!("this rank has no such {what} open"),
    )
}

macro_rules! lookups {
    ($($name:ident: $id:ty => $table:ident[$key:ty], $what:literal;)*) => {
        impl<M: Memory> Fabric<M> {$(
            #[inline]
            pub(super) fn $name(&self, rank: usize, id: $id, call: &'static str) -> Result<$key> {
                match self.$table.find(id.0) {
                    Some((key, object)) if object.is_open && object.rank as usize == rank => Ok(key),
                    _ => Err(not_open(call, $what)),
                }
            }
        )*}
    };
}

lookups! {
    find_domain: DomainId => domains[DomainKey], "domain";
    find_av: AvId => avs[AvKey], "address vector";
    find_cq: CqId => cqs[CqKey], "completion queue";
    find_counter: CounterId => counters[CounterKey], "counter";
    find_eq: EqId => eqs[EqKey], "event queue";
    find_endpoint: EndpointId => endpoints[Ep], "endpoint";
    find_listener: ListenerId => listeners[ListenerKey], "listener";
}

impl<M: Memory> Fabric<M> {
    #[inline]
    pub(super) fn find_region(
        &self,
        rank: usize,
        id: RegionId,
        call: &'static str,
    ) -> Result<RegionKey> {
        let is_it = |region: &Region| {
            region.is_open
                && region.rank as usize == rank
                && u64::from(region.generation) == id.0 >> 32
        };
        match self.regions.find(id.0 & u64::from(u32::MAX)) {
            Some((key, region)) if is_it(region) => Ok(key),
            _ => Err(not_open(call, "region")),
        }
    }

    /// The address at which a rank's open region was registered.
    #[inline]
    pub fn region_address(&self, rank: usize, id: RegionId, call: &'static str) -> Result<u64> {
        Ok(self.regions[self.find_region(rank, id, call)?].address)
    }
}
