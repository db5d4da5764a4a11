//! The one trait that the simulator and the real backend implement.

use std::task::Waker;
use std::time::Duration;

use crate::{
    Access, Addr, AtomicOp, AvId, Code, Completion, Count, CounterId, CqId, Datatype, DomainId,
    EndpointId, EqId, Error, Event, Flags, Gathered, Hints, Iface, Info, ListenerId, Memory,
    Object, Op, OpKind, RegionId, RequestId, Result, Site,
};

/// What `fi_ep_bind` attaches to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binding {
    /// An address vector.
    Av(AvId),
    /// A completion queue.
    Cq {
        /// The queue.
        cq: CqId,
        /// `FI_SEND` (which is `FI_TRANSMIT`), `FI_RECV` or both.
        directions: Flags,
        /// `FI_SELECTIVE_COMPLETION`
        selective: bool,
    },
    /// A counter, for the kinds of operation that the flags name.
    Counter(CounterId, Flags),
    /// An event queue.
    Eq(EqId),
}

/// What `fi_setopt` sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EndpointOption {
    /// `FI_OPT_MIN_MULTI_RECV`: a multi-receive buffer with less room than this is released.
    MinMultiRecv(usize),
}

/// Memory to allocate, zeroed, and register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionSpec {
    /// Bytes to register.
    pub len: usize,
    /// The uses to register them for.
    pub access: Access,
    /// The key to request, where the program chooses keys. By default, an unused one.
    pub key: Option<u64>,
    /// Unregistered bytes behind the region, in which to see a write that went too far.
    #[doc(hidden)]
    pub margin: usize,
    /// The endpoint to bind it to, if the provider demands `FI_MR_ENDPOINT`.
    pub endpoint: Option<EndpointId>,
    /// `fi_mr_attr.iface`: whose memory it is.
    pub iface: Iface,
    /// `fi_mr_attr.device`
    pub device: u32,
    /// Whether it is registered by a file descriptor, with `FI_MR_DMABUF`.
    pub is_dmabuf: bool,
    /// If false, it is only allocated: it has no key, and posts pass no descriptor for it.
    pub is_registered: bool,
}

impl RegionSpec {
    /// `len` bytes for these uses.
    pub fn new(len: usize, access: Access) -> Self {
        Self {
            len,
            access,
            key: None,
            margin: 0,
            endpoint: None,
            iface: Iface::System,
            device: 0,
            is_dmabuf: false,
            is_registered: true,
        }
    }

    /// `len` bytes that are allocated and not registered.
    pub fn unregistered(len: usize) -> Self {
        Self {
            is_registered: false,
            ..Self::new(len, Access::empty())
        }
    }

    /// The same in the memory of a device, such as `(Iface::Cuda, 0)`. That needs [`Caps::HMEM`](crate::Caps::HMEM).
    ///
    /// No device is used. A real provider is told of the device, and is given host memory.
    #[must_use]
    pub fn on_device(self, iface: Iface, device: u32) -> Self {
        Self {
            iface,
            device,
            ..self
        }
    }

    /// Only what applies to the program's own memory.
    #[doc(hidden)]
    #[must_use]
    pub fn for_memory(&self, memory: &Memory) -> Self {
        Self {
            key: self.key,
            endpoint: self.endpoint,
            ..Self::new(memory.len(), self.access)
        }
    }

    /// The same, registered with `FI_MR_DMABUF`.
    #[must_use]
    pub fn dmabuf(self) -> Self {
        Self {
            is_dmabuf: true,
            ..self
        }
    }
}

/// What a transport says of memory that it has registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registration {
    /// The region.
    pub id: RegionId,
    /// How a peer addresses its first byte: 0, or a virtual address under `FI_MR_VIRT_ADDR`.
    pub base: u64,
    /// The key that a peer needs.
    pub key: u64,
}

impl Registration {
    /// A registration, for a transport to return.
    pub fn new(id: RegionId, base: u64, key: u64) -> Self {
        Self { id, base, key }
    }
}

