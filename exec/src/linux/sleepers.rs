//! Threads that sleep again and again while no data moves.
//!
//! Such a loop may end by itself after some minutes, or never. So its sleeps stop taking real time,
//! and it gets as far as the idle limit in virtual time.

use std::collections::BTreeMap;
use std::time::Duration;

use muslin_provider::protocol::{Reply, Request};
use muslin_sim::fabric::Time;

use super::caller::{Resume, State};
use super::job::{End, Flow, Job};
use super::os::Pid;
use super::streak::NANOSECOND;

/// One thread's long sleeps since the job last advanced.
#[derive(Clone, Copy, Default)]
pub struct Sleeps {
    pub count: usize,
    pub total: Duration,
}

#[derive(Default)]
pub struct Sleepers {
    /// The length of the sleep that each parked thread is in.
    current: BTreeMap<Pid, Duration>,
    finished: BTreeMap<Pid, Sleeps>,
    advanced_at: Time,
}

impl Sleepers {
    pub fn note_progress(&mut self, now: Time) {
        self.finished.clear();
        self.advanced_at = now;
    }

    pub fn of(&self, thread: Pid) -> Sleeps {
        self.finished.get(&thread).copied().unwrap_or_default()
    }

    /// Whether some thread has slept more than once since the job last advanced.
    pub fn has_loop(&self) -> bool {
        self.finished.values().any(|sleeps| sleeps.count > 1)
    }
}

impl Job<'_> {
    /// Notes the start or the end of a long sleep of a caller that is about to be served.
    pub fn account_for_sleep(&mut self, index: usize) -> Flow {
        let (caller, sleepers) = (&mut self.callers[index], &mut self.sleepers);
        match &mut caller.state {
            State::Asking(Request::Sleep { nanoseconds }) => {
                sleepers
                    .current
                    .insert(caller.thread, Duration::from_nanos(*nanoseconds));
            }
            State::Parked(park) => {
                let Some(length) = sleepers.current.remove(&caller.thread) else {
                    return Ok(());
                };
                let sleeps = sleepers.finished.entry(caller.thread).or_default();
                (sleeps.count, sleeps.total) =
                    (sleeps.count + 1, sleeps.total.saturating_add(length));
                let idle = self
                    .service
                    .clock(None)
                    .saturating_sub(sleepers.advanced_at);
                if sleeps.total.min(Duration::from_nanos(idle / NANOSECOND))
                    > self.launch.idle_limit
                {
                    return Err(End::Overslept(caller.thread));
                }
                if sleeps.count > 1 && self.watchdog.at_rest >= self.launch.hang_after {
                    park.resume = Resume::Reply(Reply::Value { value: 0 });
                }
            }
            _ => {}
        }
        Ok(())
    }
}
