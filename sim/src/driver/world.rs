//! What the ranks of one run share: the fabric, the out-of-band exchange, and who waits for what.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use muslin_transport::{Awaited, Gathered, Site};
use smallvec::SmallVec;

use super::heap::Heap;
use super::watchdog::Heartbeat;
use crate::fabric::{Fabric, Place, Roster, Time};

pub(super) struct World {
    pub fabric: Fabric<Heap>,
    pub seed: u64,
    pub ranks: Vec<RankState>,
    pub exchange: Exchange,
    /// Where a rank last waited in an exchange.
    pub exchange_place: Place,
    /// The last names that were inserted all at once, resolved. They are kept until the next barrier.
    pub roster: Option<(Gathered, Rc<Roster>)>,
    /// By rank and name, in the order given.
    pub observed: Vec<(usize, String, String)>,
    pub turn: Turn,
    /// The executor's own waker, which the fabric's wake-ups make needless.
    pub waker: Waker,
    pub heartbeat: Arc<Heartbeat>,
    /// Once set, calls have no more effect on the report.
    pub is_over: bool,
}

#[derive(Default)]
pub(super) struct RankState {
    /// What its futures waited for when it last ran.
    pub waits: SmallVec<[(Awaited, Site); 1]>,
    /// The wakers of combinators that poll only the futures that were woken.
    #[allow(clippy::box_collection, reason = "few ranks have any")]
    pub wakers: Option<Box<Vec<Waker>>>,
    pub rounds_joined: u64,
    /// When it began to poll and watch the clock with nothing happening.
    pub idle_since: Option<Time>,
}

/// What the running rank has done since it was polled.
#[derive(Default)]
pub(super) struct Turn {
    pub wants_another: bool,
    pub has_read_clock: bool,
    /// Calls since the job last advanced.
    pub fruitless_calls: u32,
    pub advances_seen: u64,
    /// How often another executor has polled its futures since the watchdog woke that executor.
    pub nested_polls: u32,
}

#[derive(Default)]
pub(super) struct Exchange {
    rounds: VecDeque<Round>,
    first: u64,
}

struct Round {
    contributions: Vec<Vec<u8>>,
    missing: usize,
    gathered: Option<Gathered>,
    uncollected: usize,
}

impl Exchange {
    /// True if this contribution completes its round.
    pub fn contribute(&mut self, round: u64, (rank, size): (usize, usize), bytes: &[u8]) -> bool {
        let index = (round - self.first) as usize;
        if index == self.rounds.len() {
            let contributions = vec![Vec::new(); size];
            self.rounds.push_back(Round {
                contributions,
                missing: size,
                gathered: None,
                uncollected: size,
            });
        }
        let round = &mut self.rounds[index];
        round.contributions[rank] = bytes.to_vec();
        round.missing -= 1;
        if round.missing == 0 {
            round.gathered = Some(
                std::mem::take(&mut round.contributions)
                    .into_iter()
                    .collect(),
            );
        }
        round.missing == 0
    }

    pub fn collect(&mut self, round: u64) -> Option<Gathered> {
        let round = self
            .rounds
            .get_mut(round.checked_sub(self.first)? as usize)?;
        let gathered = round.gathered.clone()?;
        round.uncollected = round.uncollected.saturating_sub(1);
        while self
            .rounds
            .front()
            .is_some_and(|round| round.uncollected == 0)
        {
            self.rounds.pop_front();
            self.first += 1;
        }
        Some(gathered)
    }
}
