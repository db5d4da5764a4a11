//! When a thread whose polls find nothing is parked, and for how long.
//!
//! A poller pays first and polls afterwards: after a park it may poll as often as that time would
//! have allowed. Once a wait has taken many polls, it gets fewer than it has paid for, so that a long
//! wait passes in few steps. All of it counts calls and virtual time, and none of it reads a clock.

use std::time::Duration;

use muslin_provider::protocol::Fid;

use crate::linux::kernel::Interest;
use crate::linux::units::{MICROSECOND, SECOND, Time};

/// The wall time that we reckon for a poll that the thread answers itself, and for a trap.
pub const POLL_EFFORT: Duration = Duration::from_nanos(25);
pub const TRAP_EFFORT: Duration = Duration::from_micros(6);

/// A wait gets all the polls that it has paid for until it has had this many, and this much effort.
const EXACT_POLLS: u64 = 2048;
const EXACT_EFFORT: Duration = Duration::from_millis(1);
/// An `alarm` is often a watchdog, and skipping ahead would set it off in a loop that is about to give
/// up by itself. So under an alarm a wait gets this much effort first, in parks of at most this length.
const ALARM_EFFORT: Duration = Duration::from_secs(1);
const ALARM_PAUSE: Time = 1000 * MICROSECOND;
/// After that, the effort between two parks.
const STEP_EFFORT: Duration = Duration::from_micros(25);
/// The polls that are free before a park, and those of a thread that is likely to wait anyway.
const FEWEST_POLLS: u64 = 8;
const WAITER_POLLS: u64 = 2;
/// How many calls in a row may fail before their caller is parked.
const FREE_FAILURES: u64 = 16;
/// The virtual time of an empty system call, and of a real provider's empty poll or a yield.
const SYSCALL_COST: Time = MICROSECOND / 4;
const TRAP_COST: Time = 4 * MICROSECOND;
/// How many turns in a row a thread gets for news that leads nowhere. A rule can make such news for
/// ever, and time would then move by one poll for each turn.
const FREE_TURNS: u32 = 1000;
/// The first park of a thread that polls until its completion comes. The completion ends it.
const WAITER_PAUSE: Time = 100 * MICROSECOND;

/// What a thread has looked at in vain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A model's queue or counter. The thread repeats an empty answer by itself.
    Queue(Fid),
    /// A model's call that failed.
    Failure,
    /// An object of a real provider.
    Real(Fid),
    Kernel,
    Yield,
    Clock,
}

/// One thread's run of calls that made no progress.
#[derive(Default)]
pub struct Backoff {
    /// How often it has looked at each source since it was last parked.
    looks: Vec<(Source, u64)>,
    /// The descriptors among those.
    pub interests: Vec<Interest>,
    polls: u64,
    effort: Duration,
    waited: Time,
    /// The length of the last park, if that ran to its end.
    credit: Time,
    turns: u32,
    /// Whether news, and not its deadline, ended the last park.
    had_news: Option<bool>,
    /// Whether the thread's last wait went on until news came. If not, it may poll only a few times.
    is_waiter: bool,
    /// Whether its process has set an `alarm`.
    pub has_alarm: bool,
}

impl Backoff {
    /// The thread has got somewhere.
    pub fn end(&mut self) {
        self.look_again();
        self.is_waiter = self.had_news.take().unwrap_or(self.is_waiter);
        (
            self.polls,
            self.effort,
            self.waited,
            self.credit,
            self.turns,
        ) = Default::default();
    }

    /// Something has changed for the thread, so each source deserves another look.
    pub fn look_again(&mut self) {
        self.looks.clear();
        self.interests.clear();
    }

    pub fn has_begun(&self) -> bool {
        self.polls > 0
    }

    /// Whether the thread's wait must not yet be skipped.
    pub fn is_unhurried(&self) -> bool {
        self.has_alarm && self.effort < ALARM_EFFORT
    }

    pub fn spend(&mut self, polls: u64, effort: Duration) {
        (self.polls, self.effort) = (self.polls + polls, self.effort + effort);
    }

    pub fn was_empty(&self, source: Source) -> bool {
        self.looks.iter().any(|(known, _)| *known == source)
    }

