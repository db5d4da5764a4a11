//! Threads that sleep again and again while no data moves.
//!
//! Such a loop may end by itself after some minutes, or never. So its sleeps stop taking real time,
//! and it gets as far as the idle limit in virtual time.

use std::collections::BTreeMap;
use std::time::Duration;

use muslin_provider::protocol::{Reply, Request};
use muslin_sim::fabric::Time;

use super::backoff::NANOSECOND;
use super::caller::{Resume, State};
use super::job::{End, Flow, Job};
use super::os::Pid;

/// One thread's long sleeps since data last moved.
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
    deliveries: u64,
    /// Whether the job has posted or completed operations since its last delivery.
    is_resending: bool,
}

impl Sleepers {
    /// The job has advanced. Unless the fabric's count of `deliveries` has too, no data has moved.
    pub fn note_progress(&mut self, now: Time, deliveries: u64) {
        self.is_resending = std::mem::replace(&mut self.deliveries, deliveries) == deliveries;
        if !self.is_resending || self.finished.is_empty() {
            self.finished.clear();
            (self.advanced_at, self.is_resending) = (now, false);
        }
    }

    pub fn of(&self, thread: Pid) -> Sleeps {
        self.finished.get(&thread).copied().unwrap_or_default()
    }

    /// Whether some thread is in its first long sleep since data last moved.
    pub fn has_single_sleep(&self) -> bool {
        self.current
            .keys()
            .any(|thread| !self.finished.contains_key(thread))
    }

    /// Whether some thread has slept more than once since data last moved.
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
                let in_vain = if sleepers.is_resending {
                    sleeps.total
                } else {
                    self.watchdog.at_rest
                };
                if sleeps.count > 1 && in_vain >= self.launch.hang_after {
                    park.resume = Resume::Reply(Reply::Value { value: 0 });
                }
            }
            _ => {}
        }
        Ok(())
    }
}
