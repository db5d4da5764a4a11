//! Registered regions, their remote keys, and what a peer may do with them.

use std::collections::{BTreeSet, VecDeque};

use muslin_models::random::mix;
use muslin_models::rules::{Fact, Facts};
use muslin_transport::{Access, Iface, RemoteSpan};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::segments::{Segment, Segments};
use crate::base::{CounterKey, DomainKey, Ep, PinKey, RegionKey, TableKey, grown};

/// `FI_KEY_NOTAVAIL`, which `fi_mr_key` returns while a registration is unfinished.
pub const KEY_NOT_AVAILABLE: u64 = u64::MAX;
/// The access flags that let a device write to a region.
pub const WRITABLE: Access = Access::RECV.union(Access::READ).union(Access::REMOTE_WRITE);
/// How many keys of closed regions are remembered, to explain a late access.
const REMEMBERED_KEYS: usize = 4096;

pub struct Region {
    pub rank: u32,
    /// False after an `fi_close` that a rule dropped. Peers can then still use the key.
    pub is_open: bool,
    /// False under `FI_MR_ENDPOINT`, until `fi_mr_enable`.
    pub is_enabled: bool,
    pub domain: DomainKey,
    /// Under `FI_MR_ENDPOINT`, the endpoint that it is bound to.
    pub endpoint: Option<Ep>,
    /// What counts the writes and atomics that change it.
    pub counter: Option<CounterKey>,
    pub address: u64,
    pub len: usize,
    /// The address by which a peer names its first byte.
    pub base: u64,
    pub key: u64,
    pub access: Access,
    /// False for memory that a Rust program has only allocated.
    pub is_registered: bool,
    /// Whose memory the provider takes it to be.
    pub iface: Iface,
    /// Whether it is device memory that the provider takes for the host's.
    pub is_undeclared: bool,
    pub pin: Option<PinKey>,
}

impl Region {
    /// Host memory that is enabled, allows nothing and has the key 0.
    pub fn new(rank: usize, domain: DomainKey, (address, len): (u64, usize)) -> Self {
        Self {
            rank: rank as u32,
            is_open: true,
            is_enabled: true,
            domain,
            endpoint: None,
            counter: None,
            address,
            len,
            base: 0,
            key: 0,
            access: Access::empty(),
            is_registered: true,
            iface: Iface::System,
            is_undeclared: false,
            pin: None,
        }
    }

    #[inline]
    pub fn holds(&self, offset: u64, len: usize) -> bool {
        offset
            .checked_add(len as u64)
            .is_some_and(|end| end <= self.len as u64)
    }

    fn is_reached_through(&self, ep: Ep) -> bool {
        self.is_enabled && self.endpoint.is_none_or(|bound| bound == ep)
    }
}

/// A write, read or atomic, as its target's memory sees it.
pub struct RemoteAccess<'a> {
    pub domain: DomainKey,
    pub ep: Ep,
    /// Whether the domain has `FI_MR_VIRT_ADDR`.
    pub is_virtual: bool,
    pub spans: &'a [RemoteSpan],
    pub needs: Access,
}

/// What is wrong with one remote buffer of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessError {
    UnknownKey(u64),
    ClosedKey(u64),
    KeyNotAvailable,
    Disabled,
    OtherEndpoint,
    OutOfBounds {
        addr: u64,
        len: usize,
        base: u64,
        size: usize,
        /// Whether the address would have been right in the other mode of addressing.
        is_other_mode: bool,
    },
    Forbidden {
        missing: Access,
    },
    Unmapped,
}

