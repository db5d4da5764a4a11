//! The only part of the launcher that uses wall time. It ends a job that makes no progress, and
//! stops waiting for a thread that never blocks.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use muslin_provider::protocol::{Reply, Request};

use super::caller::{Resume, State};
use super::job::{End, Flow, Job};
use super::os::Pid;
use super::spin::is_spinning;
use super::task::{Exemption, Task, ThreadState};
use super::threads::name_of;

const TICK: Duration = Duration::from_millis(100);
/// How long the rest of a job may wait without progress once one of its programs has failed.
const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// A thread that takes more CPU time than this for each poll is computing, not waiting.
const MAX_POLL_CPU_TIME: Duration = Duration::from_micros(500);
/// A sleep that has lasted this long is deliberate, and no hang.
const DELIBERATE_SLEEP: Duration = Duration::from_millis(1500);
/// How long a thread that the launcher cannot park may hold time still by sleeping again and again.
const LONGEST_DOZE: Duration = Duration::from_secs(2);
/// How long a thread may compute, while others wait, before time moves without it.
const LONGEST_COMPUTATION: Duration = Duration::from_secs(30);
/// How long a thread is busy before the first test of whether it spins.
const FIRST_SPIN_TEST: Duration = Duration::from_millis(200);

pub struct Watchdog {
    started: Instant,
    last_tick: Instant,
    /// For how long the job has been waiting without progress.
    pub stalled: Duration,
    /// For how long it has neither advanced nor computed. Unlike `stalled`, this counts long sleeps.
    pub at_rest: Duration,
    /// For how long it has not advanced, whatever it did instead.
    idle: Duration,
    /// How many times it has advanced, and that count at the last tick.
    pub advances: u64,
    advances_seen: u64,
    /// What polling loops have asked to sleep since the last tick.
    slept: Duration,
    /// Each thread's CPU time and polls at the last tick.
    usage: BTreeMap<Pid, (Duration, u64)>,
    next_spin_test: Instant,
}

impl Watchdog {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            started: now,
            last_tick: now,
            stalled: Duration::ZERO,
            at_rest: Duration::ZERO,
            idle: Duration::ZERO,
            advances: 0,
            advances_seen: 0,
            slept: Duration::ZERO,
            usage: BTreeMap::new(),
            next_spin_test: now,
        }
    }

    pub fn note_sleep(&mut self, length: Duration) {
        self.slept = self.slept.saturating_add(length);
    }

    pub fn note_progress(&mut self) {
        self.advances += 1;
    }

    /// Counts one tick of wall time. Returns whether the job has advanced or computed in it.
    fn count(&mut self, elapsed: Duration, is_computing: bool) -> bool {
        let has_advanced =
            std::mem::replace(&mut self.advances_seen, self.advances) != self.advances;
        let is_active = has_advanced || is_computing;
        self.idle = if has_advanced {
            Duration::ZERO
        } else {
            self.idle + elapsed
        };
        self.at_rest = if is_active {
            Duration::ZERO
        } else {
            self.at_rest + elapsed
        };
        is_active
    }
}

