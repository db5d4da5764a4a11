//! Running a job: its ranks, their clocks, and the events that are due.

use std::any::Any;
use std::marker::PhantomData;
use std::rc::Rc;

use muslin_models::rules::Death;
use muslin_transport::{RegionId, Result};

use crate::base::{Place, Time};
use crate::diagnose;
use crate::faults::{Cause, Schedule, SwitchPoint};
use crate::history::Limits;
use crate::memory::{Memory, Segment};
use crate::parts::Parts;
use crate::policy::Rulebook;
use crate::protocol::{events, lookup, scheduling};

const OWN_MEMORY: &str = "the parts hold the memory that the fabric was made with";

/// Every endpoint of a job, and all that is in flight between them.
pub struct Fabric<M> {
    pub(super) parts: Parts,
    is_checked: bool,
    memory: PhantomData<M>,
}

impl<M: Memory> Fabric<M> {
    /// A fabric with no ranks.
    pub fn new(rulebook: Rc<Rulebook>, schedule: &Schedule, limits: Limits, memory: M) -> Self {
        let mut parts = Parts::new(rulebook, schedule, Box::new(memory));
        parts.history.limiter.set_limits(limits);
        Self {
            parts,
            is_checked: schedule.is_checked,
            memory: PhantomData,
        }
    }

    /// Ends the handling of a call or an event.
    #[inline(always)]
    pub(super) fn settle(&mut self) {
        events::follow_up(&mut self.parts);
        self.parts.ledger.sweep();
        if self.is_checked {
            diagnose::check(&self.parts);
        }
    }

    /// The ranks' memory.
    #[inline(always)]
    pub fn memory(&mut self) -> &mut M {
        (&mut *self.parts.memory as &mut dyn Any)
            .downcast_mut()
            .expect(OWN_MEMORY)
    }

    /// The ranks' memory, read-only.
    #[inline(always)]
    pub fn memory_ref(&self) -> &M {
        Self::downcast(&*self.parts.memory)
    }

    #[inline(always)]
    pub(crate) fn downcast(memory: &dyn Memory) -> &M {
        (memory as &dyn Any).downcast_ref().expect(OWN_MEMORY)
    }

    pub(crate) fn reserve(&mut self, ranks: usize) {
        self.parts.reserve(ranks);
    }

    /// Gives each host this many NICs, before any domain is opened.
    pub fn set_nics(&mut self, nics: usize) {
        self.parts.nics_per_host = self.parts.policy.rulebook.model().usable_nics(nics) as u32;
    }

    /// Adds a process on a host, and returns its rank. Hosts are numbered from 0.
    pub fn add_rank(&mut self, host: usize) -> usize {
        self.parts.ranks.add(host)
    }

    /// Puts a rank that has opened nothing on another host.
    pub fn move_rank(&mut self, rank: usize, host: usize) {
        self.parts.ranks.set_host(rank, host);
    }

    /// Sets the source location of the program's next call. A post carries its own.
    #[inline]
    pub fn call_from(&mut self, place: Place) {
        self.parts.ranks.set_place(place);
    }

    /// The time of the last event, which no rank's clock is behind.
    pub fn now(&self) -> Time {
        self.parts.ranks.floor()
    }

    /// The time on a rank's clock.
    #[inline]
    pub fn clock(&self, rank: usize) -> Time {
        self.parts.ranks.clock(rank)
    }

    /// When the next event is due, if there is one.
    #[inline]
    pub fn next_time(&self) -> Option<Time> {
        self.parts.net.next_time()
    }

    /// Lets time pass, though not beyond the next event.
    pub fn pass_time(&mut self, until: Time) {
        self.parts
            .ranks
            .raise_floor(self.next_time().map_or(until, |next| next.min(until)));
    }

    /// Jumps to the next event and handles it. False if there is none.
    #[inline]
    pub fn step(&mut self) -> bool {
        let has_stepped = events::step(&mut self.parts);
        self.settle();
        has_stepped
    }

