//! Pools: the limited resources of a provider, such as credits, queue slots and buffer space.

use muslin_transport::OpKind;

use super::ids::{PoolId, RuleId};
use super::points::Call;
use super::words::{choices, keys};
use crate::files::list::{List, any_of};
use crate::files::units::{Limit, Number};

choices! {
    /// Who has a pool of its own.
    Per {
        /// Each endpoint, for what it posts. This is the default.
        Endpoint,
        /// Each endpoint, for each peer that it sends to.
        Peer,
        /// Each endpoint, for what all its peers send to it.
        Target,
        /// Each host, for what its endpoints post.
        Host,
        /// Each host, for the receives of its endpoints and for what peers send to them.
        TargetHost,
    }
}

choices! {
    /// For how long an operation holds what it takes from a pool.
    Held {
        /// From its post until it completes. This is the default.
        UntilComplete,
        /// From its departure until the target's provider has processed it.
        UntilProcessed,
        /// As `until-processed`, and then for as long as it waits for a receive.
        UntilMatched,
        /// Only while it waits at its target for a receive.
        WhileUnexpected,
        /// Until the pool's endpoint next drives progress: from its post, or in a pool per `target` from
        /// its arrival. There a receive takes only if it finds a message waiting.
        UntilProgress,
        /// As `until-progress`, for a message that arrives before its receive.
        UnexpectedUntilProgress,
    }
}

choices! {
    /// What a pool counts.
    Unit {
        /// Operations. This is the default.
        Operations,
        /// The bytes that travel with a transfer's header, or the size of a receive.
        Bytes,
    }
}

choices! {
    /// Which of the operations that need room in a pool also take from it.
    TakenBy {
        /// All of them. This is the default.
        All,
        /// Only those for which a clause has `take`.
        Rules,
    }
}

choices! {
    /// What happens to a post for which a pool has no room.
    WhenEmpty {
        /// It gets `FI_EAGAIN`. This is the default.
        Eagain,
        /// It goes ahead, and completes only once the target's provider has processed it.
        CompleteLate,
        /// It goes ahead, unless a rule with the condition `empty` stops it.
        Overdraw,
        /// The receiving endpoint's unexpected messages give their units back. Then as `overdraw`.
        Evict,
    }
}

/// A queue that every endpoint has, and that reports and limits treat as a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the queue of that name")]
pub enum EndpointQueue {
    Transmit,
    Receive,
    Completion,
}

impl EndpointQueue {
    /// Every queue.
    pub const ALL: [Self; 3] = [Self::Transmit, Self::Receive, Self::Completion];

    /// What users call it.
    pub fn name(self) -> &'static str {
        ["transmit-queue", "receive-queue", "completion-queue"][self as usize]
    }
}

keys! {
    /// The keys of a pool that one rule gives. Later rules change single keys.
    PoolPatch {
        /// How many units it has. `"none"` removes the limit, and `"advertised"` is `tx_attr->size`.
        size: Option<Limit>,
        /// If given, it is at least as large as its endpoint's receive CQ, and a multiple of this.
        cq_multiple: Option<Number>,
        /// A host has this many of it, and its ranks use them in turn.
        shares: Option<Number>,
        /// In a pool of bytes, what a rendezvous takes for the data that travels with its header.
        rendezvous_bytes: Option<Number>,
        /// The variable, or `VARIABLE=VALUE`, that raises or lifts the limit. Reports name it.
        raised_by: Option<String>,
        /// Who has a pool of its own:
        per: Option<Per>,
        /// How long an operation holds its units:
        held: Option<Held>,
        /// What it counts:
        unit: Option<Unit>,
        /// The operations that need room in it. By default, all but `recv`. With `enable` or
        /// `enable-region`, an endpoint or a region holds a unit until it closes. With `connect`,
        /// each end of a connection between RDM endpoints holds one.
        #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
        op: List<Call>,
        /// Which of those operations also take from it:
        taken_by: Option<TakenBy>,
        /// What happens to a post for which it has no room:
        when_empty: Option<WhenEmpty>,
    }
}

/// A pool, as the rules have defined it for one endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    /// Its number in the model.
    pub id: PoolId,
    /// What the model calls it.
    pub name: String,
    /// How many units it has.
    pub size: u64,
    /// Whether `size` is to be the endpoint's `tx_attr->size`.
    pub is_advertised: bool,
    /// If not 0, it grows to its endpoint's receive CQ, and to a multiple of this.
    pub cq_multiple: u64,
    /// How many of it a host has.
    pub shares: u32,
    /// The bytes that a rendezvous takes.
    pub rendezvous_bytes: u64,
    /// The variable that raises it.
    pub raised_by: Option<String>,
    /// Who has one.
    pub per: Per,
    /// For how long a unit is held.
    pub held: Held,
    /// What it counts.
    pub unit: Unit,
    /// The operations that need room in it. An empty list means all but receives.
    pub op: List<Call>,
    /// Which of those take from it.
    pub taken_by: TakenBy,
    /// What happens when it has no room.
    pub when_empty: WhenEmpty,
    /// The rule that gave its size.
    pub rule: Option<RuleId>,
}

impl Pool {
    /// A pool with no limit, and the default of every other key.
    pub fn new(id: PoolId, name: &str) -> Self {
        Self {
            id,
            name: name.into(),
            size: u64::MAX,
            is_advertised: false,
            cq_multiple: 0,
            shares: 1,
            rendezvous_bytes: 0,
            raised_by: None,
            per: Per::Endpoint,
            held: Held::UntilComplete,
            unit: Unit::Operations,
            op: List::default(),
            taken_by: TakenBy::All,
            when_empty: WhenEmpty::Eagain,
            rule: None,
        }
    }

    pub(super) fn apply(&mut self, patch: &PoolPatch, rule: RuleId) {
        if let Some(size) = patch.size {
            (self.size, self.rule) = (size.resolve(usize::MAX), Some(rule));
            self.is_advertised = size == Limit::Advertised;
        }
        self.cq_multiple = patch.cq_multiple.map_or(self.cq_multiple, |it| it.0);
        self.shares = patch.shares.map_or(self.shares, |it| it.0 as u32);
        self.rendezvous_bytes = patch
            .rendezvous_bytes
            .map_or(self.rendezvous_bytes, |it| it.0);
        self.raised_by = patch.raised_by.clone().or(self.raised_by.take());
        self.per = patch.per.unwrap_or(self.per);
        self.held = patch.held.unwrap_or(self.held);
        self.unit = patch.unit.unwrap_or(self.unit);
        self.taken_by = patch.taken_by.unwrap_or(self.taken_by);
        self.when_empty = patch.when_empty.unwrap_or(self.when_empty);
        if !patch.op.is_empty() {
            self.op.clone_from(&patch.op);
        }
    }

    /// A post is checked against its pools in this order, and a refusal names the first that is empty.
    /// The order does not depend on that of the rules.
    pub(super) fn precedence(&self) -> impl Ord + use<> {
        (self.when_empty, self.per, self.taken_by, self.name.clone())
    }

    /// Whether its units come back when its endpoint drives progress.
    pub fn is_replenished(&self) -> bool {
        matches!(
            self.held,
            Held::UntilProgress | Held::UnexpectedUntilProgress
        )
    }

    /// Whether operations of this kind need room in it.
    pub fn serves(&self, kind: OpKind) -> bool {
        match self.op.is_empty() {
            true => kind != OpKind::Recv,
            false => self.op.contains(&kind.into()),
        }
    }
}
