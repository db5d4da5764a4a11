//! The endpoints and domains that the program has closed, while their closes are deferred.

use std::collections::BTreeSet;
use std::mem::{forget, take};

use muslin_sys as sys;
use muslin_transport::{Code, DomainId, EndpointId, RegionId};

use super::deferred::Wait;
use super::domains::Domain;
use super::endpoints::Endpoint;
use super::invoker::Invoker;
use super::lingering::Lingering;
use super::operations::{EAGER_LIMIT, Operation, Operations, Stage};
use super::queues::Padded;
use super::regions::{Region, Regions};

/// The provider still holds the contexts and regions of this endpoint's operations.
pub(super) struct ParkedEndpoint {
    pub id: EndpointId,
    pub endpoint: Endpoint,
    pub cqs: Vec<*mut sys::fid_cq>,
}

/// A domain that stays open until the job ends.
struct ParkedDomain {
    id: DomainId,
    domain: Domain,
    /// The domain's open objects, then the domain and its fabric, in closing order.
    fids: Vec<*mut sys::fid>,
    _endpoints: Vec<ParkedEndpoint>,
    _regions: Vec<Region>,
}

#[derive(Default)]
pub(super) struct Parked {
    /// The parked endpoints of domains that the program still has open.
    pub endpoints: Vec<ParkedEndpoint>,
    domains: Vec<ParkedDomain>,
    /// Whether a large send has failed, or will never be signalled.
    pub has_unconfirmed_send: bool,
}

impl Parked {
    /// Performs a domain's deferred closes if what they wait for is over, and returns the endpoints
    /// that have closed. This may read the domain's queues, which the program has closed.
    pub fn close_if_idle(
        &mut self,
        invoker: &Invoker,
        operations: &Operations,
        id: DomainId,
        domain: &mut Domain,
    ) -> Vec<ParkedEndpoint> {
        let mut endpoints = self.endpoints.iter().filter(|it| it.endpoint.domain == id);
        let is_idle = |it| quiesce(invoker, operations, it);
        let _alone = match domain.deferred.wait {
            Some(Wait::ForRendezvous) if endpoints.all(is_idle) => None,
            Some(Wait::ForPeers) if invoker.is_attached => match domain.neighbours.alone() {
                None => return Vec::new(),
                alone => alone,
            },
            _ => return Vec::new(),
        };
        match domain.deferred.close(invoker) {
            true => self.take_endpoints(id),
            false => Vec::new(),
        }
    }

    fn take_endpoints(&mut self, id: DomainId) -> Vec<ParkedEndpoint> {
        Vec::from_iter(self.endpoints.extract_if(.., |it| it.endpoint.domain == id))
    }

    /// Takes over a domain and its regions, to stay open until the job ends.
    pub fn add(&mut self, id: DomainId, mut domain: Domain, all: &mut Regions) {
        let regions = all.table.ids_where(|region| region.domain == id);
        let regions: Vec<_> = (regions.into_iter())
            .filter_map(|region| all.remove(RegionId(region)))
            .collect();
        let mut fids = domain.deferred.take_fids();
        let registrations = regions.iter().map(|region| region.fid.cast::<sys::fid>());
        fids.extend(registrations.filter(|fid| !fid.is_null()));
        fids.extend([domain.fid.cast::<sys::fid>(), domain.fabric.cast()]);
        let endpoints = self.take_endpoints(id);
        self.domains.push(ParkedDomain {
            id,
            domain,
            fids,
            _endpoints: endpoints,
            _regions: regions,
        });
    }

    /// Closes the parked domains, and leaks any that may still be in a rendezvous.
    pub fn close(
        &mut self,
        invoker: &Invoker,
        operations: &mut Operations,
        lingering: &mut Lingering,
        is_job_idle: bool,
    ) {
        for parked in take(&mut self.domains) {
            let is_safe = parked.domain.deferred.wait == Some(Wait::ForPeers) || is_job_idle;
            // SAFETY: each fid is open and in no table, and is closed before any that it depends on.
            let is_refused = |fid: &&_| unsafe { invoker.close_fid(**fid) }.is_err();
            if !is_safe || parked.fids.iter().filter(is_refused).count() > 0 {
                operations.leak();
                forget(parked);
            } else {
                lingering.release(parked.id);
            }
        }
    }
}

/// Cancels an endpoint's receives and drains its queues. Returns whether every large operation
/// has ended. A receive in a rendezvous cannot be cancelled, so its end proves that there was
/// none. A multi-receive buffer can, so it never counts as ended.
fn quiesce(invoker: &Invoker, operations: &Operations, parked: &ParkedEndpoint) -> bool {
    let (mut large, id, fid) = (BTreeSet::new(), parked.id, parked.endpoint.fid);
    for (index, record) in operations.records.iter().enumerate() {
        if record.endpoint != id || !record.is_pending() {
            continue;
        }
        large.extend(is_large(record, id).then_some(index));
        if record.is_receive {
            let block = operations.block(index);
            // SAFETY: the endpoint is open, and `block` is the context of one of its receives.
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
    for entry in parked.cqs.iter().flat_map(entries) {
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
