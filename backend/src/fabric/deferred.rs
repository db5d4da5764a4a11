//! Deferred closes: objects that the program has closed, but whose close would crash the provider
//! now.

use std::collections::BTreeSet;
use std::mem::{forget, take};

use muslin_sys as sys;
use muslin_transport::{Code, DomainId, EndpointId, RegionId};

use super::objects::{Domain, Endpoint, Padded, Wait};
use super::operations::{EAGER_LIMIT, Operation, Stage};
use super::providers::Quirk;
use super::state::Fabric;

impl Fabric {
    /// Drains an rxm endpoint before its close, or defers its domain's closes if that is unsafe.
    pub(super) fn prepare_rxm_close(&mut self, id: EndpointId) {
        /// One read handles one message, and this is more than a connection has buffers.
        const READS: usize = 1024;
        let Some(endpoint) = self.endpoints.find(id.0).filter(|it| it.is_enabled) else {
            return;
        };
        // Not `endpoint.quirks`: the final close is guarded even if the guards were off at the
        // open.
        let quirks = self.device.quirks(&endpoint.info);
        let cq = endpoint.cqs[1].or(endpoint.cqs[0]);
        if !quirks.has(Quirk::CrashesClosingInRendezvous) {
            return;
        }
        let is_exposed = self.operations.pending().any(|it| is_large(it, id));
        if is_exposed && let Some(domain) = self.domains.find_mut(endpoint.domain.0) {
            domain.deferred.wait = Some(Wait::ForRendezvous);
        } else if quirks.has(Quirk::CrashesClosingWithUnreadMessages)
            && let Some((cq, _)) = cq
        {
            for _ in 0..READS {
                let _ = self.cq_read(cq, &mut [], false);
            }
        }
    }

    /// Invalidates an endpoint's id, and leaves it open in the provider.
    pub(super) fn defer_endpoint(&mut self, id: EndpointId) {
        let Some(endpoint) = self.endpoints.remove(id.0) else {
            return;
        };
        let cqs = endpoint.cqs.iter().flatten();
        let cqs = cqs.filter_map(|(cq, _)| Some(self.cqs.find(cq.0)?.fid));
        let cqs = cqs.collect();
        match self.domains.find_mut(endpoint.domain.0) {
            Some(domain) => domain.deferred.endpoints.push((id, endpoint, cqs)),
            None => forget(endpoint),
        }
    }

    /// Performs a domain's deferred closes if what they wait for is over. This may read the domain's
    /// queues, which is harmless because the program has closed them.
    pub(super) fn close_deferred_if_idle(&mut self, id: DomainId) {
        let Some(domain @ Domain { deferred, .. }) = self.domains.find(id.0) else {
            return;
        };
        let is_idle = |(id, endpoint, cqs): &(_, _, Vec<_>)| self.quiesce(*id, endpoint, cqs);
        let _alone = match deferred.wait {
            Some(Wait::ForRendezvous) if deferred.endpoints.iter().all(is_idle) => None,
            Some(Wait::ForPeers) if self.is_attached => match domain.neighbours.alone() {
                None => return,
                alone => alone,
            },
            _ => return,
        };
        // SAFETY: these are open and in no table, and those that close are forgotten below.
        let has_closed = |fid: &&_| unsafe { self.close_fid(**fid) }.is_ok();
        let closed = deferred.fids.iter().take_while(has_closed).count();
        let Some(domain) = self.domains.find_mut(id.0) else {
            return;
        };
        domain.deferred.fids.drain(..closed);
        if domain.deferred.fids.is_empty() {
            let deferred = take(&mut domain.deferred);
            for (fid, _) in deferred.registrations {
                // SAFETY: it is open, and in no table.
                let _ = unsafe { self.close_fid(fid) };
            }
            for (id, endpoint, _) in deferred.endpoints {
                self.forget_operations(id, &endpoint);
            }
        }
    }

