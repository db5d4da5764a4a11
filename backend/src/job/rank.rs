//! The [`Transport`] of one rank.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use muslin_transport::{
    Addr, AtomicOp, AvId, Awaited, Binding, Blame, Completion, Count, CounterId, CqId, Datatype,
    DomainId, EndpointId, EndpointOption, EqId, Error, Event, Gathered, Hints, Info, ListenerId,
    Memory, Object, Op, OpKind, Outcome, RegionId, RegionSpec, Registration, RequestId, Result,
    Site, Transport,
};

use super::config::{LocalRank, Place, finding_of};
use super::crash;
use super::link::{Bytes, Link, MAX_PAYLOAD, ToHub};
use super::published::Published;
use crate::fabric::{Activity, Fabric};

/// What a rank shares with its supervisor thread.
pub(super) struct Shared {
    pub link: Link,
    pub activity: Arc<Activity>,
    /// The executor is to stop.
    pub is_stopped: AtomicBool,
    pub is_hung: AtomicBool,
    pub is_interrupted: AtomicBool,
    /// The executor has not stopped, so calls are to fail: the program polls and never awaits.
    pub is_cut_off: AtomicBool,
    pub have_clients_ended: AtomicBool,
    published: Mutex<Published>,
}

impl Shared {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            activity: Arc::default(),
            is_stopped: false.into(),
            is_hung: false.into(),
            is_interrupted: false.into(),
            is_cut_off: false.into(),
            have_clients_ended: false.into(),
            published: Mutex::default(),
        }
    }

    pub fn published(&self) -> MutexGuard<'_, Published> {
        self.published
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Rank {
    pub rank: usize,
    size: usize,
    seed: u64,
    provider: String,
    started: Instant,
    pub(super) shared: Arc<Shared>,
    pub fabric: RefCell<Fabric>,
    /// What the futures awaited in the last poll.
    pub waits: RefCell<Vec<(Awaited, Site)>>,
    /// The executor's own waker, which needs no waking to poll again.
    pub waker: Waker,
    rounds: Receiver<Vec<Vec<u8>>>,
    /// How many rounds it has joined, and how many have come back.
    counts: Cell<(u64, u64)>,
    gathered: RefCell<BTreeMap<u64, Gathered>>,
    /// The latest exchange that carried data. The position of a name in it is that endpoint's rank.
    latest_round: RefCell<Option<Gathered>>,
    is_server: Cell<bool>,
}

impl Rank {
    pub(super) fn new(
        local: &LocalRank,
        shared: Arc<Shared>,
        rounds: Receiver<Vec<Vec<u8>>>,
        waker: Waker,
    ) -> Result<Self> {
        let (opened, settings) = (&local.config.opened, local.settings());
        let mut fabric = opened.fabric(settings, local.ip, shared.activity.clone())?;
        fabric.invoker.is_alone = local.place == Place::Process;
        Ok(Self {
            rank: local.rank,
            size: settings.ranks,
            seed: settings.seed,
            provider: opened.name().to_owned(),
            started: Instant::now(),
            shared,
            fabric: RefCell::new(fabric),
            waits: RefCell::default(),
            waker,
            rounds,
            counts: Cell::default(),
            gathered: RefCell::default(),
            latest_round: RefCell::default(),
            is_server: Cell::new(false),
        })
    }

    /// The only rank of a job that has no hub.
    #[cfg(test)]
    pub fn alone(fabric: Fabric) -> Self {
        Self {
            rank: 0,
            size: 1,
            seed: 0,
            provider: String::new(),
            started: Instant::now(),
            shared: Arc::new(Shared::new(Link::pair().unwrap().0)),
            fabric: RefCell::new(fabric),
            waits: RefCell::default(),
            waker: Waker::noop().clone(),
            rounds: std::sync::mpsc::channel().1,
            counts: Cell::default(),
            gathered: RefCell::default(),
            latest_round: RefCell::default(),
            is_server: Cell::new(false),
        }
    }

