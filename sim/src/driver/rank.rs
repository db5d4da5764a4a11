//! One rank's [`Transport`]: each call goes to the fabric, with regions turned into addresses.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use muslin_transport::{
    Access, Addr, AtomicOp, AvId, Awaited, Binding, Buf, Caps, Code, Completion, Count, CounterId,
    CqId, Datatype, DomainId, EndpointId, EndpointOption, EqId, Error, Event, Gathered, Hints,
    Info, ListenerId, Memory, Object, Op, OpKind, RegionId, RegionSpec, Registration, RequestId,
    Result, Site, Transport,
};

use super::heap::Heap;
use super::regions;
use super::world::World;
use crate::fabric::{Entry, Fabric, Place, QueueAttr, Time};

/// So many calls in a row that change nothing, with no `await` between them, are a spin.
pub(super) const SPIN_CALLS: u32 = 1_000_000;

/// An executor that polls this often within one turn, and is woken each time, will never yield.
const NESTED_POLLS: u32 = 1000;

/// Unwinds a rank that does not yield. There is no other way to take the thread back from it.
pub(super) enum Unwind {
    /// It polls from this place, and never awaits.
    Spin(Place),
    /// An executor of its own polls the future that was made here.
    Blocked(Site),
    /// The run has reached a limit.
    Limit,
}

impl Unwind {
    #[cold]
    fn raise(self) {
        if !std::thread::panicking() {
            std::panic::resume_unwind(Box::new(self));
        }
    }
}

pub(super) struct SimRank {
    pub world: Rc<RefCell<World>>,
    pub rank: usize,
}

fn picos(time: Duration) -> Time {
    // A multiple of a nanosecond, so that the clock, which is read in those, reaches it.
    u64::try_from(time.as_nanos())
        .unwrap_or(u64::MAX)
        .saturating_mul(1000)
}

impl World {
    #[cold]
    fn unwind_if_spinning(&mut self, place: Place) {
        let advances = self.fabric.advances();
        self.turn.fruitless_calls = 0;
        if self.fabric.has_reached_limit() {
            Unwind::Limit.raise();
        } else if std::mem::replace(&mut self.turn.advances_seen, advances) == advances {
            Unwind::Spin(place).raise();
        }
    }

    /// Keeps the waker of a combinator, or of an executor that the rank runs inside its turn.
    #[cold]
    fn keep_waker(&mut self, rank: usize, site: Site, waker: &Waker) {
        self.ranks[rank]
            .wakers
            .get_or_insert_default()
            .push(waker.clone());
        if self.heartbeat.note_waker(waker) {
            self.turn.nested_polls += 1;
            waker.wake_by_ref();
        }
        if self.turn.nested_polls >= NESTED_POLLS {
            Unwind::Blocked(site).raise();
        }
    }
}

impl SimRank {
    #[inline]
    fn fabric(&self) -> RefMut<'_, Fabric<Heap>> {
        RefMut::map(self.world.borrow_mut(), |world| &mut world.fabric)
    }

    /// Makes a call that is not a post or a poll, and keeps its place and its failure for the report.
    #[track_caller]
    fn call<T>(&self, call: impl FnOnce(&mut Fabric<Heap>, usize) -> Result<T>) -> Result<T> {
        let (fabric, place) = (&mut *self.fabric(), Place::Source(Site::caller()));
        fabric.call_from(place);
        let result = call(fabric, self.rank);
        result.inspect_err(|error| fabric.note_failed_call(self.rank, error, place, false))
    }

    /// The world, for a call that a program might repeat in a loop.
    #[inline(always)]
    #[track_caller]
    fn polled(&self) -> RefMut<'_, World> {
        self.polled_at(None)
    }

    #[inline(always)]
    #[track_caller]
    fn polled_at(&self, site: Option<&Site>) -> RefMut<'_, World> {
        let mut world = self.world.borrow_mut();
        world.turn.fruitless_calls += 1;
        if world.turn.fruitless_calls >= SPIN_CALLS {
            world.unwind_if_spinning(Place::Source(site.copied().unwrap_or(Site::caller())));
        }
        world
    }

    /// The fabric, for a read of a queue: it sees all that has happened by the rank's own clock.
    #[inline(always)]
    #[track_caller]
    fn caught_up(&self) -> RefMut<'_, Fabric<Heap>> {
        let mut world = self.polled();
        if world.fabric.catch_up(self.rank) {
            world.turn.wants_another |= !world.ranks[self.rank].waits.is_empty();
        }
        RefMut::map(world, |world| &mut world.fabric)
    }

    /// Copies into or out of a region. `copy` gets its address, and says whether the bytes fitted.
    #[inline(always)]
    #[track_caller]
    fn with_bytes(
        &self,
        world: &mut World,
        call: &'static str,
        region: RegionId,
        (offset, len): (usize, usize),
        copy: impl FnOnce(&mut Heap, u64) -> bool,
    ) -> Result {
        let fabric = &mut world.fabric;
        let outside = move || {
            Error::refused(
                call,
                Code::EINVAL,
                format!("{len} bytes at offset {offset} lie outside the region"),
            )
        };
        let base = fabric.region_address(self.rank, region, call);
        let copied = base.and_then(|base| {
            copy(fabric.memory(), base)
                .then_some(())
                .ok_or_else(outside)
        });
        if let Err(error) = &copied {
            fabric.note_failed_call(self.rank, error, Place::Source(Site::caller()), false);
        }
        copied
    }
}