impl AccessError {
    /// The reason, as a sentence without its full stop.
    pub fn describe(self, target: usize) -> String {
        match self {
            Self::UnknownKey(key) => format!("Rank {target} has no region with key {key:#x}"),
            Self::ClosedKey(key) => {
                format!("Rank {target} had closed the region with key {key:#x}")
            }
            Self::KeyNotAvailable => "The key is FI_KEY_NOTAVAIL, which fi_mr_key returns under \
                FI_MR_ENDPOINT until fi_mr_bind and fi_mr_enable have been called"
                .into(),
            Self::Disabled => format!(
                "Rank {target} had not called fi_mr_bind and fi_mr_enable on the region, as FI_MR_ENDPOINT demands"
            ),
            Self::OtherEndpoint => {
                format!("Rank {target} had bound the region to another endpoint")
            }
            Self::OutOfBounds {
                base: 0,
                is_other_mode: true,
                ..
            } => format!(
                "It gave a virtual address. Without FI_MR_VIRT_ADDR, rank {target}'s region is addressed by offsets from 0"
            ),
            Self::OutOfBounds {
                addr,
                is_other_mode: true,
                ..
            } => format!(
                "It gave the offset {addr}. Under FI_MR_VIRT_ADDR, rank {target}'s region is addressed by its virtual address"
            ),
            Self::OutOfBounds {
                addr,
                len,
                base,
                size,
                ..
            } => match addr.checked_sub(base) {
                Some(offset) => format!(
                    "{len} bytes at offset {offset} pass the end of rank {target}'s region, which has {size}"
                ),
                None => format!("The address lies before the start of rank {target}'s region"),
            },
            Self::Forbidden { missing } => {
                format!("Rank {target} registered the region without {missing}")
            }
            Self::Unmapped => format!("The memory of rank {target}'s region is no longer mapped"),
        }
    }
}

/// What one domain has registered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub regions: u64,
    pub bytes: u64,
    keys_issued: u64,
}

#[derive(Default)]
pub struct Regions {
    regions: SlotMap<RegionKey, Region>,
    by_remote_key: FxHashMap<(DomainKey, u64), RegionKey>,
    closed_keys: VecDeque<(DomainKey, u64)>,
    /// By domain.
    usage: Vec<Usage>,
    /// The open regions of device memory, by rank.
    on_devices: BTreeSet<(u32, Option<RegionKey>)>,
}

crate::base::read_by_key!(Regions, regions[RegionKey] -> Region);

impl Regions {
    pub fn reserve(&mut self, count: usize) {
        self.regions.reserve(count);
        self.usage.reserve_exact(count);
    }

    /// A region that this rank has open.
    #[inline(always)]
    pub fn find(&self, rank: usize, key: RegionKey) -> Option<&Region> {
        self.regions
            .get(key)
            .filter(|it| it.is_open && it.rank as usize == rank)
    }

    #[inline]
    pub fn prefetch(&self, key: RegionKey) {
        self.regions
            .get(key)
            .inspect(|it| crate::base::prefetch(*it));
    }

    /// Whether a region is open, or peers can still reach it.
    pub fn contains(&self, key: RegionKey) -> bool {
        self.regions.contains_key(key)
    }

    pub fn with_remote_key(&self, domain: DomainKey, key: u64) -> Option<&Region> {
        self.by_remote_key
            .get(&(domain, key))
            .map(|it| &self.regions[*it])
    }

    pub fn usage(&self, domain: DomainKey) -> Usage {
        self.usage.get(domain.index()).copied().unwrap_or_default()
    }

    pub fn overlaps_any(&self, new: &Region) -> bool {
        let end = |it: &Region| it.address.saturating_add(it.len as u64);
        let mut others = self
            .regions
            .values()
            .filter(|it| it.is_open && it.domain == new.domain);
        others.any(|it| it.address < end(new) && new.address < end(it))
    }

    /// The device that an open region says an address belongs to.
    pub fn device_at(&self, rank: usize, address: u64) -> Option<Iface> {
        let own = self
            .on_devices
            .range((rank as u32, None)..(rank as u32 + 1, None));
        let mut regions = own.filter_map(|(_, key)| self.regions.get((*key)?));
        let holder = regions.find(|it| it.holds(address.wrapping_sub(it.address), 1));
        holder.map(|it| it.iface)
    }

    pub fn is_any_bound_to(&self, ep: Ep) -> bool {
        self.regions
            .values()
            .any(|it| it.is_open && it.endpoint == Some(ep))
    }

