//! The records of a rank's open libfabric objects.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use muslin_sys as sys;
use muslin_transport::{
    Addr, AvId, Binding, Count, CqId, DomainId, EndpointId, EndpointOption, EqId, Flags, Hints,
    Info, ListenerId, MrMode, Object,
};
use rustc_hash::FxHashMap;

use super::calls::Buffers;
use super::info::RawInfo;
use super::neighbours::Neighbours;
use super::providers::{Quirk, Quirks};
use super::quarantine::Quarantine;
use super::region_table::Region;

/// What `fi_getinfo` answered. [`Info::entry`] is its index.
pub(super) struct Answer {
    pub hints: Hints,
    pub raw: RawInfo,
    pub granted: Info,
}

pub(super) struct Domain {
    pub fabric: *mut sys::fid_fabric,
    pub fid: *mut sys::fid_domain,
    pub granted: Info,
    pub raw: RawInfo,
    /// `mr_mode`, with `FI_MR_BASIC` and `FI_LOCAL_MR` expanded to today's bits.
    pub mr_mode: MrMode,
    /// The quirks to guard against: none, if the guards are off.
    pub quirks: Quirks,
    /// Whether a peer's process may copy to any address that an operation names.
    pub trusts_addresses: bool,
    /// Whether the guards therefore keep RMA in the arena.
    pub is_confined: bool,
    pub deferred: Deferred,
    pub neighbours: Neighbours,
    pub next_key: u64,
    pub quarantine: Quarantine,
}

/// Why a domain's closes are deferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// Other ranks of this process may use its mappings until the job ends.
    ForPeers,
    /// One of its endpoints was closed with an operation that may be in a rendezvous.
    ForRendezvous,
}

/// The deferred closes of one open domain.
#[derive(Default)]
pub(super) struct Deferred {
    pub wait: Option<Wait>,
    /// In the order in which the program closed them.
    pub fids: Vec<*mut sys::fid>,
    /// Each with its length, oldest first.
    pub registrations: VecDeque<(*mut sys::fid, usize)>,
    pub registered_bytes: usize,
    /// Endpoints with their CQs. The provider still holds their operations' contexts and regions.
    pub endpoints: Vec<(EndpointId, Endpoint, Vec<*mut sys::fid_cq>)>,
}

/// The domains whose close is deferred until the job ends.
#[derive(Default)]
pub(super) struct Parked {
    /// Each domain with what is open in it, in the order in which to close them.
    pub domains: Vec<(DomainId, Domain, Vec<*mut sys::fid>, Vec<Region>)>,
    /// Whether a large send has failed, or will never be signalled.
    pub has_unconfirmed_send: bool,
}

pub(super) struct Av {
    pub fid: *mut sys::fid_av,
    pub domain: DomainId,
    pub entries: FxHashMap<Addr, AvEntry>,
    pub has_had_removal: bool,
}

pub(super) struct AvEntry {
    /// The peer's rank, if known.
    pub rank: Option<usize>,
    /// Whether the name was all zeros. psm2 and psm3 give that to an endpoint that can receive
    /// nothing, and abort when they try to connect to it.
    pub is_blank: bool,
    pub contact: Option<Contact>,
}

/// Counts the starts and ends of reads that drive an endpoint's progress. It is odd during one.
pub(super) type Reads = Arc<AtomicU64>;

/// A connection request that the peer may not have read yet.
pub(super) struct Contact {
    pub peers_reads: Reads,
    /// The value of `peers_reads` once a read that began after the request has ended.
    pub answered_at: u64,
}

/// A copy of a queue's wait descriptor, which a sleeping thread may hold after the queue has closed.
pub(crate) type Descriptor = Arc<OwnedFd>;

/// The most entries that one read asks for.
pub(super) const BATCH: usize = 256;