#[inline]
fn locate(heap: &Heap, rank: usize, address: u64) -> Buf {
    heap.locate(rank, address)
        .map_or(Buf::Foreign, |(region, offset)| {
            Buf::In(RegionId(region), offset)
        })
}

impl Transport for SimRank {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.world.borrow().ranks.len()
    }

    fn seed(&self) -> u64 {
        self.world.borrow().seed
    }

    fn now(&self) -> Duration {
        let mut world = self.polled();
        world.turn.has_read_clock = true;
        Duration::from_nanos(world.fabric.clock(self.rank) / 1000)
    }

    fn contribute(&self, bytes: &[u8]) -> Result<u64> {
        let world = &mut *self.world.borrow_mut();
        // The destructors of a killed rank still run, and must not speak for it.
        if world.fabric.is_killed(self.rank) {
            return Err(Error::Job("the rank has been killed".into()));
        }
        let (round, size) = (world.ranks[self.rank].rounds_joined, world.ranks.len());
        world.ranks[self.rank].rounds_joined += 1;
        world
            .fabric
            .count_call(self.rank, "a barrier or exchange", world.exchange_place);
        // A job of one rank never waits in a barrier.
        if size == 1 && world.fabric.has_reached_limit() {
            Unwind::Limit.raise();
        }
        if world.exchange.contribute(round, (self.rank, size), bytes) {
            world.roster = None;
            world.fabric.synchronize();
            world.turn.wants_another |= !world.ranks[self.rank].waits.is_empty();
        }
        Ok(round)
    }

    fn gathered(&self, round: u64) -> Result<Option<Gathered>> {
        let mut world = self.world.borrow_mut();
        if !world.fabric.may_leave_barrier(self.rank) {
            return Ok(None);
        }
        let gathered = world.exchange.collect(round);
        if gathered.is_some() {
            world.fabric.add_to_digest(self.rank, round);
        }
        Ok(gathered)
    }

    fn publish(&self, key: &str, value: &[u8]) -> Result {
        let mut world = self.world.borrow_mut();
        if !world.fabric.is_killed(self.rank) {
            world.published.insert(key.to_owned(), value.to_vec());
            world.wake_those_awaiting(Awaited::Published);
        }
        Ok(())
    }

    fn published(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.polled().published.get(key).cloned())
    }

    fn serve(&self) -> bool {
        let mut world = self.world.borrow_mut();
        if world.servers.add(self.rank) {
            world.wake_those_awaiting(Awaited::Clients);
        }
        world.servers.have_clients_ended()
    }

    fn restarts(&self) -> u32 {
        self.fabric().restarts(self.rank)
    }

    fn observe(&self, name: &str, value: &str) {
        let mut world = self.world.borrow_mut();
        if !world.is_over && world.fabric.death().is_none() && !world.fabric.is_killed(self.rank) {
            world
                .observed
                .push((self.rank, name.to_owned(), value.to_owned()));
        }
    }

    #[inline]
    fn wait(&self, awaited: Awaited, site: Site, waker: &Waker) {
        let world = &mut *self.world.borrow_mut();
        world.ranks[self.rank].waits.push((awaited, site));
        if !waker.will_wake(&world.waker) {
            world.keep_waker(self.rank, site, waker);
        }
        world.turn.wants_another |= match awaited {
            Awaited::Completion(cq, _) | Awaited::Entry(cq) => world.fabric.cq_is_ready(cq),
            Awaited::Exchange(_) => {
                world.exchange_place = Place::Source(site);
                false
            }
            Awaited::Time(time) => {
                world.fabric.set_alarm(self.rank, picos(time));
                let now = world.fabric.clock(self.rank);
                if world.servers.counts_timer(self.rank, now, picos(time)) {
                    (world.fabric).note_sleep(self.rank, picos(time), Place::Source(site));
                } else {
                    world.turn.is_idle_server = true;
                }
                false
            }
            Awaited::Clients => false,
            _ => world.fabric.has_news(self.rank),
        };
    }

    fn wake(&self) {
        self.world.borrow_mut().turn.wants_another = true;
    }

    fn get_info(&self, hints: &Hints) -> Result<Info> {
        self.call(|fabric, rank| fabric.get_info(rank, hints))
    }

    fn open_domain(&self, info: &Info) -> Result<DomainId> {
        self.call(|fabric, rank| fabric.open_domain(rank, info))
    }

    fn open_av(&self, domain: DomainId, count: usize) -> Result<AvId> {
        self.call(|fabric, rank| fabric.open_av(rank, domain, None, count))
    }

    fn open_cq(&self, domain: DomainId, size: usize) -> Result<CqId> {
        self.call(|fabric, rank| {
            // As the backend does, ask for tags in the entries only where there can be any.
            let is_tagged = fabric
                .domain_info(rank, domain)
                .is_some_and(|it| it.caps.contains(Caps::TAGGED));
            let attr = QueueAttr {
                size,
                is_tagged,
                ..QueueAttr::default()
            };
            fabric.open_cq(rank, domain, attr)
        })
    }

    fn open_counter(&self, domain: DomainId) -> Result<CounterId> {
        self.call(|fabric, rank| fabric.open_counter(rank, domain, QueueAttr::default()))
    }

    fn open_eq(&self, _domain: DomainId) -> Result<EqId> {
        Ok(self.fabric().open_eq(self.rank))
    }

    fn open_endpoint(&self, domain: DomainId, info: &Info) -> Result<EndpointId> {
        self.call(|fabric, rank| fabric.open_endpoint(rank, domain, info))
    }

    fn bind(&self, endpoint: EndpointId, binding: Binding) -> Result {
        self.call(|fabric, rank| fabric.bind(rank, endpoint, binding))
    }

    fn set_option(&self, endpoint: EndpointId, option: EndpointOption) -> Result {
        self.call(|fabric, rank| fabric.set_option(rank, endpoint, option))
    }

    fn enable(&self, endpoint: EndpointId) -> Result {
        self.call(|fabric, rank| fabric.enable(rank, endpoint))
    }

    fn name(&self, object: Object) -> Result<Vec<u8>> {
        self.call(|fabric, rank| fabric.name(rank, object))
    }

    fn close(&self, object: Object) -> Result {
        if self.world.borrow().is_over {
            return Ok(());
        }
        let close = |fabric: &mut Fabric<Heap>, rank| match object {
            Object::Region(region) => regions::close(fabric, rank, region),
            _ => fabric.close(rank, object),
        };
        if muslin_transport::is_drop(Site::rust_caller()) {
            let fabric = &mut self.fabric();
            fabric.call_from(Place::Source(Site::rust_caller()));
            close(fabric, self.rank)?;
        } else {
            self.call(close)?;
        }
        if let Object::Domain(closed) = object {
            self.world
                .borrow_mut()
                .lingering
                .retain(|(domain, _)| *domain != closed);
        }
        Ok(())
    }

    fn av_insert(&self, av: AvId, name: &[u8]) -> Result<Addr> {
        self.call(|fabric, rank| fabric.av_insert(rank, av, name))
    }

    fn av_insert_all(&self, av: AvId, names: &Gathered) -> Result {
        let known = self.world.borrow_mut().roster.take();
        let roster = match known.filter(|(known, _)| known.is_same(names)) {
            Some((_, roster)) => roster,
            None => self.call(|fabric, _| fabric.roster(&mut names.iter()))?,
        };
        self.world.borrow_mut().roster = Some((names.clone(), roster.clone()));
        self.call(|fabric, rank| fabric.av_insert_roster(rank, av, &roster))
    }

    fn av_remove(&self, av: AvId, addr: Addr) -> Result {
        self.call(|fabric, rank| fabric.av_remove(rank, av, addr))
    }

    fn register(&self, domain: DomainId, spec: &RegionSpec) -> Result<Registration> {
        self.call(|fabric, rank| regions::register(fabric, rank, domain, spec, None))
    }

    fn register_memory(
        &self,
        domain: DomainId,
        spec: &RegionSpec,
        memory: &Memory,
    ) -> Result<Registration> {
        let spec = spec.for_memory(memory);
        let registration =
            self.call(|fabric, rank| regions::register(fabric, rank, domain, &spec, Some(memory)))?;
        if spec.access.intersects(Access::REMOTE) {
            self.world
                .borrow_mut()
                .lingering
                .push((domain, memory.clone()));
        }
        Ok(registration)
    }

    fn copy_out(&self, region: RegionId, offset: usize, into: &mut [u8]) -> Result {
        self.with_bytes(
            &mut self.polled(),
            "Region::read",
            region,
            (offset, into.len()),
            |heap, base| heap.copy_out(base, offset, into),
        )
    }

    fn copy_in(&self, region: RegionId, offset: usize, from: &[u8]) -> Result {
        self.with_bytes(
            &mut self.world.borrow_mut(),
            "Region::write",
            region,
            (offset, from.len()),
            |heap, base| heap.copy_in(base, offset, from),
        )
    }

    fn post(&self, endpoint: EndpointId, op: &Op) -> Result {
        let world = &mut *self.polled_at(Some(&op.site));
        let fabric = &mut world.fabric;
        let posted = super::posts::post(fabric, self.rank, endpoint, op);
        if posted.is_ok() {
            world.cost.count(op);
        }
        posted.inspect_err(|error| {
            fabric.note_failed_call(self.rank, error, Place::Source(op.site), true)
        })
    }

    fn cancel(&self, endpoint: EndpointId, context: u64) -> Result {
        self.call(|fabric, rank| fabric.cancel(rank, endpoint, context))
    }

    fn atomic_limit(
        &self,
        endpoint: EndpointId,
        kind: OpKind,
        op: AtomicOp,
        datatype: Datatype,
    ) -> Result<usize> {
        self.call(|fabric, rank| fabric.atomic_limit(rank, endpoint, kind, op, datatype))
    }

    fn cq_read(&self, cq: CqId, entries: &mut [Completion], sources: bool) -> Result<usize> {
        let fabric = &mut *self.caught_up();
        let (most, mut slots) = (entries.len(), entries.iter_mut());
        let count = fabric.cq_read(self.rank, cq, most, |entry, memory| {
            let Some(slot) = slots.next() else { return };
            let untouched = slot.source;
            *slot = entry.completion;
            if !sources || entry.leaves_source {
                slot.source = untouched;
            }
            if entry.buf != 0 {
                slot.buf = locate(Fabric::downcast(memory), self.rank, entry.buf);
            }
        });
        if let Err(error) = &count {
            fabric.note_failed_call(self.rank, error, Place::Source(Site::caller()), false);
        }
        count
    }

    fn cq_read_error(&self, cq: CqId) -> Result<Option<Completion>> {
        let fabric = &mut self.polled().fabric;
        let Some(Entry {
            mut completion,
            buf,
            ..
        }) = fabric.cq_read_error(self.rank, cq)?
        else {
            return Ok(None);
        };
        if buf != 0 {
            completion.buf = locate(fabric.memory_ref(), self.rank, buf);
        }
        // `fi_cq_err_entry` has no source before API 1.20.
        completion.source = Addr::NOTAVAIL;
        Ok(Some(completion))
    }

    fn counter_read(&self, counter: CounterId) -> Result<Count> {
        drop(self.caught_up());
        self.call(|fabric, rank| fabric.counter_read(rank, counter))
    }

    fn counter_set(&self, counter: CounterId, count: Count) -> Result {
        self.call(|fabric, rank| fabric.counter_update(rank, counter, |old| *old = count))
    }

    fn eq_read(&self, eq: EqId) -> Result<Option<Event>> {
        self.caught_up().eq_read(self.rank, eq, false)
    }

    fn listen(&self, _domain: DomainId, info: &Info, eq: EqId) -> Result<ListenerId> {
        self.call(|fabric, rank| fabric.listen(rank, info, eq))
    }

    fn connect(&self, endpoint: EndpointId, name: &[u8], data: &[u8]) -> Result {
        self.call(|fabric, rank| fabric.connect(rank, endpoint, name, data))
    }

    fn accept(&self, endpoint: EndpointId, data: &[u8]) -> Result {
        self.call(|fabric, rank| fabric.accept(rank, endpoint, data))
    }

    fn reject(&self, listener: ListenerId, request: RequestId, data: &[u8]) -> Result {
        self.call(|fabric, rank| fabric.reject(rank, listener, request, data))
    }

    fn watch_connection(&self, endpoint: EndpointId, peer: Addr) -> bool {
        self.fabric().watch_connection(self.rank, endpoint, peer)
    }

    fn next_connected(&self) -> Option<(EndpointId, Addr)> {
        self.fabric().next_connected(self.rank)
    }

    fn shutdown(&self, endpoint: EndpointId) -> Result {
        self.call(|fabric, rank| fabric.shutdown(rank, endpoint))
    }
}
