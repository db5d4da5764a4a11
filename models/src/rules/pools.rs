//! Pools: the limited resources of a provider, such as credits, queue slots and buffer space.

use muslin_transport::OpKind;

use super::then::choices;
use super::{Call, Limit, List, RuleId, Settings};

choices! {
    /// Who has a pool of its own.
    Per {
        /// Each endpoint, for what it posts.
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
        /// From its post until it completes.
        UntilComplete,
        /// From its departure until the target's provider takes it up.
        UntilTakenUp,
        /// As `until-taken-up`, and then for as long as it waits for a receive.
        UntilMatched,
        /// Only while it waits at its target for a receive.
        WhileUnexpected,
    }
}

choices! {
    /// What a pool counts.
    Unit {
        /// One for each operation.
        Operations,
        /// The bytes that travel with a transfer's header, or the size of a receive.
        Bytes,
    }
}

choices! {
    /// Which of the operations that need room in a pool also take from it.
    TakenBy {
        /// All of them.
        All,
        /// Those that a rule's `take` names it for.
        Rules,
    }
}

choices! {
    /// What happens to a post for which a pool has no room.
    WhenEmpty {
        /// It gets `FI_EAGAIN`.
        Eagain,
        /// It goes ahead, and completes only once its target has taken it up.
        CompleteLate,
        /// It goes ahead, unless a rule with the condition `empty` stops it.
        Overdraw,
    }
}

/// A pool's number among those of its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(pub u8);

/// A set of a model's pools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolSet(u16);

impl PoolSet {
    /// The most pools that a model may have.
    pub const CAPACITY: usize = u16::BITS as usize;

    /// The set of one pool.
    #[inline]
    pub fn of(id: PoolId) -> Self {
        Self(1 << id.0)
    }

    /// Whether it has no pool.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether it has this pool.
    #[inline]
    pub fn has(self, id: PoolId) -> bool {
        self.0 >> id.0 & 1 != 0
    }

    /// The pools of either set.
    #[inline]
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The pools of both sets.
    #[inline]
    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Its pools that `other` lacks.
    #[inline]
    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// A pool, as the rules have defined it for one endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    /// Its number.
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
    /// Whether operations of this kind need room in it.
    pub fn serves(&self, kind: OpKind) -> bool {
        match self.op.is_empty() {
            true => kind != OpKind::Recv,
            false => self.op.contains(&kind.into()),
        }
    }
}

const EXCLUSIVE: PoolId = PoolId(1);

pub(super) fn exclusive_if(is_named: bool) -> PoolSet {
    if is_named {
        PoolSet::of(EXCLUSIVE)
    } else {
        PoolSet::default()
    }
}

/// The pools that `peer_limit`, `exclusive`, `inbox_limit` and `stream_buffer` stand for.
pub(super) fn of_limits(settings: &Settings, has_exclusive: bool) -> Vec<Pool> {
    let causes = &settings.causes;
    let pool = |id, name: &str, size: Limit, rule| Pool {
        id: PoolId(id),
        name: name.into(),
        size: size.resolve(usize::MAX),
        per: Per::Peer,
        held: Held::UntilComplete,
        unit: Unit::Operations,
        op: List::default(),
        taken_by: TakenBy::All,
        when_empty: WhenEmpty::Eagain,
        rule,
    };
    let exclusive = if has_exclusive {
        Limit::Of(1)
    } else {
        Limit::None
    };
    let all = [
        pool(0, "peer-queue", settings.peer_limit, causes.peer_limit),
        Pool {
            taken_by: TakenBy::Rules,
            ..pool(EXCLUSIVE.0, "exclusive", exclusive, None)
        },
        Pool {
            per: Per::Target,
            held: if settings.inbox_holds_unexpected {
                Held::UntilMatched
            } else {
                Held::UntilTakenUp
            },
            ..pool(2, "inbox", settings.inbox_limit, causes.inbox_limit)
        },
        Pool {
            held: Held::UntilTakenUp,
            unit: Unit::Bytes,
            when_empty: WhenEmpty::CompleteLate,
            ..pool(
                3,
                "stream-buffer",
                settings.stream_buffer,
                causes.stream_buffer,
            )
        },
    ];
    all.into_iter().filter(|it| it.size < u64::MAX).collect()
}
