use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::owner::Owner;
use crate::{
    Access, Addr, AvId, DomainId, EndpointId, Gathered, Info, Job, Memory, Object, Region,
    RegionSpec, Result,
};

/// Shares one allocation among equal infos: a simulated job's ranks mostly open the same one.
pub(super) fn shared(info: &Info) -> Rc<Info> {
    thread_local!(static LAST: Cell<Option<Rc<Info>>> = const { Cell::new(None) });
    let last = LAST.take().filter(|last| **last == *info);
    let copy = last.unwrap_or_else(|| Rc::new(info.clone()));
    LAST.set(Some(copy.clone()));
    copy
}

/// A domain, with a fabric of its own. It stays open while anything opened from it does.
#[derive(Clone, Debug)]
pub struct Domain(Rc<(Owner<Job>, DomainId, Rc<Info>)>);

impl Domain {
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
            RefCell::default(),
        ))))
    }

    /// Allocates and registers `len` zeroed bytes. Where the provider demands `FI_MR_ENDPOINT`,
    /// use [`Endpoint::register`](crate::Endpoint::register).
    #[track_caller]
    pub fn register(&self, len: usize, access: Access) -> Result<Region> {
        self.register_with(&RegionSpec::new(len, access))
    }

    /// As [`Self::register`], with every choice.
    #[track_caller]
    pub fn register_with(&self, spec: &RegionSpec) -> Result<Region> {
        let transport = &self.job().0.transport;
        let registration = transport.register(self.id(), spec)?;
        Ok(Region::new(
            transport,
            registration,
            spec.len,
            self.0.clone(),
        ))
    }

    /// Registers memory that the program owns. Other domains may register it too. Where the provider
    /// demands `FI_MR_ENDPOINT`, use [`Endpoint::register_memory`](crate::Endpoint::register_memory).
    #[track_caller]
    pub fn register_memory(&self, memory: &Memory, access: Access) -> Result<Region> {
        self.register_bound(memory, access, None)
    }

    #[track_caller]
    pub(super) fn register_bound(
        &self,
        memory: &Memory,
        access: Access,
        endpoint: Option<EndpointId>,
    ) -> Result<Region> {
        let spec = RegionSpec {
            endpoint,
            ..RegionSpec::new(memory.len(), access)
        };
        let transport = &self.job().0.transport;
        let registration = transport.register_memory(self.id(), &spec, memory)?;
        Ok(Region::new(
            transport,
            registration,
            spec.len,
            self.0.clone(),
        ))
    }

    /// `fi_close`, now. It gives `FI_EBUSY` while anything opened from it is open.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.0.close()
    }
}

/// An address vector. It turns endpoints' names into the addresses that operations take.
#[derive(Clone, Debug)]
pub struct Av(Rc<(Owner<Job>, AvId, Domain, BoundEndpoints)>);

type BoundEndpoints = RefCell<Vec<EndpointId>>;

impl Av {
    pub(super) fn endpoints(&self) -> &BoundEndpoints {
        &self.0.3
    }

    /// The transport's number for it.
    pub fn id(&self) -> AvId {
        self.0.1
    }

    /// `fi_av_insert`, of a name from [`Endpoint::name`](crate::Endpoint::name).
    #[track_caller]
    pub fn insert(&self, name: &[u8]) -> Result<Addr> {
        self.0.2.job().transport().av_insert(self.id(), name)
    }

    /// Inserts every rank's name. In an empty table, rank `n` becomes `Addr::rank(n)`.
    #[track_caller]
    pub fn insert_all(&self, names: &Gathered) -> Result {
        self.0.2.job().transport().av_insert_all(self.id(), names)
    }

    /// `fi_av_remove`. Posts to that peer which are still being retried end with `FI_ECANCELED`,
    /// since the next peer may get the same address.
    #[track_caller]
    pub fn remove(&self, addr: Addr) -> Result {
        let job = self.0.2.job();
        job.transport().av_remove(self.id(), addr)?;
        job.abandon_posts_to(&self.endpoints().borrow(), addr);
        Ok(())
    }

    /// `fi_close`, now. It gives `FI_EBUSY` while an endpoint is bound to it.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.0.close()
    }
}

impl Job {
    /// Opens a domain, on a fabric of its own.
    #[track_caller]
    pub fn domain(&self, info: &Info) -> Result<Domain> {
        let id = self.transport().open_domain(info)?;
        Ok(Domain(Rc::new((
            Owner::new(self, Object::Domain(id)),
            id,
            shared(info),
        ))))
    }
}
