//! Memory registration, and the life of a region under `FI_MR_ENDPOINT`.

use muslin_models::rules::{Call, Fact};
use muslin_transport::{
    Access, Code, CounterId, DomainId, EndpointId, Error, Flags, MrMode, RegionId, Registration,
    Result,
};

use super::record::accuse_call;
use super::{call_rules, lookup, pooling};
use crate::base::RegionKey;
use crate::history::Misuse;
use crate::memory::{KEY_NOT_AVAILABLE, Protection, Region, Segment};
use crate::parts::Parts;
use crate::policy::{Holder, SetupCall};

const REGISTER: &str = "fi_mr_reg";
const PAGE: u64 = 4096;

fn call_on(p: &Parts, region: &Region, call: (Call, &'static str)) -> SetupCall {
    let mut call = call_rules::on_domain(p, region.domain, call);
    call.situation.flags = Flags::from_bits_truncate(region.access.bits());
    call.with_size(region.len as u64)
}

pub fn register(
    p: &mut Parts,
    rank: usize,
    id: DomainId,
    memory: (u64, usize),
    access: Access,
    key: Option<u64>,
) -> Result<Registration> {
    let (domain, (address, len)) = (lookup::domain(p, rank, id, REGISTER)?, memory);
    let mode = p.domains[domain].profile.info.mr_mode.spelled_out();
    let (base, is_enabled) = (
        if mode.contains(MrMode::VIRT_ADDR) {
            address
        } else {
            0
        },
        !mode.contains(MrMode::ENDPOINT),
    );
    let region = Region {
        rank: rank as u32,
        is_open: true,
        is_enabled,
        domain,
        endpoint: None,
        counter: None,
        address,
        len,
        base,
        key: 0,
        access,
    };
    let requested = key.filter(|_| !mode.contains(MrMode::PROV_KEY));
    admit(p, &region, requested)?;
    let key = requested.unwrap_or_else(|| p.regions.unused_key(domain, rank));
    call_rules::count_setup(p, rank);
    p.history
        .limiter
        .count_registration(&p.ranks, rank, REGISTER);
    let id = p.regions.insert(Region { key, ..region }).into();
    let is_key_known = is_enabled || !mode.contains(MrMode::PROV_KEY);
    Ok(Registration::new(
        id,
        base,
        if is_key_known { key } else { KEY_NOT_AVAILABLE },
    ))
}

/// The rules, and then the checks of a correct provider.
fn admit(p: &mut Parts, region: &Region, key: Option<u64>) -> Result {
    let (rank, profile) = (region.rank as usize, &p.domains[region.domain].profile);
    let mut call = call_on(p, region, (Call::Register, REGISTER));
    // Any provider accepts FI_MR_BASIC, but only one that pins memory looks at that memory.
    let mode = if profile.settings.audit {
        profile.info.mr_mode.spelled_out()
    } else {
        profile.info.mr_mode
    };
    let is_pinned = mode.contains(MrMode::ALLOCATED);
    let is_probed = is_pinned || call.asks_for(Fact::ReadOnly) || call.asks_for(Fact::Unmapped);
    let protection = if is_probed {
        p.memory.protection(rank, region.address, region.len)
    } else {
        Protection::Writable
    };
    let holder = key
        .and_then(|key| p.regions.with_remote_key(region.domain, key))
        .map(|it| it.access);
    if call.has_rules() {
        let usage = p.regions.usage(region.domain);
        call.situation.registered = usage.bytes.saturating_add(region.len as u64);
        let is_overlapping = call.asks_for(Fact::Overlapping) && p.regions.overlaps_any(region);
        let call = (call
            .with_outstanding(usage.regions)
            .with(Fact::Duplicate, holder.is_some()))
        .with(
            Fact::LocalDuplicate,
            holder.is_some_and(|access| !access.intersects(Access::REMOTE)),
        )
        .with(Fact::WideKey, key.is_some_and(|key| key > u32::MAX.into()))
        .with(Fact::Overlapping, is_overlapping)
        .with(Fact::Unaligned, !region.address.is_multiple_of(PAGE))
        .with(Fact::ReadOnly, protection == Protection::ReadOnly)
        .with(Fact::Unmapped, matches!(protection, Protection::Hole(_)));
        if call_rules::apply(p, &call)?.is_unchecked {
            return Ok(());
        }
    }
    match (protection, key) {
        (Protection::Hole(offset), _) if is_pinned => {
            let detail = format!(
                "of {} bytes had no memory at byte {offset}, and returned FI_EFAULT",
                region.len
            );
            accuse_call(p, Misuse::Unallocated, rank, REGISTER, detail);
            Err(Error::refused(
                REGISTER,
                Code::EFAULT,
                format!("byte {offset} is not mapped, and the domain has FI_MR_ALLOCATED"),
            ))
        }
        (_, Some(key)) if holder.is_some() => Err(Error::refused(
            REGISTER,
            Code::ENOKEY,
            format!("key {key:#x} is in use"),
        )),
        _ => Ok(()),
    }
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
    let call = call_on(
        p,
        lookup::region(p, rank, id, "fi_close")?,
        (Call::CloseRegion, "fi_close"),
    );
    let is_in_use = call.asks_for(Fact::InUse) && is_in_use(p, id.into());
    let stays_reachable = !call_rules::goes_ahead(p, call.with(Fact::InUse, is_in_use))?;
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
    Ok(())
}
