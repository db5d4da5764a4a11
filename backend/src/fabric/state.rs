//! [`Fabric`]'s tables, and the look-ups that all its calls share.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use muslin_sys as sys;
use muslin_transport::{Addr, Code, DomainId, EndpointId, Error, Info, MrMode, Object, Result};

use super::activity::Activity;
use super::device::Device;
use super::failures::{Failures, Peer, Retry};
use super::library::Library;
use super::lingering::Lingering;
use super::objects::{Answer, Av, Counter, Cq, Domain, Endpoint, Eq, Listener, Parked, Request};
use super::operations::Operations;
use super::region_table::Regions;
use super::returned::require;
use super::table::Table;

/// All that one rank has open.
pub(crate) struct Fabric {
    pub(super) library: &'static Library,
    pub(super) device: Device,
    pub(super) is_guarded: bool,
    /// Whether no other rank is in this process.
    pub is_alone: bool,
    /// Whether the job is attached. It then sleeps on wait descriptors, which cost time at each entry,
    /// and may never end.
    pub is_attached: bool,
    /// Whether RMA may name any address, even where the provider would use it unchecked.
    pub trusts_remote_addresses: bool,
    pub(super) activity: Arc<Activity>,
    pub(super) answers: Vec<Answer>,
    pub(super) domains: Table<Domain>,
    pub(super) avs: Table<Av>,
    pub(super) cqs: Table<Cq>,
    pub(super) counters: Table<Counter>,
    pub(super) eqs: Table<Eq>,
    pub(super) endpoints: Table<Endpoint>,
    pub(super) listeners: Table<Listener>,
    pub(super) requests: Table<Request>,
    pub(super) regions: Regions,
    pub(super) lingering: Lingering,
    pub(super) operations: Operations,
    pub failures: Failures,
    pub(super) parked: Parked,
    /// The objects that the provider has refused to close.
    pub(super) refused: RefCell<BTreeSet<*mut muslin_sys::fid>>,
}

impl Fabric {
    pub fn new(device: Device, is_guarded: bool, activity: Arc<Activity>) -> Result<Self> {
        Ok(Self {
            library: device.library,
            device,
            is_guarded,
            is_alone: false,
            is_attached: false,
            trusts_remote_addresses: false,
            activity,
            answers: Vec::new(),
            domains: Table::new("domain"),
            avs: Table::new("address vector"),
            cqs: Table::new("completion queue"),
            counters: Table::new("counter"),
            eqs: Table::new("event queue"),
            endpoints: Table::new("endpoint"),
            listeners: Table::new("listener"),
            requests: Table::new("connection request"),
            regions: Regions::new(),
            lingering: Lingering::default(),
            operations: Operations::new()?,
            failures: Failures::default(),
            parked: Parked::default(),
            refused: RefCell::default(),
        })
    }

    /// Refuses a misuse that a provider need not survive, unless the guards are off.
    pub(super) fn guard(
        &self,
        holds: bool,
        call: &'static str,
        code: Code,
        reason: &str,
    ) -> Result {
        require(holds || !self.is_guarded, call, code, reason)
    }

    /// # Safety
    /// `fid` is open, and is not used again if this succeeds.
    pub(super) unsafe fn close_fid(&self, fid: *mut sys::fid) -> Result {
        // rxm partly frees an object that it then refuses to close, so a close is never retried.
        let was_refused = self.refused.borrow().contains(&fid);
        self.guard(
            !was_refused,
            "fi_close",
            Code::EBUSY,
            "the provider has refused to close it",
        )?;
        // SAFETY: the caller vouches for it.
        let class = unsafe { (*fid).fclass };
        let _lock = (class == sys::FI_CLASS_FABRIC).then(fabric_lock);
        // SAFETY: the same.
        let returned = unsafe { invoke!(self.activity, "fi_close", (*fid).ops, close(fid)) };
        // The one exception: under FI_MR_ENDPOINT, the manual allows retrying a busy region or
        // endpoint.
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

    /// The domain, if it can open what `granted` describes.
    pub(super) fn domain_for(
        &self,
        id: DomainId,
        granted: &Info,
        call: &'static str,
    ) -> Result<&Domain> {
        let domain = self.domains.get(id.0, call)?;
        let fits = domain.granted.provider == granted.provider
            && domain.granted.fabric == granted.fabric
            && domain.granted.endpoint == granted.endpoint;
        let reason = "the domain was opened for another provider, fabric or type of endpoint";
        self.guard(fits, call, Code::EINVAL, reason)
            .map(|()| domain)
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
}

/// To be held while a fabric opens or closes. psm2 and psm3 keep one for the whole process, in a
/// variable with no lock, and ranks that are threads all open theirs at the same moment.
pub(super) fn fabric_lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}
