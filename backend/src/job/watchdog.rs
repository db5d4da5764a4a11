//! Judges, from each rank's beats, whether it is getting anywhere.

use std::time::Duration;

use crate::fabric::Beat;
use crate::settings::Settings;

/// The least time that a rank gets to obey, however short the timeout.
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
        settings.set_up_patience()
    } else {
        settings.patience().max(GRACE)
    }
}

/// How long the other end of a link may say nothing.
pub(super) fn silence_limit(settings: &Settings) -> Duration {
    settings.patience().max(GRACE)
}

/// What is wrong with one rank.
#[derive(Debug, PartialEq)]
pub(super) enum Ailment {
    Silent,
    /// It does not return from this call.
    Stuck(String),
    /// It was told to stop, and is busy in the program's own code.
    Deaf,
}

/// One rank's signs of life. Times are on the hub's clock.
#[derive(Default)]
pub(super) struct Watch {
    beat: Option<Beat>,
    heard: Duration,
    /// When it was last seen to advance, and to enter or leave a call.
    advanced: Duration,
    moved: Duration,
}

impl Watch {
    pub fn note(&mut self, beat: Beat, now: Duration) {
        // While its whole process stood still, the call that it was in could not return.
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

    /// When it last advanced, and the latest time at which it is known not to have advanced again.
    pub fn still(&self) -> (Duration, Duration) {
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
    pub fn ailment(
        &self,
        settings: &Settings,
        silence_limit: Duration,
        now: Duration,
        order: Option<(Duration, Duration)>,
    ) -> Option<Ailment> {
        if now - self.heard > silence_limit {
            return Some(Ailment::Silent);
        }
        let unmoved = self.heard - self.moved;
        match (&self.beat.as_ref()?.call, order) {
            (Some(call), _) if unmoved > call_limit(settings, call) => {
                Some(Ailment::Stuck(call.clone()))
            }
            (Some(_), _) if !unmoved.is_zero() => None,
            (_, Some((ordered, limit))) => {
                let quiet = self.heard.saturating_sub(ordered);
                let is_deaf = quiet.min(unmoved) > limit || quiet > settings.set_up_patience();
                is_deaf.then_some(Ailment::Deaf)
            }
            _ => None,
        }
    }
}
