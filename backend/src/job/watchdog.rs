//! Detects stalled ranks from their heartbeats.

use std::time::Duration;

use crate::fabric::Heartbeat;
use crate::settings::Settings;

/// The least time that a rank gets to stop when told to, however short the hang timeout.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// Calls that take seconds on a busy machine or a real device, and that no quirk is known to hang.
const SET_UP_CALLS: &[&str] = &[
    "fi_getinfo",
    "fi_fabric",
    "fi_domain",
    "fi_endpoint",
    "fi_enable",
    "fi_mr_reg",
    "fi_av_open",
    "fi_cq_open",
    "fi_eq_open",
    "fi_cntr_open",
    "fi_passive_ep",
];

pub(super) fn call_limit(settings: &Settings, call: &str) -> Duration {
    if SET_UP_CALLS.contains(&call) {
        settings.set_up_timeout()
    } else {
        settings.hang_timeout().max(GRACE)
    }
}

/// How long the other end of a link may go without a heartbeat.
pub(super) fn silence_limit(settings: &Settings) -> Duration {
    settings.hang_timeout().max(GRACE)
}

/// How a rank has stalled.
#[derive(Debug, PartialEq)]
pub(super) enum Stall {
    Silent,
    /// It does not return from this call.
    Stuck(String),
    /// It was told to stop, and is busy in the program's own code.
    IgnoresStop,
}

/// One rank's heartbeat history. Times are on the hub's clock.
#[derive(Default)]
pub(super) struct Watchdog {
    beat: Option<Heartbeat>,
    heard: Duration,
    /// When the rank last made progress, and when it last entered or left a call.
    advanced: Duration,
    moved: Duration,
}

impl Watchdog {
    pub fn note(&mut self, beat: Heartbeat, now: Duration) {
        // A gap in heartbeats means that the whole process was stopped, so do not count it against
        // the call.
        self.moved += (now - self.heard).saturating_sub(GRACE / 2);
        let is_setting_up = beat
            .call
            .as_deref()
            .is_some_and(|call| SET_UP_CALLS.contains(&call));
        let last = self.beat.as_ref();
        if beat.is_sleeping
            || is_setting_up
            || last.is_none_or(|last| last.progress != beat.progress)
        {
            self.advanced = now;
        }
        if last.is_none_or(|last| (last.calls, &last.call) != (beat.calls, &beat.call)) {
            self.moved = now;
        }
        (self.beat, self.heard) = (Some(beat), now);
    }

    /// The times of the rank's last progress and of its last heartbeat.
    pub fn last_times(&self) -> (Duration, Duration) {
        (self.advanced, self.heard)
    }

    pub fn has_started(&self) -> bool {
        self.beat.is_some()
    }

    /// Whether it has yet to reach the run, or was last seen in a call that may be slow.
    pub fn is_setting_up(&self) -> bool {
        let is_slow = |call: &String| SET_UP_CALLS.contains(&call.as_str());
        (self.beat.as_ref()).is_none_or(|beat| beat.call.as_ref().is_some_and(is_slow))
    }

    /// `order` is when it was last told to wind down, and how long it may then sit still.
    pub fn stall(
        &self,
        settings: &Settings,
        silence_limit: Duration,
        now: Duration,
        order: Option<(Duration, Duration)>,
    ) -> Option<Stall> {
        if now - self.heard > silence_limit {
            return Some(Stall::Silent);
        }
        let unmoved = self.heard - self.moved;
        match (&self.beat.as_ref()?.call, order) {
            (Some(call), _) if unmoved > call_limit(settings, call) => {
                Some(Stall::Stuck(call.clone()))
            }
            (Some(_), _) if !unmoved.is_zero() => None,
            (_, Some((ordered, limit))) => {
                let quiet = self.heard.saturating_sub(ordered);
                let is_deaf = quiet.min(unmoved) > limit || quiet > settings.set_up_timeout();
                is_deaf.then_some(Stall::IgnoresStop)
            }
            _ => None,
        }
    }
}