    /// If the hub has gone, the supervisor will notice and stop the rank.
    pub(super) fn tell(&self, message: &ToHub) {
        let _ = self.shared.link.send(message);
    }

    pub(super) fn is_serving(&self) -> bool {
        self.is_server.get() && !self.shared.have_clients_ended.load(Ordering::Relaxed)
    }

    /// The rank that contributed this name to the latest exchange.
    fn rank_named(&self, name: &[u8]) -> Option<usize> {
        let round = self.latest_round.borrow();
        round.as_ref()?.iter().position(|part| part == name)
    }

    /// Makes a set-up call. Its success is progress.
    #[track_caller]
    fn step<T>(&self, call: impl FnOnce(&mut Fabric) -> Result<T>) -> Result<T> {
        let result = self.checked(|fabric| crash::marking_threads(|| call(fabric)));
        result.inspect(|_| self.shared.activity.advance())
    }

    /// Makes a call, and keeps its failure for the report.
    #[inline]
    #[track_caller]
    fn checked<T>(&self, call: impl FnOnce(&mut Fabric) -> Result<T>) -> Result<T> {
        let fabric = &mut *self.fabric.borrow_mut();
        let result = call(fabric);
        if let Err(error) = &result {
            // A call that no line of the program made, such as a read by a future, has no useful place.
            let site = Some(Site::caller()).filter(|site| site.file() != file!());
            fabric.failures.note_failed_call(error, site);
        }
        result
    }

    #[inline]
    fn ensure_running(&self) -> Result {
        if self.shared.is_cut_off.load(Ordering::Relaxed) {
            return Err(stopped());
        }
        Ok(())
    }
}

#[cold]
pub(super) fn stopped() -> Error {
    Error::Job("the job has been stopped".into())
}

fn too_long(what: &str, len: usize) -> Option<String> {
    (len > MAX_PAYLOAD).then(|| format!("{what} of {len} bytes, and the limit is {MAX_PAYLOAD}"))
}

/// Passes calls on to the fabric. A `step` that succeeds is progress, and a `poll` may not be.
macro_rules! forward {
    (step { $(fn $step:ident($($arg:ident: $type:ty),*) -> $returns:ty;)* }
     poll { $(fn $poll:ident($($poll_arg:ident: $poll_type:ty),*) -> $poll_returns:ty;)* }) => {
        $(fn $step(&self, $($arg: $type),*) -> $returns {
            self.step(|fabric| fabric.$step($($arg),*))
        })*
        $(fn $poll(&self, $($poll_arg: $poll_type),*) -> $poll_returns {
            self.ensure_running()?;
            self.checked(|fabric| fabric.$poll($($poll_arg),*))
        })*
    };
}

impl Transport for Rank {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn contribute(&self, bytes: &[u8]) -> Result<u64> {
        if let Some(complaint) = too_long("a contribution", bytes.len()) {
            return Err(Error::Job(format!("the exchange was given {complaint}")));
        }
        let (round, returned) = self.counts.get();
        self.counts.set((round + 1, returned));
        self.tell(&ToHub::Contributed(Bytes(bytes.to_vec())));
        self.shared.activity.advance();
        Ok(round)
    }

    fn gathered(&self, round: u64) -> Result<Option<Gathered>> {
        let mut gathered = self.gathered.borrow_mut();
        for parts in self.rounds.try_iter() {
            let (joined, returned) = self.counts.get();
            gathered.insert(returned, parts.into_iter().collect());
            self.counts.set((joined, returned + 1));
            self.shared.activity.advance();
        }
        let round = gathered.remove(&round);
        if let Some(parts) = round
            .as_ref()
            .filter(|it| it.iter().any(|part| !part.is_empty()))
        {
            self.latest_round.replace(Some(parts.clone()));
        }
        Ok(round)
    }

