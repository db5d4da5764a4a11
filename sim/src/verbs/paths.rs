//! Which adapter an address leads to.

use std::net::Ipv6Addr;

use muslin_models::device::LinkLayer;
use muslin_verbs::AhAttr;
use muslin_verbs::errno::{EINVAL, ETIMEDOUT};

use super::Engine;
use crate::nic::{Adapter, Result, Topic};

/// Whether a rank of the job is on an adapter's host.
pub fn exists(e: &Engine, adapter: Adapter) -> bool {
    (0..e.ranks.count()).any(|rank| e.ranks[rank].host == adapter.host)
}

/// The adapter that a path from `own` leads to. Only InfiniBand accepts one that leads nowhere.
pub fn resolve(e: &Engine, own: Adapter, path: &AhAttr, topic: Topic) -> Result<Option<Adapter>> {
    let (device, route) = (&e.nic.device, &path.grh);
    let (link_layer, source) = (
        device.identity.link_layer,
        own.gid(device, route.sgid_index.into()),
    );
    let is_ipv4 = |gid| Ipv6Addr::from(gid).to_ipv4_mapped().is_some();
    let indexes = || match Adapter::gid_count(device) {
        1 => "The port's only GID is at index 0".to_owned(),
        count => format!(
            "The port's GIDs are at indexes 0 to {}, and any other reads as zeros",
            count - 1
        ),
    };
    let (errno, why) = if path.port_num != 1 {
        (
            EINVAL,
            format!(
                "its address has port_num {}, and the adapter's only port is 1",
                path.port_num
            ),
        )
    } else if path.is_global != 0 && source.is_none() {
        (
            muslin_verbs::errno::ENODATA,
            format!("its sgid_index is {}. {}", route.sgid_index, indexes()),
        )
    } else if link_layer == LinkLayer::Infiniband {
        return Ok(Adapter::with_lid(path.dlid, device).filter(|it| exists(e, *it)));
    } else if path.is_global == 0 {
        (
            EINVAL,
            format!(
                "this port has no LIDs, so an address needs is_global, and the peer's GID in grh.dgid. {}",
                indexes()
            ),
        )
    } else if source.map(is_ipv4) != Some(is_ipv4(route.dgid)) {
        (EINVAL, "one of the two GIDs is an IPv4 address and the other is not, so the two sides need the same GID index".into())
    } else if let Some(peer) = Adapter::with_gid(route.dgid, device).filter(|it| exists(e, *it)) {
        return Ok(Some(peer));
    } else {
        let errno = if link_layer == LinkLayer::Efa || route.dgid == [0; 16] {
            EINVAL
        } else {
            ETIMEDOUT
        };
        (
            errno,
            format!("no port has the GID {}", Ipv6Addr::from(route.dgid)),
        )
    };
    Err(topic.refusal(errno, why))
}

/// The path to an adapter, as the connection manager finds it.
pub fn to(e: &Engine, peer: Adapter) -> AhAttr {
    let device = &e.nic.device;
    let is_global = device.identity.link_layer != LinkLayer::Infiniband;
    let mut path = AhAttr {
        dlid: peer.lid(device),
        is_global: is_global.into(),
        port_num: 1,
        ..AhAttr::default()
    };
    let index = Adapter::gid_count(device) - 1;
    (path.grh.sgid_index, path.grh.hop_limit) = (index as u8, 64);
    path.grh.dgid = peer.gid(device, index).unwrap_or_default();
    path
}
