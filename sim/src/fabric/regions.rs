//! Memory registration, and the life of a region under `FI_MR_ENDPOINT`.

use muslin_models::rules::{Call, Fact};
use muslin_transport::{
    Access, Code, DomainId, EndpointId, Error, Flags, Info, MrMode, RegionId, Registration, Result,
};

use super::calls::SetupCall;
use super::memory::Protection;
use super::misuse::Misuse;
use super::objects::Region;
use super::random::mix;
use super::table::{DomainKey, Ep, RegionKey};
use super::{Fabric, Memory, Segment};

/// `FI_KEY_NOTAVAIL`: what `fi_mr_key` gives while a registration is unfinished.
pub(super) const KEY_NOT_AVAILABLE: u64 = u64::MAX;
/// The access flags that let a device write to a region.
pub(super) const WRITABLE: Access = Access::RECV.union(Access::READ).union(Access::REMOTE_WRITE);

const REGISTER: &str = "fi_mr_reg";
const PAGE: u64 = 4096;

impl<M: Memory> Fabric<M> {
    /// `fi_mr_reg`. Without a requested key, or under `FI_MR_PROV_KEY`, the fabric picks one.
    ///
    /// Under `FI_MR_ENDPOINT` the region starts out disabled, and a key of the fabric's choosing
    /// is known only from [`Self::enable_region`].
    pub fn register(
        &mut self,
        rank: usize,
        domain: DomainId,
        (address, len): (u64, usize),
        access: Access,
        requested_key: Option<u64>,
    ) -> Result<Registration> {
        let owner = self.find_domain(rank, domain, REGISTER)?;
        let mode = self.domains[owner].profile.info.mr_mode.spelled_out();
        let mut region = Region {
            rank: rank as u32,
            is_open: true,
            is_enabled: !mode.contains(MrMode::ENDPOINT),
            generation: 0,
            domain: owner,
            endpoint: None,
            address,
            len,
            base: if mode.contains(MrMode::VIRT_ADDR) {
                address
            } else {
                0
            },
            key: 0,
            access,
        };
        let requested_key = requested_key.filter(|_| !mode.contains(MrMode::PROV_KEY));
        self.admit_region(&region, mode, requested_key)?;
        region.key = requested_key.unwrap_or_else(|| self.unused_key(owner));
        self.adopt(rank, domain, REGISTER)?;
        // Registering and closing by turns can go on for ever, as posting can.
        if std::mem::take(&mut self.budget.has_closed_region) {
            let place = self.place;
            self.count_post(rank, || (REGISTER, place));
        }
        region.generation = self.advances as u32;

        let domain = &mut self.domains[owner];
        domain.region_count += 1;
        domain.registered_bytes = domain.registered_bytes.saturating_add(len as u64);

        let (generation, base, key) = (region.generation, region.base, region.key);
        let is_key_known = region.is_enabled || !mode.contains(MrMode::PROV_KEY);
        let slot = self.regions.insert(region);
        self.index_key(owner, key, slot);
        let id = RegionId(u64::from(generation) << 32 | u64::from(slot.0));
        let key = if is_key_known { key } else { KEY_NOT_AVAILABLE };
        Ok(Registration::new(id, base, key))
    }

    /// Where a rule lets regions share a key, peers reach the one that allows remote access.
    fn index_key(&mut self, domain: DomainKey, key: u64, slot: RegionKey) {
        let holder = self.region_by_key.entry((domain, key)).or_insert(slot);
        if !self.regions[*holder].access.intersects(Access::REMOTE) {
            *holder = slot;
        }
    }

