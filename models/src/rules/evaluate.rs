//! A clause compiled to bit masks, and the test of its conditions against an operation.

use std::sync::Arc;

use muslin_transport::{
    AtomicOp, Caps, Code, Datatype, EndpointType, Flags, Iface, Info, Progress,
};

use super::edit::{Edit, Field, Value};
use super::facts::Fact;
use super::ids::{PoolSet, RuleId};
use super::rule::Clause;
use super::then::Then;
use super::when::{Verdict, When};
use crate::files::units::Range;

/// A set of facts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts(pub(super) u64);

impl Facts {
    /// The facts that an endpoint has from the moment that it is opened.
    pub fn of(info: &Info) -> Self {
        Self::default()
            .with(Fact::Rdm, info.endpoint == EndpointType::Rdm)
            .with(Fact::Msg, info.endpoint == EndpointType::Msg)
            .with(Fact::Dgram, info.endpoint == EndpointType::Dgram)
            .with(Fact::AutoProgress, info.progress == Progress::Auto)
            .with(Fact::CqDataSize, info.cq_data_size != 0)
    }

    /// The same set, with `fact` added if it `holds`.
    #[inline]
    #[must_use]
    pub fn with(self, fact: Fact, holds: bool) -> Self {
        Self(self.0 | (u64::from(holds) * fact.bit()))
    }

    /// The same set, without `fact`.
    #[inline]
    #[must_use]
    pub fn without(self, fact: Fact) -> Self {
        Self(self.0 & !fact.bit())
    }

    /// Whether `fact` is in it.
    #[inline]
    pub fn has(self, fact: Fact) -> bool {
        self.0 & fact.bit() != 0
    }

    /// Whether any of `facts` is in it.
    #[inline(always)]
    pub fn has_any(self, facts: &[Fact]) -> bool {
        self.0 & Self::listed(facts).0 != 0
    }

    /// Keeps the facts that a message passes on to the receive that it matches.
    #[inline]
    #[must_use]
    pub fn shared_with_receive(self) -> Self {
        const SHARED: [Fact; 12] = [
            Fact::LaterMessage,
            Fact::OverHalf,
            Fact::LastMessage,
            Fact::LastBufferCut,
            Fact::Stalled,
            Fact::Own,
            Fact::SameHost,
            Fact::SameProcess,
            Fact::Rendezvous,
            Fact::Unexpected,
            Fact::Truncated,
            Fact::Short,
        ];
        Self(self.0 & Self::listed(&SHARED).0)
    }

    /// The facts of either set.
    #[inline]
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(super) fn listed(facts: &[Fact]) -> Self {
        facts
            .iter()
            .fold(Self::default(), |set, fact| set.with(*fact, true))
    }
}

/// Everything that a clause may test about an operation, beyond its kind and its endpoint's info.
#[derive(Clone, Copy, Debug, Default)]
#[allow(
    missing_docs,
    reason = "each answers the condition of that name in `When`"
)]
pub struct Situation {
    pub facts: Facts,
    pub flags: Flags,
    pub size: u64,
    pub peer_caps: Caps,
    pub segments: u64,
    pub remote_segments: u64,
    pub stale_size: u64,
    pub tag: u64,
    pub data: u64,
    pub atomic: Option<(AtomicOp, Datatype)>,
    pub error: Option<Code>,
    pub cq_fill: u64,
    pub unexpected: u64,
    pub outstanding: u64,
    pub registered: u64,
    pub iface: Option<Iface>,
    pub option: u64,
    pub rank: u64,
    pub peer_rank: Option<u64>,
    pub time: u64,
    pub empty_pools: PoolSet,
    /// By pool, the percentage that is in use.
    pub pool_fill: [u8; PoolSet::CAPACITY],
    pub key: u64,
}

/// One clause, ready to test.
#[derive(Clone, Debug)]
pub struct CompiledClause {
    pub(super) fact_mask: u64,
    pub(super) fact_bits: u64,
    pub(super) flag_mask: u64,
    pub(super) flag_bits: u64,
    pub(super) size: Range,
    allows_success: bool,

