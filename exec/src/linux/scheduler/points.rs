//! A thread's count of switch points, and the next at which the seed holds it up.

use muslin_sim::faults::{Cause, SwitchPoint, Trigger};

/// A countdown that no thread reaches the end of.
const FAR: u64 = 1 << 62;

pub struct Points {
    /// The point from which `left` counts.
    from: SwitchPoint,
    next: Option<Cause>,
    /// The thread is held up at the point that takes this down to 0.
    pub left: u64,
}

impl Points {
    pub fn new(thread: u32) -> Self {
        Self {
            from: SwitchPoint {
                thread,
                ..SwitchPoint::default()
            },
            next: None,
            left: FAR,
        }
    }

    fn aim(&mut self, from: SwitchPoint, find: impl FnOnce(SwitchPoint) -> Option<Cause>) {
        (self.from, self.next) = (from, find(from));
        self.left = match self.next.map(|cause| cause.trigger) {
            Some(Trigger::Thread(at)) => u64::from(at.index - from.index) + 1,
            _ => FAR,
        };
    }

    /// `find` gives the first delay at or after a point.
    pub fn begin_round(&mut self, find: impl FnOnce(SwitchPoint) -> Option<Cause>) {
        self.aim(
            SwitchPoint {
                round: self.from.round.wrapping_add(1),
                index: 0,
                ..self.from
            },
            find,
        );
    }

    /// Passes a point in the launcher. Returns whether the thread is to be held up there.
    pub fn pass(&mut self) -> bool {
        self.left = self.left.wrapping_sub(1);
        self.left == 0
    }

    /// The delay that the thread has reached.
    pub fn take(
        &mut self,
        find: impl FnOnce(SwitchPoint) -> Option<Cause>,
    ) -> Option<(Cause, SwitchPoint)> {
        let cause = self.next?;
        let Trigger::Thread(at) = cause.trigger else {
            return None;
        };
        self.aim(
            SwitchPoint {
                index: at.index.saturating_add(1),
                ..at
            },
            find,
        );
        Some((cause, at))
    }

    pub fn has_delay_ahead(&self) -> bool {
        self.next.is_some()
    }

    /// Whether the thread has passed all the points at which this round could hold it up.
    pub fn is_round_spent(&self) -> bool {
        let passed = u64::from(self.from.index).saturating_add(FAR.saturating_sub(self.left));
        self.next.is_none() && passed >= SwitchPoint::PER_ROUND.into()
    }
}
