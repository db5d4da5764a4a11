//! How much of each of a model's pools is in use, and which ranks wait for room in one.

use std::collections::BTreeMap;

use muslin_models::rules::{Per, Pool, PoolSet, Protocol, RuleId, Unit, WhenEmpty};
use rustc_hash::FxHashMap;

use super::peaks::{Peak, Peaks};
use crate::base::{Ep, Origin, RegionKey, grown};
use crate::ledger::{Receive, Transfer};

/// An operation or a set-up call, as a pool sees it.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    origin: &'a Origin,
    transfer: Option<&'a Transfer>,
    receive_size: usize,
}

impl<'a> From<&'a Transfer> for Claim<'a> {
    #[inline(always)]
    fn from(it: &'a Transfer) -> Self {
        Self {
            transfer: Some(it),
            ..Self::from(&it.origin)
        }
    }
}

impl<'a> From<&'a Receive> for Claim<'a> {
    fn from(it: &'a Receive) -> Self {
        Self {
            receive_size: crate::memory::total_len(&it.local),
            ..Self::from(&it.origin)
        }
    }
}

impl<'a> From<&'a Origin> for Claim<'a> {
    #[inline(always)]
    fn from(origin: &'a Origin) -> Self {
        Self {
            origin,
            transfer: None,
            receive_size: 0,
        }
    }
}

impl Claim<'_> {
    /// The endpoint whose pool it is, or whose host's.
    #[inline(always)]
    fn endpoint(&self, pool: &Pool) -> Ep {
        match (pool.per, self.transfer) {
            (Per::Target | Per::TargetHost, Some(it)) => it.to,
            _ => self.origin.ep,
        }
    }

    #[inline(always)]
    fn units(&self, pool: &Pool) -> u64 {
        match (pool.unit, self.transfer) {
            (Unit::Operations, _) => 1,
            (Unit::Bytes, None) => self.receive_size as u64,
            (Unit::Bytes, Some(it)) if it.protocol == Protocol::Rendezvous => {
                pool.rendezvous_bytes.min(it.size as u64)
            }
            (Unit::Bytes, Some(it)) => it.bytes_on_wire() as u64,
        }
    }
}

/// One owner's instance of a pool.
type Instance = (u8, Per, u32);

/// Where a pool's counts are. Endpoints with different settings may give one pool different owners.
#[inline(always)]
fn column((id, per, _): Instance) -> usize {
    usize::from(id) * (Per::TargetHost as usize + 1) + per as usize
}

/// What pools need to know of an endpoint.
#[derive(Clone, Copy, Default)]
pub struct Owner {
    pub host: u32,
    pub rank: u32,
    pub receive_cq_size: u64,
}

/// An object that holds a unit of a pool until it closes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    Endpoint(Ep),
    Region(RegionKey),
    /// An endpoint, for its end of each connection.
    Connections(Ep),
}

#[derive(Default)]
pub struct Pools {
    /// The units in use, by [`column`] and owner.
    used: Vec<Vec<u64>>,
    /// By endpoint. A model with no pools has none.
    owners: Vec<Owner>,
    waiting_ranks: BTreeMap<Instance, Vec<usize>>,
    /// The rule whose `take` last used each instance.
    takers: FxHashMap<(u8, u32), RuleId>,
    objects: FxHashMap<Holder, Vec<Instance>>,
    /// The columns of the pools that are held until progress.
    replenished: Vec<usize>,
    pub peaks: Peaks,
}

impl Pools {
    pub fn owner_mut(&mut self, ep: Ep) -> &mut Owner {
        grown(&mut self.owners, ep.0 as usize)
    }

    fn owner(&self, ep: Ep) -> Owner {
        self.owners.get(ep.0 as usize).copied().unwrap_or_default()
    }

    #[inline(always)]
    fn instance(&self, pool: &Pool, claim: &Claim) -> Instance {
        let owner = match (pool.per, claim.transfer) {
            (Per::Peer, Some(it)) => it.link.0,
            (Per::Host | Per::TargetHost, _) => {
                let Owner { host, rank, .. } = self.owner(claim.endpoint(pool));
                host * pool.shares + rank % pool.shares
            }
            _ => claim.endpoint(pool).0,
        };
        (pool.id.0, pool.per, owner)
    }

    #[inline(always)]
    fn size(&self, pool: &Pool, claim: &Claim) -> u64 {
        match pool.cq_multiple {
            0 => pool.size,
            multiple => (pool
                .size
                .max(self.owner(claim.endpoint(pool)).receive_cq_size))
            .checked_next_multiple_of(multiple)
            .unwrap_or(u64::MAX),
        }
    }

    #[inline(always)]
    fn used(&self, pool: &Pool, claim: &Claim) -> u64 {
        let instance = self.instance(pool, claim);
        let owners = self.used.get(column(instance));
        owners
            .and_then(|it| it.get(instance.2 as usize))
            .map_or(0, |it| *it)
    }

    #[inline(always)]
    fn used_mut(&mut self, instance: Instance) -> &mut u64 {
        grown(grown(&mut self.used, column(instance)), instance.2 as usize)
    }

    #[inline(always)]
    fn has_room(&self, pool: &Pool, claim: &Claim) -> bool {
        self.used(pool, claim).saturating_add(claim.units(pool)) <= self.size(pool, claim)
    }

