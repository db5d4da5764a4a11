//! Each rank's clock and digest, and which ranks are ready to run.

use muslin_models::random::{Serial, mix};
use muslin_models::rules::RuleId;

use crate::base::{Ep, Fifo, Place, Time, prefetch};

#[derive(Default)]
pub struct Ranks {
    ranks: Vec<Rank>,
    woken: Fifo<u32>,
    /// The time of the last event. No rank's clock is behind it.
    floor: Time,
    advances: u64,
    /// Where the program made the call that is being handled, unless that is a post.
    place: Place,
    /// A rank whose only news is its own missed peek, with `advances` and `floor` at that peek.
    missed_peek: Option<(usize, u64, Time)>,
}

#[derive(Default)]
pub struct Rank {
    pub host: u32,
    /// How many operations it has posted.
    pub operations: u64,
    /// A hash of all that it has been told, and when.
    pub digest: u64,
    pub has_ended: bool,
    /// Its endpoints with a lower number belong to processes that were killed and restarted.
    first_live_endpoint: u32,
    /// Whether anything has changed for it since it began to run.
    pub has_news: bool,
    /// The endpoint under which faults of the whole process are reported.
    pub first_endpoint: Option<Ep>,
    clock: Time,
    alarm: Option<Time>,
    /// How many objects it has opened or enabled, and addresses it has inserted.
    setup_steps: u32,
    is_woken: bool,
    is_running: bool,
    heap_corrupted_by: Option<RuleId>,
}

impl Rank {
    /// Whether the rank has restarted since it opened this endpoint.
    pub fn has_restarted_since(&self, ep: Ep) -> bool {
        ep.0 < self.first_live_endpoint
    }

    /// Grows with each post and each step of set-up, but not with reads or closes.
    pub fn work(&self) -> u64 {
        self.operations + u64::from(self.setup_steps)
    }
}

crate::base::read_by_key!(Ranks, ranks[usize] -> Rank);

impl Ranks {
    pub fn add(&mut self, host: usize) -> usize {
        self.ranks.push(Rank {
            host: host as u32,
            ..Rank::default()
        });
        self.ranks.len() - 1
    }

    pub fn set_host(&mut self, rank: usize, host: usize) {
        self.ranks[rank].host = host as u32;
    }

    pub fn reserve(&mut self, count: usize) {
        self.ranks.reserve_exact(count);
    }

    pub fn count(&self) -> usize {
        self.ranks.len()
    }

    #[inline]
    pub fn prefetch(&self, rank: usize) {
        prefetch(&self.ranks[rank]);
    }

    #[inline(always)]
    pub fn floor(&self) -> Time {
        self.floor
    }

    /// Moves every clock that is behind `time` up to it, and returns the new floor.
    #[inline(always)]
    pub fn raise_floor(&mut self, time: Time) -> Time {
        self.floor = self.floor.max(time);
        self.floor
    }

    #[inline(always)]
    pub fn clock(&self, rank: usize) -> Time {
        self.ranks[rank].clock.max(self.floor)
    }

    /// Keeps a rank busy for some time, and returns its new clock.
    #[inline(always)]
    pub fn spend(&mut self, rank: usize, time: Time) -> Time {
        let clock = &mut self.ranks[rank].clock;
        *clock = self.floor.max(*clock).saturating_add(time);
        *clock
    }

    /// Ends a barrier: all ranks wake together, at the latest of their clocks.
    pub fn synchronize(&mut self) {
        let latest = self
            .ranks
            .iter()
            .fold(self.floor, |latest, rank| latest.max(rank.clock));
        self.advances += 1;
        for rank in 0..self.ranks.len() {
            self.ranks[rank].clock = latest;
            self.wake(rank);
        }
    }

    /// Returns whether the alarm is earlier than the one that the rank has.
    #[inline]
    pub fn set_alarm(&mut self, rank: usize, time: Time) -> bool {
        let alarm = &mut self.ranks[rank].alarm;
        let is_earlier = alarm.is_none_or(|alarm| time < alarm);
        if is_earlier {
            *alarm = Some(time);
        }
        is_earlier
    }

    pub fn ring_alarm(&mut self, rank: usize, time: Time) {
        self.ranks[rank].alarm.take_if(|alarm| *alarm == time);
        self.wake(rank);
    }

    /// Notes that something changed for a rank, and queues it to run unless it is running.
    #[inline(always)]
    pub fn wake(&mut self, rank: usize) {
        let state = &mut self.ranks[rank];
        state.has_news = true;
        if !state.is_woken && !state.is_running {
            state.is_woken = true;
            self.woken.push_back(rank as u32);
        }
    }

    #[inline(always)]
    pub fn pop_woken(&mut self) -> Option<usize> {
        let rank = self.woken.pop_front()? as usize;
        self.ranks[rank].is_woken = false;
        Some(rank)
    }