impl Job<'_> {
    pub fn check_progress(&mut self, now: Instant) -> Flow {
        let elapsed = now - self.watchdog.last_tick;
        if elapsed < TICK {
            return Ok(());
        }
        self.watchdog.last_tick = now;
        if self
            .launch
            .timeout
            .is_some_and(|timeout| now - self.watchdog.started > timeout)
        {
            return Err(End::TimedOut);
        }
        self.recheck_skipped_threads();
        // Nothing else would accept a connection from an exempt thread, or from outside the job.
        self.accept_callers()?;
        self.release_nappers(now);
        let slept = std::mem::take(&mut self.watchdog.slept);
        let is_computing = self.is_computing();
        let pause = self.deliberate_pause(now);
        // The launcher itself may have been stopped.
        let elapsed = elapsed.min(10 * TICK);
        let is_active = self.watchdog.count(elapsed, is_computing);
        let is_debugged = self
            .threads
            .tasks
            .values()
            .any(|task| task.activity == ThreadState::Debugged);
        if is_debugged {
            (self.watchdog.idle, self.watchdog.at_rest) = Default::default();
        }
        if self.watchdog.idle > self.launch.idle_limit {
            return Err(End::Idle);
        }
        let has_failed = self.programs.failures().next().is_some();
        let awaits_input =
            !is_active && !has_failed && self.programs.stdin.reader(&self.threads).is_some();
        if awaits_input {
            self.watchdog.at_rest = Duration::ZERO;
        }
        if is_active || awaits_input || pause == Some(0) {
            self.watchdog.stalled = Duration::ZERO;
            return Ok(());
        }
        // Only the second sleep between polls shows that they are a loop.
        if pause == Some(1) {
            return Ok(());
        }
        // A busy machine stretches short sleeps.
        let most = if slept.is_zero() {
            elapsed
        } else {
            slept.saturating_mul(3)
        };
        self.watchdog.stalled += elapsed.min(most);
        let limit = if has_failed {
            AFTER_FAILURE.min(self.launch.hang_after)
        } else if self.sleepers.has_loop() {
            // The second half is for the loop to run in virtual time alone.
            self.launch.hang_after.saturating_mul(2)
        } else {
            self.launch.hang_after
        };
        if self.watchdog.stalled >= limit {
            Err(End::Hung)
        } else {
            Ok(())
        }
    }

    /// Whether a job that is ended from outside was on its way to being called hung.
    pub fn seems_hung(&self) -> bool {
        let enough = AFTER_FAILURE
            .min(self.watchdog.started.elapsed() / 2)
            .max(3 * TICK);
        let is_asleep =
            |task: &Task| task.is_main && !task.is_held && task.activity == ThreadState::Sleeping;
        let is_polling = |thread: Pid| {
            self.callers
                .iter()
                .any(|it| it.thread == thread && it.backoff.has_begun())
        };
        let mut tasks = self.threads.tasks.iter();
        self.watchdog.stalled >= enough
            && !tasks.any(|(thread, task)| is_asleep(task) && !is_polling(*thread))
    }

    /// Rechecks the threads that a scan skips: a held one may have been killed, and an exempt one
    /// may have stopped spinning.
    fn recheck_skipped_threads(&mut self) {
        for (&thread, task) in &mut self.threads.tasks {
            task.is_held &= !task.is_held || task.is_alive();
            if task.exemption == Some(Exemption::Spins) && !is_spinning(thread, task) {
                task.exemption = None;
            }
        }
    }

    /// An MPI job that has fallen back to another transport spins there, and may wait for a rank
    /// that is parked in a sleep. With no endpoint open, releasing that rank cannot change the run.
    fn release_nappers(&mut self, now: Instant) {
        let is_long_busy = |task: &Task| {
            task.busy_since
                .is_some_and(|since| now.saturating_duration_since(since) > LONGEST_DOZE)
        };
        if self.service.has_opened_endpoint() || !self.threads.tasks.values().any(is_long_busy) {
            return;
        }
        for index in 0..self.callers.len() {
            let caller = &self.callers[index];
            let is_napping = match &caller.state {
                State::Asking(Request::Nap { .. }) => true,
                State::Asking(Request::Idle) => caller.backoff.has_slept(),
                State::Parked(park) => {
                    park.is_napping
                        && matches!(park.resume, Resume::Reply(Reply::Done) | Resume::Wake)
                }
                _ => false,
            };
            if is_napping {
                self.reply(index, &Reply::Done, 0);
            }
        }
    }

    /// Whether a thread has done work other than polling since the last tick.
    fn is_computing(&mut self) -> bool {
        let mut is_computing = false;
        let before = std::mem::take(&mut self.watchdog.usage);
        for (&thread, task) in &self.threads.tasks {
            let caller = self.callers.iter().find(|caller| caller.thread == thread);
            let polls = caller.map_or(0, |caller| {
                caller
                    .mailbox
                    .polls
                    .load(Relaxed)
                    .wrapping_add(caller.requests.into())
            });
            let time = task.usage().time;
            let (old_time, old_polls) = before.get(&thread).copied().unwrap_or_default();
            let calls = u32::try_from(polls.wrapping_sub(old_polls)).unwrap_or(u32::MAX);
            let is_working =
                time.saturating_sub(old_time) > MAX_POLL_CPU_TIME * calls.saturating_add(8);
            is_computing |= is_working && task.exemption != Some(Exemption::Spins);
            self.watchdog.usage.insert(thread, (time, polls));
        }
        is_computing
    }

    /// Whether a main thread is in one long sleep, or any thread is in a debugger; and if so, how
    /// many times in a row it has found a queue empty and then slept.
    fn deliberate_pause(&self, now: Instant) -> Option<u32> {
        let rounds = |(&thread, task): (&Pid, &Task)| {
            let caller = self.callers.iter().find(|caller| caller.thread == thread);
            let sleeper = caller.filter(|_| task.activity == ThreadState::Sleeping);
            sleeper.map_or(0, |caller| caller.backoff.sleeps())
        };
        self.threads
            .tasks
            .iter()
            .filter(|(_, task)| !task.is_held)
            .filter(|(_, task)| match task.activity {
                ThreadState::Sleeping => {
                    task.is_main
                        && now.saturating_duration_since(task.resting_since)
                            > DELIBERATE_SLEEP.min(self.launch.hang_after / 2)
                }
                activity => activity == ThreadState::Debugged,
            })
            .map(rounds)
            .min()
    }

    /// Ends the job at once if every thread is in a blocking call of libfabric with no timeout, or
    /// waits for a child.
    pub fn check_deadlock(&self) -> Flow {
        let is_blocked = |state: &State| matches!(state, State::Parked(park) if matches!(park.resume, Resume::Wait(_)));
        let is_stuck = !self.callers.is_empty()
            && self.callers.iter().all(|caller| is_blocked(&caller.state))
            && self.threads.tasks.values().all(|task| {
                task.is_held && task.is_alive()
                    || matches!(
                        task.activity,
                        ThreadState::Blocked(libc::SYS_wait4 | libc::SYS_waitid)
                    ) && !task.is_held
            });
        if is_stuck { Err(End::Hung) } else { Ok(()) }
    }

    /// Exempts threads that would otherwise hold virtual time still for ever.
    pub fn exempt_endless_threads(&mut self) {
        let now = Instant::now();
        let is_anyone_waiting = self
            .callers
            .iter()
            .any(|caller| !matches!(caller.state, State::Away))
            || self.service.has_events();
        let may_test = now >= self.watchdog.next_spin_test;
        for (&thread, task) in self
            .threads
            .tasks
            .iter_mut()
            .filter(|(_, task)| task.is_busy())
        {
            let busy = now.saturating_duration_since(task.busy_since.unwrap_or(now));
            let is_suspect = task.activity == ThreadState::Working
                && (task.has_spun || may_test && busy > FIRST_SPIN_TEST);
            if is_suspect {
                self.watchdog.next_spin_test =
                    now + (busy / 2).clamp(FIRST_SPIN_TEST, 5 * FIRST_SPIN_TEST);
            }
            // A loop that polls and yields can look the same at every stop.
            let caller = self.callers.iter().find(|caller| caller.thread == thread);
            let polls = || caller.map(|caller| caller.mailbox.polls.load(Relaxed));
            let polls_before = polls();
            let (exemption, why) =
                if is_suspect && is_spinning(thread, task) && polls() == polls_before {
                    task.has_spun = true;
                    (Exemption::Spins, "spins without calling libfabric")
                } else if !is_anyone_waiting || task.activity == ThreadState::Debugged {
                    continue;
                } else if task.activity == ThreadState::Sleeping
                    && !task.is_caller
                    && task
                        .dozing_since
                        .is_some_and(|since| now.saturating_duration_since(since) > LONGEST_DOZE)
                {
                    (
                        Exemption::Sleeps,
                        "keeps sleeping without calling libfabric",
                    )
                } else if task.activity == ThreadState::Working
                    && busy > LONGEST_COMPUTATION.max(self.launch.hang_after)
                {
                    (
                        Exemption::Computes,
                        "ran for very long without calling libfabric",
                    )
                } else {
                    continue;
                };
            task.exemption = Some(exemption);

            self.notes.unreplayable(format!(
                "a thread of `{}` {why}, so virtual time moved without it",
                name_of(task.process)
            ));
        }
    }
}