    /// Handles the events that fell due while a running rank was busy, unless another rank has to
    /// run first. True if there were any.
    #[inline(always)]
    pub fn catch_up(&mut self, rank: usize) -> bool {
        let mut has_stepped = false;
        while self
            .next_time()
            .is_some_and(|time| time <= self.clock(rank))
            && !self.parts.ranks.is_any_woken()
        {
            has_stepped = self.step();
        }
        has_stepped
    }

    /// Marks a rank as one that may have something to do.
    pub fn wake(&mut self, rank: usize) {
        self.parts.ranks.wake(rank);
    }

    /// Wakes a rank at a time, at the latest.
    #[inline]
    pub fn set_alarm(&mut self, rank: usize, time: Time) {
        scheduling::set_alarm(&mut self.parts, rank, time);
    }

    /// Gives a waiting rank another turn, through the event queue so that overdue events come
    /// first. If the job has not advanced, the turn comes one poll's time later.
    #[inline]
    pub fn wake_again(&mut self, rank: usize, has_advanced: bool) {
        let delay = if has_advanced {
            0
        } else {
            self.poll_cost().max(1)
        };
        self.set_alarm(rank, self.clock(rank).saturating_add(delay));
    }

    /// Schedules a rank's timed faults. A driver that runs a rank before it was ever woken
    /// must call this first.
    pub fn set_fault_alarms(&mut self, rank: usize) {
        scheduling::set_fault_alarms(&mut self.parts, rank);
    }

    /// The next rank that was woken, and is not paused.
    #[inline(always)]
    pub fn next_woken(&mut self) -> Option<usize> {
        scheduling::next_woken(&mut self.parts)
    }

    /// In a job too large for the processor's cache, the rank that will probably wake next.
    #[inline(always)]
    pub(crate) fn rank_to_prefetch(&self) -> Option<usize> {
        self.parts
            .net
            .is_crowded()
            .then(|| events::next_target(&self.parts))?
    }

    /// Waking a rank that is marked as running sets [`Self::has_news`], but does not queue it.
    #[inline(always)]
    pub fn set_running(&mut self, rank: usize, is_running: bool) {
        self.parts.ranks.set_running(rank, is_running);
    }

    /// Whether anything has changed for a running rank since it began to run.
    #[inline]
    pub fn has_news(&self, rank: usize) -> bool {
        self.parts.ranks[rank].has_news
    }

    /// Whether a fault has killed a rank. [`Self::next_woken`] still names it, for the driver to
    /// end it, and that is no failure of the run.
    #[inline(always)]
    pub fn is_killed(&self, rank: usize) -> bool {
        self.parts.policy.faults.is_killed(rank)
    }

    /// Whether a fault may restart any rank in this run.
    pub(crate) fn may_restart(&self) -> bool {
        self.parts.policy.faults.may_restart()
    }

    /// Whether a killed rank will be woken to start again.
    pub(crate) fn awaits_restart(&self, rank: usize) -> bool {
        self.parts.policy.faults.restart_time(rank).is_some()
    }

    /// Brings a killed rank back, with nothing open, if the time for that has come.
    pub(crate) fn restart_if_due(&mut self, rank: usize) -> bool {
        scheduling::restart_if_due(&mut self.parts, rank)
    }

    pub(crate) fn restarts(&self, rank: usize) -> u32 {
        self.parts.policy.faults.restarts(rank)
    }

    /// Whether a rank is paused or killed, for a driver that also runs ranks that were not woken.
    pub fn is_paused_or_killed(&self, rank: usize) -> bool {
        scheduling::is_paused_or_killed(&self.parts, rank)
    }

    /// Injects the faults that are due into a rank whose wait ended outside the fabric. False if
    /// one pauses or kills the rank, which is then woken later.
    pub fn may_run(&mut self, rank: usize) -> bool {
        scheduling::may_run(&mut self.parts, rank)
    }

    /// The next delay of one of a rank's threads, at or after `from` in the same round.
    pub fn next_switch(&self, rank: usize, from: SwitchPoint) -> Option<Cause> {
        self.parts.policy.faults.next_switch(rank, from)
    }

    /// A thread has reached a delay that [`Self::next_switch`] named.
    pub fn note_switch(&mut self, cause: Cause) {
        let time = self.clock(cause.rank as usize);
        self.parts.policy.faults.note_switch(cause, time);
    }