    /// The rules, and then the checks of the correct core.
    fn admit_region(&mut self, region: &Region, mode: MrMode, key: Option<u64>) -> Result {
        let rank = region.rank as usize;
        let mut call = self.region_call(region, Call::Register, REGISTER);
        // Any provider accepts FI_MR_BASIC, but only one that pins memory looks at it.
        let profile = &self.domains[region.domain].profile;
        let is_pinned = profile.info.mr_mode.contains(MrMode::ALLOCATED)
            || (mode.contains(MrMode::ALLOCATED) && profile.settings.audit);
        let protection =
            match is_pinned || call.asks_for(Fact::ReadOnly) || call.asks_for(Fact::Unmapped) {
                true => self.memory.protection(rank, region.address, region.len),
                false => Protection::Writable,
            };
        let holder = key.and_then(|key| self.region_by_key.get(&(region.domain, key)));
        let holder_is_remote = holder.map(|it| self.regions[*it].access.intersects(Access::REMOTE));
        let mut is_unchecked = false;
        if call.has_rules() {
            let domain = &self.domains[region.domain];
            call.situation.outstanding = domain.region_count.into();
            call.situation.registered = domain.registered_bytes.saturating_add(region.len as u64);
            let is_overlapping = call.asks_for(Fact::Overlapping)
                && self.regions.iter().any(|(_, it)| it.overlaps(region));
            let call = (call.with(Fact::Duplicate, holder.is_some()))
                .with(Fact::LocalDuplicate, holder_is_remote == Some(false))
                .with(Fact::WideKey, key.is_some_and(|key| key > u32::MAX.into()))
                .with(Fact::Overlapping, is_overlapping)
                .with(Fact::Unaligned, !region.address.is_multiple_of(PAGE))
                .with(Fact::ReadOnly, protection == Protection::ReadOnly)
                .with(Fact::Unmapped, matches!(protection, Protection::Hole(_)));
            is_unchecked = self.rule_on(&call)?.is_unchecked;
        }
        match (protection, key) {
            _ if is_unchecked => Ok(()),
            (Protection::Hole(offset), _) if is_pinned => {
                let len = region.len;
                let detail = format!(
                    "of {len} bytes had no memory at byte {offset}, and returned FI_EFAULT"
                );
                self.accuse_call(Misuse::Unallocated, rank, REGISTER, detail);
                let why =
                    format!("byte {offset} is not mapped, and the domain has FI_MR_ALLOCATED");
                Err(Error::refused(REGISTER, Code::EFAULT, why))
            }
            (_, Some(key)) if holder_is_remote.is_some() => {
                let why = format!("key {key:#x} is in use");
                Err(Error::refused(REGISTER, Code::ENOKEY, why))
            }
            _ => Ok(()),
        }
    }

    /// Keys are scattered, so that no program gets by on guessing a peer's.
    fn unused_key(&mut self, owner: DomainKey) -> u64 {
        let domain = &mut self.domains[owner];
        loop {
            domain.keys_issued += 1;
            let key = mix(u64::from(domain.rank) << 32, domain.keys_issued) >> 33;
            if !self.region_by_key.contains_key(&(owner, key)) {
                return key;
            }
        }
    }

    fn region_call(&self, region: &Region, call: Call, name: &'static str) -> SetupCall {
        let mut call = self.domain_call(region.domain, call, name);
        call.situation.flags = Flags::from_bits_truncate(region.access.bits());
        call.with_size(region.len as u64)
    }

    /// What an open domain was opened from.
    pub(crate) fn domain_info(&self, rank: usize, domain: DomainId) -> Option<&Info> {
        let key = self.find_domain(rank, domain, REGISTER).ok()?;
        Some(&self.domains[key].profile.info)
    }

    /// `fi_mr_bind`, to an endpoint. It has an effect only under `FI_MR_ENDPOINT`.
    pub fn bind_region(&mut self, rank: usize, id: RegionId, endpoint: EndpointId) -> Result {
        const CALL: &str = "fi_mr_bind";
        let key = self.find_region(rank, id, CALL)?;
        let ep = self.find_endpoint(rank, endpoint, CALL)?;
        let call = self.region_call(&self.regions[key], Call::BindRegion, CALL);
        let call = call.with(Fact::Enabled, self.endpoints[ep].facts.has(Fact::Enabled));
        let is_dropped = self.rule_on(&call)?.dropped_by.is_some();
        let region = &mut self.regions[key];
        let mode = self.domains[region.domain].profile.info.mr_mode;
        let why = if is_dropped || !mode.contains(MrMode::ENDPOINT) {
            return Ok(());
        } else if region.domain != self.endpoints[ep].domain {
            "the endpoint belongs to another domain"
        } else if region.endpoint.is_some() {
            "the region is bound to an endpoint already"
        } else {
            region.endpoint = Some(ep);
            return Ok(());
        };
        Err(Error::refused(CALL, Code::EINVAL, why))
    }

