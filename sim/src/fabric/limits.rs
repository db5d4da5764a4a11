//! Ends a run that would go on for ever: one that resends, polls a remote word or ticks a timer.
//!
//! Posts and completions do not show that a job gets anywhere. *Deliveries* do: a message reaches a
//! receive, a write lands, an atomic changes memory, a fetch gives a new value, an event is read, or
//! the ranks meet in a barrier.

use std::time::Duration;

use muslin_models::units::Picos;
use muslin_text::counted;
use muslin_transport::{Awaited, Blame, Finding};
use rustc_hash::FxHashMap;

use super::random::mix;
use super::{Fabric, Memory, Place, Time};

const HOUR: Time = 3600 * 10_u64.pow(12);
const DEFAULT_OPERATIONS: u64 = 10_000_000;
const OPERATIONS_PER_RANK: u64 = 10_000;
/// The limit of operations is this many windows. Two windows in a row with no delivery end a run.
const WINDOWS: u64 = 200;
/// The limit of operations, divided by these, gives the timers that a run may start: with no
/// delivery, and in all. Either ends it only once `hang_after` has passed too.
const TIMERS_WITHOUT_DELIVERY: u64 = 500;
const TIMERS_IN_ALL: u64 = 100;
/// The same for timers with no delivery that are too short ever to add up to `hang_after`.
const FAST_TIMERS: u64 = 5;
/// A `hang_after` that the user chose spares only a rank that sleeps once or twice.
const FEWEST_TIMERS: u64 = 3;
/// How many of the last posts of a window show where the job loops.
const SAMPLED_POSTS: u64 = 256;
const TIMER: &str = "a timer";
const MOST_LOOPS: usize = 4;
/// A longer answer is data, and no word that a program polls.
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
enum Reached {
    Operations(u64),
    OperationsWithoutDelivery(u64),
    Timers(u64, Time),
    TimersWithoutDelivery(u64, Time),
}

