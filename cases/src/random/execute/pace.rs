//! How long a script polls before it concludes that nothing more will happen.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Too short a wait moves an entry to a later step. That can report a false difference, but never
/// hides one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pace {
    /// Waits for a provider's timers only after a step that is likely to start one.
    Quick,
    /// Waits for them after every step.
    Patient,
    /// As `Patient`, with fewer reads: for a model, on which only virtual time counts.
    Simulated,
}

impl Pace {
    /// How often each queue is read between two pauses.
    pub(super) fn sweeps(self) -> usize {
        match self {
            Self::Quick => 3,
            Self::Patient => 8,
            Self::Simulated => 1,
        }
    }

    /// The pauses of a wait in which nothing arrives. They are counted, not timed, so load only
    /// lengthens the wait.
    pub(super) fn pauses(self, is_slow: bool) -> impl Iterator<Item = Duration> {
        let (first, longest, count) = match self {
            Self::Quick if is_slow => (50, 3000, 14),
            Self::Quick => (20, 80, 3),
            Self::Patient if is_slow => (50, 4000, 36),
            Self::Patient => (50, 3000, 14),
            Self::Simulated => (8000, 8000, 8),
        };
        let micros = std::iter::successors(Some(first), move |last| Some(longest.min(2 * last)));
        micros.take(count).map(Duration::from_micros)
    }

    /// The pauses between the tries of a post that gets `FI_EAGAIN`.
    pub(super) fn retries(self) -> impl Iterator<Item = Duration> {
        (0..4).flat_map(move |_| self.pauses(true))
    }
}
