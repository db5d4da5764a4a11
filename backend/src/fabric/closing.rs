//! Closing objects, in an order that providers survive.

use std::mem::{forget, replace, take};

use muslin_transport::{
    AvId, Code, CounterId, CqId, DomainId, EndpointId, EqId, ListenerId, Object, RegionId,
    RequestId, Result,
};

use super::deferred::Wait;
use super::endpoints::Endpoint;
use super::operations::{Operation, Stage};
use super::parked::{ParkedEndpoint, is_large};
use super::providers::Quirk;
use super::regions::Regions;
use super::state::Fabric;
use super::table::Table;

const CALL: &str = "fi_close";

impl Fabric {
    pub fn close(&mut self, object: Object) -> Result {
        match object {
            Object::Domain(id) => return self.close_domain(id),
            Object::Region(id) => return self.regions.close(&self.invoker, &mut self.domains, id),
            _ => {}
        }
        let (fid, domain) = self.locate(object, CALL)?;
        let is_bound = self
            .endpoints
            .any(|endpoint| endpoint.bound.contains(&object))
            || self
                .listeners
                .any(|listener| Object::Eq(listener.eq) == object);
        self.invoker.guard(
            !is_bound,
            CALL,
            Code::EBUSY,
            "an open endpoint is bound to it",
        )?;
        if let Object::Listener(id) = object {
            for request in self.requests.ids_where(|request| request.listener == id) {
                // This frees the provider's handle, whatever it returns.
                let _ = self.reject(id, RequestId(request), &[]);
            }
        }
        if self.invoker.is_guarded
            && let Object::Endpoint(id) = object
        {
            self.regions.unregister_bound(
                &self.invoker,
                &mut self.domains,
                &self.operations,
                id,
            )?;
            if self.domains.get(domain.0, CALL)?.trusts_addresses {
                self.regions.leak_awaited_memory(&self.operations, id);
            }
            self.prepare_rxm_close(id);
            self.failures
                .retries
                .retain(|(endpoint, _), _| *endpoint != id);
        }
        let deferred = self.domains.find_mut(domain.0).map(|it| &mut it.deferred);
        let is_deferred = match deferred.filter(|deferred| deferred.wait.is_some()) {
            Some(deferred) => {
                deferred.fids.push(fid);
                true
            }
            // SAFETY: it is open, and is forgotten below.
            None => unsafe { self.invoker.close_fid(fid) }.map(|()| false)?,
        };
        match object {
            Object::Av(id) => drop(self.avs.remove(id.0)),
            Object::Counter(id) => drop(self.counters.remove(id.0)),
            Object::Eq(id) => drop(self.eqs.remove(id.0)),
            Object::Listener(id) => drop(self.listeners.remove(id.0)),
            Object::Cq(id) => {
                let orphans = self.cqs.remove(id.0).into_iter().flat_map(|cq| cq.orphans);
                orphans.for_each(|orphan| self.operations.finish(orphan));
            }
            Object::Endpoint(id) if is_deferred => self.defer_endpoint(id),
            Object::Endpoint(id) => {
                if let Some(endpoint) = self.endpoints.remove(id.0) {
                    self.forget_operations(id, &endpoint);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Drains an rxm endpoint before its close, or defers its domain's closes if that is unsafe.
    fn prepare_rxm_close(&mut self, id: EndpointId) {
        /// One read handles one message, and this is more than a connection has buffers.
        const READS: usize = 1024;
        let Some(endpoint) = self.endpoints.find(id.0).filter(|it| it.is_enabled) else {
            return;
        };
        // Not `endpoint.quirks`: the final close is guarded even if the guards were off at the
        // open.
        let quirks = self.discovery.device.quirks(&endpoint.info);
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
    fn defer_endpoint(&mut self, id: EndpointId) {
        let Some(endpoint) = self.endpoints.remove(id.0) else {
            return;
        };
        let cqs = endpoint.cqs.iter().flatten();
        let cqs = cqs.filter_map(|(cq, _)| Some(self.cqs.find(cq.0)?.fid));
        let cqs = cqs.collect();
        (self.parked.endpoints).push(ParkedEndpoint { id, endpoint, cqs });
    }

    /// Releases what the operations of an endpoint held, now that the provider has closed it.
    fn forget_operations(&mut self, id: EndpointId, endpoint: &Endpoint) {
        for index in 0..self.operations.records.len() {
            let record = &mut self.operations.records[index];
            if record.endpoint != id || !(record.is_pending() || record.stage == Stage::Claimed) {
                continue;
            }
            record.stage = Stage::Orphaned;
            let cq = endpoint.cqs[usize::from(record.is_receive)];
            match cq.and_then(|(cq, _)| self.cqs.find_mut(cq.0)) {
                Some(cq) => cq.orphans.push(index),
                None => self.operations.finish(index),
            }
            self.regions.release(
                &self.invoker,
                &mut self.domains,
                &mut self.operations.records[index],
                true,
            );
        }
        self.regions.unpin(&self.invoker, &mut self.domains, id);
    }

    fn close_domain(&mut self, id: DomainId) -> Result {
        let domain = self.domains.get(id.0, CALL)?;
        let (fid, fabric) = (domain.fid.cast(), domain.fabric.cast());
        let is_empty = self.objects_in(id).is_empty();
        self.invoker.guard(
            is_empty,
            CALL,
            Code::EBUSY,
            "something that was opened from it is still open",
        )?;
        let domain = self.domains.get_mut(id.0, CALL)?;
        for closed in (self.parked).close_if_idle(&self.invoker, &self.operations, id, domain) {
            self.forget_operations(closed.id, &closed.endpoint);
        }
        if self.domains.get(id.0, CALL)?.deferred.wait.is_some()
            && let Some(domain) = self.domains.remove(id.0)
        {
            self.parked.add(id, domain, &mut self.regions);
            return Ok(());
        }
        let leftovers = self
            .regions
            .table
            .ids_where(|region| region.domain == id && !region.is_open);
        leftovers.into_iter().for_each(|region| {
            self.regions
                .free_if_unused(&self.invoker, &mut self.domains, RegionId(region))
        });
        // SAFETY: it is open, and is forgotten below.
        unsafe { self.invoker.close_fid(fid) }?;
        // SAFETY: as above. A fabric that fails to close is leaked, since its domain is gone.
        let _ = unsafe { self.invoker.close_fid(fabric) };
        self.domains.remove(id.0);
        self.regions.lingering.release(id);
        Ok(())
    }

    /// The objects that the program has open in a domain, in the order in which to close them.
    fn objects_in(&self, id: DomainId) -> Vec<Object> {
        let mut objects = Vec::new();
        macro_rules! add {
            ($table:ident, $variant:ident, $id:ident) => {
                let ids = self.$table.ids_where(|object| object.domain == id);
                objects.extend(ids.into_iter().map($id).map(Object::$variant));
            };
        }
        add!(endpoints, Endpoint, EndpointId);
        add!(listeners, Listener, ListenerId);
        let regions = self
            .regions
            .table
            .ids_where(|region| region.domain == id && region.is_open);
        objects.extend(regions.into_iter().map(RegionId).map(Object::Region));
        add!(counters, Counter, CounterId);
        add!(cqs, Cq, CqId);
        add!(avs, Av, AvId);
        add!(eqs, Eq, EqId);
        objects
    }

    /// Whether a peer may be fetching a large message from this rank.
    pub fn may_have_large_send(&self) -> bool {
        !self.invoker.is_guarded
            || self.parked.has_unconfirmed_send
            || self.operations.pending().any(Operation::is_large_send)
    }

    /// Closes all that is still open. No other rank of this process may be using the fabric.
    /// `is_job_idle` says that [`Self::may_have_large_send`] is false on every rank.
    pub fn close_all(&mut self, is_job_idle: bool) {
        self.invoker.is_guarded = true;
        for domain in self.domains.ids_where(|_| true).into_iter().map(DomainId) {
            for object in self.objects_in(domain) {
                let _ = self.close(object);
            }
            let _ = self.close_domain(domain);
        }
        self.parked.close(
            &self.invoker,
            &mut self.operations,
            &mut self.regions.lingering,
            is_job_idle,
        );
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        self.close_all(false);
        if self.domains.any(|_| true) {
            // The provider refused a close, and may have a thread that still uses our memory.
            forget(replace(&mut self.domains, Table::new("domain")));
            forget(replace(&mut self.endpoints, Table::new("endpoint")));
            forget(take(&mut self.parked.endpoints));
            forget(replace(&mut self.listeners, Table::new("listener")));
            forget(replace(&mut self.regions, Regions::new()));
            self.operations.leak();
        }
    }
}