    /// How long a read of an empty queue takes, for a driver that lets its ranks poll in a loop.
    pub fn empty_poll_cost(&self) -> Time {
        self.parts.net.empty_poll_cost()
    }

    /// Counts a post that a real provider has accepted, so that a fault can follow it.
    pub fn count_real_post(&mut self, rank: usize, call: &'static str, place: Place) {
        scheduling::count_real_post(&mut self.parts, rank, call, place);
    }

    /// Adds a real provider's answer to the digest, and keeps the rank busy for `cost`.
    pub fn note_real_answer(&mut self, rank: usize, answer: u64, cost: Time, has_data: bool) {
        self.parts.ranks.spend(rank, cost);
        self.parts.ranks.add_to_digest(rank, answer);
        if has_data {
            self.parts.history.limiter.count_delivery();
        }
    }

    /// All ranks have met in a barrier. They wake together, at the latest of their clocks.
    pub fn synchronize(&mut self) {
        scheduling::synchronize(&mut self.parts);
    }

    /// The last rank to join a barrier need not wait, but a fault may make it late to leave. If
    /// this is false, the rank is woken later.
    pub fn may_leave_barrier(&mut self, rank: usize) -> bool {
        scheduling::may_leave_barrier(&mut self.parts, rank)
    }

    /// Counts the job's useful steps. Empty polls, missed peeks and `FI_EAGAIN` do not count.
    #[inline(always)]
    pub fn advances(&self) -> u64 {
        self.parts.ranks.advances()
    }

    /// Grows whenever data moves.
    pub fn deliveries(&self) -> u64 {
        self.parts.history.limiter.deliveries()
    }

    /// How many timers the ranks have started.
    #[inline(always)]
    pub(crate) fn timers(&self) -> u64 {
        self.parts.history.limiter.timers()
    }

    /// Counts a rank's sleep against the limit on timers.
    pub(crate) fn note_sleep(&mut self, rank: usize, until: Time, place: Place) {
        self.parts
            .history
            .limiter
            .note_sleep(&self.parts.ranks, rank, until, place);
    }

    /// Counts a call that the driver handles, such as a barrier, against the operation limit.
    pub(crate) fn count_call(&mut self, rank: usize, call: &'static str, place: Place) {
        self.parts
            .history
            .limiter
            .count_post(&self.parts.ranks, rank, call, place);
    }

    /// Whether the run has reached one of its [`Limits`], and must end as a hang.
    #[inline(always)]
    pub fn has_reached_limit(&self) -> bool {
        self.parts.history.limiter.reached().is_some()
    }

    /// How the provider crashed or hung a process, if it did. The run ends there.
    #[inline(always)]
    pub fn death(&self) -> Option<Death> {
        self.parts.history.fatality.as_ref().map(|it| it.death)
    }

    /// The address at which a rank's open region was registered.
    #[inline(always)]
    pub(crate) fn region_address(
        &self,
        rank: usize,
        id: RegionId,
        call: &'static str,
    ) -> Result<u64> {
        Ok(lookup::region(&self.parts, rank, id, call)?.address)
    }

    /// Some bytes of a rank's open region, as a post's buffer.
    #[inline(always)]
    pub(crate) fn buffer_in(
        &self,
        rank: usize,
        id: RegionId,
        (offset, len): (usize, usize),
        call: &'static str,
    ) -> Result<Segment> {
        let region = lookup::region(&self.parts, rank, id, call)?;
        Ok(Segment {
            address: region.address + offset as u64,
            len,
            region: region.is_registered.then(|| id.into()),
        })
    }

    /// Whether a region is open, or peers can still reach it because a rule dropped its close.
    pub(crate) fn is_region_reachable(&self, id: RegionId) -> bool {
        self.parts.regions.contains(id.into())
    }

    pub(crate) fn live_operations(&self) -> usize {
        self.parts.ledger.len()
    }

    /// The addresses of the buffers that live operations may still touch.
    pub(crate) fn addresses_in_use(&self) -> impl Iterator<Item = u64> {
        self.parts
            .ledger
            .buffers_in_use()
            .map(|buffer| buffer.address)
    }
}