/// What a pending future is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Awaited {
    /// The entry with this context, on this queue.
    Completion(CqId, u64),
    /// Any entry on this queue.
    Entry(CqId),
    /// This endpoint to accept a post that it answered with `FI_EAGAIN`.
    Acceptance(EndpointId),
    /// This counter to reach this value.
    Count(CounterId, u64),
    /// Any event on this queue.
    Event(EqId),
    /// The other ranks to join this round of exchange.
    Exchange(u64),
    /// Some rank to publish a value.
    Published,
    /// Every rank that is no server to end.
    Clients,
    /// The clock to reach this time.
    Time(Duration),
    /// No particular event: the future drives progress while it awaits something else.
    Progress,
    /// Anything at all: the program polls by itself.
    Change,
}

/// One rank's view of a fabric and of its job.
///
/// Programs use [`Job`](crate::Job) and the handles that come from it, and need this trait only to
/// write a transport or a [`Layer`](crate::Layer). No method blocks. Each checks the ids that it is
/// given, so no sequence of calls can corrupt memory. Methods added later will have defaults.
///
/// Calls that are not posts have `#[track_caller]`, so that a transport can tell where they were made.
pub trait Transport {
    /// This rank's number, from 0.
    fn rank(&self) -> usize;
    /// How many ranks the job has.
    fn size(&self) -> usize;
    /// The seed of this run.
    fn seed(&self) -> u64;
    /// The time since this rank started: virtual in the simulator, and monotonic otherwise.
    #[track_caller]
    fn now(&self) -> Duration;
    /// Contributes to the next round of out-of-band exchange, and returns the round's number.
    fn contribute(&self, bytes: &[u8]) -> Result<u64>;
    /// All contributions to a round, once every rank has made its own. They are given out once.
    fn gathered(&self, round: u64) -> Result<Option<Gathered>>;
    /// Makes a value known to every rank, or replaces it.
    fn publish(&self, _key: &str, _value: &[u8]) -> Result {
        Err(Error::call("Job::publish", Code::ENOSYS))
    }
    /// The latest value under this key, if there is one yet.
    fn published(&self, _key: &str) -> Result<Option<Vec<u8>>> {
        Err(Error::call("Job::lookup", Code::ENOSYS))
    }
    /// Makes this rank a server, and returns whether every rank that is none has ended.
    fn serve(&self) -> bool {
        false
    }
    /// How often a fault has restarted this rank.
    fn restarts(&self) -> u32 {
        0
    }
    /// Adds a named value to the run's report, or replaces it.
    fn observe(&self, name: &str, value: &str);
    /// A future is about to return `Pending`. Wakes `waker` when it is worth polling again.
    fn wait(&self, awaited: Awaited, site: Site, waker: &Waker);
    /// Wakes every waiting future, because one has read an entry that another awaits.
    fn wake(&self);

    /// `fi_getinfo`: the provider's best answer to the hints.
    #[track_caller]
    fn get_info(&self, hints: &Hints) -> Result<Info>;
    /// `fi_fabric` and `fi_domain`
    #[track_caller]
    fn open_domain(&self, info: &Info) -> Result<DomainId>;
    /// `fi_av_open`, of the domain's type or else a table. `count` is a hint.
    #[track_caller]
    fn open_av(&self, domain: DomainId, count: usize) -> Result<AvId>;
    /// `fi_cq_open`. A size of 0 is the provider's default.
    #[track_caller]
    fn open_cq(&self, domain: DomainId, size: usize) -> Result<CqId>;
    /// `fi_cntr_open`
    #[track_caller]
    fn open_counter(&self, domain: DomainId) -> Result<CounterId>;
    /// `fi_eq_open`, on the domain's fabric.
    fn open_eq(&self, domain: DomainId) -> Result<EqId>;
    /// `fi_endpoint`
    #[track_caller]
    fn open_endpoint(&self, domain: DomainId, info: &Info) -> Result<EndpointId>;
    /// `fi_ep_bind`
    #[track_caller]
    fn bind(&self, endpoint: EndpointId, binding: Binding) -> Result;
    /// `fi_setopt`
    #[track_caller]
    fn set_option(&self, endpoint: EndpointId, option: EndpointOption) -> Result;
    /// `fi_enable`
    #[track_caller]
    fn enable(&self, endpoint: EndpointId) -> Result;
    /// `fi_getname`, of an endpoint or a listener.
    #[track_caller]
    fn name(&self, object: Object) -> Result<Vec<u8>>;
    /// `fi_close`. An object that others depend on gives `FI_EBUSY` and stays open. A region's
    /// memory outlives this for as long as an operation may touch it.
    #[track_caller]
    fn close(&self, object: Object) -> Result;