/// A call that a rank makes over and over.
#[derive(Clone, Copy, PartialEq)]
struct Loop {
    rank: usize,
    call: &'static str,
    place: Place,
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
pub(super) struct Budget {
    limits: Limits,
    pub deliveries: u64,
    /// Posts that need no more than counting. `posts` already includes them.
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
    pub has_closed_region: bool,
    loops: Vec<(Loop, u64)>,
    reached: Option<Reached>,
}

impl Budget {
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
            self.end_window(window, now);
        }
    }

    fn end_window(&mut self, window: u64, now: Time) {
        let (_, start) = std::mem::replace(&mut self.window_start, (self.posts, now));
        // The others may be waiting for what this rank will do when it wakes, such as unlock.
        let is_looping = |rank: usize| self.loops.iter().any(|(it, _)| it.rank == rank);
        let has_sleeper = (self.sleeps.iter())
            .any(|(rank, it)| it.until > now && (it.from <= start || !is_looping(*rank)));
        let idle_posts = self.posts - self.posts_mark.count;
        if has_sleeper || self.deliveries != self.posts_mark.deliveries {
            self.posts_mark = self.mark(self.posts, now);
        } else if idle_posts >= 2 * window {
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

    fn note_sleep(&mut self, call: Loop, sleep: Sleep, ranks: usize) {
        // A rank may have several timers, and names each of them whenever it waits.
        let known = self.sleeps.entry(call.rank).or_default();
        if self.reached.is_some() || (known.until > sleep.from && sleep.until >= known.until) {
            return;
        }
        (*known, self.timers) = (sleep, self.timers + 1);
        let (most, now) = (self.most_operations(ranks), sleep.from);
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

impl<M: Memory> Fabric<M> {
    /// Replaces the default limits. It must come before the first post.
    pub fn set_limits(&mut self, limits: Limits) {
        self.budget.limits = limits;
    }

    /// Counts a post that was accepted, and is no peek. `call` gives its name and place.
    #[inline(always)]
    pub fn count_post(&mut self, rank: usize, call: impl FnOnce() -> (&'static str, Place)) {
        if let Some(left) = self.budget.countdown.checked_sub(1) {
            self.budget.countdown = left;
        } else {
            let ((call, place), now) = (call(), self.clock(rank));
            self.budget
                .sample_post(Loop { rank, call, place }, self.ranks.len(), now);
        }
    }

    /// A rank waits for a timer.
    pub fn note_sleep(&mut self, rank: usize, until: Time, place: Place) {
        let (call, from) = (TIMER, self.clock(rank));
        self.budget.note_sleep(
            Loop { rank, call, place },
            Sleep { from, until },
            self.ranks.len(),
        );
    }

    /// How many timers the ranks have started.
    pub(crate) fn timers(&self) -> u64 {
        self.budget.timers
    }

    /// How many deliveries there have been.
    pub fn deliveries(&self) -> u64 {
        self.budget.deliveries
    }

    /// Whether the run has reached one of its [`Limits`], and must end as a hang.
    #[inline]
    pub fn has_reached_limit(&self) -> bool {
        self.budget.reached.is_some()
    }

    /// Whether a wait is worth explaining once a limit is reached. Timers are not, and nor are the
    /// operations of a rank that keeps posting: they were only caught on their way.
    pub fn outlasts_loop(&self, rank: usize, awaited: Awaited) -> bool {
        let keeps_posting = self
            .budget
            .loops
            .iter()
            .any(|(it, _)| it.rank == rank && it.call != TIMER);
        let is_receive = |context| {
            let mut live = self.receives.iter().filter(|(_, it)| it.is_live);
            live.any(|(_, it)| {
                (it.origin.serial.rank as usize, it.origin.context) == (rank, Some(context))
            })
        };
        match awaited {
            Awaited::Time(_) => false,
            Awaited::Completion(_, context) => !keeps_posting || is_receive(context),
            _ => !keeps_posting,
        }
    }

    /// Which limit was reached, and the calls that the job was repeating.
    pub fn explain_limit(&self) -> Vec<Finding> {
        let Some(reached) = self.budget.reached else {
            return Vec::new();
        };
        let seconds = |time: Time| Picos(time / 10_u64.pow(9) * 10_u64.pow(9));
        let timers = |count| counted(count as usize, "timer", "timers");
        let why = match reached {
            Reached::Operations(most) => {
                format!("The job has posted more than its limit of {most} operations")
            }
            Reached::OperationsWithoutDelivery(count) => format!(
                "In the job's last {count} operations no message was received, no memory changed and no fetch gave a new value"
            ),
            Reached::Timers(count, time) => {
                format!(
                    "The job has started {} in {} of virtual time, and has not ended",
                    timers(count),
                    seconds(time)
                )
            }
            Reached::TimersWithoutDelivery(count, time) => format!(
                "Nothing was delivered in the last {} of virtual time, in which the job started {}",
                seconds(time),
                timers(count)
            ),
        };
        let mut loops = self.budget.loops.clone();
        loops.sort_by_key(|(call, count)| (std::cmp::Reverse(*count), call.rank));
        let mut findings: Vec<Finding> = Vec::new();
        for (Loop { rank, call, place }, _) in loops {
            let message = format!("Rank {rank} keeps starting {call}.");
            let finding = self.finding("livelock", None, Blame::Unspecified, message, rank, place);
            if findings.len() < MOST_LOOPS && findings.iter().all(|it| it.site != finding.site) {
                findings.push(finding);
            }
        }
        if let Some(first) = findings.first_mut() {
            first.message += &format!(" {why}.");
            first.advice = Some(match reached {
                Reached::TimersWithoutDelivery(..) => "If the job is only slow, raise its `hang_after`.",
                _ => "If the job is only long, raise `max_operations`, or --max-operations for exec.",
            }.into());
        }
        findings
    }
}
