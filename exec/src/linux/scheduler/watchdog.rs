//! Deciding that a job will get no further.
//!
//! A job in which every thread waits for good needs no watchdog. One that sleeps or polls may yet go
//! on by itself, so it is run on: through its idle limit in virtual time, and then through millions
//! of polls, in case its loop counts them.

use std::time::{Duration, Instant};

use crate::Launch;
use crate::linux::units::{Time, from_nanoseconds};

/// How often the job's CPU time is compared with what its polls account for.
const WINDOW: Duration = Duration::from_millis(20);
/// A job only polls if it takes at most this many times the effort that we reckon for its polls.
const MOST_EXCESS: u32 = 4;
/// Past the idle limit, a job that only polls gets this fraction of `--hang-after`.
const QUICK_SHARE: u32 = 32;
/// A larger job than this may wait for longer, in proportion: each of its processes polls.
const USUAL_PROCESSES: u32 = 16;
/// A job that takes more CPU time than this for each poll is computing.
const MAX_POLL_CPU_TIME: Duration = Duration::from_micros(500);

/// Since the job last advanced.
#[derive(Default)]
struct Stall {
    /// The virtual time that has passed in waits that the program asked for.
    slept: Time,
    /// CPU time spent waiting, and the effort of pure polling past the idle limit.
    waited: Duration,
    polled: Duration,
    /// The wall time that the waiting took, which is more on a busy machine.
    lasted: Duration,
    /// When the present window began, and the job's CPU time then.
    window: Option<(Instant, Option<Duration>)>,
    /// In this window.
    polls: u64,
    effort: Duration,
    has_polled_queue: bool,
}

pub struct Watchdog {
    hang_after: Duration,
    idle_limit: Time,
    started: Instant,
    pub advances: u64,
    advanced_at: Time,
    /// The count of advances when wall time was last checked, and when that count was new.
    checked: (u64, Instant),
    stall: Stall,
}

impl Watchdog {
    pub fn new(launch: &Launch) -> Self {
        let started = Instant::now();
        Self {
            hang_after: launch.hang_after,
            idle_limit: from_nanoseconds(launch.idle_limit.as_nanos()),
            started,
            advances: 0,
            advanced_at: 0,
            checked: (0, started),
            stall: Stall::default(),
        }
    }

    pub fn note_progress(&mut self, now: Time) {
        (self.advances, self.advanced_at, self.stall) = (self.advances + 1, now, Stall::default());
    }

    /// Counts looks that found nothing. Reading the clock is not `is_poll`: it may be part of work.
    pub fn spend(&mut self, polls: u64, effort: Duration, is_poll: bool) {
        let stall = &mut self.stall;
        (stall.polls, stall.effort) = (stall.polls + polls, stall.effort + effort);
        stall.has_polled_queue |= is_poll;
    }

    pub fn is_overdue(&self, time: Time) -> bool {
        time.saturating_sub(self.advanced_at) > self.idle_limit
    }

    /// Counts time that passes in the program's own waits. Returns whether it is too much.
    pub fn oversleeps(&mut self, length: Time) -> bool {
        self.stall.slept = self.stall.slept.saturating_add(length);
        self.stall.slept > self.idle_limit
    }

    /// `Some` if the job has waited in vain for long enough, and then whether it is also past its
    /// idle limit. If not, a long sleep may yet end the wait. `usage` gives the job's CPU time and the
    /// number of its processes.
    pub fn is_hung(
        &mut self,
        now: Time,
        usage: impl FnOnce() -> (Duration, usize),
    ) -> Option<bool> {
        let (is_overdue, stall, wall) = (self.is_overdue(now), &mut self.stall, Instant::now());
        let (began, cpu_before) = *stall.window.get_or_insert((wall, None));
        if wall - began < WINDOW {
            return None;
        }
        let (cpu, processes) = usage();
        let patience = self
            .hang_after
            .saturating_mul((processes as u32).div_ceil(USUAL_PROCESSES).max(1));
        let used = cpu_before.map_or(Duration::ZERO, |before| cpu.saturating_sub(before));
        let polls = u32::try_from(std::mem::take(&mut stall.polls)).unwrap_or(u32::MAX);
        let (effort, has_polled_queue) = (
            std::mem::take(&mut stall.effort),
            std::mem::take(&mut stall.has_polled_queue),
        );
        stall.window = Some((wall, Some(cpu)));
        if used > MAX_POLL_CPU_TIME * polls {
            (stall.waited, stall.polled, stall.lasted) = Default::default();
            return None;
        }
        stall.waited += used;
        stall.lasted += wall - began;
        if is_overdue && has_polled_queue && used <= effort * MOST_EXCESS {
            stall.polled += effort.min(used * MOST_EXCESS);
        }
        (stall.polled >= self.hang_after / QUICK_SHARE || stall.waited >= patience)
            .then_some(is_overdue)
    }

    /// The wall time since the start, and since the job last advanced.
    pub fn wall_times(&mut self) -> (Duration, Duration) {
        let now = Instant::now();
        if self.checked.0 != self.advances {
            self.checked = (self.advances, now);
        }
        (now - self.started, now - self.checked.1)
    }

    /// Leaves out wall time that the user spent in a debugger.
    pub fn excuse(&mut self, length: Duration) {
        (self.started, self.checked.1) = (self.started + length, Instant::now());
        self.stall = Stall {
            slept: self.stall.slept,
            ..Stall::default()
        };
    }

    /// Whether a job that is ended from outside was on its way to being called hung.
    pub fn seems_hung(&self) -> bool {
        let enough =
            (self.started.elapsed() / 2).clamp(Duration::from_millis(300), Duration::from_secs(2));
        self.stall.lasted >= enough
    }
}