    /// Keys are scattered, so that no program gets by on guessing a peer's.
    pub fn unused_key(&mut self, domain: DomainKey, rank: usize) -> u64 {
        let issued = &mut grown(&mut self.usage, domain.index()).keys_issued;
        loop {
            *issued += 1;
            let key = mix((rank as u64) << 32, *issued) >> 33;
            if !self.by_remote_key.contains_key(&(domain, key)) {
                return key;
            }
        }
    }

    /// Where a rule lets regions share a key, peers reach the one that allows remote access.
    pub fn insert(&mut self, region: Region) -> RegionKey {
        let usage = grown(&mut self.usage, region.domain.index());
        usage.regions += 1;
        usage.bytes = usage.bytes.wrapping_add(region.len as u64);
        let remote_key = (region.domain, region.key);
        let key = self.regions.insert(region);
        let region = &self.regions[key];
        if !region.is_registered {
            return key;
        } else if region.iface != Iface::System {
            self.on_devices.insert((region.rank, Some(key)));
        }
        let holder = self.by_remote_key.entry(remote_key).or_insert(key);
        if !self.regions[*holder].access.intersects(Access::REMOTE) {
            *holder = key;
        }
        key
    }

    pub fn bind(&mut self, key: RegionKey, ep: Ep) {
        self.regions[key].endpoint = Some(ep);
    }

    pub fn enable(&mut self, key: RegionKey) {
        self.regions[key].is_enabled = true;
    }

    pub fn bind_counter(&mut self, key: RegionKey, counter: CounterKey) {
        self.regions[key].counter = Some(counter);
    }

    /// Returns the counter that was bound to it.
    pub fn close(&mut self, key: RegionKey, stays_reachable: bool) -> Option<CounterKey> {
        let region = &mut self.regions[key];
        let counter = region.counter.take();
        (region.is_open, region.pin) = (false, None);
        self.on_devices.remove(&(region.rank, Some(key)));
        let usage = &mut self.usage[region.domain.index()];
        usage.regions -= 1;
        usage.bytes = usage.bytes.wrapping_sub(region.len as u64);
        if stays_reachable {
            return counter;
        }
        let remote_key = (region.domain, region.key);
        if self.by_remote_key.get(&remote_key) == Some(&key) {
            self.by_remote_key.remove(&remote_key);
            self.closed_keys.truncate(REMEMBERED_KEYS);
            self.closed_keys.push_front(remote_key);
        }
        self.regions.remove(key);
        counter
    }

    /// Where an access would land if nothing were checked, and the facts that say what is wrong with it.
    pub fn resolve(&self, access: &RemoteAccess) -> (Segments, Facts) {
        let (mut segments, mut facts) = (Segments::new(), Facts::default());
        let mut is_undeclared = false;
        for span in access.spans {
            let region = self.with_remote_key(access.domain, span.key);
            let address =
                match region.filter(|it| span.len == 0 || it.is_reached_through(access.ep)) {
                    Some(region) => {
                        let offset = span.addr.wrapping_sub(region.base);
                        facts = facts.with(Fact::OutOfBounds, !region.holds(offset, span.len));
                        facts = facts.with(Fact::Forbidden, !region.access.contains(access.needs));
                        is_undeclared |= region.is_undeclared && span.len > 0;
                        region.address.wrapping_add(offset)
                    }
                    None => {
                        facts = facts.with(Fact::BadKey, true);
                        if access.is_virtual { span.addr } else { 0 }
                    }
                };
            segments.push(Segment::at(address, span.len));
        }
        let facts = facts.with(Fact::BadAccess, facts != Facts::default());
        (segments, facts.with(Fact::UndeclaredTarget, is_undeclared))
    }

    /// Why an access has failed. If its regions allow it, their memory is gone.
    #[cold]
    pub fn explain(&self, access: &RemoteAccess) -> AccessError {
        let first = access
            .spans
            .iter()
            .find_map(|span| self.error_in(access, span));
        first.unwrap_or(AccessError::Unmapped)
    }

