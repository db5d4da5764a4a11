//! The fabric: a state machine with no I/O and no clock of its own.
//!
//! Calls go in, ranks to wake come out, and memory is reached through [`Memory`]. A driver runs
//! the ranks that [`Fabric::next_woken`] names, and calls [`Fabric::step`] when there are none.
//!
//! One send passes through `post`, `admission`, `launch`, `wire`, `progress`, `arrival`, `receive`,
//! `delivery` and `entries`, in that order.

//! Its record in the `ledger` says where it is, and the model's rules act in between.

mod access;
mod addresses;
mod admission;
mod agenda;
mod arrival;
mod atomic;
mod audit;
mod awaited;
mod batches;
mod calls;
mod connecting;
mod connection;
mod delivery;
mod descriptors;
mod disturb;
mod edits;
mod ending;
mod entries;
mod explain;
mod external;
mod failures;
mod fates;
mod fifo;
mod findings;
mod firing;
mod freedoms;
mod inbound;
mod incidents;
mod launch;
mod ledger;
mod limits;
mod listening;
mod matching;
mod memory;
mod misuse;
mod objects;
mod pairing;
mod payloads;
mod peeking;
mod post;
mod prefetch;
mod progress;
mod queues;
mod receive;
mod recorder;
mod records;
mod regions;
mod relinking;
mod rma;
mod rulebook;
mod setup;
mod spares;
mod table;
mod teardown;
mod timing;
mod watch;
mod wire;

use std::rc::Rc;

use muslin_models::rules::RuleId;
use muslin_transport::{Finding, Hints, Info, Result};
use rustc_hash::FxHashMap;

pub use addresses::Roster;
pub use entries::Entry;
pub use ledger::{AtomicPost, Place, Post};
pub use limits::Limits;
pub use memory::{Memory, Protection, Segment};
pub(crate) use muslin_models::random::{self, mix};
pub use muslin_models::rules::Death;
pub(crate) use prefetch::prefetch;
pub use rulebook::Rulebook;
pub use setup::QueueAttr;

use table::{
    AvKey, CounterKey, CqKey, DomainKey, Ep, EqKey, LateKey, LinkKey, ListenerKey, RegionKey,
    RequestKey, Rx, Table, Tx,
};

/// Virtual time, in picoseconds.
pub type Time = u64;

/// Every endpoint of a job, and all that is in flight between them.
pub struct Fabric<M> {
    /// The ranks' memory.
    pub memory: M,
    rulebook: Rc<Rulebook>,
    random: random::Random,
    /// The time of the last event. A busy rank's own clock may be ahead of it.
    now: Time,
    /// The time of the call or event that is being handled.
    acting_at: Time,
    /// Where the program made the call that is being handled, unless that is a post.
    place: Place,
    agenda: agenda::Agenda<wire::Due>,
    network: timing::Network,
    poll_cost: Time,
    ranks: Vec<Rank>,
    woken: fifo::Fifo<u32>,
    advances: u64,

    domains: Table<DomainKey, objects::Domain>,
    avs: Table<AvKey, addresses::Av>,
    cqs: Table<CqKey, objects::Cq>,
    counters: Table<CounterKey, objects::Counter>,
    eqs: Table<EqKey, objects::Eq>,
    endpoints: Table<Ep, objects::Endpoint>,
    listeners: Table<ListenerKey, listening::Listener>,
    requests: Table<RequestKey, listening::Request>,
    regions: Table<RegionKey, objects::Region>,
    region_by_key: FxHashMap<(DomainKey, u64), RegionKey>,
    closed_keys: access::ClosedKeys,
    links: Table<LinkKey, connection::Link>,
    link_by_ends: FxHashMap<(Ep, Ep), LinkKey>,

