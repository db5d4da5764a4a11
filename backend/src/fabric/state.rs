//! [`Fabric`]'s tables, and the calls that only find their objects there and pass on to them.

use std::sync::Arc;

use muslin_sys as sys;
use muslin_transport::{
    Addr, AtomicOp, AvId, Binding, Code, Count, CounterId, CqId, Datatype, DomainId, EndpointId,
    EndpointOption, EqId, Error, Event, Hints, Info, ListenerId, Memory, Object, OpKind, RegionId,
    RegionSpec, Registration, RequestId, Result,
};

use super::activity::Activity;
use super::addresses::Av;
use super::connections::{accept, connect, shutdown};
use super::contact::make_contact;
use super::device::Device;
use super::discovery::{Discovery, Request};
use super::domains::Domain;
use super::endpoints::{Endpoint, name_of, target_of};
use super::events::{Eq, Listener, Subjects};
use super::failures::{Failures, Peer, Retry};
use super::info::RawInfo;
use super::invoker::Invoker;
use super::operations::Operations;
use super::parked::Parked;
use super::providers::Quirk;
use super::queues::{Counter, Cq};
use super::reads::Reads;
use super::regions::Regions;
use super::registration::Registrar;
use super::returned::require;
use super::table::Table;
use super::waiting::{Readiness, try_wait};

/// All that one rank has open.
pub(crate) struct Fabric {
    pub invoker: Invoker,
    /// Whether RMA may name any address, even where the provider would use it unchecked.
    pub trusts_remote_addresses: bool,
    pub(super) discovery: Discovery,
    pub(super) domains: Table<Domain>,
    pub(super) avs: Table<Av>,
    pub(super) cqs: Table<Cq>,
    pub(super) counters: Table<Counter>,
    pub(super) eqs: Table<Eq>,
    pub(super) endpoints: Table<Endpoint>,
    pub(super) listeners: Table<Listener>,
    pub(super) requests: Table<Request>,
    pub(super) regions: Regions,
    pub(super) operations: Operations,
    pub failures: Failures,
    pub(super) parked: Parked,
}

impl Fabric {
    pub fn new(device: Device, is_guarded: bool, activity: Arc<Activity>) -> Result<Self> {
        Ok(Self {
            invoker: Invoker::new(is_guarded, activity),
            trusts_remote_addresses: false,
            discovery: Discovery::new(device),
            domains: Table::new("domain"),
            avs: Table::new("address vector"),
            cqs: Table::new("completion queue"),
            counters: Table::new("counter"),
            eqs: Table::new("event queue"),
            endpoints: Table::new("endpoint"),
            listeners: Table::new("listener"),
            requests: Table::new("connection request"),
            regions: Regions::new(),
            operations: Operations::new()?,
            failures: Failures::default(),
            parked: Parked::default(),
        })
    }

    pub(super) fn locate(
        &self,
        object: Object,
        call: &'static str,
    ) -> Result<(*mut sys::fid, DomainId)> {
        macro_rules! place {
            ($table:ident, $id:ident) => {
                self.$table
                    .get($id.0, call)
                    .map(|object| (object.fid.cast(), object.domain))
            };
        }
        match object {
            Object::Av(id) => place!(avs, id),
            Object::Cq(id) => place!(cqs, id),
            Object::Counter(id) => place!(counters, id),
            Object::Eq(id) => place!(eqs, id),
            Object::Endpoint(id) => place!(endpoints, id),
            Object::Listener(id) => place!(listeners, id),
            _ => Err(Error::call(call, Code::EINVAL)),
        }
    }

    pub fn peer(&self, endpoint: EndpointId, addr: Addr) -> Peer {
        let rank = self.endpoints.find(endpoint.0).and_then(|endpoint| {
            let av = endpoint.av.and_then(|av| self.avs.find(av.0));
            av.map_or(endpoint.peer_rank, |av| av.entries.get(&addr)?.rank)
        });
        Peer { addr, rank }
    }

    /// The posts to open endpoints that the provider has yet to accept.
    pub fn retries(&self) -> impl Iterator<Item = (EndpointId, &Retry)> {
        let retries = self.failures.retries.iter();
        let retries = retries.map(|((endpoint, _), retry)| (*endpoint, retry));
        retries.filter(|(endpoint, _)| self.endpoints.find(endpoint.0).is_some())
    }

    pub fn get_info(&mut self, hints: &Hints) -> Result<Info> {
        let granted = self.discovery.get_info(&self.invoker, hints)?;
        self.failures.forget_failed_queries();
        Ok(granted)
    }

    fn raw_info(&self, wanted: &Info, call: &'static str) -> Result<(RawInfo, Info)> {
        self.discovery
            .raw_info(&self.invoker, &self.requests, wanted, call)
    }

    pub fn open_domain(&mut self, info: &Info) -> Result<DomainId> {
        let answer = self.raw_info(info, "fi_domain")?;
        let domain = Domain::open(
            &mut self.invoker,
            &self.discovery.device,
            answer,
            info.av_type,
            self.trusts_remote_addresses,
        )?;
        Ok(DomainId(self.domains.insert(domain)))
    }