    /// Counts a poll of `source` that found nothing. Returns whether the thread is now to be parked.
    pub fn look(&mut self, source: Source, is_overdue: bool) -> bool {
        let place = self
            .looks
            .iter()
            .position(|(known, _)| *known == source)
            .unwrap_or_else(|| {
                self.looks.push((source, 0));
                self.looks.len() - 1
            });
        self.looks[place].1 += 1;
        // One poll of a real provider may make several empty system calls. It is better parked
        // after the poll, when it holds none of the provider's locks.
        let allowed = match source {
            Source::Queue(_) => return false,
            Source::Clock => 1,
            Source::Failure => FREE_FAILURES,
            Source::Real(_) | Source::Yield => (self.affordable(is_overdue) / 4)
                .min(self.credit / TRAP_COST)
                .max(2),
            Source::Kernel => (4 * self.affordable(is_overdue))
                .min(self.credit / SYSCALL_COST)
                .max(32),
        };
        self.looks[place].1 >= allowed
    }

    /// How many polls the launcher can spare before the next park. A job that is past its idle limit
    /// gets many, since a loop that counts its polls may yet end.
    fn affordable(&self, is_overdue: bool) -> u64 {
        let is_exact = self.polls < EXACT_POLLS || self.effort < EXACT_EFFORT;
        let budget = if is_exact || is_overdue || self.is_unhurried() {
            EXACT_EFFORT
        } else {
            STEP_EFFORT
        };
        let each =
            (self.effort.as_nanos() / u128::from(self.polls.max(1))).max(POLL_EFFORT.as_nanos());
        let each = if self.polls < EXACT_POLLS {
            each.min(500)
        } else {
            each
        };
        (budget.as_nanos() / each) as u64
    }

    /// How often the thread may repeat an empty answer by itself, if each poll takes `cost`.
    pub fn free_polls(&self, cost: Time, is_overdue: bool) -> u64 {
        let fewest = if self.is_waiter && self.credit == 0 {
            WAITER_POLLS
        } else {
            FEWEST_POLLS
        };
        (self.credit / cost.max(1))
            .min(self.affordable(is_overdue))
            .max(fewest)
    }

    /// Counts a turn that the thread's own news asks for. Returns whether it gets that turn.
    pub fn may_wake_again(&mut self) -> bool {
        self.turns = self.turns.saturating_add(1);
        self.turns <= FREE_TURNS
    }

    /// How long to park the thread: a share of its wait so far. The share bounds how late it notices
    /// anything that does not wake it, such as its own deadline.
    pub fn pause(&mut self, source: Source, is_overdue: bool) -> Time {
        self.looks.clear();
        let shortest = match source {
            Source::Queue(_) | Source::Failure if self.is_waiter => WAITER_PAUSE,
            _ => MICROSECOND,
        };
        let (share, longest) = match source {
            Source::Clock => (16, SECOND),
            _ if self.is_unhurried() => (4, ALARM_PAUSE),
            _ if is_overdue => (4, SECOND),
            _ => (4, (self.waited / 16).clamp(SECOND, 60 * SECOND)),
        };
        (self.waited / share).clamp(shortest, longest)
    }

    /// A park has ended after this long.
    pub fn resume(&mut self, elapsed: Time, has_news: bool) {
        self.waited += elapsed;
        (self.credit, self.had_news) = (if has_news { 0 } else { elapsed }, Some(has_news));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::units::NANOSECOND;

    /// The virtual time and the parks that so many polls take, if each costs 200 ns.
    fn poll(count: u64) -> (Time, u32) {
        let (mut backoff, mut parks) = (Backoff::default(), 0);
        loop {
            let polls = 1 + backoff.free_polls(200 * NANOSECOND, false);
            backoff.spend(polls, POLL_EFFORT * polls as u32);
            if backoff.polls >= count {
                return (backoff.waited, parks);
            }
            let pause = backoff.pause(Source::Queue(1), false);
            backoff.resume(pause, false);
            parks += 1;
        }
    }

    #[test]
    fn a_short_loop_pays_for_each_poll_and_a_long_one_takes_few_steps() {
        assert!((180..250).contains(&(poll(1000).0 / MICROSECOND)));
        assert!((3600..5000).contains(&(poll(20_000).0 / MICROSECOND)));
        let (time, parks) = poll(200_000);
        assert!(time > 600 * SECOND && parks < 250, "{time} in {parks}");
    }

    #[test]
    fn each_source_has_its_own_count() {
        let mut backoff = Backoff::default();
        assert!((1..100).all(|fid| !backoff.look(Source::Real(fid), false)));
        assert!(backoff.look(Source::Real(7), false));
    }
}
