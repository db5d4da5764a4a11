//! What the ranks of one run share: the fabric, the out-of-band exchange, and who waits for what.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use muslin_transport::{Awaited, Cost, DomainId, Gathered, Memory, Site};
use smallvec::SmallVec;

use super::exchange::Exchange;
use super::heap::Heap;
use super::servers::Servers;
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
    pub published: BTreeMap<String, Vec<u8>>,
    /// The program's own memory that peers could reach. As on a real provider, its domain keeps it.
    pub lingering: Vec<(DomainId, Memory)>,
    pub servers: Servers,
    pub cost: Cost,
    /// By rank and name, in the order given.
    pub observed: Vec<(usize, String, String)>,
    pub turn: Turn,
    /// The executor's own waker, which the fabric's wake-ups make needless.
    pub waker: Waker,
    pub heartbeat: Arc<Heartbeat>,
    /// Once set, calls have no more effect on the report.
    pub is_over: bool,
}

impl World {
    /// Wakes the ranks that wait for this, which the fabric knows nothing of.
    pub fn wake_those_awaiting(&mut self, awaited: Awaited) {
        for (rank, state) in self.ranks.iter().enumerate() {
            if state.waits.iter().any(|(it, _)| *it == awaited) {
                self.turn.wants_another = true;
                self.fabric.wake(rank);
            }
        }
    }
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
    /// Whether it is a server with a timer, while a client sleeps.
    pub is_idle_server: bool,
    /// Calls since the job last advanced.
    pub fruitless_calls: u32,
    pub advances_seen: u64,
    /// How often another executor has polled its futures since the watchdog woke that executor.
    pub nested_polls: u32,
}
