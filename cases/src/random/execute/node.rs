//! One node's objects, and the calls that are not posts.

use std::collections::BTreeMap;

use muslin_transport::{
    Addr, Av, Caps, Count, Counter, Cq, Domain, Endpoint, EndpointOption, EndpointType, EventQueue,
    Flags, Hints, Info, Job, Listener, MrMode, Region, RegionSpec, Result,
};

use super::bytes::payload;
use super::posts::Operation;
use crate::random::script::{ATOMIC_AREA, Bindings, StepId};

/// Unregistered bytes behind a region, in which an access that goes too far shows.
pub(super) const MARGIN: usize = 64;

/// A region of a `Register` step.
pub(super) struct Window {
    pub region: Region,
    /// Its bytes and those of its margin, as last seen.
    pub seen: Vec<u8>,
}

/// The fields are in the order of closing.
pub(super) struct Node {
    pub endpoint: Option<Endpoint>,
    pub listener: Option<Listener>,
    pub operations: BTreeMap<StepId, Operation>,
    pub windows: BTreeMap<StepId, Window>,
    /// Each counter, what it counts, and its value as last seen.
    pub counters: Vec<(Counter, Flags, Count)>,
    /// One for both directions, or the transmit and then the receive CQ.
    pub cqs: Vec<Cq>,
    pub eq: Option<EventQueue>,
    pub av: Option<Av>,
    pub domain: Domain,
    pub bindings: Bindings,
    /// For each peer, the address of its endpoint and the step that opened that.
    pub peers: BTreeMap<usize, (Addr, StepId)>,
    /// A connection request that has not been answered.
    pub request: Option<Box<Info>>,
    pub may_transmit: bool,
    /// Whether an error entry or an event has come since this was last cleared.
    pub saw_error_or_event: bool,
    /// What has been read from its queues and not yet reported.
    pub observations: Vec<String>,
}

impl Node {
    pub fn new(job: &Job, info: &Info, bindings: &Bindings) -> Result<Self> {
        let is_connected = info.endpoint == EndpointType::Msg;
        let domain = job.domain(info)?;
        let cqs = (0..if bindings.shares_cq { 1 } else { 2 }).map(|_| domain.cq(0));
        let mut kinds = bindings.counted;
        if !info.caps.contains(Caps::RMA_EVENT) {
            kinds -= Flags::REMOTE_READ | Flags::REMOTE_WRITE;
        }
        // A provider may have no counters.
        let counter = |kind| Some((domain.counter().ok()?, kind, Count::default()));
        Ok(Self {
            endpoint: None,
            listener: None,
            operations: BTreeMap::new(),
            windows: BTreeMap::new(),
            counters: kinds.iter().filter_map(counter).collect(),
            cqs: cqs.collect::<Result<_>>()?,
            eq: is_connected.then(|| domain.event_queue()).transpose()?,
            av: (!is_connected).then(|| domain.av()).transpose()?,
            bindings: bindings.clone(),
            peers: BTreeMap::new(),
            request: None,
            may_transmit: false,
            saw_error_or_event: false,
            observations: Vec::new(),
            domain,
        })
    }

    pub fn info(&self) -> &Info {
        self.domain.info()
    }

    pub fn open_endpoint(&mut self, info: &Info) -> Result<&Endpoint> {
        let endpoint = self.domain.endpoint(info)?;
        self.av.iter().try_for_each(|av| endpoint.bind_av(av))?;
        self.eq.iter().try_for_each(|eq| endpoint.bind_eq(eq))?;
        for (direction, cq) in [Flags::SEND, Flags::RECV]
            .into_iter()
            .zip(self.cqs.iter().cycle())
        {
            match self.bindings.selective.contains(direction) {
                true => endpoint.bind_selective_cq(cq, direction)?,
                false => endpoint.bind_cq(cq, direction)?,
            }
        }
        for (counter, kind, _) in &self.counters {
            endpoint.bind_counter(counter, *kind)?;
        }
        let min = self.bindings.min_multi_recv;
        if let Some(min) = min.filter(|_| info.caps.contains(Caps::MULTI_RECV)) {
            endpoint.set_option(EndpointOption::MinMultiRecv(min))?;
        }
        endpoint.enable()?;
        self.may_transmit = self.av.is_some();
        Ok(self.endpoint.insert(endpoint))
    }

    pub fn open_sender(&self, job: &Job, hints: &Hints) -> Result {
        let mut hints = hints.clone();
        hints.caps = Caps::MSG | Caps::SEND;
        let info = job.get_info(&hints)?;
        let domain = job.domain(&info)?;
        let endpoint = domain.endpoint(&info)?;
        endpoint.bind_av(&domain.av()?)?;
        endpoint.bind_cq(&domain.cq(0)?, Flags::SEND)?;
        endpoint.enable()
    }

    /// `None` if the provider binds regions to an endpoint, and there is none.
    pub fn allocate(&self, mut spec: RegionSpec) -> Option<Result<Region>> {
        if self.info().mr_mode.contains(MrMode::ENDPOINT) {
            spec.endpoint = Some(self.endpoint.as_ref()?.id());
        }
        Some(self.domain.register_with(&spec))
    }

    pub fn add_window(&mut self, id: StepId, region: Region) -> Result {
        let mut seen = payload(id, region.len());
        seen[..ATOMIC_AREA].fill(0);
        region.write(0, &seen)?;
        seen.resize(region.len() + MARGIN, 0);
        self.windows.insert(id, Window { region, seen });
        Ok(())
    }

    /// `fi_av(3)` leaves it undefined to remove an address that an operation still uses.
    pub fn remove(&mut self, peer: usize) -> Option<Result> {
        let is_in_use = |it: &Operation| it.post.peer == Some(peer) && it.unfinished > 0;
        (!self.operations.values().any(is_in_use)).then_some(())?;
        let (addr, _) = self.peers.remove(&peer)?;
        Some(self.av.as_ref()?.remove(addr))
    }

    pub fn close_endpoint(&mut self) -> Option<Result> {
        let closed = self.endpoint.take()?.close();
        self.may_transmit = false;
        for operation in self.operations.values_mut() {
            (operation.unfinished, operation.holds_claim) = (0, false);
        }
        if self.info().mr_mode.contains(MrMode::ENDPOINT) {
            self.windows.clear();
        }
        Some(closed)
    }

    /// Closes all but the endpoint, which has been closed.
    pub fn close(mut self) -> Result {
        self.listener.iter().try_for_each(Listener::close)?;
        self.operations.clear();
        (self.windows.values()).try_for_each(|window| window.region.close())?;
        (self.counters.iter()).try_for_each(|(counter, ..)| counter.close())?;
        self.cqs.iter().try_for_each(Cq::close)?;
        self.av.iter().try_for_each(Av::close)?;
        self.eq.iter().try_for_each(EventQueue::close)?;
        // Dropping the handle would try again, and a provider may have freed half of the domain.
        (self.domain.close()).inspect_err(|_| std::mem::forget(self.domain.clone()))
    }
}