    /// `fi_av_insert`
    #[track_caller]
    fn av_insert(&self, av: AvId, name: &[u8]) -> Result<Addr>;
    /// Inserts every rank's name, in the order of the ranks.
    #[track_caller]
    fn av_insert_all(&self, av: AvId, names: &Gathered) -> Result {
        for name in names.iter() {
            self.av_insert(av, name)?;
        }
        Ok(())
    }
    /// `fi_av_remove`
    #[track_caller]
    fn av_remove(&self, av: AvId, addr: Addr) -> Result;

    /// Allocates memory and calls `fi_mr_reg`.
    #[track_caller]
    fn register(&self, domain: DomainId, spec: &RegionSpec) -> Result<Registration>;
    /// Calls `fi_mr_reg` on all of the program's own `memory`, with the access, key and endpoint
    /// of `spec`.
    #[track_caller]
    fn register_memory(
        &self,
        _domain: DomainId,
        _spec: &RegionSpec,
        _memory: &Memory,
    ) -> Result<Registration> {
        Err(Error::call("fi_mr_reg", Code::ENOSYS))
    }
    /// Copies bytes out of a region or its margin.
    #[track_caller]
    fn copy_out(&self, region: RegionId, offset: usize, into: &mut [u8]) -> Result;
    /// Copies bytes into a region or its margin.
    #[track_caller]
    fn copy_in(&self, region: RegionId, offset: usize, from: &[u8]) -> Result;

    /// Any call that starts a transfer. It may answer `FI_EAGAIN`.
    fn post(&self, endpoint: EndpointId, op: &Op) -> Result;
    /// `fi_cancel`
    #[track_caller]
    fn cancel(&self, endpoint: EndpointId, context: u64) -> Result;
    /// `fi_atomicvalid` and its variants: how many elements one such atomic may have.
    #[track_caller]
    fn atomic_limit(
        &self,
        endpoint: EndpointId,
        kind: OpKind,
        op: AtomicOp,
        datatype: Datatype,
    ) -> Result<usize>;

    /// `fi_cq_read`, or with `sources` `fi_cq_readfrom`. Returns how many entries it wrote, with 0
    /// for `FI_EAGAIN`, or else `FI_EAVAIL`. A `source` that the provider does not write is left
    /// as it was.
    #[track_caller]
    fn cq_read(&self, cq: CqId, entries: &mut [Completion], sources: bool) -> Result<usize>;
    /// `fi_cq_readerr`
    #[track_caller]
    fn cq_read_error(&self, cq: CqId) -> Result<Option<Completion>>;
    /// `fi_cntr_read` and `fi_cntr_readerr`
    #[track_caller]
    fn counter_read(&self, counter: CounterId) -> Result<Count>;
    /// `fi_cntr_set` and `fi_cntr_seterr`
    #[track_caller]
    fn counter_set(&self, counter: CounterId, count: Count) -> Result;
    /// `fi_eq_read`, and `fi_eq_readerr` where that has the next event.
    #[track_caller]
    fn eq_read(&self, eq: EqId) -> Result<Option<Event>>;

    /// `fi_passive_ep`, `fi_pep_bind` and `fi_listen`, on the domain's fabric.
    #[track_caller]
    fn listen(&self, domain: DomainId, info: &Info, eq: EqId) -> Result<ListenerId>;
    /// `fi_connect`, to a listener's name.
    #[track_caller]
    fn connect(&self, endpoint: EndpointId, name: &[u8], data: &[u8]) -> Result;
    /// `fi_accept`, on an endpoint opened from a request's info.
    #[track_caller]
    fn accept(&self, endpoint: EndpointId, data: &[u8]) -> Result;
    /// `fi_reject`
    #[track_caller]
    fn reject(&self, listener: ListenerId, request: RequestId, data: &[u8]) -> Result;
    /// `fi_shutdown`
    #[track_caller]
    fn shutdown(&self, endpoint: EndpointId) -> Result;

    /// Returns true if posts to this peer get `FI_EAGAIN` until [`Self::next_connected`] names it.
    /// That spares a rank with many connections under way from retrying each at every poll.
    #[doc(hidden)]
    fn watch_connection(&self, _endpoint: EndpointId, _peer: Addr) -> bool {
        false
    }
    /// A watched peer whose connection has come up or failed.
    #[doc(hidden)]
    fn next_connected(&self) -> Option<(EndpointId, Addr)> {
        None
    }
}
