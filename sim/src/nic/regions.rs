//! Registered memory, by key.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use muslin_verbs::{Handle, RegionSpec};

use super::adapter::Adapter;
use super::caller::Caller;
use super::objects::{Held, Objects};

const PAGE: u64 = 4096;
/// How many deregistered regions are remembered, to explain a stale key.
const MOST_FORMER: usize = 4096;

pub struct Region {
    pub spec: RegionSpec,
    /// Its lkey, and its rkey too.
    pub key: u32,
    /// In the order of their addresses. They do not overlap.
    pub detached: Vec<Detached>,
}

/// Pages that the process has unmapped, and that the adapter goes on using since they are pinned.
pub struct Detached {
    pub range: Range<u64>,
    /// What they hold, up to a limit.
    pub bytes: Vec<u8>,
    /// The call that unmapped them.
    pub by: Caller,
}

impl Region {
    pub fn new(spec: RegionSpec, key: u32) -> Self {
        Self {
            spec,
            key,
            detached: Vec::new(),
        }
    }

    /// Splits a range into parts, each with the index of the detached pages that it lies in, if any.
    pub fn parts(&self, range: Range<u64>) -> Vec<(Range<u64>, Option<usize>)> {
        let (mut parts, mut next) = (Vec::new(), range.start);
        for (index, it) in self.detached.iter().enumerate() {
            let (start, end) = (it.range.start.max(next), it.range.end.min(range.end));
            if start < end {
                parts.extend([(next..start, None), (start..end, Some(index))]);
                next = end;
            }
        }
        parts.push((next..range.end, None));
        parts.retain(|it| !it.0.is_empty());
        parts
    }

    /// The addresses of a range that it holds.
    pub fn overlap(&self, range: &Range<u64>) -> Range<u64> {
        range.start.max(self.spec.address)
            ..range
                .end
                .min(self.spec.address.saturating_add(self.spec.len))
    }

    /// The bytes of the pages that it touches.
    pub fn pinned_bytes(spec: &RegionSpec) -> u64 {
        (spec.address % PAGE)
            .saturating_add(spec.len)
            .div_ceil(PAGE)
            .saturating_mul(PAGE)
    }

    /// Where some bytes lie in its process, if it holds them all.
    pub fn translate(&self, iova: u64, len: u64) -> Option<u64> {
        let offset = iova.checked_sub(self.spec.iova)?;
        (offset.checked_add(len)? <= self.spec.len).then(|| self.spec.address + offset)
    }
}

pub struct Regions {
    pub table: Objects<Region>,
    keys: BTreeMap<(Adapter, u32), Handle>,
    /// Each with the call that deregistered it.
    former: VecDeque<((Adapter, u32), Caller)>,
    pinned_by_rank: BTreeMap<usize, u64>,
}

impl Default for Regions {
    fn default() -> Self {
        Self {
            table: Objects::new("memory region"),
            keys: BTreeMap::new(),
            former: VecDeque::new(),
            pinned_by_rank: BTreeMap::new(),
        }
    }
}

impl Regions {
    pub fn insert(&mut self, handle: Handle, region: Held<Region>) {
        self.keys.insert((region.adapter, region.key), handle);
        *self.pinned_by_rank.entry(region.rank()).or_default() +=
            Region::pinned_bytes(&region.spec);
        self.table.insert(handle, region);
    }

    pub fn remove(&mut self, handle: Handle, by: Caller) {
        let Some(region) = self.table.remove(handle) else {
            return;
        };
        self.keys.remove(&(region.adapter, region.key));
        *self.pinned_by_rank.entry(region.rank()).or_default() -=
            Region::pinned_bytes(&region.spec);
        if self.former.len() == MOST_FORMER {
            self.former.pop_front();
        }
        self.former.push_back(((region.adapter, region.key), by));
    }

    pub fn with_key(&self, adapter: Adapter, key: u32) -> Option<&Held<Region>> {
        self.table.get(*self.keys.get(&(adapter, key))?)
    }

    /// The call that deregistered the region with this key.
    pub fn deregistration(&self, adapter: Adapter, key: u32) -> Option<Caller> {
        self.former
            .iter()
            .rev()
            .find(|it| it.0 == (adapter, key))
            .map(|it| it.1)
    }

    /// A rank's regions that hold some of a range.
    pub fn over(
        &self,
        rank: usize,
        range: Range<u64>,
    ) -> impl Iterator<Item = (Handle, &Held<Region>)> {
        self.table
            .iter()
            .filter(move |(_, it)| it.rank() == rank && !it.overlap(&range).is_empty())
    }

    pub fn handle_of(&self, adapter: Adapter, key: u32) -> Handle {
        self.keys[&(adapter, key)]
    }

    pub fn pinned_by(&self, rank: usize) -> u64 {
        self.pinned_by_rank.get(&rank).copied().unwrap_or(0)
    }

    pub fn check(&self) {
        assert_eq!(
            self.keys.len(),
            self.table.iter().count(),
            "each region has one key"
        );
        let pinned: u64 = self
            .table
            .iter()
            .map(|(_, it)| Region::pinned_bytes(&it.spec))
            .sum();
        assert_eq!(
            pinned,
            self.pinned_by_rank.values().sum::<u64>(),
            "pinned bytes are those of live regions"
        );
    }
}
