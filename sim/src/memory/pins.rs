//! Pinned pages, and each domain's cache of them.
//!
//! A *pin* is one registration with the NIC. Open regions use it, and a cache may keep it idle.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use slotmap::SlotMap;

use crate::base::{DomainKey, Ep, PinKey, Place, TableKey, grown};

pub const PAGE: u64 = 4096;

/// The pages that some bytes touch.
pub fn pages_in(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / PAGE * PAGE..bytes.end.div_ceil(PAGE).saturating_mul(PAGE)
}

fn len_of(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// How a process came to have other pages than its NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LostBy {
    /// It unmapped them while a region was open.
    Unmap,
    /// It unmapped them, and the cache's monitor did not notice.
    MissedUnmap,
    Fork,
}

#[derive(Clone, Copy)]
pub struct Loss {
    pub by: LostBy,
    pub place: Place,
    /// Where the driver keeps the old pages.
    pub view: u64,
}

pub struct Pin {
    pub rank: u32,
    pub domain: DomainKey,
    pub range: Range<u64>,
    /// The call that registered it.
    pub place: Place,
    pub loss: Option<Loss>,
    /// What it counts against the limit on locked memory.
    locked: u64,
    /// How many open regions have it.
    pub users: u32,
    pub is_cached: bool,
    /// Its turn among the idle pins, while it has no users.
    idle_since: u64,
}

#[derive(Clone, Copy)]
pub struct CacheLimits {
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Process {
    /// Wide enough for any number of regions of any size.
    pinned: u128,
    /// The length of its longest pin so far, which bounds a search for overlaps.
    longest: u64,
}

#[derive(Default)]
pub struct Pins {
    pins: SlotMap<PinKey, Pin>,
    by_address: BTreeSet<(u32, u64, Option<PinKey>)>,
    /// By their first byte. None of a domain's lies within another.
    cached: BTreeMap<(DomainKey, u64), PinKey>,
    /// The least recently used first.
    idle: BTreeMap<(DomainKey, u64), PinKey>,
    turns: u64,
    /// The rank and the bytes of the provider's own buffers, by endpoint.
    own_buffers: BTreeMap<Ep, (usize, u64)>,
    processes: Vec<Process>,
    /// By domain, the count and the bytes of its cached pins.
    caches: Vec<(u64, u128)>,
    /// The views of pins that have gone, for the driver to free.
    pub dropped_views: Vec<u64>,
    has_losses: bool,
}

crate::base::read_by_key!(Pins, pins[PinKey] -> Pin);

impl Pins {
    /// The bytes that count against a rank's limit. A page counts once for each pin.
    pub fn pinned_by(&self, rank: usize) -> u64 {
        let pinned = self.processes.get(rank).map_or(0, |it| it.pinned);
        pinned.try_into().unwrap_or(u64::MAX)
    }

    /// Whether any pin has ever lost pages.
    #[inline(always)]
    pub fn has_losses(&self) -> bool {
        self.has_losses
    }

    /// The cached pin that covers a range.
    pub fn look_up(&self, domain: DomainKey, range: &Range<u64>) -> Option<PinKey> {
        let (_, key) = (self.cached.range((domain, 0)..=(domain, range.start))).next_back()?;
        Some(*key).filter(|key| self.pins[*key].range.end >= range.end)
    }

    /// A rank's pins that hold some of a range.
    pub fn over(&self, rank: usize, range: &Range<u64>) -> Vec<PinKey> {
        let longest = self.processes.get(rank).map_or(0, |it| it.longest);
        let first = (rank as u32, range.start.saturating_sub(longest), None);
        let later = self.by_address.range(first..);
        let near =
            later.take_while(|(owner, start, _)| *owner as usize == rank && *start < range.end);
        let keys = near.filter_map(|(.., key)| *key);
        keys.filter(|key| self.pins[*key].range.end > range.start)
            .collect()
    }

    /// A domain's idle pins, the least recently used first.
    pub fn idle_in(&self, domain: DomainKey) -> impl Iterator<Item = PinKey> {
        let own = self.idle.range((domain, 0)..=(domain, u64::MAX));
        own.map(|(_, key)| *key)
    }

    /// Pins a range, for one user. `locked` bytes count against the limit.
    pub fn insert(
        &mut self,
        (rank, domain): (usize, DomainKey),
        (range, locked): (Range<u64>, u64),
        place: Place,
    ) -> PinKey {
        let (process, start) = (grown(&mut self.processes, rank), range.start);
        process.pinned += u128::from(locked);
        process.longest = process.longest.max(len_of(&range));
        let key = self.pins.insert(Pin {
            rank: rank as u32,
            domain,
            range,
            place,
            loss: None,
            locked,
            users: 1,
            is_cached: false,
            idle_since: 0,
        });
        self.by_address.insert((rank as u32, start, Some(key)));
        key
    }

    /// Adds a new pin to its domain's cache, unless that is full of pins in use.
    pub fn cache(&mut self, key: PinKey, limits: CacheLimits) {
        let (domain, range) = (self.pins[key].domain, self.pins[key].range.clone());
        let inside = self
            .cached
            .range((domain, range.start)..(domain, range.end));
        let inside = inside
            .map(|(_, key)| *key)
            .filter(|it| self.pins[*it].range.end <= range.end);
        inside
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.evict(it));
        loop {
            let (count, bytes) = *grown(&mut self.caches, domain.index());
            if count < limits.count && bytes < limits.bytes.into() {
                break;
            }
            let Some(oldest) = self.idle_in(domain).next() else {
                return;
            };
            self.evict(oldest);
        }
        let (count, bytes) = &mut self.caches[domain.index()];
        (*count, *bytes) = (*count + 1, *bytes + u128::from(len_of(&range)));
        self.cached.insert((domain, range.start), key);
        self.pins[key].is_cached = true;
    }

