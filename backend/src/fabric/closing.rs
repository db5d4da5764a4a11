//! Closing objects, in an order that providers survive.

use std::mem::{forget, replace};

use muslin_sys as sys;
use muslin_transport::{
    AvId, Code, CounterId, CqId, DomainId, EndpointId, EqId, Error, ListenerId, MrMode, Object,
    RegionId, RequestId, Result,
};

use super::Fabric;
use super::domains::fabric_lock;
use super::endpoints::Endpoint;
use super::operations::Stage;
use super::regions::Regions;
use super::table::Table;

const CALL: &str = "fi_close";

impl Fabric {
    /// # Safety
    /// `fid` is open, and is not used again if this succeeds.
    pub(super) unsafe fn close_fid(&self, fid: *mut sys::fid) -> Result {
        // rxm frees half of an object that it then refuses to close, so nothing is tried twice.
        let was_refused = self.refused.borrow().contains(&fid);
        self.guard(
            !was_refused,
            CALL,
            Code::EBUSY,
            "the provider has refused to close it",
        )?;
        // SAFETY: the caller vouches for it.
        let class = unsafe { (*fid).fclass };
        let _lock = (class == sys::FI_CLASS_FABRIC).then(fabric_lock);
        // SAFETY: the same.
        let returned = unsafe { invoke!(self.pulse, "fi_close", (*fid).ops, close(fid)) };
        // The exception is in the manual: under FI_MR_ENDPOINT, a busy region or endpoint may be
        // closed again later.
        let is_waiting = returned.is(Code::EBUSY)
            && matches!(class, sys::FI_CLASS_EP | sys::FI_CLASS_MR)
            && self
                .domains
                .any(|domain| domain.mr_mode.contains(MrMode::ENDPOINT));
        if returned.value != 0 && !is_waiting {
            self.refused.borrow_mut().insert(fid);
        }
        returned.ok()
    }

    /// An object's `fid` and its domain.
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
            self.spare_rxm(id);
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

    /// Releases what the operations of an endpoint held, now that the provider has closed it.
    pub(super) fn forget_operations(&mut self, id: EndpointId, endpoint: &Endpoint) {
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
            self.let_go(index, true);
        }
        for pinned in self
            .regions
            .table
            .ids_where(|region| region.pinned_by.contains(&id))
        {
            if let Some(region) = self.regions.table.find_mut(pinned) {
                region.pinned_by.retain(|endpoint| *endpoint != id);
                region.lingers = true;
            }
            self.collect(RegionId(pinned));
        }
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
            .for_each(|region| self.collect(RegionId(region)));
        // SAFETY: it is open, and is forgotten below.
        unsafe { self.close_fid(fid) }?;
        // SAFETY: the same. A fabric that will not close is leaked, since its domain is gone.
        let _ = unsafe { self.close_fid(fabric) };
        self.domains.remove(id.0);
        Ok(())
    }

    /// What the program has open in a domain, in the order in which to close it.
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
            // The provider would not let go, and may have a thread that still uses our memory.
            forget(replace(&mut self.domains, Table::new("domain")));
            forget(replace(&mut self.endpoints, Table::new("endpoint")));
            forget(replace(&mut self.listeners, Table::new("listener")));
            forget(replace(&mut self.regions, Regions::new()));
            self.operations.leak();
        }
    }
}
