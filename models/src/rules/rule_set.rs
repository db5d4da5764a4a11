//! A model's compiled clauses.

use std::array::from_fn;
use std::collections::BTreeMap;
use std::sync::Arc;

use muslin_transport::Info;

use super::evaluate::{CompiledClause, Facts};
use super::facts::Fact;
use super::ids::{PoolId, PoolSet, RuleId};
use super::points::{Call, Point};
use super::pools::{EndpointQueue, Pool, TakenBy};
use super::rule::{Clause, Rule};
use super::settings::{Settings, SettingsPatch};
use crate::files::units::{Limit, Number};

/// A model's clauses, sorted by point and kind of operation.
#[derive(Clone, Debug)]
pub struct RuleSet {
    lists: Box<[[Vec<CompiledClause>; Call::COUNT]; Point::ALL.len()]>,
    asks_for_strangers: bool,
    /// The pools' names, by id.
    pools: Arc<[String]>,
    limits: Arc<BTreeMap<String, Number>>,
}

impl RuleSet {
    /// Compiles rules that have passed their checks. A rule's id is its index.
    pub fn new(rules: &[Rule]) -> Self {
        let mut pools = Vec::new();
        for (name, _) in rules.iter().flat_map(Rule::pool_patches) {
            if !pools.contains(name) && pools.len() < PoolSet::CAPACITY {
                pools.push(name.clone());
            }
        }
        let mut set = Self {
            lists: Box::new(from_fn(|_| from_fn(|_| Vec::new()))),
            asks_for_strangers: false,
            pools: pools.into(),
            limits: Arc::default(),
        };
        let clauses = (0..=u16::MAX).zip(rules).flat_map(|(id, rule)| {
            rule.clauses()
                .map(move |it| (RuleId(id), rule.is_mechanism, it))
        });
        let mut next_number = 0;
        for (rule, is_mechanism, clause) in clauses {
            let number = next_number;
            next_number += u32::from(is_numbered(&clause));
            let is_on = clause.when.r#if != Some(Number(0));
            let (Ok(point), true) = (clause.point(), is_on) else {
                continue;
            };
            let pool = |name: &str| set.pool_id(name).map(PoolSet::of).unwrap_or_default();
            let clause = CompiledClause::new(rule, is_mechanism, number, clause, pool);
            set.asks_for_strangers |=
                point != Point::Call && Facts(clause.fact_mask).has(Fact::Stranger);
            for (call, list) in set.lists[point as usize].iter_mut().enumerate() {
                let is_named = clause.when.op.iter().any(|op| *op as usize == call);
                if is_named || (clause.when.op.is_empty() && !Call::NAMED_ONLY.contains(&call)) {
                    list.push(clause.clone());
                }
            }
        }
        set
    }

    /// Replaces the sizes of pools and queues, by name.
    #[must_use]
    pub(crate) fn with_limits(self, limits: &BTreeMap<String, Number>) -> Self {
        let limits = Arc::new(limits.clone());
        Self { limits, ..self }
    }

    /// Keeps the clauses whose conditions on the endpoint (type, capabilities, modes, API) `info` meets.
    /// [`CompiledClause::matches`] does not test those again.
    #[must_use]
    pub fn narrowed_to(&self, info: &Info) -> Self {
        let mut narrowed = self.clone();
        narrowed
            .lists
            .iter_mut()
            .flatten()
            .for_each(|list| list.retain(|clause| clause.suits(info)));
        narrowed
    }

    /// The clauses that may fire for this call at this point, in order.
    #[inline]
    pub fn at(&self, point: Point, call: Call) -> &[CompiledClause] {
        &self.lists[point as usize][call as usize]
    }

    /// Whether any clause tests [`Fact::Stranger`], which costs a look-up.
    #[inline]
    pub fn asks_for_strangers(&self) -> bool {
        self.asks_for_strangers
    }

    /// Whether any clause tests `stale_size`, which the engine must then track.
    pub fn asks_for_stale_size(&self) -> bool {
        let mut clauses = self.lists.iter().flatten().flatten();
        clauses.any(|clause| clause.when.stale_size.is_some())
    }

    /// The settings that a narrowed set gives its endpoints.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        let mut pools: Vec<_> = (0..)
            .zip(&*self.pools)
            .map(|(id, name)| Pool::new(PoolId(id), name))
            .collect();
        for clause in self.at(Point::Open, Call::Open) {
            let Some(patch) = &clause.then.set else {
                continue;
            };
            settings.apply(patch, clause.rule);
            for pool in &mut pools {
                if let Some(keys) = patch.pools.get(&pool.name) {
                    pool.apply(keys, clause.rule);
                }
            }
        }
        pools.retain(|pool| pool.size < u64::MAX || pool.is_advertised);
        let limit_of = |name: &str| self.limits.get(name).map(|it| it.0);
        for pool in &mut pools {
            if let Some(size) = limit_of(&pool.name) {
                (pool.size, pool.is_advertised, pool.cq_multiple) = (size, false, 0);
            }
        }
        let [transmit, receive, completion] = EndpointQueue::ALL.map(|it| limit_of(it.name()));
        settings.tx_limit = transmit.map_or(settings.tx_limit, Limit::Of);
        settings.rx_limit = receive.map_or(settings.rx_limit, Limit::Of);
        settings.cq_limit = completion;
        pools.sort_by_key(Pool::precedence);
        Settings { pools, ..settings }
    }

    /// The clauses that act when a pool has no room.
    pub fn when_empty<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a CompiledClause> {
        let clauses = self.lists.iter().flatten().flatten();
        clauses.filter(move |it| {
            it.when.empty.as_deref() == Some(pool) && it.when.from_percent.is_none()
        })
    }

    fn pool_id(&self, name: &str) -> Option<PoolId> {
        let index = self.pools.iter().position(|known| known == name)?;
        Some(PoolId(index as u8))
    }
}

/// A clause's number keys its `chance`. Migrating `exclusive` from format 1 adds a clause that only
/// defines a pool for `take`. Such a clause is not counted, so that stored seeds give the same runs.
fn is_numbered(clause: &Clause) -> bool {
    clause.then.set.as_ref().is_none_or(|set| {
        let mut rest = set.clone();
        rest.pools
            .retain(|_, pool| pool.taken_by != Some(TakenBy::Rules));
        rest != SettingsPatch::default()
    })
}
