//! Allocates a region's memory, and sets the region up as the backend would.

use muslin_transport::{
    Access, Code, DomainId, Error, Memory, MrMode, Object, RegionId, RegionSpec, Registration,
    Result,
};

use super::heap::{self, Heap};
use crate::fabric::{Fabric, Place, RegionAttr};

const CALL: &str = "fi_mr_reg";

pub(super) fn register(
    fabric: &mut Fabric<Heap>,
    rank: usize,
    domain: DomainId,
    spec: &RegionSpec,
    own: Option<&Memory>,
) -> Result<Registration> {
    let binds = spec.is_registered
        && (fabric.domain_info(rank, domain))
            .is_some_and(|it| it.mr_mode.contains(MrMode::ENDPOINT));
    if binds && spec.endpoint.is_none() && spec.access.intersects(Access::REMOTE) {
        let why = "the provider demands FI_MR_ENDPOINT; use Endpoint::register";
        return Err(Error::refused(CALL, Code::EINVAL, why));
    }
    let address = place(fabric.memory(), rank, spec, own);
    let address = address.map_err(|why| Error::refused(CALL, Code::ENOMEM, why))?;
    let attr = RegionAttr {
        key: spec.key,
        iface: spec.iface,
        is_dmabuf: spec.is_dmabuf,
        ..RegionAttr::new((address, spec.len), spec.access)
    };
    let registration = match spec.is_registered {
        true => fabric.register(rank, domain, &attr),
        false => fabric.add_unregistered(rank, domain, (address, spec.len)),
    };
    let mut registration = registration.inspect_err(|_| free(fabric, rank, address))?;
    let id = registration.id;
    fabric.memory().label(address, id.0);
    if let Some(endpoint) = spec.endpoint.filter(|_| binds) {
        let bound = fabric.bind_region(rank, id, endpoint);
        let enabled = bound.and_then(|()| fabric.enable_region(rank, id));
        registration.key = enabled.inspect_err(|_| _ = close(fabric, rank, id))?;
    }
    Ok(registration)
}

/// The address of a new region's memory.
fn place(
    heap: &mut Heap,
    rank: usize,
    spec: &RegionSpec,
    own: Option<&Memory>,
) -> Result<u64, String> {
    let len = spec.len.saturating_add(spec.margin);
    match own {
        Some(_) if len as u64 >= heap::SPACING => {
            Err("a simulated region of your own memory is below 64 GiB".into())
        }
        Some(memory) => Ok(heap.adopt(rank, memory)),
        None if len > heap::LARGEST => Err("a simulated region holds at most 2 GiB".into()),
        None => (heap.allocate(rank, len, spec.iface))
            .ok_or_else(|| format!("this machine has no room for {len} more bytes")),
    }
}

pub(super) fn close(fabric: &mut Fabric<Heap>, rank: usize, region: RegionId) -> Result {
    let address = fabric.region_address(rank, region, "fi_close")?;
    fabric.close(rank, Object::Region(region))?;
    // Where a rule drops the close, peers go on using the memory.
    if !fabric.is_region_reachable(region) {
        free(fabric, rank, address);
    }
    Ok(())
}

fn free(fabric: &mut Fabric<Heap>, rank: usize, address: u64) {
    // A later allocation may get this address, and must not find it in a cache.
    fabric.unmap(
        rank,
        address..address + heap::SPACING,
        false,
        Place::Unknown,
    );
    let live = fabric.live_operations();
    if fabric.memory().retire(address, live) {
        let in_use = fabric.addresses_in_use().collect();
        fabric.memory().sweep(in_use);
    }
}