    transfers: Table<Tx, ledger::Transfer>,
    receives: Table<Rx, ledger::Receive>,
    /// Entries that are held back for a time.
    late_entries: Table<LateKey, (CqKey, entries::Queued)>,
    spares: spares::Spares,
    tallies: firing::Tallies,
    /// Faults and delays, unless the run has none.
    disturbance: Option<Box<disturb::Disturbance>>,
    incidents: incidents::Incidents,
    calls: calls::CallLog,
    failed_calls: failures::FailedCalls,
    batches: batches::Batches,
    budget: limits::Budget,
    /// The rank that nothing but its own missed peek has stirred, with the advances and the time then.
    quiet_peek: Option<(usize, u64, Time)>,
    freedoms: freedoms::Freedoms,
    watched: connecting::Watched,
    stale_sources: addresses::StaleSources,
    /// Whether there is a recorder, or an endpoint to audit.
    is_watched: bool,
    follow_ups: std::collections::VecDeque<progress::FollowUp>,
    audit: audit::Audit,
    recorder: Option<Box<recorder::Recorder>>,
    findings: Vec<Finding>,
    death: Option<Death>,
    name_code: Box<dyn Fn(usize, u64) -> Option<String>>,
}

struct Rank {
    host: u32,
    clock: Time,
    alarm: Option<Time>,
    operations: u64,
    /// How many objects it has opened or enabled, and addresses it has inserted.
    setup_steps: u32,
    open_domains: u32,
    digest: u64,
    /// Whether its process has ended.
    has_ended: bool,
    is_woken: bool,
    is_running: bool,
    /// Whether anything has changed for it since it began to run.
    is_stirred: bool,
    /// The rule that corrupted its heap.
    doom: Option<RuleId>,
}

impl Rank {
    /// Grows with each post and each step of set-up. Reading and closing leave it.
    fn work(&self) -> u64 {
        self.operations + u64::from(self.setup_steps)
    }

    #[inline(always)]
    fn tell(&mut self, value: u64, now: Time) {
        let told = value.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32) ^ self.clock.max(now);
        self.digest = random::mix(self.digest, told);
    }
}

impl<M: Memory> Fabric<M> {
    /// A fabric with no ranks.
    pub fn new(rulebook: Rc<Rulebook>, seed: u64, memory: M) -> Self {
        Self {
            memory,
            network: timing::Network::new(rulebook.model().timing()),
            poll_cost: rulebook.model().timing().poll.0,
            rulebook,
            random: random::Random::new(seed),
            now: 0,
            acting_at: 0,
            place: Place::Unknown,
            agenda: agenda::Agenda::default(),
            ranks: Vec::new(),
            woken: fifo::Fifo::default(),
            advances: 0,
            domains: Table::default(),
            avs: Table::default(),
            cqs: Table::default(),
            counters: Table::default(),
            eqs: Table::default(),
            endpoints: Table::default(),
            listeners: Table::default(),
            requests: Table::default(),
            regions: Table::default(),
            region_by_key: FxHashMap::default(),
            closed_keys: access::ClosedKeys::default(),
            links: Table::default(),
            link_by_ends: FxHashMap::default(),
            transfers: Table::default(),
            receives: Table::default(),
            late_entries: Table::default(),
            spares: spares::Spares::default(),
            tallies: firing::Tallies::default(),
            disturbance: None,
            incidents: incidents::Incidents::default(),
            calls: calls::CallLog::default(),
            failed_calls: failures::FailedCalls::default(),
            batches: batches::Batches::default(),
            budget: limits::Budget::default(),
            watched: connecting::Watched::default(),
            stale_sources: addresses::StaleSources::default(),
            freedoms: freedoms::Freedoms::new(),
            quiet_peek: None,
            is_watched: false,
            follow_ups: Default::default(),
            audit: audit::Audit::default(),
            recorder: None,
            findings: Vec::new(),
            death: None,
            name_code: Box::new(|_, _| None),
        }
    }

    /// Adds a process on a host, and returns its rank. Hosts are numbered from 0.
    pub fn add_rank(&mut self, host: usize) -> usize {
        self.ranks.push(Rank {
            host: host as u32,
            clock: self.now,
            alarm: None,
            operations: 0,
            setup_steps: 0,
            open_domains: 0,
            digest: 0,
            has_ended: false,
            is_woken: false,
            is_running: false,
            is_stirred: false,
            doom: None,
        });
        self.ranks.len() - 1
    }

    /// Makes room for what so many ranks mostly open. Tables that grow leave holes in the heap.
    pub(crate) fn expect_ranks(&mut self, count: usize) {
        self.ranks.reserve_exact(count);
        self.domains.reserve(count);
        self.avs.reserve(count);
        self.cqs.reserve(2 * count);
        self.endpoints.reserve(count);
        self.regions.reserve(count);
        self.links.reserve(2 * count);
        self.transfers.reserve(2 * count);
        self.receives.reserve(count);
    }

