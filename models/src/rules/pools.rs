//! Pools: the limited resources of a provider, such as credits, queue slots and buffer space.

use muslin_transport::OpKind;

use super::ids::{PoolId, RuleId};
use super::points::Call;
use super::words::{choices, keys};
use crate::files::list::{List, any_of};
use crate::files::units::Limit;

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
    }
}

keys! {
    /// The keys of a pool that one rule gives. Later rules change single keys.
    PoolPatch {
        /// How many units it has. `"none"` removes the limit.
        size: Option<Limit>,
        /// Who has a pool of its own:
        per: Option<Per>,
        /// How long an operation holds its units:
        held: Option<Held>,
        /// What it counts:
        unit: Option<Unit>,
        /// The operations that need room in it. By default, all but `recv`.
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
    pub(super) fn new(id: PoolId, name: &str) -> Self {
        Self {
            id,
            name: name.into(),
            size: u64::MAX,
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
        }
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

    /// Whether operations of this kind need room in it.
    pub fn serves(&self, kind: OpKind) -> bool {
        match self.op.is_empty() {
            true => kind != OpKind::Recv,
            false => self.op.contains(&kind.into()),
        }
    }
}