    pub fn open_av(&mut self, domain: DomainId, count: usize) -> Result<AvId> {
        let parent = self.domains.get(domain.0, "fi_av_open")?;
        let av = Av::open(&self.invoker, domain, parent, count)?;
        Ok(AvId(self.avs.insert(av)))
    }

    pub fn av_insert(&mut self, id: AvId, name: &[u8], rank: Option<usize>) -> Result<Addr> {
        let av = self.avs.get_mut(id.0, "fi_av_insert")?;
        let parent = self.domains.get(av.domain.0, "fi_av_insert")?;
        let contact = |addr| make_contact(&self.invoker, &self.endpoints, id, name, addr);
        av.insert(&self.invoker, parent, name, rank, contact)
    }

    pub fn av_remove(&mut self, id: AvId, addr: Addr) -> Result {
        let is_bound = |endpoint: EndpointId| {
            self.endpoints
                .find(endpoint.0)
                .is_some_and(|it| it.av == Some(id))
        };
        let is_in_use =
            (self.operations.pending()).any(|it| it.peer == addr && is_bound(it.endpoint));
        let av = self.avs.get_mut(id.0, "fi_av_remove")?;
        av.remove(&self.invoker, addr, is_in_use)?;
        (self.failures.retries)
            .retain(|(endpoint, peer), _| *peer != Some(addr) || !is_bound(*endpoint));
        Ok(())
    }

    pub fn open_cq(&mut self, domain: DomainId, size: usize) -> Result<CqId> {
        let parent = self.domains.get(domain.0, "fi_cq_open")?;
        let cq = Cq::open(&self.invoker, domain, parent, size)?;
        Ok(CqId(self.cqs.insert(cq)))
    }

    pub fn open_counter(&mut self, domain: DomainId) -> Result<CounterId> {
        let parent = self.domains.get(domain.0, "fi_cntr_open")?;
        let counter = Counter::open(&self.invoker, domain, parent)?;
        Ok(CounterId(self.counters.insert(counter)))
    }

    pub fn counter_read(&mut self, id: CounterId) -> Result<Count> {
        let counter = self.counters.get_mut(id.0, "fi_cntr_read")?;
        Ok(counter.read(&self.invoker))
    }

    pub fn counter_set(&mut self, id: CounterId, count: Count) -> Result {
        let counter = self.counters.get(id.0, "fi_cntr_set")?;
        counter.set(&self.invoker, count)
    }

    pub fn open_eq(&mut self, domain: DomainId) -> Result<EqId> {
        let parent = self.domains.get(domain.0, "fi_eq_open")?;
        let eq = Eq::open(&self.invoker, domain, parent)?;
        Ok(EqId(self.eqs.insert(eq)))
    }

    pub fn eq_read(&mut self, id: EqId) -> Result<Option<Event>> {
        let subjects = &mut Subjects {
            endpoints: &self.endpoints,
            listeners: &self.listeners,
            requests: &mut self.requests,
        };
        let eq = self.eqs.get(id.0, "fi_eq_read")?;
        eq.read(&self.invoker, self.discovery.device.library, subjects)
    }

    pub fn try_wait(&self, queue: Object) -> Readiness {
        let descriptor = match queue {
            Object::Cq(id) => self.cqs.find(id.0).map(|it| &it.descriptor),
            Object::Counter(id) => self.counters.find(id.0).map(|it| &it.descriptor),
            Object::Eq(id) => self.eqs.find(id.0).map(|it| &it.descriptor),
            _ => None,
        };
        let (Some(Some(descriptor)), Ok((fid, domain))) =
            (descriptor, self.locate(queue, "fi_trywait"))
        else {
            return Readiness::Poll;
        };
        let domain = self.domains.find(domain.0);
        let Some(domain) = domain.filter(|it| {
            !self
                .discovery
                .device
                .quirks(&it.granted)
                .has(Quirk::NeedsPolling)
        }) else {
            return Readiness::Poll;
        };
        // SAFETY: the queue is open, on this fabric.
        unsafe { try_wait(&self.invoker, domain.fabric, fid, descriptor) }
    }

    pub fn open_endpoint(&mut self, id: DomainId, wanted: &Info) -> Result<EndpointId> {
        if let Some(request) = wanted.request {
            self.requests.get(request.0, "fi_endpoint")?;
        }
        let answer = self.raw_info(wanted, "fi_endpoint")?;
        let endpoint = Endpoint::open(
            &self.invoker,
            &self.discovery.device,
            &self.domains,
            &mut self.requests,
            id,
            wanted,
            answer,
        )?;
        Ok(EndpointId(self.endpoints.insert(endpoint)))
    }