    /// `fi_mr_enable`. Returns the region's key.
    pub fn enable_region(&mut self, rank: usize, id: RegionId) -> Result<u64> {
        const CALL: &str = "fi_mr_enable";
        let key = self.find_region(rank, id, CALL)?;
        let call = self.region_call(&self.regions[key], Call::EnableRegion, CALL);
        let is_dropped = self.rule_on(&call)?.dropped_by.is_some();
        let region = &mut self.regions[key];
        if !is_dropped && !region.is_enabled && region.endpoint.is_none() {
            let detail = "came before fi_mr_bind, and returned FI_EINVAL";
            self.accuse_call(Misuse::UnreadyRegion, rank, CALL, detail.into());
            return Err(Error::refused(
                CALL,
                Code::EINVAL,
                "the region is bound to no endpoint",
            ));
        }
        region.is_enabled |= !is_dropped;
        Ok(region.key)
    }

    /// Under `FI_MR_ENDPOINT`, an endpoint cannot close while a region is bound to it.
    pub(super) fn check_no_region_is_bound(&mut self, ep: Ep) -> Result {
        const CALL: &str = "fi_close";
        let mode = self.endpoints[ep].profile.info.mr_mode;
        let is_bound = |region: &Region| region.is_open && region.endpoint == Some(ep);
        if !mode.contains(MrMode::ENDPOINT) || !self.regions.iter().any(|(_, it)| is_bound(it)) {
            return Ok(());
        }
        let detail = "of an endpoint came while a region was bound to it, and returned FI_EBUSY";
        self.accuse_call(Misuse::EndpointFirst, self.rank_of(ep), CALL, detail.into());
        Err(Error::refused(
            CALL,
            Code::EBUSY,
            "a region is still bound to the endpoint",
        ))
    }

    /// `fi_close` of a region. If a rule drops the call, peers can go on using the key.
    pub(super) fn close_region(&mut self, id: RegionId, key: RegionKey) -> Result<DomainKey> {
        let mut call = self.region_call(&self.regions[key], Call::CloseRegion, "fi_close");
        if call.asks_for(Fact::InUse) {
            call = call.with(Fact::InUse, self.is_region_in_use(id, key));
        }
        let lingers = self.rule_on(&call)?.dropped_by.is_some();
        self.budget.has_closed_region = true;
        let region = &mut self.regions[key];
        region.is_open = false;
        let (owner, remote_key) = (region.domain, region.key);
        let domain = &mut self.domains[owner];
        domain.region_count -= 1;
        domain.registered_bytes = domain.registered_bytes.saturating_sub(region.len as u64);
        if lingers {
            return Ok(owner);
        }
        if self.region_by_key.get(&(owner, remote_key)) == Some(&key) {
            self.region_by_key.remove(&(owner, remote_key));
            self.closed_keys.note(owner, remote_key);
        }
        self.regions[key].len = usize::MAX;
        self.regions.recycle(key);
        Ok(owner)
    }

    /// How many operations are live.
    pub(crate) fn live_operations(&self) -> usize {
        self.transfers.len() + self.receives.len()
    }

    /// The addresses that an operation, or a region whose close was dropped, may still touch.
    pub(crate) fn addresses_in_use(&self) -> impl Iterator<Item = u64> {
        let receives = self
            .receives
            .iter()
            .filter(|(_, it)| it.is_live)
            .flat_map(|(_, it)| &it.local);
        let transfers = self
            .live_transfers()
            .filter(|(_, it)| !it.is_staged || it.fetches())
            .flat_map(|(_, it)| it.buffers());
        receives.chain(transfers).map(|it| it.address)
    }

    pub(crate) fn is_region_reachable(&self, id: RegionId) -> bool {
        self.regions
            .find(id.0 & u64::from(u32::MAX))
            .is_some_and(|(_, it)| it.len != usize::MAX)
    }

    /// Whether an unfinished operation has the region's descriptor, or is on its way to it.
    fn is_region_in_use(&self, id: RegionId, key: RegionKey) -> bool {
        let region = &self.regions[key];
        let has_it = |segment: &Segment| segment.region == Some(id);
        let mut unfinished = self.live_transfers().filter(|(_, it)| !it.is_complete);
        let mut receives = self.receives.iter().filter(|(_, it)| it.is_live);
        receives.any(|(_, it)| it.local.iter().any(has_it))
            || unfinished.any(|(_, it)| {
                let is_aimed = self.endpoints[it.to].domain == region.domain
                    && it.remote().iter().any(|span| span.key == region.key);
                is_aimed || it.buffers().any(has_it)
            })
    }
}

impl Region {
    fn overlaps(&self, other: &Self) -> bool {
        let end = |region: &Self| region.address.saturating_add(region.len as u64);
        self.is_open
            && self.domain == other.domain
            && self.address < end(other)
            && other.address < end(self)
    }
}
