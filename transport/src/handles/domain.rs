use std::cell::Cell;
use std::rc::Rc;

use super::owner::Owner;
use crate::{
    Access, Addr, AvId, Counter, Cq, DomainId, Endpoint, EventQueue, Gathered, Info, Job, Listener,
    Object, Region, RegionSpec, Result,
};

/// A copy of an info. The ranks of a simulated job are on one thread, and mostly open the same.
pub(super) fn shared(info: &Info) -> Rc<Info> {
    thread_local!(static LAST: Cell<Option<Rc<Info>>> = const { Cell::new(None) });
    let last = LAST.take().filter(|last| **last == *info);
    let copy = last.unwrap_or_else(|| Rc::new(info.clone()));
    LAST.set(Some(copy.clone()));
    copy
}

/// A domain, with a fabric of its own. It stays open while anything opened from it does.
#[derive(Clone, Debug)]
pub struct Domain(Rc<(Owner, DomainId, Rc<Info>)>);

impl Domain {
    #[track_caller]
    pub(super) fn open(job: &Job, info: &Info) -> Result<Self> {
        let id = job.transport().open_domain(info)?;
        Ok(Self(Rc::new((
            Owner::new(job, Object::Domain(id)),
            id,
            shared(info),
        ))))
    }

    #[inline]
    pub(super) fn job(&self) -> &Job {
        &self.0.0.job
    }

    /// The transport's number for it.
    pub fn id(&self) -> DomainId {
        self.0.1
    }

    /// What it was opened from.
    pub fn info(&self) -> &Info {
        &self.0.2
    }

    /// `fi_av_open`
    #[track_caller]
    pub fn av(&self) -> Result<Av> {
        let job = self.job();
        let id = job.transport().open_av(self.id(), job.size().max(16))?;
        Ok(Av(Rc::new((
            Owner::new(job, Object::Av(id)),
            id,
            self.clone(),
        ))))
    }

    /// `fi_cq_open`. A size of 0 is the provider's default.
    #[track_caller]
    pub fn cq(&self, size: usize) -> Result<Cq> {
        Cq::open(self, size)
    }

    /// `fi_cntr_open`
    #[track_caller]
    pub fn counter(&self) -> Result<Counter> {
        Counter::open(self)
    }

    /// `fi_eq_open`
    pub fn event_queue(&self) -> Result<EventQueue> {
        EventQueue::open(self)
    }

    /// `fi_endpoint`. Bind and enable it next.
    #[track_caller]
    pub fn endpoint(&self, info: &Info) -> Result<Endpoint> {
        Endpoint::open(self, info)
    }

    /// Opens a passive endpoint and listens. Requests arrive on `eq`.
    #[track_caller]
    pub fn listen(&self, eq: &EventQueue) -> Result<Listener> {
        Listener::open(self, eq)
    }

    /// Allocates and registers `len` zeroed bytes. Where the provider demands `FI_MR_ENDPOINT`,
    /// use [`Endpoint::register`].
    #[track_caller]
    pub fn register(&self, len: usize, access: Access) -> Result<Region> {
        self.register_with(&RegionSpec::new(len, access))
    }

    /// As [`Self::register`], with every choice.
    #[track_caller]
    pub fn register_with(&self, spec: &RegionSpec) -> Result<Region> {
        Region::register(self, spec)
    }

    /// `fi_close`, now. It gives `FI_EBUSY` while anything opened from it is open.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.0.close()
    }
}

/// An address vector. It turns endpoints' names into the addresses that operations take.
#[derive(Clone, Debug)]
pub struct Av(Rc<(Owner, AvId, Domain)>);

impl Av {
    /// The transport's number for it.
    pub fn id(&self) -> AvId {
        self.0.1
    }

    /// `fi_av_insert`, of a name from [`Endpoint::name`].
    #[track_caller]
    pub fn insert(&self, name: &[u8]) -> Result<Addr> {
        self.0.2.job().transport().av_insert(self.id(), name)
    }

    /// Inserts every rank's name. In an empty table, rank `n` becomes `Addr::rank(n)`.
    #[track_caller]
    pub fn insert_all(&self, names: &Gathered) -> Result {
        self.0.2.job().transport().av_insert_all(self.id(), names)
    }

    /// `fi_av_remove`
    #[track_caller]
    pub fn remove(&self, addr: Addr) -> Result {
        self.0.2.job().transport().av_remove(self.id(), addr)
    }

    /// `fi_close`, now. It gives `FI_EBUSY` while an endpoint is bound to it.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.0.close()
    }
}
