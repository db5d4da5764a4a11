//! Ends a run that would go on for ever: one that resends, polls a remote word or ticks a timer.
//!
//! Posts and completions do not show that a job gets anywhere. *Deliveries* do: a message reaches a
//! receive, a write lands, an atomic changes memory, a fetch gives a new value, an event is read, or
//! the ranks meet in a barrier.

use std::time::Duration;

use muslin_models::random::mix;
use rustc_hash::FxHashMap;

use crate::base::{Place, Time};
use crate::ranks::Ranks;

const HOUR: Time = 3600 * 10_u64.pow(12);
const DEFAULT_OPERATIONS: u64 = 10_000_000;
const OPERATIONS_PER_RANK: u64 = 10_000;
/// The limit of operations is this many windows. Two windows in a row with no delivery end a run.
const WINDOWS: u64 = 200;
/// Each rank may fill its queues before anything is delivered, or post twice for each peer.
const QUEUED_PER_RANK: u64 = 4096;
/// The limit of operations, divided by these, gives the timers that a run may start: with no
/// delivery, and in all. Either ends it only once `hang_after` has passed too.
const TIMERS_WITHOUT_DELIVERY: u64 = 500;
const TIMERS_IN_ALL: u64 = 100;
/// The divisor for timers with no delivery that are too short ever to add up to `hang_after`.
const FAST_TIMERS: u64 = 5;
/// Under a `hang_after` that the user chose, this many timers with no delivery are enough.
const FEWEST_TIMERS: u64 = 3;
/// How many of the last posts of a window show where the job loops.
const SAMPLED_POSTS: u64 = 256;
pub const TIMER: &str = "a timer";
/// A longer answer to a read is taken for data, and not for a word that the program polls.
const LONGEST_POLLED: usize = 64;

/// When a run that still makes calls counts as hung.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// How many operations it may post. By default 10 million, and 10,000 for each rank.
    pub operations: Option<u64>,
    /// For how much virtual time its timers may tick with no delivery. By default an hour.
    pub hang_after: Option<Duration>,
}

#[derive(Clone, Copy)]
pub enum Reached {
    Operations(u64),
    OperationsWithoutDelivery(u64),
    Timers(u64, Time),
    TimersWithoutDelivery(u64, Time),
}

/// A call that a rank makes over and over.
#[derive(Clone, Copy, PartialEq)]
pub struct Loop {
    pub rank: usize,
    pub call: &'static str,
    pub place: Place,
}

#[derive(Clone, Copy, Default)]
struct Sleep {
    from: Time,
    until: Time,
}

/// The count of deliveries at some point, and how far another count had got then.
#[derive(Clone, Copy, Default)]
struct Mark {
    deliveries: u64,
    count: u64,
    time: Time,
}

#[derive(Default)]
pub struct Limiter {
    limits: Limits,
    deliveries: u64,
    /// How many more posts pass before the next is sampled. `posts` already includes them.
    countdown: u64,
    posts: u64,
    window_start: (u64, Time),
    /// The end of the last window that had a delivery.
    posts_mark: Mark,
    timers: u64,
    timers_mark: Mark,
    sleeps: FxHashMap<usize, Sleep>,
    /// A hash of the last answer that each rank fetched from each place, with its remote address.
    answers: FxHashMap<(usize, Place), u64>,
    /// Whether a region has been closed since the last registration.
    has_closed_region: bool,
    loops: Vec<(Loop, u64)>,
    reached: Option<Reached>,
}

impl Limiter {
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    #[inline(always)]
    pub fn reached(&self) -> Option<Reached> {
        self.reached
    }

    /// The calls that the job was repeating when it reached its limit, with how often it made each.
    pub fn loops(&self) -> &[(Loop, u64)] {
        &self.loops
    }

    pub fn deliveries(&self) -> u64 {
        self.deliveries
    }

    #[inline(always)]
    pub fn timers(&self) -> u64 {
        self.timers
    }

    #[inline(always)]
    pub fn count_delivery(&mut self) {
        self.deliveries += 1;
    }

    #[inline(always)]
    pub fn count_post(&mut self, ranks: &Ranks, rank: usize, call: &'static str, place: Place) {
        match self.countdown.checked_sub(1) {
            Some(left) => self.countdown = left,
            None => self.sample_post(Loop { rank, call, place }, ranks.count(), ranks.clock(rank)),
        }
    }

    pub fn note_closed_region(&mut self) {
        self.has_closed_region = true;
    }

    /// Registering and closing by turns can go on for ever, as posting can.
    pub fn count_registration(&mut self, ranks: &Ranks, rank: usize, call: &'static str) {
        if std::mem::take(&mut self.has_closed_region) {
            self.count_post(ranks, rank, call, ranks.place());
        }
    }