    /// Says how to turn a rank's [`Place::Code`] into a file and line.
    pub fn name_code_with(&mut self, name: impl Fn(usize, u64) -> Option<String> + 'static) {
        self.name_code = Box::new(name);
    }

    /// `fi_getinfo`
    pub fn get_info(&self, hints: &Hints) -> Result<Info> {
        self.incidents.note_hints(hints);
        self.rulebook.get_info(hints)
    }

    /// The time on a rank's clock.
    #[inline]
    pub fn clock(&self, rank: usize) -> Time {
        self.ranks[rank].clock.max(self.now)
    }

    /// Keeps a rank busy for some time.
    #[inline]
    pub fn charge(&mut self, rank: usize, cost: Time) {
        let clock = &mut self.ranks[rank].clock;
        *clock = self.now.max(*clock).saturating_add(cost);
    }

    /// Marks a rank as one that may have something to do.
    #[inline(always)]
    pub fn wake(&mut self, rank: usize) {
        let state = &mut self.ranks[rank];
        state.is_stirred = true;
        if !state.is_woken && !state.is_running {
            state.is_woken = true;
            self.woken.push_back(rank as u32);
        }
    }

    /// All ranks have met in a barrier: they wake together, at the latest of their clocks.
    pub fn synchronize(&mut self) {
        let latest = self
            .ranks
            .iter()
            .fold(self.now, |latest, rank| latest.max(rank.clock));
        self.advances += 1;
        self.budget.deliveries += 1;
        self.disturbance.iter_mut().for_each(|it| it.barriers += 1);
        for rank in 0..self.ranks.len() {
            self.ranks[rank].clock = latest;
            self.wake(rank);
        }
    }

    /// The next rank that was woken, and is not paused.
    #[inline]
    pub fn next_woken(&mut self) -> Option<usize> {
        loop {
            let rank = self.woken.pop_front()? as usize;
            self.ranks[rank].is_woken = false;
            if self.may_run(rank) {
                return Some(rank);
            }
        }
    }

    /// While a rank is marked as running, its own calls only stir it, and do not queue it to wake.
    #[inline]
    pub fn set_running(&mut self, rank: usize, is_running: bool) {
        let state = &mut self.ranks[rank];
        state.is_running = is_running;
        state.is_stirred &= !is_running;
    }

    /// Whether anything has changed for a running rank since it began to run.
    #[inline]
    pub fn is_stirred(&self, rank: usize) -> bool {
        self.ranks[rank].is_stirred
    }

    /// Grows whenever the job gets somewhere. Empty polls, missed peeks and `FI_EAGAIN` leave it.
    #[inline]
    pub fn advances(&self) -> u64 {
        self.advances
    }

    /// How the provider took a process with it, if it did. The run ends there.
    #[inline]
    pub fn death(&self) -> Option<Death> {
        self.death
    }

    /// Adds to the digest something that a rank was told, with the time on its clock.
    #[inline(always)]
    pub fn tell(&mut self, rank: usize, value: u64) {
        self.ranks[rank].tell(value, self.now);
    }

    /// A hash of everything that the ranks were told, and when.
    pub fn digest(&self) -> u64 {
        self.ranks
            .iter()
            .fold(0, |hash, rank| random::mix(hash, rank.digest))
    }

    /// Starts handling a rank's call.
    #[inline]
    fn enter(&mut self, rank: usize) {
        self.acting_at = self.clock(rank);
    }

    /// Notes that a rank's call got somewhere.
    #[inline]
    fn advance(&mut self, rank: usize) {
        self.advances += 1;
        self.ranks[rank].is_stirred = true;
    }

    /// Notes that a rank has set something up.
    fn advance_setup(&mut self, rank: usize) {
        self.advance(rank);
        self.ranks[rank].setup_steps = self.ranks[rank].setup_steps.wrapping_add(1);
    }

    #[inline]
    fn rank_of(&self, ep: Ep) -> usize {
        self.endpoints[ep].rank as usize
    }
}