    needs_situation: bool,
    /// Whether it has `nth`, `every` or `chance`, which [`Self::is_due`] tests.
    pub is_occasional: bool,
    /// Whether it is also tried on completions that get no entry.
    pub sees_silent: bool,
    /// Whether its rule is a mechanism.
    pub is_mechanism: bool,
    /// The fields that its edit sets.
    pub fields: Arc<[(Field, Value)]>,
    only_sets_fields: bool,
    /// The pool of its condition `empty`.
    empty: Option<PoolSet>,
    /// The pools that its `take` has as `true`.
    pub takes: PoolSet,
    /// The pools that its `take` has as `false`.
    pub spares: PoolSet,
    /// Its rule.
    pub rule: RuleId,
    /// Its number in the model, which keys its `chance` and its count for `nth` and `every`.
    pub number: u32,
    /// Its conditions.
    pub when: Arc<When>,
    /// Its effects.
    pub then: Arc<Then>,
}

impl CompiledClause {
    /// `pool` gives the set of the one pool with a name.
    pub(super) fn new(
        rule: RuleId,
        is_mechanism: bool,
        number: u32,
        Clause { when, then, .. }: Clause,
        pool: impl Fn(&str) -> PoolSet,
    ) -> Self {
        let taken = |wanted: bool| {
            let named = then.take.iter().filter(|(_, takes)| **takes == wanted);
            named.fold(PoolSet::default(), |set, (name, _)| set.union(pool(name)))
        };
        let (needed, barred) = (Facts::listed(&when.is), Facts::listed(&when.is_not));
        let flags = when.flags.unwrap_or_default();
        let common = When {
            op: when.op.clone(),
            is: when.is.clone(),
            is_not: when.is_not.clone(),
            flags: when.flags,
            flags_lack: when.flags_lack,
            size: when.size,
            status: when.status.clone(),
            caps: when.caps,
            caps_lack: when.caps_lack,
            mr_mode: when.mr_mode,
            mr_mode_lack: when.mr_mode_lack,
            order_lack: when.order_lack,
            r#if: when.r#if,
            ..When::default()
        };
        let counting = When {
            nth: when.nth,
            every: when.every,
            counted_from: when.counted_from,
            chance: when.chance,
            ..common.clone()
        };
        let rest = Then {
            edit: None,
            ..then.clone()
        };
        Self {
            allows_success: when.status.is_empty() || when.status.contains(&Verdict::Success),
            is_mechanism,
            fields: then.edit.iter().flat_map(Edit::fields).collect(),
            only_sets_fields: is_mechanism
                && common == when
                && rest == Then::default()
                && then.edit.as_ref().is_some_and(Edit::only_sets_fields),
            fact_mask: needed.0 | barred.0,
            fact_bits: needed.0,
            flag_mask: (flags | when.flags_lack.unwrap_or_default()).bits(),
            flag_bits: flags.bits(),
            size: when.size.unwrap_or(Range::ALL),

            needs_situation: counting != when,
            takes: taken(true),
            spares: taken(false),
            empty: when.empty.as_deref().map(&pool),
            is_occasional: when.nth.is_some() || when.every.is_some() || when.chance.is_some(),
            sees_silent: needed.has(Fact::Silent)
                || then.signal.is_some()
                || then.count.is_some()
                || then.count_as.is_some(),
            rule,
            number,
            when: Arc::new(when),
            then: Arc::new(then),
        }
    }

    /// Whether its conditions hold, leaving aside `nth`, `every` and `chance`.
    #[inline]
    pub fn matches(&self, situation: &Situation) -> bool {
        self.may_match(situation.facts, situation.flags, situation.size)
            && self.allows_status(situation.error)
            && (!self.needs_situation || self.rare_conditions_hold(situation))
    }

    /// Whether the conditions hold that [`Self::may_match`] and [`Self::allows_status`] leave out, apart
    /// from `nth`, `every` and `chance`. Most clauses have none, and then `situation` is not called.
    #[inline(always)]
    pub fn other_conditions_hold(&self, situation: impl FnOnce() -> Situation) -> bool {
        !self.needs_situation || self.rare_conditions_hold(&situation())
    }

    /// Whether it is a mechanism that only sets numeric fields of an entry, and whose conditions
    /// [`Self::may_match`] and [`Self::allows_status`] cover. Its firing need not be recorded.
    #[inline]
    pub fn only_sets_fields(&self) -> bool {
        self.only_sets_fields
    }

    /// Whether its `status` condition holds for an entry with this error, or with none.
    #[inline]
    pub fn allows_status(&self, error: Option<Code>) -> bool {
        let Some(error) = error else {
            return self.allows_success;
        };
        let ends_so = |verdict: &Verdict| [Verdict::Error, Verdict::Code(error)].contains(verdict);
        self.when.status.is_empty() || self.when.status.iter().any(ends_so)
    }