    #[inline(always)]
    pub fn is_any_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    #[inline(always)]
    pub fn set_running(&mut self, rank: usize, is_running: bool) {
        let state = &mut self.ranks[rank];
        state.is_running = is_running;
        state.has_news &= !is_running;
    }

    /// Counts the job's useful steps. Empty polls, missed peeks and `FI_EAGAIN` do not count.
    #[inline(always)]
    pub fn advances(&self) -> u64 {
        self.advances
    }

    #[inline(always)]
    pub fn advance(&mut self, rank: usize) {
        self.advances += 1;
        self.ranks[rank].has_news = true;
    }

    pub fn count_setup_step(&mut self, rank: usize) {
        let steps = &mut self.ranks[rank].setup_steps;
        *steps = steps.wrapping_add(1);
    }

    /// The serial that a rank's next operation gets.
    #[inline(always)]
    pub fn next_serial(&self, rank: usize) -> Serial {
        Serial {
            rank: rank as u32,
            number: self.ranks[rank].operations,
        }
    }

    #[inline(always)]
    pub fn count_operation(&mut self, rank: usize) {
        self.ranks[rank].operations += 1;
    }

    /// A peek is about to get its `FI_ENOMSG` entry.
    pub fn miss_peek(&mut self, rank: usize) {
        self.missed_peek =
            (!self.ranks[rank].has_news).then_some((rank, self.advances, self.floor));
    }

    /// A rank has read a peek's `FI_ENOMSG`. The peek then counts as an empty poll: it gives back
    /// its serial, so that the number of peeks does not change what a seed produces.
    pub fn forget_peek(&mut self, rank: usize, serial: Serial) {
        let state = &mut self.ranks[rank];
        state.operations -= u64::from(state.operations == serial.number + 1);
        if self.missed_peek.take() == Some((rank, self.advances, self.floor)) {
            state.has_news = false;
        }
    }

    /// Adds to a rank's digest a value that it was told, with the time on its clock.
    #[inline(always)]
    pub fn add_to_digest(&mut self, rank: usize, value: u64) {
        let state = &mut self.ranks[rank];
        let told = value.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
        state.digest = mix(state.digest, told ^ state.clock.max(self.floor));
    }

    pub fn digest(&self) -> u64 {
        self.ranks
            .iter()
            .fold(0, |hash, rank| mix(hash, rank.digest))
    }

    #[inline]
    pub fn place(&self) -> Place {
        self.place
    }

    #[inline]
    pub fn set_place(&mut self, place: Place) {
        self.place = place;
    }

    pub fn note_endpoint(&mut self, rank: usize, ep: Ep) {
        self.ranks[rank].first_endpoint.get_or_insert(ep);
    }

    pub fn corrupt_heap(&mut self, rank: usize, rule: RuleId) {
        self.ranks[rank].heap_corrupted_by = Some(rule);
    }

    pub fn take_heap_corruption(&mut self, rank: usize) -> Option<RuleId> {
        self.ranks[rank].heap_corrupted_by.take()
    }

    pub fn end(&mut self, rank: usize) {
        self.ranks[rank].has_ended = true;
    }

    /// Starts a new process on a rank, when the job has opened this many endpoints.
    pub fn restart(&mut self, rank: usize, endpoints: usize) {
        let state = &mut self.ranks[rank];
        (state.has_ended, state.first_live_endpoint) = (false, endpoints as u32);
        state.heap_corrupted_by = None;
    }

    pub fn check(&self) {
        let mut queued: Vec<_> = self.woken.iter().map(|rank| *rank as usize).collect();
        queued.sort_unstable();
        let marked = (0..self.ranks.len()).filter(|rank| self.ranks[*rank].is_woken);
        assert_eq!(
            queued,
            marked.collect::<Vec<_>>(),
            "each woken rank is queued once"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(count: usize) -> Ranks {
        let mut ranks = Ranks::default();
        (0..count).for_each(|host| _ = ranks.add(host));
        ranks
    }

    #[test]
    fn ranks_run_once_each_in_the_order_of_waking() {
        let mut ranks = ranks(3);
        ranks.set_running(1, true);
        [2, 1, 0, 2].into_iter().for_each(|rank| ranks.wake(rank));
        ranks.check();
        assert!(ranks[1].has_news);
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| ranks.pop_woken())),
            [2, 0]
        );
    }

    #[test]
    fn a_barrier_ends_at_the_latest_clock() {
        let mut ranks = ranks(2);
        ranks.raise_floor(10);
        assert_eq!((ranks.spend(0, 5), ranks.clock(1)), (15, 10));
        ranks.synchronize();
        assert_eq!(ranks.clock(1), 15);
    }
}
