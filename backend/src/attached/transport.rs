//! The [`Transport`] of an attached job.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use muslin_transport::{
    Addr, AtomicOp, AvId, Awaited, Binding, Completion, Count, CounterId, CqId, Datatype, DomainId,
    EndpointId, EndpointOption, EqId, Error, Event, Gathered, Hints, Info, Job, ListenerId, Memory,
    Object, Op, OpKind, RegionId, RegionSpec, Registration, RequestId, Result, Site, Transport,
};

use super::idling::Idling;
use crate::fabric::{Activity, Fabric};
use crate::job::Opened;
use crate::overlay::Overlay;
use crate::settings::{Guards, Settings};

pub(crate) fn attach(opened: &Opened, settings: &Settings) -> Result<Job> {
    if settings.guards == Guards::OffInChildren {
        return Err(Error::Job(
            "an attached job has no child processes to switch the guards off in".into(),
        ));
    }
    let activity = Arc::<Activity>::default();
    let mut fabric = opened.fabric(settings, Ipv4Addr::LOCALHOST.into(), activity.clone())?;
    fabric.invoker.is_attached = true;
    let idling =
        Idling::start().map_err(|error| Error::Job(format!("cannot start a thread: {error}")))?;
    let job = Job::new(Rc::new(Attached {
        idling: RefCell::new(idling),
        fabric: RefCell::new(fabric),
        activity,
        seed: settings.seed,
        started: Instant::now(),
        next_round: Cell::new(0),
        rounds: RefCell::default(),
        published: RefCell::default(),
    }));
    Ok(match settings.rules.is_empty() {
        true => job,
        false => job.layer(Overlay::new(&settings.rules, settings.seed, false, false)),
    })
}

struct Attached {
    idling: RefCell<Idling>,
    fabric: RefCell<Fabric>,
    activity: Arc<Activity>,
    seed: u64,
    started: Instant,
    next_round: Cell<u64>,
    rounds: RefCell<BTreeMap<u64, Gathered>>,
    published: RefCell<BTreeMap<String, Vec<u8>>>,
}

impl Attached {
    /// Makes a call that may change what sleeping futures wait for.
    fn step<T>(&self, call: impl FnOnce(&mut Fabric) -> Result<T>) -> Result<T> {
        let result = call(&mut self.fabric.borrow_mut());
        self.activity.advance();
        self.wake();
        result
    }

    /// Reads a queue.
    #[inline]
    fn poll<T>(&self, call: impl FnOnce(&mut Fabric) -> Result<T>) -> Result<T> {
        let (fabric, before) = (&mut *self.fabric.borrow_mut(), self.activity.progress());
        let result = call(fabric);
        match self.activity.progress() == before {
            true => self.idling.borrow_mut().note_empty_read(fabric),
            false => self.wake(),
        }
        result
    }
}

macro_rules! forward {
    ($($how:ident { $(fn $name:ident($($arg:ident: $type:ty),*) -> $returns:ty;)* })*) => {
        $($(fn $name(&self, $($arg: $type),*) -> $returns {
            self.$how(|fabric| fabric.$name($($arg),*))
        })*)*
    };
}

impl Transport for Attached {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn contribute(&self, bytes: &[u8]) -> Result<u64> {
        let round = self.next_round.replace(self.next_round.get() + 1);
        (self.rounds.borrow_mut()).insert(round, Gathered::from_iter([bytes.to_vec()]));
        Ok(round)
    }

    fn gathered(&self, round: u64) -> Result<Option<Gathered>> {
        Ok(self.rounds.borrow_mut().remove(&round))
    }

    fn publish(&self, key: &str, value: &[u8]) -> Result {
        (self.published.borrow_mut()).insert(key.to_owned(), value.to_vec());
        Ok(())
    }

