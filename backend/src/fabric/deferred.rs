//! Objects that the program has closed, and that the provider would not survive closing yet.

use std::collections::{BTreeSet, VecDeque};
use std::mem::{forget, take};

use muslin_sys as sys;
use muslin_transport::{Code, DomainId, EndpointId, MrMode, RegionId};

use super::Fabric;
use super::domains::Domain;
use super::endpoints::Endpoint;
use super::operations::{Operation, Stage};
use super::providers::Quirk;
use super::queues::Padded;
use super::regions::Region;

/// rxm fetches a larger message from its sender, in what is called a rendezvous.
const EAGER_LIMIT: usize = 16 << 10;
/// How many closed registrations, and how many bytes of them, may keep their pages pinned.
const PINNED_REGISTRATIONS: usize = 1024;
const PINNED_BYTES: usize = 1 << 30;

/// Why nothing in a domain is closed when the program asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// Other ranks of this process may use its mappings until the job ends.
    ForPeers,
    /// One of its endpoints was closed with an operation that may be in a rendezvous.
    ForRendezvous,
}

/// What one open domain has put off closing.
#[derive(Default)]
pub(super) struct Deferred {
    pub wait: Option<Wait>,
    /// In the order in which the program closed them.
    pub fids: Vec<*mut sys::fid>,
    /// Each with its length, oldest first.
    registrations: VecDeque<(*mut sys::fid, usize)>,
    registered_bytes: usize,
    /// Each with its CQs. Its operations keep their blocks and regions, since the provider has them.
    endpoints: Vec<(EndpointId, Endpoint, Vec<*mut sys::fid_cq>)>,
}

/// What closed domains have left for the end of the job.
#[derive(Default)]
pub(super) struct Parked {
    /// Each domain with what is open in it, in the order in which to close them.
    domains: Vec<(Domain, Vec<*mut sys::fid>, Vec<Region>)>,
    /// Whether a large send has failed, or will never be signalled.
    has_unconfirmed_send: bool,
}

impl Parked {
    /// The provider will never say that this operation has succeeded.
    pub fn note_unconfirmed(&mut self, operation: &Operation) {
        self.has_unconfirmed_send |= is_large_send(operation);
    }
}

impl Fabric {
    /// Prepares an rxm endpoint for closing, or makes its domain wait.
    pub(super) fn spare_rxm(&mut self, id: EndpointId) {
        /// One read handles one message, and this is more than a connection has buffers.
        const READS: usize = 1024;
        let Some(endpoint) = self.endpoints.find(id.0).filter(|it| it.is_enabled) else {
            return;
        };
        // The end of a job spares rxm even if the endpoint was opened with the guards off.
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

    /// Takes an endpoint from the program, and leaves it open.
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

    /// Leaves a registration open. Where registrations pin memory, only the latest ones stay.
    pub(super) fn defer_registration(&mut self, id: DomainId, fid: *mut sys::fid, len: usize) {
        let Some(domain) = self.domains.find_mut(id.0) else {
            return;
        };
        let (is_pinned, deferred) = (
            domain.mr_mode.contains(MrMode::ALLOCATED),
            &mut domain.deferred,
        );
        let mut oldest = Vec::new();
        while is_pinned
            && (deferred.registrations.len() >= PINNED_REGISTRATIONS
                || deferred.registered_bytes + len > PINNED_BYTES)
            && let Some((fid, len)) = deferred.registrations.pop_front()
        {
            deferred.registered_bytes -= len;
            oldest.push(fid);
        }
        deferred.registrations.push_back((fid, len));
        deferred.registered_bytes += len;
        for fid in oldest {
            // SAFETY: it is open, and in no table.
            let _ = unsafe { self.close_fid(fid) };
        }
    }

    /// Closes what waited for a rendezvous, if none turns out to be under way. The program has
    /// closed all of the domain's queues, so it misses none of the entries that this reads.
    pub(super) fn close_deferred_if_idle(&mut self, id: DomainId) {
        let Some(deferred) = self.domains.find(id.0).map(|domain| &domain.deferred) else {
            return;
        };
        let is_idle = |(id, endpoint, cqs): &(_, _, Vec<_>)| self.quiesce(*id, endpoint, cqs);
        if deferred.wait != Some(Wait::ForRendezvous) || !deferred.endpoints.iter().all(is_idle) {
            return;
        }
        // SAFETY: these are open and in no table, and those that close are forgotten below.
        let has_closed = |fid: &&_| unsafe { self.close_fid(**fid) }.is_ok();
        let closed = deferred.fids.iter().take_while(has_closed).count();
        let Some(domain) = self.domains.find_mut(id.0) else {
            return;
        };
        domain.deferred.fids.drain(..closed);
        if domain.deferred.fids.is_empty() {
            for (id, endpoint, _) in take(&mut domain.deferred).endpoints {
                self.forget_operations(id, &endpoint);
            }
        }
    }

    /// Cancels an endpoint's receives and empties its queues. True if all that is large has ended:
    /// a receive that is fetching its message can no longer be cancelled. A multi-receive buffer
    /// can, so it leaves that open.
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
                        self.pulse,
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
            match invoke!(self.pulse, "fi_cq_read", (*cq).ops, read(cq, into, 1)) {
                returned if returned.is(Code::EAVAIL) => {
                    invoke!(
                        self.pulse,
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

    /// Takes a domain from the program, and leaves it open until the job ends.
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
        self.parked.domains.push((domain, fids, regions));
    }

    /// Whether a peer may be fetching a large message from this rank.
    pub fn may_have_large_send(&self) -> bool {
        !self.is_guarded
            || self.parked.has_unconfirmed_send
            || self.operations.pending().any(is_large_send)
    }

    /// Closes what waited for the end of the job. What may still be in a rendezvous is leaked.
    pub(super) fn close_parked(&mut self, is_job_idle: bool) {
        for (domain, fids, regions) in take(&mut self.parked.domains) {
            let is_safe = domain.deferred.wait == Some(Wait::ForPeers) || is_job_idle;
            // SAFETY: these are open, in no table, and each comes before what it depends on.
            let is_refused = |fid: &_| unsafe { self.close_fid(*fid) }.is_err();
            if !is_safe || fids.into_iter().filter(is_refused).count() > 0 {
                self.operations.leak();
                forget((domain, regions));
            }
        }
    }
}

fn is_large(operation: &Operation, endpoint: EndpointId) -> bool {
    operation.endpoint == endpoint && operation.size > EAGER_LIMIT
}

fn is_large_send(operation: &Operation) -> bool {
    !operation.is_receive && operation.size > EAGER_LIMIT
}
