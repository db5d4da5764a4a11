//! Memory registration, and the life of a region under `FI_MR_ENDPOINT`.

use muslin_models::rules::{Call, Fact};
use muslin_transport::{
    Access, Code, CounterId, DomainId, EndpointId, Error, Flags, Iface, MrMode, RegionId,
    Registration, Result, Version,
};

use super::record::accuse_call;
use super::{call_rules, device_memory, lookup, pinning, pooling};
use crate::base::{Origin, PinKey, Place, RegionKey};
use crate::history::Misuse;
use crate::memory::{KEY_NOT_AVAILABLE, PAGE, Protection, Region, Segment, pages_in};
use crate::parts::Parts;
use crate::policy::{Holder, SetupCall};

const REGISTER: &str = "fi_mr_reg";
const DMABUF_RELEASE: Version = Version(1, 20);

/// What a program asks to have registered.
#[derive(Clone, Copy, Debug)]
pub struct RegionAttr {
    /// Its first byte.
    pub address: u64,
    /// Its length.
    pub len: usize,
    /// Its uses.
    pub access: Access,
    /// Without one, or under `FI_MR_PROV_KEY`, the fabric picks a key.
    pub key: Option<u64>,
    /// Whose memory the program says it is.
    pub iface: Iface,
    /// Whether the call has `FI_MR_DMABUF`.
    pub is_dmabuf: bool,
}

impl RegionAttr {
    /// Host memory at an address and of a length, with no key of the program's choice.
    pub fn new((address, len): (u64, usize), access: Access) -> Self {
        Self {
            address,
            len,
            access,
            key: None,
            iface: Iface::System,
            is_dmabuf: false,
        }
    }
}

