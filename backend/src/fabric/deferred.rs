//! Deferred closes: objects that the program has closed, but whose close would crash the provider
//! now.

use std::collections::{BTreeSet, VecDeque};
use std::mem::{forget, take};

use muslin_sys as sys;
use muslin_transport::{Code, DomainId, EndpointId, RegionId};

use super::domains::Domain;
use super::endpoints::Endpoint;
use super::invoker::Invoker;
use super::lingering::Lingering;
use super::neighbours::Neighbours;
use super::operations::{EAGER_LIMIT, Operation, Operations, Stage};
use super::queues::Padded;
use super::regions::{Region, Regions};

/// How many closed registrations, and how many bytes of them, may keep their pages pinned.
const PINNED_REGISTRATIONS: usize = 1024;
const PINNED_BYTES: usize = 1 << 30;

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
    registrations: VecDeque<(*mut sys::fid, usize)>,
    registered_bytes: usize,
    /// Endpoints with their CQs. The provider still holds their operations' contexts and regions.
    pub endpoints: Vec<(EndpointId, Endpoint, Vec<*mut sys::fid_cq>)>,
}

impl Deferred {
    /// Leaves a registration open. Where registrations pin memory, only the latest ones stay.
    pub fn keep_registration(
        &mut self,
        invoker: &Invoker,
        fid: *mut sys::fid,
        len: usize,
        is_pinned: bool,
    ) {
        while is_pinned
            && (self.registrations.len() >= PINNED_REGISTRATIONS
                || self.registered_bytes + len > PINNED_BYTES)
            && let Some((fid, len)) = self.registrations.pop_front()
        {
            self.registered_bytes -= len;
            // SAFETY: it is open, and in no table.
            let _ = unsafe { invoker.close_fid(fid) };
        }
        self.registrations.push_back((fid, len));
        self.registered_bytes += len;
    }

    /// Performs the closes if what they wait for is over, and returns the endpoints that have closed.
    /// This may read the domain's queues, which is harmless because the program has closed them.
    pub fn close_if_idle(
        &mut self,
        invoker: &Invoker,
        operations: &Operations,
        neighbours: &Neighbours,
    ) -> Vec<(EndpointId, Endpoint)> {
        let is_idle =
            |(id, endpoint, cqs): &(_, _, Vec<_>)| quiesce(invoker, operations, *id, endpoint, cqs);
        let _alone = match self.wait {
            Some(Wait::ForRendezvous) if self.endpoints.iter().all(is_idle) => None,
            Some(Wait::ForPeers) if invoker.is_attached => match neighbours.alone() {
                None => return Vec::new(),
                alone => alone,
            },
            _ => return Vec::new(),
        };
        // SAFETY: these are open and in no table, and those that close are forgotten below.
        let has_closed = |fid: &&_| unsafe { invoker.close_fid(**fid) }.is_ok();
        let closed = self.fids.iter().take_while(has_closed).count();
        self.fids.drain(..closed);
        if !self.fids.is_empty() {
            return Vec::new();
        }
        let Self {
            registrations,
            endpoints,
            ..
        } = take(self);
        for (fid, _) in registrations {
            // SAFETY: it is open, and in no table.
            let _ = unsafe { invoker.close_fid(fid) };
        }
        endpoints
            .into_iter()
            .map(|(id, endpoint, _)| (id, endpoint))
            .collect()
    }
}

/// The domains whose close is deferred until the job ends.
#[derive(Default)]
pub(super) struct Parked {
    /// Each domain with what is open in it, in the order in which to close them.
    domains: Vec<(DomainId, Domain, Vec<*mut sys::fid>, Vec<Region>)>,
    /// Whether a large send has failed, or will never be signalled.
    pub has_unconfirmed_send: bool,
}