    /// A read or fetch is a delivery only if it gives something new.
    pub fn note_answer(&mut self, rank: usize, place: Place, address: u64, answer: &[u8]) {
        let hash = || {
            answer
                .iter()
                .fold(address, |hash, byte| mix(hash, (*byte).into()))
        };
        let is_new = answer.len() > LONGEST_POLLED
            || self.answers.insert((rank, place), hash()) != Some(hash());
        self.deliveries += u64::from(is_new);
    }

    fn most_operations(&self, ranks: usize) -> u64 {
        (self.limits.operations).unwrap_or(DEFAULT_OPERATIONS + OPERATIONS_PER_RANK * ranks as u64)
    }

    fn tally(&mut self, call: Loop) {
        match self.loops.iter_mut().find(|(known, _)| *known == call) {
            Some((_, count)) => *count += 1,
            None => self.loops.push((call, 1)),
        }
    }

    #[cold]
    fn sample_post(&mut self, call: Loop, ranks: usize, now: Time) {
        if self.reached.is_some() {
            return;
        }
        let most = self.most_operations(ranks);
        let window = (most / WINDOWS).max(SAMPLED_POSTS);
        let end = self.window_start.0.saturating_add(window).min(most);
        self.posts += 1;
        self.countdown = end.saturating_sub(self.posts).saturating_sub(SAMPLED_POSTS);
        if self.countdown > 0 {
            self.posts += self.countdown;
            return self.loops.clear();
        }
        self.tally(call);
        if self.posts > most {
            self.reached = Some(Reached::Operations(most));
        } else if self.posts >= self.window_start.0.saturating_add(window) {
            self.end_window(window, ranks as u64, now);
        }
    }

    fn end_window(&mut self, window: u64, ranks: u64, now: Time) {
        let (_, start) = std::mem::replace(&mut self.window_start, (self.posts, now));
        // The looping ranks may be waiting for what a sleeping rank will do, such as release a lock.
        let is_looping = |rank: usize| self.loops.iter().any(|(it, _)| it.rank == rank);
        let has_sleeper = (self.sleeps.iter())
            .any(|(rank, it)| it.until > now && (it.from <= start || !is_looping(*rank)));
        let idle_posts = self.posts - self.posts_mark.count;
        let queued = match self.limits.operations {
            Some(_) => 0,
            None => ranks * QUEUED_PER_RANK.max(2 * ranks),
        };
        if has_sleeper || self.deliveries != self.posts_mark.deliveries {
            self.posts_mark = self.mark(self.posts, now);
        } else if idle_posts >= queued.max(2 * window) {
            self.reached = Some(Reached::OperationsWithoutDelivery(idle_posts));
        }
    }

    fn mark(&self, count: u64, time: Time) -> Mark {
        Mark {
            deliveries: self.deliveries,
            count,
            time,
        }
    }

    pub fn note_sleep(&mut self, ranks: &Ranks, rank: usize, until: Time, place: Place) {
        let (call, sleep) = (
            Loop {
                rank,
                call: TIMER,
                place,
            },
            Sleep {
                from: ranks.clock(rank),
                until,
            },
        );
        // A rank may have several timers, and names each of them whenever it waits.
        let known = self.sleeps.entry(call.rank).or_default();
        if self.reached.is_some() || (known.until > sleep.from && sleep.until >= known.until) {
            return;
        }
        (*known, self.timers) = (sleep, self.timers + 1);
        let (most, now) = (self.most_operations(ranks.count()), sleep.from);
        if self.deliveries != self.timers_mark.deliveries {
            self.timers_mark = self.mark(self.timers, now);
        }
        let idle_timers = self.timers - self.timers_mark.count;
        let idle_time = now.saturating_sub(self.timers_mark.time);
        let (fewest, patience) = match self.limits.hang_after {
            Some(limit) => (
                FEWEST_TIMERS,
                Time::try_from(limit.as_nanos() * 1000).unwrap_or(Time::MAX),
            ),
            None => (most / TIMERS_WITHOUT_DELIVERY, HOUR),
        };
        if idle_timers >= fewest && idle_time >= patience {
            self.reached = Some(Reached::TimersWithoutDelivery(idle_timers, idle_time));
        } else if idle_timers >= most / FAST_TIMERS
            || (self.timers >= most / TIMERS_IN_ALL && now >= patience.max(HOUR))
        {
            self.reached = Some(Reached::Timers(self.timers, now));
        } else {
            return;
        }
        self.loops = vec![(call, 1)];
    }
}