    fn publish(&self, key: &str, value: &[u8]) -> Result {
        if let Some(complaint) = too_long("a key and value", key.len() + value.len()) {
            return Err(Error::Job(format!("`publish` was given {complaint}")));
        }
        self.shared.published().set_own(key, value);
        self.tell(&ToHub::Published(key.to_owned(), Bytes(value.to_vec())));
        self.shared.activity.advance();
        Ok(())
    }

    fn published(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.ensure_running()?;
        Ok(self.shared.published().get(key))
    }

    fn serve(&self) -> bool {
        if !self.is_server.replace(true) {
            self.tell(&ToHub::Serving);
        }
        self.shared.have_clients_ended.load(Ordering::Relaxed)
    }

    fn observe(&self, name: &str, value: &str) {
        self.tell(
            &match too_long("an observation", name.len() + value.len()) {
                None => ToHub::Observed(name.to_owned(), value.to_owned()),
                Some(complaint) => {
                    let finding = finding_of(
                        self.rank,
                        "error",
                        Blame::Program,
                        format!("made {complaint}"),
                    );
                    ToHub::Failed(Outcome::Error, Box::new(finding))
                }
            },
        );
    }

    fn wait(&self, awaited: Awaited, site: Site, waker: &Waker) {
        self.waits.borrow_mut().push((awaited, site));
        // A combinator with wakers of its own polls only what has been woken.
        if !waker.will_wake(&self.waker) {
            waker.wake_by_ref();
        }
    }

    fn wake(&self) {
        self.waker.wake_by_ref();
    }

    fn get_info(&self, hints: &Hints) -> Result<Info> {
        self.checked(|fabric| crash::marking_threads(|| fabric.get_info(hints)))
    }

    fn open_domain(&self, info: &Info) -> Result<DomainId> {
        let domain = self.step(|fabric| fabric.open_domain(info))?;
        if info.provider != self.provider {
            self.tell(&ToHub::Layered(info.provider.clone()));
        }
        Ok(domain)
    }

    fn av_insert(&self, av: AvId, name: &[u8]) -> Result<Addr> {
        self.step(|fabric| fabric.av_insert(av, name, self.rank_named(name)))
    }

    fn connect(&self, endpoint: EndpointId, name: &[u8], data: &[u8]) -> Result {
        self.step(|fabric| fabric.connect(endpoint, name, data, self.rank_named(name)))
    }

    fn post(&self, endpoint: EndpointId, op: &Op) -> Result {
        self.ensure_running()?;
        self.fabric.borrow_mut().post(endpoint, op)
    }

    fn copy_out(&self, region: RegionId, offset: usize, into: &mut [u8]) -> Result {
        self.ensure_running()?;
        self.checked(|fabric| fabric.copy_out(region, offset, into))
    }

    fn copy_in(&self, region: RegionId, offset: usize, from: &[u8]) -> Result {
        self.checked(|fabric| fabric.copy_in(region, offset, from))
    }

    forward! {
        step {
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
            fn counter_set(counter: CounterId, count: Count) -> Result;
            fn listen(domain: DomainId, info: &Info, eq: EqId) -> Result<ListenerId>;
            fn accept(endpoint: EndpointId, data: &[u8]) -> Result;
            fn reject(listener: ListenerId, request: RequestId, data: &[u8]) -> Result;
            fn shutdown(endpoint: EndpointId) -> Result;
        }
        poll {
            fn cancel(endpoint: EndpointId, context: u64) -> Result;
            fn atomic_limit(endpoint: EndpointId, kind: OpKind, op: AtomicOp, datatype: Datatype) -> Result<usize>;
            fn cq_read(cq: CqId, entries: &mut [Completion], sources: bool) -> Result<usize>;
            fn cq_read_error(cq: CqId) -> Result<Option<Completion>>;
            fn counter_read(counter: CounterId) -> Result<Count>;
            fn eq_read(eq: EqId) -> Result<Option<Event>>;
        }
    }
}