    /// Cancels an endpoint's receives and drains its queues. Returns whether every large operation
    /// has ended. A receive in a rendezvous cannot be cancelled, so its end proves that there was
    /// none. A multi-receive buffer can, so it never counts as ended.
    fn quiesce(&self, id: EndpointId, endpoint: &Endpoint, cqs: &[*mut sys::fid_cq]) -> bool {
        let (mut large, fid) = (BTreeSet::new(), endpoint.fid);
        for (index, record) in self.operations.records.iter().enumerate() {
            if record.endpoint != id || !record.is_pending() {
                continue;
            }
            large.extend(is_large(record, id).then_some(index));
            if record.is_receive {
                let block = self.operations.block(index);
                // SAFETY: the endpoint is open, and the block is that of one of its operations.
                let _ = unsafe {
                    invoke!(
                        self.activity,
                        "fi_cancel",
                        (*fid).ops,
                        cancel(fid.cast(), block)
                    )
                };
            }
        }
        // SAFETY: a queue stays open for as long as an endpoint that is bound to it.
        let entries = |&cq| std::iter::from_fn(move || unsafe { self.read_any(cq) });
        for entry in cqs.iter().flat_map(entries) {
            let has_ended = |index: &usize| match &self.operations.records[*index] {
                record if record.is_receive => record.stage != Stage::Multiple,
                _ => entry.err == 0,
            };
            if let Some(index) = self.operations.index_of(entry.op_context).filter(has_ended) {
                large.remove(&index);
            }
        }
        large.is_empty()
    }

    /// The next entry of a queue, whether it is a success or an error.
    ///
    /// # Safety
    /// `cq` is open.
    unsafe fn read_any(&self, cq: *mut sys::fid_cq) -> Option<sys::fi_cq_err_entry> {
        let mut padded = Padded::<sys::fi_cq_err_entry>::default();
        let into = (&raw mut padded).cast();
        // SAFETY: the caller vouches for the queue. Every format is the start of an error entry.
        let returned = unsafe {
            match invoke!(self.activity, "fi_cq_read", (*cq).ops, read(cq, into, 1)) {
                returned if returned.is(Code::EAVAIL) => {
                    invoke!(
                        self.activity,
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

    /// Invalidates a domain's id, and leaves it open until the job ends.
    pub(super) fn park_domain(&mut self, id: DomainId) {
        let Some(mut domain) = self.domains.remove(id.0) else {
            return;
        };
        let regions = self.regions.table.ids_where(|region| region.domain == id);
        let regions: Vec<_> = (regions.into_iter())
            .filter_map(|region| self.regions.remove(RegionId(region)))
            .collect();
        let mut fids = Vec::from_iter(domain.deferred.registrations.drain(..).map(|(fid, _)| fid));
        fids.append(&mut domain.deferred.fids);
        let registrations = regions.iter().map(|region| region.fid.cast::<sys::fid>());
        fids.extend(registrations.filter(|fid| !fid.is_null()));
        fids.extend([domain.fid.cast::<sys::fid>(), domain.fabric.cast()]);
        self.parked.domains.push((id, domain, fids, regions));
    }

    /// Whether a peer may be fetching a large message from this rank.
    pub fn may_have_large_send(&self) -> bool {
        !self.is_guarded
            || self.parked.has_unconfirmed_send
            || self.operations.pending().any(Operation::is_large_send)
    }

    /// Closes the parked domains, and leaks any that may still be in a rendezvous.
    pub(super) fn close_parked(&mut self, is_job_idle: bool) {
        for (id, domain, fids, regions) in take(&mut self.parked.domains) {
            let is_safe = domain.deferred.wait == Some(Wait::ForPeers) || is_job_idle;
            // SAFETY: these are open, in no table, and each comes before what it depends on.
            let is_refused = |fid: &_| unsafe { self.close_fid(*fid) }.is_err();
            if !is_safe || fids.into_iter().filter(is_refused).count() > 0 {
                self.operations.leak();
                forget((domain, regions));
            } else {
                self.lingering.release(id);
            }
        }
    }
}

fn is_large(operation: &Operation, endpoint: EndpointId) -> bool {
    operation.endpoint == endpoint && operation.size > EAGER_LIMIT
}
