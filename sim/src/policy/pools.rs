//! How much of each of a model's pools is in use, and which ranks wait for room in one.

use std::collections::BTreeMap;

use muslin_models::rules::{Per, Pool, PoolSet, RuleId, Unit, WhenEmpty};
use rustc_hash::FxHashMap;

use crate::base::{Origin, grown};
use crate::ledger::{Receive, Transfer};

/// An operation, as a pool sees it.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    origin: &'a Origin,
    /// `None` for a receive.
    transfer: Option<&'a Transfer>,
    receive_size: usize,
}

impl<'a> From<&'a Transfer> for Claim<'a> {
    #[inline(always)]
    fn from(it: &'a Transfer) -> Self {
        Self {
            origin: &it.origin,
            transfer: Some(it),
            receive_size: 0,
        }
    }
}

impl<'a> From<&'a Receive> for Claim<'a> {
    fn from(it: &'a Receive) -> Self {
        Self {
            origin: &it.origin,
            transfer: None,
            receive_size: crate::memory::total_len(&it.local),
        }
    }
}

/// One owner's instance of a pool.
type Instance = (u8, Per, u32);

impl Claim<'_> {
    #[inline(always)]
    fn instance(&self, pool: &Pool) -> Instance {
        let owner = match (pool.per, self.transfer) {
            (Per::Peer, Some(it)) => it.link.0,
            (Per::Target, Some(it)) => it.to.0,
            (Per::Host, _) => self.origin.host,
            _ => self.origin.ep.0,
        };
        (pool.id.0, pool.per, owner)
    }

    #[inline(always)]
    fn units(&self, pool: &Pool) -> u64 {
        match pool.unit {
            Unit::Operations => 1,
            Unit::Bytes => {
                self.transfer
                    .map_or(self.receive_size, Transfer::bytes_on_wire) as u64
            }
        }
    }
}

/// Where a pool's counts are. Endpoints with different settings may give one pool different owners.
#[inline(always)]
fn column((id, per, _): Instance) -> usize {
    usize::from(id) * 4 + per as usize
}

#[derive(Default)]
pub struct Pools {
    /// The units in use, by [`column`] and owner.
    used: Vec<Vec<u64>>,
    waiting_ranks: BTreeMap<Instance, Vec<usize>>,
    /// The rule whose `take` last used each instance.
    takers: FxHashMap<(u8, u32), RuleId>,
}

impl Pools {
    #[inline(always)]
    fn used_mut(&mut self, instance: Instance) -> &mut u64 {
        grown(grown(&mut self.used, column(instance)), instance.2 as usize)
    }

    #[inline(always)]
    fn has_room(&self, pool: &Pool, claim: &Claim) -> bool {
        let instance = claim.instance(pool);
        let used = self
            .used
            .get(column(instance))
            .and_then(|it| it.get(instance.2 as usize));
        used.map_or(0, |it| *it).saturating_add(claim.units(pool)) <= pool.size
    }