    pub fn bind(&mut self, id: EndpointId, binding: Binding) -> Result {
        const CALL: &str = "fi_ep_bind";
        let (object, _) = target_of(binding, CALL)?;
        let target = self.locate(object, CALL)?;
        let endpoint = self.endpoints.get_mut(id.0, CALL)?;
        endpoint.bind(&self.invoker, binding, target)?;
        if let Some(reads) = endpoint.reads.clone() {
            self.count_reads(object, reads);
        }
        Ok(())
    }

    /// Makes later reads of the queue or counter `object` count in `reads`.
    fn count_reads(&mut self, object: Object, reads: Reads) {
        let counts = match object {
            Object::Cq(id) => self.cqs.find_mut(id.0).map(|it| &mut it.reads),
            Object::Counter(id) => self.counters.find_mut(id.0).map(|it| &mut it.reads),
            _ => None,
        };
        if let Some(counts) = counts.filter(|it| !it.iter().any(|own| Arc::ptr_eq(own, &reads))) {
            counts.push(reads);
        }
    }

    pub fn set_option(&mut self, id: EndpointId, option: EndpointOption) -> Result {
        let endpoint = self.endpoints.get_mut(id.0, "fi_setopt")?;
        endpoint.set_option(&self.invoker, option)
    }

    pub fn enable(&mut self, id: EndpointId) -> Result {
        let endpoint = self.endpoints.get_mut(id.0, "fi_enable")?;
        endpoint.enable(&self.invoker)
    }

    pub fn atomic_limit(
        &self,
        id: EndpointId,
        kind: OpKind,
        op: AtomicOp,
        datatype: Datatype,
    ) -> Result<usize> {
        let endpoint = self.endpoints.get(id.0, "fi_atomicvalid")?;
        endpoint.atomic_limit(&self.invoker, kind, op, datatype)
    }

    pub fn name(&mut self, object: Object) -> Result<Vec<u8>> {
        const CALL: &str = "fi_getname";
        match object {
            // SAFETY: the listener is open.
            Object::Listener(id) => unsafe {
                name_of(&self.invoker, self.listeners.get(id.0, CALL)?.fid)
            },
            Object::Endpoint(id) => {
                let endpoint = self.endpoints.get(id.0, CALL)?;
                let domain = self.domains.get_mut(endpoint.domain.0, CALL)?;
                endpoint.name(&self.invoker, domain)
            }
            _ => Err(Error::refused(
                CALL,
                Code::EINVAL,
                "only endpoints and listeners have names",
            )),
        }
    }

    pub fn listen(&mut self, domain: DomainId, info: &Info, eq: EqId) -> Result<ListenerId> {
        const CALL: &str = "fi_passive_ep";
        let reason = "the info is a request's";
        require(info.request.is_none(), CALL, Code::EINVAL, reason)?;
        let answer = self.raw_info(info, CALL)?;
        let listener = Listener::open(&self.invoker, &self.domains, &self.eqs, domain, eq, answer)?;
        Ok(ListenerId(self.listeners.insert(listener)))
    }

    pub fn reject(&mut self, id: ListenerId, request: RequestId, data: &[u8]) -> Result {
        let listener = self.listeners.get(id.0, "fi_reject")?;
        listener.reject(&self.invoker, &mut self.requests, id, request, data)
    }

    pub fn connect(
        &mut self,
        id: EndpointId,
        name: &[u8],
        data: &[u8],
        rank: Option<usize>,
    ) -> Result {
        let endpoint = self.endpoints.get_mut(id.0, "fi_connect")?;
        let domain = self.domains.get(endpoint.domain.0, "fi_connect")?;
        connect(
            &self.invoker,
            domain,
            &self.operations,
            endpoint,
            name,
            data,
            rank,
        )
    }

    pub fn accept(&mut self, id: EndpointId, data: &[u8]) -> Result {
        let endpoint = self.endpoints.get_mut(id.0, "fi_accept")?;
        accept(&self.invoker, endpoint, data)
    }

    pub fn shutdown(&mut self, id: EndpointId) -> Result {
        shutdown(&self.invoker, self.endpoints.get(id.0, "fi_shutdown")?)
    }

    fn registrar(&mut self, id: DomainId) -> Result<Registrar<'_>> {
        Ok(Registrar {
            invoker: &self.invoker,
            library: self.discovery.device.library,
            endpoints: &self.endpoints,
            domain: self.domains.get_mut(id.0, "fi_mr_reg")?,
            regions: &mut self.regions,
        })
    }

    pub fn register(&mut self, id: DomainId, spec: &RegionSpec) -> Result<Registration> {
        self.registrar(id)?.register(id, spec, None)
    }

    pub fn register_memory(
        &mut self,
        id: DomainId,
        spec: &RegionSpec,
        memory: &Memory,
    ) -> Result<Registration> {
        self.registrar(id)?.register_memory(id, spec, memory)
    }

    #[inline]
    pub fn copy_out(&self, id: RegionId, offset: usize, into: &mut [u8]) -> Result {
        self.regions.copy_out(id, offset, into)
    }

    #[inline]
    pub fn copy_in(&self, id: RegionId, offset: usize, from: &[u8]) -> Result {
        self.regions.copy_in(id, offset, from)
    }
}
