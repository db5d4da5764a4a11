//! Closing objects, in an order that providers survive.

use std::mem::{forget, replace};

use muslin_transport::{
    AvId, Code, CounterId, CqId, DomainId, EndpointId, EqId, ListenerId, Object, RegionId,
    RequestId, Result,
};

use super::region_table::Regions;
use super::state::Fabric;
use super::table::Table;

const CALL: &str = "fi_close";

impl Fabric {
    pub fn close(&mut self, object: Object) -> Result {
        match object {
            Object::Domain(id) => return self.close_domain(id),
            Object::Region(id) => return self.close_region(id),
            _ => {}
        }
        let (fid, domain) = self.locate(object, CALL)?;
        let is_bound = self
            .endpoints
            .any(|endpoint| endpoint.bound.contains(&object))
            || self
                .listeners
                .any(|listener| Object::Eq(listener.eq) == object);
        self.guard(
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
        if self.is_guarded
            && let Object::Endpoint(id) = object
        {
            self.unregister_bound_regions(id)?;
            self.leak_awaited_memory(id, domain);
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
            None => unsafe { self.close_fid(fid) }.map(|()| false)?,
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

    fn close_domain(&mut self, id: DomainId) -> Result {
        let domain = self.domains.get(id.0, CALL)?;
        let (fid, fabric) = (domain.fid.cast(), domain.fabric.cast());
        let is_empty = self.objects_in(id).is_empty();
        self.guard(
            is_empty,
            CALL,
            Code::EBUSY,
            "something that was opened from it is still open",
        )?;
        self.close_deferred_if_idle(id);
        if self.domains.get(id.0, CALL)?.deferred.wait.is_some() {
            self.park_domain(id);
            return Ok(());
        }
        let leftovers = self
            .regions
            .table
            .ids_where(|region| region.domain == id && !region.is_open);
        leftovers
            .into_iter()
            .for_each(|region| self.free_if_unused(RegionId(region)));
        // SAFETY: it is open, and is forgotten below.
        unsafe { self.close_fid(fid) }?;
        // SAFETY: as above. A fabric that fails to close is leaked, since its domain is gone.
        let _ = unsafe { self.close_fid(fabric) };
        self.domains.remove(id.0);
        self.lingering.release(id);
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

    /// Closes all that is still open. No other rank of this process may be using the fabric.
    /// `is_job_idle` says that [`Self::may_have_large_send`] is false on every rank.
    pub fn close_all(&mut self, is_job_idle: bool) {
        self.is_guarded = true;
        for domain in self.domains.ids_where(|_| true).into_iter().map(DomainId) {
            for object in self.objects_in(domain) {
                let _ = self.close(object);
            }
            let _ = self.close_domain(domain);
        }
        self.close_parked(is_job_idle);
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        self.close_all(false);
        if self.domains.any(|_| true) {
            // The provider refused a close, and may have a thread that still uses our memory.
            forget(replace(&mut self.domains, Table::new("domain")));
            forget(replace(&mut self.endpoints, Table::new("endpoint")));
            forget(replace(&mut self.listeners, Table::new("listener")));
            forget(replace(&mut self.regions, Regions::new()));
            self.operations.leak();
        }
    }
}
