//! The parts of the engine, side by side. Each keeps its own state, and changes it only through its
//! own methods. `protocol` moves an operation from part to part, and `diagnose` reads them.

use std::collections::VecDeque;
use std::rc::Rc;

use muslin_models::rules::{Kill, Rule, RuleId};

use crate::base::{Ep, LinkKey, Place, Tx};
use crate::channel::{Channels, Event, Packet};
use crate::endpoint::{AddressVectors, Domains, Endpoints, Listeners, Queues};
use crate::faults::Schedule;
use crate::history::History;
use crate::ledger::Ledger;
use crate::memory::{Memory, Pins, Regions};
use crate::net::Net;
use crate::nic::Nic;
use crate::policy::{Faults, Policy, Pools, Rulebook, Rules};
use crate::ranks::Ranks;

pub struct Parts {
    pub net: Net<Event>,
    pub ranks: Ranks,
    /// How many NICs each host has. They are numbered through the job, host by host.
    pub nics_per_host: u32,
    pub regions: Regions,
    pub pins: Pins,
    /// Whether a post's buffers can be other than registered host memory, and so need a look.
    pub inspects_buffers: bool,
    pub ledger: Ledger,
    pub channels: Channels,
    pub policy: Policy,
    pub domains: Domains,
    pub addresses: AddressVectors,
    pub queues: Queues,
    pub endpoints: Endpoints,
    pub listeners: Listeners,
    /// Present in a job on a simulated adapter.
    pub nic: Option<Box<Nic>>,
    pub history: History,
    pub follow_ups: VecDeque<FollowUp>,
    pub memory: Box<dyn Memory>,
}

/// Work that a late step of the protocol leaves for an earlier one, which it may not call. It is
/// done as soon as the current packet or call has been handled.
pub enum FollowUp {
    /// A completion may let waiting transfers start.
    DrainBacklog(LinkKey),
    /// A rule on an entry breaks a connection.
    Break(LinkKey, Kill, RuleId),
    /// A provider that needs no progress calls has sent itself a packet.
    Process(Packet),
    /// A receive has taken the message at which a link had stalled.
    Resume(LinkKey, Tx),
}

impl Parts {
    /// Whether a fault has killed the process that opened this endpoint.
    pub fn was_killed(&self, ep: Ep) -> bool {
        let rank = self.endpoints.rank_of(ep);
        self.policy.faults.is_killed(rank) || self.ranks[rank].has_restarted_since(ep)
    }

    /// Whether the process that opened this endpoint has ended.
    pub fn has_process_ended(&self, ep: Ep) -> bool {
        let rank = &self.ranks[self.endpoints.rank_of(ep)];
        rank.has_ended || rank.has_restarted_since(ep)
    }

    pub fn new(rulebook: Rc<Rulebook>, schedule: &Schedule, memory: Box<dyn Memory>) -> Self {
        Self {
            net: Net::new(rulebook.model().timing()),
            ranks: Ranks::default(),
            nics_per_host: 1,
            regions: Regions::default(),
            pins: Pins::default(),
            inspects_buffers: false,
            ledger: Ledger::default(),
            channels: Channels::default(),
            policy: Policy {
                rulebook,
                own_rulebooks: Default::default(),
                rules: Rules::new(schedule.seed),
                pools: Pools::default(),
                faults: Faults::new(schedule),
            },
            domains: Domains::default(),
            addresses: AddressVectors::default(),
            queues: Queues::default(),
            endpoints: Endpoints::default(),
            listeners: Listeners::default(),
            nic: None,
            history: History {
                recorder: schedule.is_traced.then(Box::default),
                ..History::default()
            },
            follow_ups: VecDeque::new(),
            memory,
        }
    }

    /// Makes room for what this many ranks usually open. A growing table leaves holes in the heap.
    pub fn reserve(&mut self, ranks: usize) {
        self.ranks.reserve(ranks);
        self.regions.reserve(ranks);
        self.ledger.reserve(ranks);
        self.channels.reserve(ranks);
        self.domains.reserve(ranks);
        self.addresses.reserve(ranks);
        self.queues.reserve(ranks);
        self.endpoints.reserve(ranks);
    }

    /// Starts to handle a rank's call, at the time on its clock.
    #[inline(always)]
    pub fn enter(&mut self, rank: usize) {
        self.net.set_now(self.ranks.clock(rank));
    }

    #[inline]
    pub fn rule(&self, id: RuleId) -> &Rule {
        self.policy.rulebook.rule(id)
    }

    /// The job's number for one of the NICs of a rank's host.
    pub fn nic_of(&self, rank: usize, index: usize) -> u32 {
        self.ranks[rank].host * self.nics_per_host + index as u32
    }

    /// A place, as a user would look for it.
    pub fn name_place(&self, rank: usize, place: Place) -> Option<String> {
        place.name(|address| self.memory.name_code(rank, address))
    }
}