pub(super) struct Cq {
    pub fid: *mut sys::fid_cq,
    pub descriptor: Option<Descriptor>,
    pub domain: DomainId,
    /// Operations of closed endpoints, whose blocks are free once the queue has been seen empty.
    pub orphans: Vec<usize>,
    pub reads: Vec<Reads>,
    pub batch: usize,
    /// Zeroed between reads, since providers leave out the fields that an entry does not need.
    pub entries: Box<[sys::fi_cq_tagged_entry; BATCH]>,
    pub sources: Box<[sys::fi_addr_t; BATCH]>,
}

pub(super) struct Counter {
    pub fid: *mut sys::fid_cntr,
    pub descriptor: Option<Descriptor>,
    pub domain: DomainId,
    pub reads: Vec<Reads>,
    pub last: Count,
}

/// An error entry, with room for what newer libraries append.
#[repr(C)]
#[derive(Default)]
pub(super) struct Padded<T>(pub T, [u64; 8]);

pub(super) struct Endpoint {
    pub fid: *mut sys::fid_ep,
    pub domain: DomainId,
    /// The info that it was opened with, with each limit capped at what was granted.
    pub info: Info,
    pub rx_iov_limit: usize,
    pub is_enabled: bool,
    /// This and `is_confined` come from the domain, since shm ignores the endpoint's info for them.
    pub quirks: Quirks,
    pub is_confined: bool,
    /// Only where the guard in `contact.rs` needs it.
    pub reads: Option<Reads>,
    /// The rank that it connected to, if that is known.
    pub peer_rank: Option<usize>,
    pub role: Role,
    pub av: Option<AvId>,
    /// The transmit and the receive CQ, and whether each is selective.
    pub cqs: [Option<(CqId, bool)>; 2],
    /// All that is bound to it.
    pub bound: Vec<Object>,
    /// The operations that hold a claimed message, by their context.
    pub claims: FxHashMap<u64, usize>,
    /// Under `FI_ASYNC_IOV`, the vectors of operations whose end will not be signalled.
    pub vectors: Vec<Buffers>,
    pub placeholder: Option<Placeholder>,
    pub late_options: Vec<EndpointOption>,
    /// Kept alive, since some providers keep pointers into the `fi_info`.
    pub raw: RawInfo,
}

impl Endpoint {
    pub fn needs_receive_cq(&self) -> bool {
        self.quirks.has(Quirk::NeedsReceiveCq)
            || self.quirks.has(Quirk::NeedsReceiveCqWithoutCqData) && self.info.cq_data_size == 0
    }

    pub fn has_eq(&self) -> bool {
        self.bound
            .iter()
            .any(|object| matches!(object, Object::Eq(_)))
    }

    pub fn has_one_like(&self, binding: Binding) -> bool {
        match binding {
            Binding::Av(_) => self.av.is_some(),
            Binding::Eq(_) => self.has_eq(),
            Binding::Cq { directions, .. } => (self.cqs.iter().zip([Flags::SEND, Flags::RECV]))
                .any(|(cq, direction)| cq.is_some() && directions.contains(direction)),
            _ => false,
        }
    }
}

/// The bindings and receives of a placeholder endpoint, to repeat on the real one.
#[derive(Default)]
pub(super) struct Placeholder {
    pub bindings: Vec<(*mut sys::fid, u64)>,
    /// Not yet posted to the provider, since closing the placeholder would cancel them.
    pub receives: Vec<(usize, Buffers, Flags)>,
}

/// An endpoint's connection state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The endpoint is not `FI_EP_MSG`.
    Unconnected,
    /// The endpoint may call `fi_connect`.
    Connector,
    /// The endpoint was opened from a request, and may call `fi_accept`.
    Acceptor,
    /// The endpoint has called one of the two.
    Started,
}

pub(super) struct Eq {
    pub fid: *mut sys::fid_eq,
    pub descriptor: Option<Descriptor>,
    pub domain: DomainId,
}

pub(super) struct Listener {
    pub fid: *mut sys::fid_pep,
    pub domain: DomainId,
    pub eq: EqId,
    pub granted: Info,
    /// Kept alive, since some providers keep pointers into the `fi_info`.
    pub _raw: RawInfo,
}

pub(super) struct Request {
    pub listener: ListenerId,
    pub raw: RawInfo,
    pub granted: Info,
}
