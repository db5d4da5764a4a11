//! Counters, event queues and listeners.

use std::cell::Cell;
use std::rc::Rc;

use crate::owner::Owner;
use crate::{
    Awaited, Code, Count, CounterId, Domain, EqId, Error, Event, Info, Job, ListenerId, Object,
    Result, Site,
};

/// Counts completed operations. Reading it drives progress.
#[derive(Clone, Debug)]
pub struct Counter(Rc<(Owner<Job>, CounterId, Domain, KnownErrors)>);

/// The count of errors that the program last read or set.
type KnownErrors = Cell<u64>;

impl Counter {
    /// The transport's number for it.
    pub fn id(&self) -> CounterId {
        self.0.1
    }

    /// `fi_cntr_read` and `fi_cntr_readerr`
    #[track_caller]
    pub fn read(&self) -> Result<Count> {
        let count = self.0.2.job().transport().counter_read(self.id())?;
        self.0.3.set(count.errors);
        Ok(count)
    }

    /// `fi_cntr_set` and `fi_cntr_seterr`
    #[track_caller]
    pub fn set(&self, count: Count) -> Result {
        self.0.2.job().transport().counter_set(self.id(), count)?;
        self.0.3.set(count.errors);
        Ok(())
    }

    /// `fi_cntr_wait`: waits for this many successes, or gives `FI_EAVAIL` at an error that no
    /// earlier read or wait has shown.
    #[track_caller]
    pub fn reach(&self, successes: u64) -> impl Future<Output = Result> + use<> {
        let counter = self.clone();
        let known_errors = self.0.3.get();
        let awaited = Awaited::Count(self.id(), successes);
        self.0.2.job().poll_until(awaited, Site::caller(), move || {
            let count = counter.read()?;
            if count.successes >= successes {
                Ok(Some(()))
            } else if count.errors > known_errors {
                Err(Error::refused(
                    "fi_cntr_wait",
                    Code::EAVAIL,
                    "an operation failed",
                ))
            } else {
                Ok(None)
            }
        })
    }

    /// `fi_close`, now. It gives `FI_EBUSY` while an endpoint is bound to it.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.0.close()
    }
}

/// An event queue, which reports on connections. It is not named `Eq`, which would hide the trait.
#[derive(Clone, Debug)]
pub struct EventQueue(Rc<(Owner<Job>, EqId, Domain)>);

impl EventQueue {
    /// The transport's number for it.
    pub fn id(&self) -> EqId {
        self.0.1
    }

    /// The next event or error, if there is one now.
    #[track_caller]
    pub fn poll(&self) -> Result<Option<Event>> {
        self.0.2.job().transport().eq_read(self.id())
    }

    /// Waits for the next event or error.
    #[track_caller]
    pub fn next(&self) -> impl Future<Output = Result<Event>> + use<> {
        let eq = self.clone();
        self.0
            .2
            .job()
            .poll_until(Awaited::Event(self.id()), Site::caller(), move || eq.poll())
    }

    /// `fi_close`, now. It gives `FI_EBUSY` while an endpoint or listener is bound to it.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.0.close()
    }
}

/// A passive endpoint that is listening.
#[derive(Clone, Debug)]
pub struct Listener(Rc<(Owner<Job>, ListenerId, EventQueue, Domain)>);

impl Listener {
    /// The transport's number for it.
    pub fn id(&self) -> ListenerId {
        self.0.1
    }

    /// `fi_getname`: what a peer gives to [`Endpoint::connect`](crate::Endpoint::connect).
    pub fn name(&self) -> Result<Vec<u8>> {
        self.0.3.job().transport().name(Object::Listener(self.id()))
    }

    /// `fi_reject`, of the request that came with this info.
    #[track_caller]
    pub fn reject(&self, request: &Info, data: &[u8]) -> Result {
        let not_a_request =
            || Error::refused("fi_reject", Code::EINVAL, "the info is not a request's");
        self.0.3.job().transport().reject(
            self.id(),
            request.request.ok_or_else(not_a_request)?,
            data,
        )
    }

    /// `fi_close`, now.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.0.close()
    }
}

impl Domain {
    /// `fi_cntr_open`
    #[track_caller]
    pub fn counter(&self) -> Result<Counter> {
        let id = self.job().transport().open_counter(self.id())?;
        Ok(Counter(Rc::new((
            Owner::new(self.job(), Object::Counter(id)),
            id,
            self.clone(),
            Cell::new(0),
        ))))
    }

    /// `fi_eq_open`
    pub fn event_queue(&self) -> Result<EventQueue> {
        let id = self.job().transport().open_eq(self.id())?;
        Ok(EventQueue(Rc::new((
            Owner::new(self.job(), Object::Eq(id)),
            id,
            self.clone(),
        ))))
    }

    /// Opens a passive endpoint and listens. Requests arrive on `eq`.
    #[track_caller]
    pub fn listen(&self, eq: &EventQueue) -> Result<Listener> {
        let id = self
            .job()
            .transport()
            .listen(self.id(), self.info(), eq.id())?;
        let owner = Owner::new(self.job(), Object::Listener(id));
        Ok(Listener(Rc::new((owner, id, eq.clone(), self.clone()))))
    }
}
