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
    /// Its heartbeats have stopped.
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
    last_heartbeat: Duration,
    last_progress: Duration,
    /// When the rank last entered or left a libfabric call.
    last_call_change: Duration,
}

impl Watchdog {
    pub fn note(&mut self, beat: Heartbeat, now: Duration) {
        // A gap in heartbeats means that the whole process was stopped, so do not count it against
        // the call.
        self.last_call_change += (now - self.last_heartbeat).saturating_sub(GRACE / 2);
        let is_setting_up = beat
            .call
            .as_deref()
            .is_some_and(|call| SET_UP_CALLS.contains(&call));
        let last = self.beat.as_ref();
        if beat.is_sleeping
            || is_setting_up
            || last.is_none_or(|last| last.progress != beat.progress)
        {
            self.last_progress = now;
        }
        if last.is_none_or(|last| (last.calls, &last.call) != (beat.calls, &beat.call)) {
            self.last_call_change = now;
        }
        (self.beat, self.last_heartbeat) = (Some(beat), now);
    }

    /// The times of the rank's last progress and of its last heartbeat.
    pub fn last_times(&self) -> (Duration, Duration) {
        (self.last_progress, self.last_heartbeat)
    }

    pub fn has_started(&self) -> bool {
        self.beat.is_some()
    }

    /// Whether the rank has sent no heartbeat yet, or was last seen in a set-up call.
    pub fn is_setting_up(&self) -> bool {
        let is_slow = |call: &String| SET_UP_CALLS.contains(&call.as_str());
        (self.beat.as_ref()).is_none_or(|beat| beat.call.as_ref().is_some_and(is_slow))
    }

    /// How the rank has stalled, if it has. `stop_order` is when the hub last told it to shut down,
    /// and how long it may then go without a libfabric call.
    pub fn stall(
        &self,
        settings: &Settings,
        silence_limit: Duration,
        now: Duration,
        stop_order: Option<(Duration, Duration)>,
    ) -> Option<Stall> {
        if now - self.last_heartbeat > silence_limit {
            return Some(Stall::Silent);
        }
        let unchanged = self.last_heartbeat - self.last_call_change;
        match (&self.beat.as_ref()?.call, stop_order) {
            (Some(call), _) if unchanged > call_limit(settings, call) => {
                Some(Stall::Stuck(call.clone()))
            }
            (Some(_), _) if !unchanged.is_zero() => None,
            (_, Some((ordered, limit))) => {
                let since_order = self.last_heartbeat.saturating_sub(ordered);
                let is_overdue =
                    since_order.min(unchanged) > limit || since_order > settings.set_up_timeout();
                is_overdue.then_some(Stall::IgnoresStop)
            }
            _ => None,
        }
    }
}
