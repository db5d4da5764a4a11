//! Back-off: when a thread whose calls make no progress is parked, and for how long.
//!
//! All of it counts calls and virtual time, and none of it reads a clock.

use muslin_provider::protocol::Fid;
use muslin_sim::fabric::Time;

pub const NANOSECOND: Time = 1000;
pub const MICROSECOND: Time = 1000 * NANOSECOND;
pub const MILLISECOND: Time = 1000 * MICROSECOND;
pub const SECOND: Time = 1000 * MILLISECOND;

/// How many more times a queue may be found empty, for free, before its reader is parked.
const FREE_POLLS: u64 = 8;
/// After this long a wait, the number of free polls keeps doubling, so that a loop that gives up
/// after millions of polls ends soon.
const LONG_WAIT: Time = 10 * SECOND;
const MAX_FREE_POLLS: u64 = 1 << 16;
/// How many calls in a row may fail before their caller is parked.
const FREE_FAILURES: u32 = 16;
/// How many blocking reads in a row may time out before they count as failures. That hurries a loop
/// of them along, which would otherwise take a round trip for each millisecond.
const FREE_TIMEOUTS: u32 = 1000;
/// How many turns in a row a thread gets for news that leads nowhere. A rule can make such news for
/// ever, and time would then move by one poll for each turn.
const FREE_TURNS: u32 = 1000;
const MAX_PAUSE: Time = SECOND;

/// One thread's run of calls that made no progress.
#[derive(Default)]
pub struct Backoff {
    /// The queues that were found empty since the thread was last parked.
    empty: Vec<Fid>,
    failures: u32,
    timeouts: u32,
    turns: u32,
    began: Option<Time>,
    /// Short sleeps since it began, or since the thread was last parked.
    slept: Time,
    has_slept: bool,
    long_parks: u32,
    /// Long sleeps that followed an empty poll.
    sleeps: u32,
}

impl Backoff {
    pub fn end(&mut self) {
        (self.has_slept, self.sleeps, self.timeouts, self.turns) = (false, 0, 0, 0);
        self.empty.clear();
        (self.failures, self.began, self.slept, self.long_parks) = (0, None, 0, 0);
    }

    /// Something has changed for the thread, so each of its queues deserves another look.
    pub fn look_again(&mut self) {
        self.empty.clear();
    }

    /// Notes short sleeps. Their length counts only if they were taken while waiting.
    pub fn add_sleep(&mut self, length: Time) {
        self.has_slept |= length > 0;
        if self.began.is_some() {
            self.slept = self.slept.saturating_add(length);
        }
    }

    /// Notes a short sleep that parks the thread, and resets the counts that lead to a park.
    pub fn nap(&mut self, now: Time) {
        self.begin(now);
        self.empty.clear();
        (self.failures, self.slept, self.has_slept) = (0, 0, false);
    }

    /// Notes a long sleep.
    pub fn sleep(&mut self) {
        let has_tried = !self.empty.is_empty() || self.failures > 0;
        self.sleeps = if has_tried {
            self.sleeps.saturating_add(1)
        } else {
            0
        };
        self.empty.clear();
        self.failures = 0;
    }

    /// How many long sleeps in a row have followed a call that got nowhere.
    pub fn sleeps(&self) -> u32 {
        self.sleeps
    }

    pub fn slept(&self) -> Time {
        self.slept
    }

    pub fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    pub fn has_slept(&self) -> bool {
        self.has_slept
    }

    pub fn begin(&mut self, now: Time) {
        self.began.get_or_insert(now);
    }

    pub fn found_empty(&mut self, fid: Fid, now: Time) {
        self.begin(now);
        if !self.was_empty(fid) {
            self.empty.push(fid);
        }
    }

    pub fn was_empty(&self, fid: Fid) -> bool {
        self.empty.contains(&fid)
    }

    /// Counts a turn that the thread's own news asks for. Returns whether it gets that turn.
    pub fn may_wake_again(&mut self) -> bool {
        self.turns = self.turns.saturating_add(1);
        self.turns <= FREE_TURNS
    }

    /// Notes a call that failed. Returns whether there have been too many.
    pub fn failed(&mut self, now: Time) -> bool {
        self.begin(now);
        self.failures += 1;
        self.failures >= FREE_FAILURES
    }

    /// Notes a blocking read that timed out. Returns whether to reply at once, without backing off.
    pub fn timed_out(&mut self) -> bool {
        self.timeouts = self.timeouts.saturating_add(1);
        self.timeouts <= FREE_TIMEOUTS && self.slept == 0
    }

    pub fn free_polls(&self) -> u64 {
        MAX_FREE_POLLS.min(FREE_POLLS << self.long_parks.min(16))
    }

    /// How long to park the thread: as long as it slept, or else a share of its wait so far.
    pub fn pause(&mut self, now: Time, shortest: Time, share: u64) -> Time {
        let waited = now.saturating_sub(*self.began.get_or_insert(now));
        let slept = std::mem::take(&mut self.slept);
        self.long_parks = if waited > LONG_WAIT && slept == 0 {
            self.long_parks.saturating_add(1)
        } else {
            0
        };
        self.empty.clear();
        (self.failures, self.has_slept) = (0, false);
        if slept > 0 {
            slept.max(shortest)
        } else {
            (waited / share).clamp(shortest, MAX_PAUSE)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_second_look_at_one_queue_parks() {
        let mut backoff = Backoff::default();
        (1..100).for_each(|fid| backoff.found_empty(fid, 0));
        assert!(backoff.was_empty(7) && !backoff.was_empty(100));
    }

    #[test]
    fn a_sleep_counts_only_inside_a_wait() {
        let mut backoff = Backoff::default();
        backoff.add_sleep(MILLISECOND);
        backoff.found_empty(1, 0);
        assert_eq!(backoff.pause(0, MICROSECOND, 4), MICROSECOND);
        backoff.add_sleep(MILLISECOND);
        assert_eq!(backoff.pause(0, MICROSECOND, 4), MILLISECOND);
        assert_eq!(
            backoff.pause(40 * MICROSECOND, MICROSECOND, 4),
            10 * MICROSECOND
        );
    }
}