impl Parked {
    /// Takes over a domain and its regions, to stay open until the job ends.
    pub fn add(&mut self, id: DomainId, mut domain: Domain, all: &mut Regions) {
        let regions = all.table.ids_where(|region| region.domain == id);
        let regions: Vec<_> = (regions.into_iter())
            .filter_map(|region| all.remove(RegionId(region)))
            .collect();
        let mut fids = Vec::from_iter(domain.deferred.registrations.drain(..).map(|(fid, _)| fid));
        fids.append(&mut domain.deferred.fids);
        let registrations = regions.iter().map(|region| region.fid.cast::<sys::fid>());
        fids.extend(registrations.filter(|fid| !fid.is_null()));
        fids.extend([domain.fid.cast::<sys::fid>(), domain.fabric.cast()]);
        self.domains.push((id, domain, fids, regions));
    }

    /// Closes the parked domains, and leaks any that may still be in a rendezvous.
    pub fn close(
        &mut self,
        invoker: &Invoker,
        operations: &mut Operations,
        lingering: &mut Lingering,
        is_job_idle: bool,
    ) {
        for (id, domain, fids, regions) in take(&mut self.domains) {
            let is_safe = domain.deferred.wait == Some(Wait::ForPeers) || is_job_idle;
            // SAFETY: these are open, in no table, and each comes before what it depends on.
            let is_refused = |fid: &_| unsafe { invoker.close_fid(*fid) }.is_err();
            if !is_safe || fids.into_iter().filter(is_refused).count() > 0 {
                operations.leak();
                forget((domain, regions));
            } else {
                lingering.release(id);
            }
        }
    }
}

/// Cancels an endpoint's receives and drains its queues. Returns whether every large operation
/// has ended. A receive in a rendezvous cannot be cancelled, so its end proves that there was
/// none. A multi-receive buffer can, so it never counts as ended.
fn quiesce(
    invoker: &Invoker,
    operations: &Operations,
    id: EndpointId,
    endpoint: &Endpoint,
    cqs: &[*mut sys::fid_cq],
) -> bool {
    let (mut large, fid) = (BTreeSet::new(), endpoint.fid);
    for (index, record) in operations.records.iter().enumerate() {
        if record.endpoint != id || !record.is_pending() {
            continue;
        }
        large.extend(is_large(record, id).then_some(index));
        if record.is_receive {
            let block = operations.block(index);
            // SAFETY: the endpoint is open, and the block is that of one of its operations.
            let _ = unsafe {
                invoke!(
                    invoker.activity,
                    "fi_cancel",
                    (*fid).ops,
                    cancel(fid.cast(), block)
                )
            };
        }
    }
    // SAFETY: a queue stays open for as long as an endpoint that is bound to it.
    let entries = |&cq| std::iter::from_fn(move || unsafe { read_any(invoker, cq) });
    for entry in cqs.iter().flat_map(entries) {
        let has_ended = |index: &usize| match &operations.records[*index] {
            record if record.is_receive => record.stage != Stage::Multiple,
            _ => entry.err == 0,
        };
        if let Some(index) = operations.index_of(entry.op_context).filter(has_ended) {
            large.remove(&index);
        }
    }
    large.is_empty()
}

/// The next entry of a queue, whether it is a success or an error.
///
/// # Safety
/// `cq` is open.
unsafe fn read_any(invoker: &Invoker, cq: *mut sys::fid_cq) -> Option<sys::fi_cq_err_entry> {
    let mut padded = Padded::<sys::fi_cq_err_entry>::default();
    let into = (&raw mut padded).cast();
    // SAFETY: the caller vouches for the queue. Every format is the start of an error entry.
    let returned = unsafe {
        match invoke!(invoker.activity, "fi_cq_read", (*cq).ops, read(cq, into, 1)) {
            returned if returned.is(Code::EAVAIL) => {
                invoke!(
                    invoker.activity,
                    "fi_cq_readerr",
                    (*cq).ops,
                    readerr(cq, into.cast(), 0)
                )
            }
            returned => returned,
        }
    };
    (returned.value > 0).then_some(padded.0)
}

pub(super) fn is_large(operation: &Operation, endpoint: EndpointId) -> bool {
    operation.endpoint == endpoint && operation.size > EAGER_LIMIT
}
