//! Closing objects, in an order that providers survive.

use std::any::Any;
use std::mem::{forget, replace};

use muslin_sys as sys;
use muslin_transport::{
    AvId, Code, CounterId, CqId, DomainId, EndpointId, EqId, Error, ListenerId, MrMode, Object,
    RegionId, RequestId, Result,
};

use super::Fabric;
use super::endpoints::Endpoint;
use super::operations::Stage;
use super::regions::Regions;
use super::table::Table;

const CALL: &str = "fi_close";

/// What the program has closed, and the provider has not yet been told of.
///
/// Within one process, shm endpoints use each other's mappings, so one that closes crashes its
/// peers. Once an shm endpoint has given out its name, its domain's objects wait here for the end
/// of the job.
#[derive(Default)]
pub(super) struct Parked {
    pub fids: Vec<*mut sys::fid>,
    /// What they may still point into.
    belongings: Vec<Box<dyn Any>>,
    /// Whether they are never to be closed.
    is_abandoned: bool,
}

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
        let (class, returned) = unsafe {
            (
                (*fid).fclass,
                invoke!(self.pulse, "fi_close", (*fid).ops, close(fid)),
            )
        };
        // The exception is in the manual: under FI_MR_ENDPOINT these two wait for each other.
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
            self.spare_rxm(id);
        }
        let is_parked = self
            .domains
            .find(domain.0)
            .is_some_and(|domain| domain.is_parking);
        if is_parked {
            self.parked.fids.push(fid);
        } else {
            // SAFETY: it is open, and is forgotten below.
            unsafe { self.close_fid(fid) }?;
        }
        match object {
            Object::Av(id) => drop(self.avs.remove(id.0)),
            Object::Counter(id) => drop(self.counters.remove(id.0)),
            Object::Eq(id) => drop(self.eqs.remove(id.0)),
            Object::Listener(id) => drop(self.listeners.remove(id.0)),
            Object::Cq(id) => {
                let orphans = self.cqs.remove(id.0).into_iter().flat_map(|cq| cq.orphans);
                orphans.for_each(|orphan| self.operations.finish(orphan));
            }
            Object::Endpoint(id) if is_parked => {
                // Its operations keep their blocks and regions, since the provider still has them.
                let raw = self.endpoints.remove(id.0).map(|endpoint| endpoint.raw);
                self.parked.belongings.push(Box::new(raw));
            }
            Object::Endpoint(id) => self.forget_endpoint(id),
            _ => {}
        }
        Ok(())
    }

    /// rxm handles what is left in a connection while it closes it, and crashes over two things.
    ///
    /// It posts the buffer of a message that has come to the dead connection, so it gets to handle
    /// those first. And it follows a null context when a large message is still being fetched,
    /// at either end, so an endpoint that may have one is left open, with its domain, for good.
    fn spare_rxm(&mut self, id: EndpointId) {
        /// One read handles one message, and this is more than a connection has buffers.
        const READS: usize = 1024;
        const EAGER_LIMIT: usize = 16 << 10;
        let is_rxm = |endpoint: &&Endpoint| {
            endpoint.is_enabled && endpoint.info.provider.ends_with(";ofi_rxm")
        };
        let Some(endpoint) = self.endpoints.find(id.0).filter(is_rxm) else {
            return;
        };
        let (cq, is_verbs) = (
            endpoint.cqs[1].or(endpoint.cqs[0]),
            endpoint.info.provider.starts_with("verbs"),
        );
        let is_exposed = self
            .operations
            .pending()
            .any(|operation| operation.endpoint == id && operation.size > EAGER_LIMIT);
        if is_exposed && let Some(domain) = self.domains.find_mut(endpoint.domain.0) {
            (domain.is_parking, self.parked.is_abandoned) = (true, true);
        } else if is_verbs && let Some((cq, _)) = cq {
            for _ in 0..READS {
                let _ = self.cq_read(cq, &mut [], false);
            }
        }
    }

    fn forget_endpoint(&mut self, id: EndpointId) {
        let Some(endpoint) = self.endpoints.remove(id.0) else {
            return;
        };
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
        let (fid, fabric, is_parked) = (domain.fid.cast(), domain.fabric.cast(), domain.is_parking);
        let is_empty = self.objects_in(id).is_empty();
        self.guard(
            is_empty,
            CALL,
            Code::EBUSY,
            "something that was opened from it is still open",
        )?;
        let leftovers = self
            .regions
            .table
            .ids_where(|region| region.domain == id && !region.is_open);
        if is_parked {
            for region in leftovers
                .into_iter()
                .filter_map(|id| self.regions.remove(RegionId(id)))
            {
                self.parked
                    .fids
                    .extend(Some(region.fid.cast::<sys::fid>()).filter(|fid| !fid.is_null()));
                self.parked.belongings.push(Box::new(region.memory));
            }
            self.parked.fids.extend([fid, fabric]);
            self.parked
                .belongings
                .push(Box::new(self.domains.remove(id.0)));
            return Ok(());
        }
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
    pub fn close_all(&mut self) {
        self.is_guarded = true;
        for domain in self.domains.ids_where(|_| true).into_iter().map(DomainId) {
            // Under FI_MR_ENDPOINT an endpoint may refuse to close before its regions have.
            for _ in 0..2 {
                self.objects_in(domain)
                    .into_iter()
                    .for_each(|object| _ = self.close(object));
            }
            let _ = self.close_domain(domain);
        }
        let Parked {
            fids,
            belongings,
            is_abandoned,
        } = std::mem::take(&mut self.parked);
        // SAFETY: these are open, in no table, and in the order in which the program closed them.
        let is_refused = |fid: &_| unsafe { self.close_fid(*fid) }.is_err();
        if is_abandoned || fids.into_iter().filter(is_refused).count() > 0 {
            self.operations.leak();
            forget(belongings);
        }
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        self.close_all();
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