    fn published(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let alone = || {
            Error::Job(format!(
                "nobody has published {key:?}: an attached job has no other ranks, so pass names between processes yourself"
            ))
        };
        self.published
            .borrow()
            .get(key)
            .cloned()
            .map(Some)
            .ok_or_else(alone)
    }

    fn observe(&self, _name: &str, _value: &str) {}

    fn wait(&self, awaited: Awaited, _site: Site, waker: &Waker) {
        let mut idling = self.idling.borrow_mut();
        match awaited {
            Awaited::Clients => {}
            Awaited::Time(time) => {
                if let Some(time) = self.started.checked_add(time) {
                    idling.wake_at(time, waker);
                }
            }
            _ => idling.wait(
                &self.fabric.borrow(),
                self.activity.progress(),
                awaited,
                waker,
            ),
        }
    }

    fn wake(&self) {
        self.idling.borrow_mut().wake_sleepers();
    }

    fn av_insert(&self, av: AvId, name: &[u8]) -> Result<Addr> {
        self.step(|fabric| fabric.av_insert(av, name, None))
    }

    fn connect(&self, endpoint: EndpointId, name: &[u8], data: &[u8]) -> Result {
        self.step(|fabric| fabric.connect(endpoint, name, data, None))
    }

    fn post(&self, endpoint: EndpointId, op: &Op) -> Result {
        let posted = self.fabric.borrow_mut().post(endpoint, op);
        match &posted {
            Err(error) if error.is_again() => self.idling.borrow_mut().note_refusal(),
            _ => self.wake(),
        }
        posted
    }

    fn copy_out(&self, region: RegionId, offset: usize, into: &mut [u8]) -> Result {
        self.fabric.borrow().copy_out(region, offset, into)
    }

    fn copy_in(&self, region: RegionId, offset: usize, from: &[u8]) -> Result {
        self.fabric.borrow().copy_in(region, offset, from)
    }

    forward! {
        step {
            fn get_info(hints: &Hints) -> Result<Info>;
            fn open_domain(info: &Info) -> Result<DomainId>;
            fn open_av(domain: DomainId, count: usize) -> Result<AvId>;
            fn open_cq(domain: DomainId, size: usize) -> Result<CqId>;
            fn open_counter(domain: DomainId) -> Result<CounterId>;
            fn open_eq(domain: DomainId) -> Result<EqId>;
            fn open_endpoint(domain: DomainId, info: &Info) -> Result<EndpointId>;
            fn bind(endpoint: EndpointId, binding: Binding) -> Result;
            fn set_option(endpoint: EndpointId, option: EndpointOption) -> Result;
            fn enable(endpoint: EndpointId) -> Result;
            fn name(object: Object) -> Result<Vec<u8>>;
            fn close(object: Object) -> Result;
            fn av_remove(av: AvId, addr: Addr) -> Result;
            fn register(domain: DomainId, spec: &RegionSpec) -> Result<Registration>;
            fn register_memory(domain: DomainId, spec: &RegionSpec, memory: &Memory) -> Result<Registration>;
            fn cancel(endpoint: EndpointId, context: u64) -> Result;
            fn atomic_limit(endpoint: EndpointId, kind: OpKind, op: AtomicOp, datatype: Datatype) -> Result<usize>;
            fn counter_set(counter: CounterId, count: Count) -> Result;
            fn listen(domain: DomainId, info: &Info, eq: EqId) -> Result<ListenerId>;
            fn accept(endpoint: EndpointId, data: &[u8]) -> Result;
            fn reject(listener: ListenerId, request: RequestId, data: &[u8]) -> Result;
            fn shutdown(endpoint: EndpointId) -> Result;
        }
        poll {
            fn cq_read(cq: CqId, entries: &mut [Completion], sources: bool) -> Result<usize>;
            fn cq_read_error(cq: CqId) -> Result<Option<Completion>>;
            fn counter_read(counter: CounterId) -> Result<Count>;
            fn eq_read(eq: EqId) -> Result<Option<Event>>;
        }
    }
}