    /// The first pool that has no room for an operation, among those that then act in this way.
    #[inline(always)]
    pub fn first_empty<'a>(
        &self,
        pools: &'a [Pool],
        claim: &Claim,
        acts: WhenEmpty,
    ) -> Option<&'a Pool> {
        pools
            .iter()
            .find(|it| it.when_empty == acts && !self.has_room(it, claim))
    }

    /// All the pools that have no room for an operation.
    pub fn empty(&self, pools: &[Pool], claim: &Claim) -> PoolSet {
        let empty = pools.iter().filter(|it| !self.has_room(it, claim));
        empty.fold(PoolSet::default(), |set, it| set.union(PoolSet::of(it.id)))
    }

    #[inline(always)]
    pub fn take(&mut self, pools: &[Pool], claim: &Claim, which: PoolSet) {
        for pool in pools.iter().filter(|it| which.has(it.id)) {
            let used = self.used_mut(claim.instance(pool));
            *used = used.wrapping_add(claim.units(pool));
        }
    }

    /// Calls `wake` for each rank that was waiting for one of the pools.
    #[inline(always)]
    pub fn give_back(
        &mut self,
        pools: &[Pool],
        claim: &Claim,
        which: PoolSet,
        mut wake: impl FnMut(usize),
    ) {
        for pool in pools.iter().filter(|it| which.has(it.id)) {
            let instance = claim.instance(pool);
            let used = self.used_mut(instance);
            *used = used.wrapping_sub(claim.units(pool));
            if !self.waiting_ranks.is_empty() {
                self.take_waiting(instance).into_iter().for_each(&mut wake);
            }
        }
    }

    #[cold]
    fn take_waiting(&mut self, instance: Instance) -> Vec<usize> {
        self.waiting_ranks.remove(&instance).unwrap_or_default()
    }

    /// A rank's post has been refused. If other ranks can make room, it must be woken when they do.
    pub fn wait(&mut self, pool: &Pool, claim: &Claim, rank: usize) {
        if matches!(pool.per, Per::Target | Per::Host) {
            let ranks = self.waiting_ranks.entry(claim.instance(pool)).or_default();
            ranks.extend(Some(rank).filter(|it| !ranks.contains(it)));
        }
    }

    #[cold]
    pub fn note_taker(&mut self, pools: &[Pool], claim: &Claim, which: PoolSet, rule: RuleId) {
        for pool in pools.iter().filter(|it| which.has(it.id)) {
            self.takers
                .insert((pool.id.0, claim.instance(pool).2), rule);
        }
    }

    /// The rule that a report names when a pool is empty.
    pub fn rule_to_blame(&self, pool: &Pool, claim: &Claim) -> Option<RuleId> {
        self.takers
            .get(&(pool.id.0, claim.instance(pool).2))
            .copied()
            .or(pool.rule)
    }

    /// `expected` has had every unit taken that a live operation holds.
    pub fn check(&self, expected: &Self) {
        let in_use = |pools: &Self| -> Vec<_> {
            let columns = pools.used.iter().enumerate();
            let all = columns.flat_map(|(column, used)| {
                used.iter()
                    .enumerate()
                    .map(move |(owner, units)| (column, owner, *units))
            });
            all.filter(|(.., units)| *units != 0).collect()
        };
        assert_eq!(
            in_use(self),
            in_use(expected),
            "a pool's units in use are those that live operations hold"
        );
    }
}

#[cfg(test)]
mod tests {
    use muslin_models::rules::{Held, List, PoolId, TakenBy};

    use super::*;
    use crate::base::{Ep, LinkKey};

    #[test]
    fn senders_share_a_targets_pool_and_are_woken_when_it_has_room() {
        let pool = Pool {
            id: PoolId(3),
            name: "inbox".into(),
            size: 100,
            per: Per::Target,
            held: Held::UntilProcessed,
            unit: Unit::Bytes,
            op: List::default(),
            taken_by: TakenBy::All,
            when_empty: WhenEmpty::Eagain,
            rule: None,
        };
        let (all, which) = (std::slice::from_ref(&pool), PoolSet::of(pool.id));
        let claim = |link, to, size| {
            let mut transfer = Transfer::example();
            (transfer.link, transfer.to, transfer.size) = (LinkKey(link), Ep(to), size);
            Claim::from(&*Box::leak(Box::new(transfer)))
        };
        let mut pools = Pools::default();
        pools.take(all, &claim(0, 1, 60), which);
        let is_full = |claim| pools.first_empty(all, &claim, WhenEmpty::Eagain).is_some();
        assert_eq!(
            [claim(2, 1, 40), claim(2, 1, 41), claim(4, 2, 100)].map(is_full),
            [false, true, false]
        );
        pools.wait(&pool, &claim(2, 1, 41), 7);
        let mut woken = Vec::new();
        pools.give_back(all, &claim(0, 1, 60), which, |rank| woken.push(rank));
        assert_eq!(woken, [7]);
        pools.check(&Pools::default());
    }
}