    #[inline(always)]
    pub fn have_room(&self, pools: &[Pool], claim: &Claim) -> bool {
        // Every send runs this, and the compiler does not inline `Iterator::all` here.
        for pool in pools {
            if !self.has_room(pool, claim) {
                return false;
            }
        }
        true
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

    /// The pools that have no room for an operation, and by pool the percentage that is in use.
    pub fn levels(&self, pools: &[Pool], claim: &Claim) -> (PoolSet, [u8; PoolSet::CAPACITY]) {
        let (mut empty, mut fill) = (PoolSet::default(), [0; PoolSet::CAPACITY]);
        for pool in pools {
            let (used, size) = (self.used(pool, claim), self.size(pool, claim));
            if used.saturating_add(claim.units(pool)) > size {
                empty = empty.union(PoolSet::of(pool.id));
            }
            fill[usize::from(pool.id.0)] = (used.saturating_mul(100) / size.max(1)).min(100) as u8;
        }
        (empty, fill)
    }

    #[inline(always)]
    pub fn take(&mut self, pools: &[Pool], claim: &Claim, which: PoolSet) {
        for pool in pools.iter().filter(|it| which.has(it.id)) {
            let used = self.used_mut(self.instance(pool, claim));
            *used = used.wrapping_add(claim.units(pool));
            let used = *used;
            if self.peaks.is_exceeded(pool.id, used) {
                self.note_peak(pool, claim, used);
            }
        }
    }

    #[cold]
    fn note_peak(&mut self, pool: &Pool, claim: &Claim, used: u64) {
        let (size, owner) = (self.size(pool, claim), claim.endpoint(pool));
        let origin = *claim.origin;
        self.peaks.note_pool(
            pool.id,
            Peak {
                used,
                size,
                owner,
                origin,
            },
        );
    }

    /// Takes units that only [`Self::replenish`] gives back.
    pub fn take_until_progress(&mut self, pools: &[Pool], claim: &Claim, which: PoolSet) {
        self.take(pools, claim, which);
        for pool in pools.iter().filter(|it| which.has(it.id)) {
            let column = column((pool.id.0, pool.per, 0));
            if !self.replenished.contains(&column) {
                self.replenished.push(column);
            }
        }
    }

    /// An endpoint drives progress.
    pub fn replenish(&mut self, ep: Ep) {
        for column in &self.replenished {
            if let Some(used) = self.used[*column].get_mut(ep.0 as usize) {
                *used = 0;
            }
        }
    }

    /// Gives an object a unit of each pool, until [`Self::release`].
    pub fn hold(&mut self, holder: Holder, pools: &[Pool], origin: &Origin) {
        let claim = Claim::from(origin);
        for pool in pools {
            self.take(pools, &claim, PoolSet::of(pool.id));
            let instance = self.instance(pool, &claim);
            self.objects.entry(holder).or_default().push(instance);
        }
    }

    pub fn release(&mut self, holder: Holder) {
        for instance in self.objects.remove(&holder).unwrap_or_default() {
            *self.used_mut(instance) -= 1;
        }
    }

    /// Gives back what the last [`Self::hold`] of so many pools took.
    pub fn release_last(&mut self, holder: Holder, pools: usize) {
        for _ in 0..pools {
            if let Some(instance) = self.objects.get_mut(&holder).and_then(Vec::pop) {
                *self.used_mut(instance) -= 1;
            }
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
            let instance = self.instance(pool, claim);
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
        if matches!(pool.per, Per::Target | Per::Host | Per::TargetHost) {
            let instance = self.instance(pool, claim);
            let ranks = self.waiting_ranks.entry(instance).or_default();
            ranks.extend(Some(rank).filter(|it| !ranks.contains(it)));
        }
    }

    #[cold]
    pub fn note_taker(&mut self, pools: &[Pool], claim: &Claim, which: PoolSet, rule: RuleId) {
        for pool in pools.iter().filter(|it| which.has(it.id)) {
            self.takers
                .insert((pool.id.0, self.instance(pool, claim).2), rule);
        }
    }

    /// The rule that a report names when a pool is empty.
    pub fn rule_to_blame(&self, pool: &Pool, claim: &Claim) -> Option<RuleId> {
        self.takers
            .get(&(pool.id.0, self.instance(pool, claim).2))
            .copied()
            .or(pool.rule)
    }

    /// The same pools, with only the units taken that objects hold.
    pub fn without_operations(&self) -> Self {
        let mut pools = Self {
            owners: self.owners.clone(),
            ..Self::default()
        };
        for instance in self.objects.values().flatten() {
            *pools.used_mut(*instance) += 1;
        }
        pools
    }

    /// `expected` has had every unit taken that a live operation holds.
    pub fn check(&self, expected: &Self) {
        let in_use = |pools: &Self| -> Vec<_> {
            let columns = pools.used.iter().enumerate();
            let columns = columns.filter(|(column, _)| !self.replenished.contains(column));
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
    use muslin_models::rules::{Held, PoolId};

    use super::*;
    use crate::base::LinkKey;

    #[test]
    fn senders_share_a_targets_pool_and_are_woken_when_it_has_room() {
        let pool = Pool {
            size: 100,
            per: Per::Target,
            held: Held::UntilProcessed,
            unit: Unit::Bytes,
            ..Pool::new(PoolId(3), "inbox")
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
