//! What disturbs a run, as a driver is told it and as it tells it back.

use std::collections::BTreeMap;
use std::sync::Arc;

use muslin_transport::Code;
use serde::{Deserialize, Serialize};

use super::{Fault, Kind};
use crate::base::Time;

/// The moment in an operation's life at which something strikes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// It is posted, and goes to its target.
    #[default]
    Post,
    /// Its acknowledgement comes back.
    Ack,
    /// Its target asks for the data of a rendezvous.
    Fetch,
    /// The data of a rendezvous, or the answer to a read or fetch, is sent.
    Data,
    /// Its own entry is written.
    Entry,
    /// Its target's entry is written.
    TargetEntry,
    /// Its rank next waits for anything.
    Wait,
}

/// When something strikes, in terms that other causes do not shift.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trigger {
    /// At a stage of the rank's operation of this number, counted from 1.
    Operation(u64, Stage),
    /// When the rank leaves the job's barrier or exchange of this number, counted from 1.
    Barrier(u64),
    /// At this time.
    At(Time),
    /// When one of the rank's threads reaches this point. Only `exec` has threads.
    Thread(SwitchPoint),
}

/// A moment at which a thread can be held up: a call of libfabric, a lock, a wake-up and the like.
///
/// Points are counted within rounds, so that one more empty poll renumbers only a few of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SwitchPoint {
    /// The thread, counted from 0 in the order in which its process started them.
    pub thread: u32,
    /// A thread begins a new round whenever it makes progress.
    pub round: u32,
    /// How many points the thread has passed in this round.
    pub index: u32,
}

impl SwitchPoint {
    /// A seed holds a thread up only at this many points of each round.
    pub const PER_ROUND: u32 = 256;
}

pub(crate) type Key = (Kind, u32, Trigger);

/// One fault or delay that struck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    /// What struck.
    pub kind: Kind,
    /// The rank that the trigger speaks of.
    pub rank: u32,
    /// When.
    pub trigger: Trigger,
    /// How long it lasts, or 0.
    pub duration: Time,
    /// The error that it reports.
    pub code: Option<Code>,
    /// The other side of a partition, unless that is every rank.
    pub peer: Option<u32>,
}

impl Cause {
    pub(crate) fn key(&self) -> Key {
        (self.kind, self.rank, self.trigger)
    }

    /// The time at which it strikes, unless an operation or a barrier triggers it.
    pub(crate) fn time(&self) -> Option<Time> {
        match self.trigger {
            Trigger::At(time) => Some(time),
            _ => None,
        }
    }

    pub(crate) fn error(&self) -> Code {
        self.code.unwrap_or(Code::EIO)
    }
}

/// Who decides what strikes.
#[derive(Clone, Debug)]
pub enum Choice {
    /// The seed.
    Seeded {
        /// The faults that it may pick from.
        faults: Arc<[Fault]>,
        /// Whether it adds delays.
        has_delays: bool,
    },
    /// Nobody: these causes strike, and no others.
    Exactly(Vec<Cause>),
}

/// How much a run writes down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Nothing.
    None,
    /// Its causes.
    Causes,
    /// Its causes, and each rank's operations.
    Steps,
}

/// All that varies between the runs of one program on one model.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The seed, which also decides the model's own chances and jitter.
    pub seed: u64,
    /// What strikes.
    pub choice: Choice,
    /// What the run writes down.
    pub detail: Detail,
    /// Whether the journal gets a trace.
    pub is_traced: bool,
    /// Whether the engine checks its invariants after each step. That is slow, and only for tests.
    pub is_checked: bool,
}

impl Schedule {
    /// An ordinary run.
    pub fn seeded(seed: u64, faults: Arc<[Fault]>, has_delays: bool) -> Self {
        Self {
            seed,
            choice: Choice::Seeded { faults, has_delays },
            detail: Detail::None,
            is_traced: false,
            is_checked: false,
        }
    }

    /// The same run, with a trace.
    #[must_use]
    pub fn traced(mut self) -> Self {
        self.is_traced = true;
        self
    }
}

/// One operation that a rank posted.
#[derive(Clone, Debug)]
pub struct Step {
    /// Its number, from 1.
    pub number: u64,
    /// When it was posted.
    pub time: Time,
    /// libfabric's name for the call.
    pub call: &'static str,
    /// The rank that it goes to.
    pub peer: Option<u32>,
    /// Its place in the program.
    pub site: Option<Arc<str>>,
    /// A hash of all that the rank has posted and been told, up to and including it.
    pub mark: u64,
}

/// What a run wrote down.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// What struck, and when, in that order.
    pub causes: Vec<(Cause, Time)>,
    /// By rank.
    pub steps: Vec<Vec<Step>>,
    /// By rank and point, where a thread was held up, such as `before pthread_mutex_lock (a.c:9)`.
    pub switch_sites: BTreeMap<(u32, SwitchPoint), String>,
    /// Present if the schedule asked for it.
    pub trace: Option<crate::Trace>,
}

impl Journal {
    /// A rank's operation of this number.
    pub fn step(&self, rank: u32, number: u64) -> Option<&Step> {
        let steps = self.steps.get(rank as usize)?;
        let index = steps.binary_search_by_key(&number, |step| step.number);
        steps.get(index.ok()?)
    }
}
