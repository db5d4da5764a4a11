//! Threads that post, sleep briefly and post again while no data moves.
//!
//! Such a loop resends a message or polls a remote lock. It is too slow to reach the fabric's limit
//! of operations, and each post counts as progress for the watchdog.

use std::collections::BTreeMap;
use std::time::Duration;

use muslin_provider::protocol::Request;

use super::caller::{Resume, State};
use super::job::{End, Flow, Job};
use super::os::Pid;
use super::serve::after;
use super::task::Exemption;

/// After this many rounds the sleeps take virtual time, so that a peer's timer can expire.
const FREE_ROUNDS: usize = 64;

/// One thread's rounds since data last moved.
#[derive(Clone, Copy, Default)]
pub struct Rounds {
    pub count: usize,
    pub slept: Duration,
    /// Short sleeps since its last post, in nanoseconds.
    pending: u64,
    /// The counts of deliveries and of the job's advances at that post.
    deliveries: u64,
    advances: u64,
}

#[derive(Default)]
pub struct Retries(BTreeMap<Pid, Rounds>);

impl Retries {
    pub fn note_short_sleep(&mut self, thread: Pid, nanoseconds: u64) {
        if nanoseconds > 0 {
            let rounds = self.0.entry(thread).or_default();
            rounds.pending = rounds.pending.saturating_add(nanoseconds);
        }
    }

    pub fn of(&self, thread: Pid) -> Rounds {
        self.0.get(&thread).copied().unwrap_or_default()
    }
}

impl Job<'_> {
    /// Counts a round of a caller that is about to be served. Returns whether it was parked instead.
    pub fn account_for_retry(&mut self, index: usize) -> Flow<bool> {
        let thread = self.callers[index].thread;
        let now = self.clock_of(index);
        match self.callers[index].state {
            State::Asking(Request::Post { .. }) => {}
            // Only this module parks a post. A wake-up from the fabric must not cut that sleep
            // short.
            State::Parked(ref mut park)
                if matches!(park.resume, Resume::Poll(Request::Post { .. })) =>
            {
                park.is_woken = park.deadline <= Some(now);
                return Ok(!park.is_woken);
            }
            State::Asking(Request::Nap { nanoseconds }) => {
                self.retries.note_short_sleep(thread, nanoseconds);
                return Ok(false);
            }
            _ => return Ok(false),
        }
        let Some(rounds) = self.retries.0.get_mut(&thread) else {
            return Ok(false);
        };
        let (deliveries, advances) = (self.service.fabric.deliveries(), self.watchdog.advances);
        let sleep = std::mem::take(&mut rounds.pending);
        // A post that keeps getting FI_EAGAIN is no progress, so the watchdog sees that loop.
        let has_advanced = std::mem::replace(&mut rounds.advances, advances) != advances;
        if std::mem::replace(&mut rounds.deliveries, deliveries) != deliveries {
            (rounds.count, rounds.slept) = (0, Duration::ZERO);
            return Ok(false);
        } else if sleep == 0 || !has_advanced {
            return Ok(false);
        }
        rounds.count += 1;
        let is_computing = self
            .threads
            .tasks
            .values()
            .any(|task| task.exemption == Some(Exemption::Computes));
        if !is_computing && !self.sleepers.has_single_sleep() {
            rounds.slept = rounds.slept.saturating_add(Duration::from_nanos(sleep));
        }
        if rounds.count <= FREE_ROUNDS {
            return Ok(false);
        } else if rounds.slept >= self.launch.hang_after.saturating_mul(2) {
            return Err(End::Retried(thread));
        }
        let until = after(now, sleep);
        if let State::Asking(post) = std::mem::replace(&mut self.callers[index].state, State::Away)
        {
            self.park(index, Resume::Poll(post), Some(until), false);
        }
        Ok(true)
    }
}