fn call_on(p: &Parts, region: &Region, call: (Call, &'static str)) -> SetupCall {
    let mut call = call_rules::on_domain(p, region.domain, call);
    call.situation.flags = Flags::from_bits_truncate(region.access.bits());
    call.with_size(region.len as u64)
}

pub fn register(
    p: &mut Parts,
    rank: usize,
    id: DomainId,
    attr: &RegionAttr,
) -> Result<Registration> {
    let domain = lookup::domain(p, rank, id, REGISTER)?;
    let profile = p.domains[domain].profile.clone();
    if attr.is_dmabuf && p.policy.rulebook.model().version() < DMABUF_RELEASE {
        let why = format!("FI_MR_DMABUF came with libfabric {DMABUF_RELEASE}");
        return Err(Error::refused(REGISTER, Code::EBADFLAGS, why));
    }
    let mode = profile.info.mr_mode.spelled_out();
    let mut region = Region::new(rank, domain, (attr.address, attr.len));
    (region.access, region.is_enabled) = (attr.access, !mode.contains(MrMode::ENDPOINT));
    if mode.contains(MrMode::VIRT_ADDR) {
        region.base = attr.address;
    }
    p.inspects_buffers |= attr.iface != Iface::System;
    if p.inspects_buffers {
        device_memory::classify(p, &mut region, attr.iface);
    }
    if region.is_undeclared {
        device_memory::accuse_of_region(p, &region, REGISTER);
    }
    let requested = attr.key.filter(|_| !mode.contains(MrMode::PROV_KEY));
    let call = call_on(p, &region, (Call::Register, REGISTER)).with(Fact::Dmabuf, attr.is_dmabuf);
    let is_cacheable = profile.settings.caches_regions && !attr.is_dmabuf;
    region.pin = admit(p, &region, (call, p.ranks.place()), requested, is_cacheable)?;
    region.key = requested.unwrap_or_else(|| p.regions.unused_key(domain, rank));
    call_rules::count_setup(p, rank);
    p.history
        .limiter
        .count_registration(&p.ranks, rank, REGISTER);
    let is_key_known = region.is_enabled || !mode.contains(MrMode::PROV_KEY);
    let (base, key) = (
        region.base,
        if is_key_known {
            region.key
        } else {
            KEY_NOT_AVAILABLE
        },
    );
    Ok(Registration::new(
        p.regions.insert(region).into(),
        base,
        key,
    ))
}

/// Gives memory that is not registered an id, by which a Rust program names it.
pub fn add_unregistered(
    p: &mut Parts,
    rank: usize,
    id: DomainId,
    memory: (u64, usize),
) -> Result<Registration> {
    let region = Region {
        is_registered: false,
        ..Region::new(rank, lookup::domain(p, rank, id, REGISTER)?, memory)
    };
    p.inspects_buffers = true;
    p.history
        .limiter
        .count_registration(&p.ranks, rank, REGISTER);
    Ok(Registration::new(
        p.regions.insert(region).into(),
        0,
        KEY_NOT_AVAILABLE,
    ))
}

/// The provider registers a post's buffer by itself. The caller must release the pin.
pub(super) fn register_on_demand(
    p: &mut Parts,
    origin: &Origin,
    buffer: &Segment,
    access: Access,
) -> Result<Option<PinKey>> {
    let domain = p.endpoints[origin.ep].domain;
    let mut region = Region::new(origin.rank(), domain, (buffer.address, buffer.len));
    region.access = access;
    device_memory::classify(p, &mut region, Iface::System);
    let call = call_on(p, &region, (Call::Register, origin.call)).with(Fact::OnDemand, true);
    admit(p, &region, (call, origin.place), None, true)
}

/// The rules, and then the checks of a correct provider. Returns the region's pin, if it gets one.
fn admit(
    p: &mut Parts,
    region: &Region,
    (call, place): (SetupCall, Place),
    key: Option<u64>,
    is_cacheable: bool,
) -> Result<Option<PinKey>> {
    let (rank, domain) = (region.rank as usize, region.domain);
    let profile = p.domains[domain].profile.clone();
    let (settings, is_on_demand) = (&profile.settings, call.situation.facts.has(Fact::OnDemand));
    let range = Segment::at(region.address, region.len).range();
    let pages = pages_in(&range);
    // A Rust program's regions are always new memory, so only a limit makes their pins matter.
    let is_tracked =
        settings.pins_memory && (p.inspects_buffers || pinning::limit_of(p, domain).is_some());
    let need = (is_tracked && !range.is_empty()).then_some(pinning::Need {
        domain,
        range,
        // A device's pages are not the process's.
        locked: if region.iface == Iface::System {
            pages.end - pages.start
        } else {
            0
        },
        place,
        cache: pinning::cache_of(settings).filter(|_| is_cacheable),
    });
    let hit = (need.as_ref().filter(|it| it.cache.is_some()))
        .and_then(|it| p.pins.look_up(domain, &it.range));
    // Any provider accepts FI_MR_BASIC, but only one that pins memory looks at that memory.
    let mode = match settings.audit {
        true => profile.info.mr_mode.spelled_out(),
        false => profile.info.mr_mode,
    };
    let is_checked = mode.contains(MrMode::ALLOCATED) && !is_on_demand;
    let is_probed = is_checked || call.asks_for(Fact::ReadOnly) || call.asks_for(Fact::Unmapped);
    let protection = match is_probed && hit.is_none() {
        true => p.memory.protection(rank, region.address, region.len),
        false => Protection::Writable,
    };
    let holder = key
        .and_then(|key| p.regions.with_remote_key(domain, key))
        .map(|it| it.access);
    let (mut is_unchecked, mut fits) = (false, true);
    if call.has_rules() {
        let call = describe(p, call, region, protection)
            .with(Fact::Duplicate, holder.is_some())
            .with(
                Fact::LocalDuplicate,
                holder.is_some_and(|it| !it.intersects(Access::REMOTE)),
            )
            .with(Fact::WideKey, key.is_some_and(|key| key > u32::MAX.into()))
            .with(Fact::Cached, hit.is_some());
        let wanted = need
            .as_ref()
            .filter(|_| hit.is_none())
            .map_or(0, |it| it.locked);
        let (ruling, has_room) = pinning::apply_rules(p, call, (domain, place), wanted)?;
        (is_unchecked, fits) = (ruling.is_unchecked, has_room);
    }
    match (protection, key) {
        _ if is_unchecked => {}
        (Protection::Hole(offset), _) if is_checked => return Err(refuse_hole(p, region, offset)),
        (_, Some(key)) if holder.is_some() => {
            return Err(Error::refused(
                REGISTER,
                Code::ENOKEY,
                format!("key {key:#x} is in use"),
            ));
        }
        _ => {}
    }
    let need = need.filter(|_| fits && !matches!(protection, Protection::Hole(_)));
    Ok(need.map(|it| pinning::acquire(p, &it, hit)))
}

/// Adds what the rules may ask about a new region's memory.
fn describe(p: &Parts, mut call: SetupCall, region: &Region, protection: Protection) -> SetupCall {
    let usage = p.regions.usage(region.domain);
    call.situation.registered = usage.bytes.saturating_add(region.len as u64);
    call.situation.iface = Some(region.iface);
    let is_overlapping = call.asks_for(Fact::Overlapping) && p.regions.overlaps_any(region);
    call.with_outstanding(usage.regions)
        .with(Fact::Overlapping, is_overlapping)
        .with(Fact::Unaligned, !region.address.is_multiple_of(PAGE))
        .with(Fact::ReadOnly, protection == Protection::ReadOnly)
        .with(Fact::Unmapped, matches!(protection, Protection::Hole(_)))
        .with(
            Fact::Device,
            region.iface != Iface::System || region.is_undeclared,
        )
        .with(Fact::Undeclared, region.is_undeclared)
}

fn refuse_hole(p: &mut Parts, region: &Region, offset: u64) -> Error {
    let detail = format!(
        "of {} bytes had no memory at byte {offset}, and returned FI_EFAULT",
        region.len
    );
    accuse_call(
        p,
        Misuse::Unallocated,
        region.rank as usize,
        REGISTER,
        detail,
    );
    let why = format!("byte {offset} is not mapped, and the domain has FI_MR_ALLOCATED");
    Error::refused(REGISTER, Code::EFAULT, why)
}

pub fn bind_region(p: &mut Parts, rank: usize, id: RegionId, endpoint: EndpointId) -> Result {
    const CALL: &str = "fi_mr_bind";
    let (region, ep) = (
        lookup::region(p, rank, id, CALL)?,
        lookup::endpoint(p, rank, endpoint, CALL)?,
    );
    let call = call_on(p, region, (Call::BindRegion, CALL))
        .with(Fact::Enabled, p.endpoints[ep].facts.has(Fact::Enabled));
    let Region {
        domain,
        endpoint: bound,
        ..
    } = *region;
    if !call_rules::goes_ahead(p, call)?
        || !p.domains[domain]
            .profile
            .info
            .mr_mode
            .contains(MrMode::ENDPOINT)
    {
        return Ok(());
    } else if domain != p.endpoints[ep].domain {
        return Err(Error::refused(
            CALL,
            Code::EINVAL,
            "the endpoint belongs to another domain",
        ));
    } else if bound.is_some() {
        return Err(Error::refused(
            CALL,
            Code::EINVAL,
            "the region is bound to an endpoint already",
        ));
    }
    p.regions.bind(id.into(), ep);
    Ok(())
}

pub fn bind_region_counter(p: &mut Parts, rank: usize, id: RegionId, counter: CounterId) -> Result {
    const CALL: &str = "fi_mr_bind";
    let counter = lookup::counter(p, rank, counter, CALL)?;
    let region = lookup::region(p, rank, id, CALL)?;
    if region.counter.is_some() || region.domain != p.queues[counter].domain {
        let why = "a region takes one counter, of its own domain";
        return Err(Error::refused(CALL, Code::EINVAL, why));
    }
    p.regions.bind_counter(id.into(), counter);
    p.queues.count_region(counter, 1);
    Ok(())
}

pub fn enable_region(p: &mut Parts, rank: usize, id: RegionId) -> Result<u64> {
    const CALL: &str = "fi_mr_enable";
    let region = lookup::region(p, rank, id, CALL)?;
    let (key, is_unbound) = (region.key, !region.is_enabled && region.endpoint.is_none());
    let mut call = call_on(p, region, (Call::EnableRegion, CALL));
    // Only a region that peers can reach takes from a pool.
    let is_exposed = !region.is_enabled && region.access.intersects(Access::REMOTE);
    let origin = region
        .endpoint
        .filter(|_| is_exposed)
        .map(|ep| call_rules::origin(p, ep, CALL));
    if let Some(origin) = &origin {
        call = pooling::with_empty_pools(p, call, origin);
    }
    if call_rules::goes_ahead(p, call)? {
        if is_unbound {
            accuse_call(
                p,
                Misuse::UnreadyRegion,
                rank,
                CALL,
                "came before fi_mr_bind, and returned FI_EINVAL".into(),
            );
            return Err(Error::refused(
                CALL,
                Code::EINVAL,
                "the region is bound to no endpoint",
            ));
        }
        p.regions.enable(id.into());
        origin.inspect(|it| pooling::hold(p, Holder::Region(id.into()), it));
    }
    Ok(key)
}

/// If a rule drops the call, peers can go on using the key.
pub(super) fn close_region(p: &mut Parts, rank: usize, id: RegionId) -> Result {
    let region = lookup::region(p, rank, id, "fi_close")?;
    let (call, pin) = (
        call_on(p, region, (Call::CloseRegion, "fi_close")),
        region.pin,
    );
    let is_in_use = call.asks_for(Fact::InUse) && is_in_use(p, id.into());
    let stays_reachable =
        region.is_registered && !call_rules::goes_ahead(p, call.with(Fact::InUse, is_in_use))?;
    if let Some(pin) = pin {
        pinning::release(p, pin, false);
    }
    if let Some(counter) = p.regions.close(id.into(), stays_reachable) {
        p.queues.count_region(counter, -1);
    }
    p.policy.pools.release(Holder::Region(id.into()));
    p.history.limiter.note_closed_region();
    Ok(())
}

/// Whether an unfinished operation has a region's descriptor, or is on its way to the region.
fn is_in_use(p: &Parts, key: RegionKey) -> bool {
    let (region, has_it) = (&p.regions[key], |buffer: &Segment| {
        buffer.region == Some(key)
    });
    let mut unfinished = p
        .ledger
        .transfers()
        .map(|(_, it)| it)
        .filter(|it| !it.is_complete());
    p.ledger
        .receives()
        .any(|(_, it)| it.local.iter().any(has_it))
        || unfinished.any(|it| {
            let is_aimed = p.endpoints[it.to].domain == region.domain
                && it.remote().iter().any(|span| span.key == region.key);
            is_aimed || it.buffers().any(has_it)
        })
}

/// The provider's handlers run once for each of the rank's open domains.
pub fn fork(p: &mut Parts, rank: usize) -> Result {
    let own = p
        .domains
        .table()
        .iter()
        .filter(|(_, it)| it.is_open && it.rank as usize == rank);
    for key in own.map(|(key, _)| key).collect::<Vec<_>>() {
        let usage = p.regions.usage(key);
        let mut call =
            call_rules::on_domain(p, key, (Call::Fork, "fork")).with_outstanding(usage.regions);
        call.situation.registered = usage.bytes;
        call_rules::apply(p, &call)?;
    }
    pinning::fork(p, rank);
    Ok(())
}