    pub fn add_user(&mut self, key: PinKey) {
        let pin = &mut self.pins[key];
        pin.users += 1;
        self.idle
            .remove(&(pin.domain, std::mem::take(&mut pin.idle_since)));
    }

    /// Takes a user away. The last leaves the pin idle if it is cached or `lingers`, and else unpins.
    pub fn release(&mut self, key: PinKey, lingers: bool) {
        let pin = &mut self.pins[key];
        pin.users -= 1;
        if pin.users == 0 && (pin.is_cached || lingers) {
            self.turns += 1;
            pin.idle_since = self.turns;
            self.idle.insert((pin.domain, self.turns), key);
        } else if pin.users == 0 {
            self.evict(key);
        }
    }

    /// Takes a pin out of its cache, and unpins it unless it has users.
    pub fn evict(&mut self, key: PinKey) {
        let pin = &mut self.pins[key];
        if std::mem::take(&mut pin.is_cached) {
            self.cached.remove(&(pin.domain, pin.range.start));
            let (count, bytes) = &mut self.caches[pin.domain.index()];
            (*count, *bytes) = (*count - 1, *bytes - u128::from(len_of(&pin.range)));
        }
        if pin.users == 0 {
            self.idle.remove(&(pin.domain, pin.idle_since));
            self.by_address
                .remove(&(pin.rank, pin.range.start, Some(key)));
            self.processes[pin.rank as usize].pinned -= u128::from(pin.locked);
            self.dropped_views.extend(pin.loss.map(|it| it.view));
            self.pins.remove(key);
        }
    }

    /// Sets how much the provider has pinned for an endpoint in all.
    pub fn pin_for_endpoint(&mut self, (rank, ep): (usize, Ep), bytes: u64) {
        if bytes == 0 {
            return;
        }
        self.unpin_for_endpoint(ep);
        grown(&mut self.processes, rank).pinned += u128::from(bytes);
        self.own_buffers.insert(ep, (rank, bytes));
    }

    pub fn unpin_for_endpoint(&mut self, ep: Ep) {
        if let Some((rank, bytes)) = self.own_buffers.remove(&ep) {
            self.processes[rank].pinned -= u128::from(bytes);
        }
    }

    /// The first loss is the one that a report tells of.
    pub fn note_loss(&mut self, key: PinKey, loss: Loss) {
        self.pins[key].loss.get_or_insert(loss);
        self.has_losses = true;
    }

    pub fn check(&self) {
        let (mut pinned, mut cached) = (
            vec![0; self.processes.len()],
            vec![(0, 0); self.caches.len()],
        );
        for (key, it) in &self.pins {
            pinned[it.rank as usize] += u128::from(it.locked);
            if it.is_cached {
                let (count, bytes) = &mut cached[it.domain.index()];
                (*count, *bytes) = (*count + 1, *bytes + u128::from(len_of(&it.range)));
                assert_eq!(
                    self.look_up(it.domain, &it.range),
                    Some(key),
                    "no cached pin lies within another"
                );
            }
            let is_idle = self.idle.get(&(it.domain, it.idle_since)) == Some(&key);
            assert_eq!(
                is_idle,
                it.users == 0,
                "a pin is idle while it has no users"
            );
        }
        for (rank, bytes) in self.own_buffers.values() {
            pinned[*rank] += u128::from(*bytes);
        }
        let kept = Vec::from_iter(self.processes.iter().map(|it| it.pinned));
        assert_eq!(
            (kept, &self.caches),
            (pinned, &cached),
            "the totals are those of the pins"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOMAIN: DomainKey = DomainKey(0);
    const TWO: CacheLimits = CacheLimits {
        count: 2,
        bytes: u64::MAX,
    };

    fn cached(pins: &mut Pins, range: Range<u64>) -> PinKey {
        let locked = len_of(&pages_in(&range));
        let key = pins.insert((0, DOMAIN), (range, locked), Place::Unknown);
        pins.cache(key, TWO);
        pins.check();
        key
    }

    #[test]
    fn a_full_cache_gives_up_the_idle_pin_that_was_used_least_recently() {
        let mut pins = Pins::default();
        let [first, second] = [0..10, 20..30].map(|range| cached(&mut pins, range));
        let third = cached(&mut pins, 40..50);
        assert!(!pins[third].is_cached);
        [second, first, third]
            .into_iter()
            .for_each(|key| pins.release(key, false));
        assert_eq!(pins.pinned_by(0), 2 * PAGE);
        cached(&mut pins, 60..70);
        let found = [2..8, 20..30, 5..11].map(|range| pins.look_up(DOMAIN, &range));
        assert_eq!(found, [Some(first), None, None]);
    }

    #[test]
    fn a_wider_pin_replaces_a_cached_one_which_its_user_keeps() {
        let mut pins = Pins::default();
        let narrow = cached(&mut pins, PAGE..2 * PAGE);
        let wide = cached(&mut pins, 0..3 * PAGE);
        assert_eq!(pins.look_up(DOMAIN, &(PAGE..PAGE + 1)), Some(wide));
        assert_eq!(pins.over(0, &(PAGE..PAGE + 1)), [wide, narrow]);
        assert_eq!(pins.pinned_by(0), 4 * PAGE);
        pins.release(narrow, false);
        assert_eq!(pins.pinned_by(0), 3 * PAGE);
    }
}