    /// Whether it must be tried at the target of RMA or an atomic, even if that gets no entry.
    #[inline]
    pub fn watches_target(&self) -> bool {
        self.sees_silent && Facts(self.fact_bits).has(Fact::Target)
    }

    /// Whether it can fire only while a pool has no room.
    pub fn needs_empty_pool(&self) -> bool {
        self.empty.is_some() && self.when.from_percent.is_none()
    }

    /// Whether its conditions on facts, flags and size hold. This needs no [`Situation`].
    #[inline]
    pub fn may_match(&self, facts: Facts, flags: Flags, size: u64) -> bool {
        self.size.contains(size)
            && facts.0 & self.fact_mask == self.fact_bits
            && flags.bits() & self.flag_mask == self.flag_bits
    }

    /// Whether it fires at its `count`th match (from 1), given a uniformly random number.
    pub fn is_due(&self, count: u64, random: u64) -> bool {
        let count = count.saturating_add(self.when.counted_from.unwrap_or_default().0);
        self.when.nth.is_none_or(|nth| nth.contains(count))
            && self
                .when
                .every
                .is_none_or(|every| count.checked_rem(every.0) == Some(0))
            && self.when.chance.is_none_or(|chance| chance.hits(random))
    }

    fn rare_conditions_hold(&self, now: &Situation) -> bool {
        let when = &*self.when;
        let within = |range: Option<Range>, value| range.is_none_or(|range| range.contains(value));
        now.peer_caps.contains(when.peer_caps.unwrap_or_default())
            && !now
                .peer_caps
                .intersects(when.peer_caps_lack.unwrap_or_default())
            && self.empty.is_none_or(|pool| match when.from_percent {
                Some(least) => pool
                    .ids()
                    .any(|id| u64::from(now.pool_fill[usize::from(id.0)]) >= least.0),
                None => !now.empty_pools.intersection(pool).is_empty(),
            })
            && within(when.key, now.key)
            && within(when.segments, now.segments)
            && within(when.stale_size, now.stale_size)
            && within(when.remote_segments, now.remote_segments)
            && within(when.cq_fill, now.cq_fill)
            && within(when.unexpected, now.unexpected)
            && within(when.outstanding, now.outstanding)
            && within(when.registered, now.registered)
            && (when.iface.is_empty() || now.iface.is_some_and(|it| when.iface.contains(&it)))
            && within(when.option, now.option)
            && within(when.rank, now.rank)
            && when
                .peer_rank
                .is_none_or(|range| now.peer_rank.is_some_and(|rank| range.contains(rank)))
            && when.tag_bits.is_none_or(|bits| now.tag & bits.0 != 0)
            && when.data_bits.is_none_or(|bits| now.data & bits.0 != 0)
            && (when.atomic_op.is_empty()
                || now
                    .atomic
                    .is_some_and(|(op, _)| when.atomic_op.contains(&op)))
            && (when.datatype.is_empty()
                || now
                    .atomic
                    .is_some_and(|(_, of)| when.datatype.contains(&of)))
            && when.after.is_none_or(|after| now.time >= after.0)
            && when.before.is_none_or(|before| now.time < before.0)
    }

    pub(super) fn suits(&self, info: &Info) -> bool {
        let when = &*self.when;
        let fixed = Facts::listed(&[
            Fact::Rdm,
            Fact::Msg,
            Fact::Dgram,
            Fact::AutoProgress,
            Fact::CqDataSize,
        ]);
        (Facts::of(info).0 ^ self.fact_bits) & self.fact_mask & fixed.0 == 0
            && info.caps.contains(when.caps.unwrap_or_default())
            && !info.caps.intersects(when.caps_lack.unwrap_or_default())
            && info.mr_mode.contains(when.mr_mode.unwrap_or_default())
            && !info
                .mr_mode
                .intersects(when.mr_mode_lack.unwrap_or_default())
            && !info.order.intersects(when.order_lack.unwrap_or_default())
            && when.order.is_none_or(|order| info.order.intersects(order))
            && when
                .op_flags
                .is_none_or(|flags| info.tx_flags.intersects(flags))
            && !info
                .rx_flags
                .intersects(when.rx_op_flags_lack.unwrap_or_default())
            && when.api_below.is_none_or(|api| info.api < api)
    }
}