    fn error_in(&self, access: &RemoteAccess, span: &RemoteSpan) -> Option<AccessError> {
        let Some(region) = self.with_remote_key(access.domain, span.key) else {
            return Some(match span.key {
                KEY_NOT_AVAILABLE => AccessError::KeyNotAvailable,
                key if self.closed_keys.contains(&(access.domain, key)) => {
                    AccessError::ClosedKey(key)
                }
                key => AccessError::UnknownKey(key),
            });
        };
        let other_base = if access.is_virtual { 0 } else { region.address };
        if !region.is_enabled {
            Some(AccessError::Disabled)
        } else if !region.is_reached_through(access.ep) {
            Some(AccessError::OtherEndpoint)
        } else if !region.holds(span.addr.wrapping_sub(region.base), span.len) {
            let is_other_mode = region.holds(span.addr.wrapping_sub(other_base), span.len);
            Some(AccessError::OutOfBounds {
                addr: span.addr,
                len: span.len,
                base: region.base,
                size: region.len,
                is_other_mode,
            })
        } else {
            let missing = access.needs - region.access;
            (!missing.is_empty()).then_some(AccessError::Forbidden { missing })
        }
    }

    pub fn check(&self) {
        for (remote_key, key) in &self.by_remote_key {
            let held = self.regions.get(*key).map(|it| (it.domain, it.key));
            assert_eq!(held, Some(*remote_key), "no remote key outlives its region");
        }
        let mut counted = vec![(0, 0_u64); self.usage.len()];
        for region in self.regions.values().filter(|it| it.is_open) {
            let (count, bytes) = &mut counted[region.domain.index()];
            (*count, *bytes) = (*count + 1, bytes.wrapping_add(region.len as u64));
        }
        let kept: Vec<_> = self.usage.iter().map(|it| (it.regions, it.bytes)).collect();
        assert_eq!(
            kept, counted,
            "a domain's usage is that of its open regions"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOMAIN: DomainKey = DomainKey(0);

    fn register(regions: &mut Regions, key: u64) -> RegionKey {
        let access = Access::REMOTE_WRITE;
        regions.insert(Region {
            key,
            access,
            ..Region::new(0, DOMAIN, (1000, 64))
        })
    }

    fn try_access(
        regions: &Regions,
        (addr, len, key): (u64, usize, u64),
        needs: Access,
    ) -> Result<u64, AccessError> {
        let spans = &[RemoteSpan { addr, len, key }];
        let access = RemoteAccess {
            domain: DOMAIN,
            ep: Ep(0),
            is_virtual: false,
            spans,
            needs,
        };
        let (segments, facts) = regions.resolve(&access);
        if facts.has(Fact::BadAccess) {
            Err(regions.explain(&access))
        } else {
            Ok(segments[0].address)
        }
    }

    #[test]
    fn an_access_needs_the_key_the_range_and_the_right() {
        let mut regions = Regions::default();
        register(&mut regions, 7);
        let write = |span| try_access(&regions, span, Access::REMOTE_WRITE);
        assert_eq!(write((56, 8, 7)), Ok(1056));
        assert_eq!(write((0, 8, 8)), Err(AccessError::UnknownKey(8)));
        assert!(matches!(
            write((57, 8, 7)),
            Err(AccessError::OutOfBounds {
                is_other_mode: false,
                ..
            })
        ));
        assert!(matches!(
            write((1000, 8, 7)),
            Err(AccessError::OutOfBounds {
                is_other_mode: true,
                ..
            })
        ));
        let missing = Access::REMOTE_READ;
        assert_eq!(
            try_access(&regions, (0, 8, 7), missing),
            Err(AccessError::Forbidden { missing })
        );
    }

    #[test]
    fn a_closed_region_is_not_mistaken_for_the_next_in_its_slot() {
        let mut regions = Regions::default();
        let closed = register(&mut regions, 7);
        regions.close(closed, false);
        register(&mut regions, 8);
        regions.check();
        assert!(regions.find(0, closed).is_none());
        assert_eq!(
            try_access(&regions, (0, 8, 7), Access::REMOTE_WRITE),
            Err(AccessError::ClosedKey(7))
        );
    }
}
