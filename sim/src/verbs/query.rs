//! What an adapter says of itself.

use muslin_models::device::{LinkLayer, Operation};
use muslin_verbs::errno::{EINVAL, EOPNOTSUPP};
use muslin_verbs::{DeviceAttr, EfaAttr, Handle, Listing, PortAttr, Reply, gid_type};

use super::Engine;
use crate::nic::{Adapter, Caller, Result, Topic};

const GID_TABLE_LEN: u32 = 8;

/// A rank's adapters.
pub fn adapters(e: &Engine, rank: usize) -> impl Iterator<Item = Adapter> + use<> {
    let (host, device) = (e.ranks[rank].host, &e.nic.device);
    let count = if Adapter::fits(host, device) {
        device.count as u32
    } else {
        0
    };
    (0..count).map(move |index| Adapter { host, index })
}

pub fn list(e: &Engine, caller: Caller) -> Reply {
    let device = &e.nic.device;
    let listing = |it: Adapter| {
        let stem = match device.identity.link_layer {
            LinkLayer::Ethernet => Some("rdma"),
            LinkLayer::Infiniband => Some("ipoib"),
            LinkLayer::Efa => None,
        };
        Listing {
            name: device.adapter_name(it.index as usize),
            guid: it.guid(),
            is_efa: stem.is_none(),
            interface: stem.map(|stem| (format!("{stem}{}", it.index), it.ip().to_bits())),
        }
    };
    Reply::Listings {
        adapters: adapters(e, caller.rank).map(listing).collect(),
    }
}

pub fn device(e: &mut Engine, caller: Caller, context: Handle) -> Result {
    /// `IBV_DEVICE_` `PORT_ACTIVE_EVENT`, `SYS_IMAGE_GUID`, `RC_RNR_NAK_GEN` and `SRQ_RESIZE`.
    const CAPABILITIES: u32 = 0xf << 10;
    let guid = e.nic.contexts.find(caller, context)?.adapter.guid().to_be();
    let (it, limits) = (&e.nic.device.identity, &e.nic.device.limits);
    macro_rules! with_limits {
        ($($name:ident),*) => { DeviceAttr { $($name: limits.$name.0 as u32,)* ..DeviceAttr::default() } };
    }
    let attr = DeviceAttr {
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: limits.max_mr_size.0,
        page_size_cap: 0xffff_f000,
        vendor_id: it.vendor_id.0 as u32,
        vendor_part_id: it.vendor_part_id.0 as u32,
        hw_ver: it.hw_ver.0 as u32,
        device_cap_flags: if it.link_layer == LinkLayer::Efa {
            0
        } else {
            CAPABILITIES
        },
        max_res_rd_atom: (limits.max_qp.0 * limits.max_qp_rd_atom.0) as u32,
        atomic_cap: it.operations.contains(&Operation::Atomic).into(),
        max_pkeys: 1,
        local_ca_ack_delay: 15,
        phys_port_cnt: 1,
        ..with_limits!(
            max_qp,
            max_qp_wr,
            max_sge,
            max_sge_rd,
            max_cq,
            max_cqe,
            max_mr,
            max_pd,
            max_qp_rd_atom,
            max_qp_init_rd_atom,
            max_ah,
            max_srq,
            max_srq_wr,
            max_srq_sge
        )
    };
    Ok(Reply::Device {
        attr: Box::new(attr),
        firmware: it.firmware.clone(),
    })
}

pub fn efa(e: &mut Engine, caller: Caller, context: Handle) -> Result {
    const RDMA_READ: u32 = 1;
    const RNR_RETRY_AND_SGID: u32 = 2 | 4;
    const RDMA_WRITE: u32 = 8;
    const UNSOLICITED_WRITE_RECV: u32 = 16;
    e.nic.contexts.find(caller, context)?;
    let (it, limits) = (&e.nic.device.identity, &e.nic.device.limits);
    if it.link_layer != LinkLayer::Efa {
        return Err(EOPNOTSUPP.into());
    }
    let [reads, writes] =
        [Operation::Read, Operation::Write].map(|operation| it.operations.contains(&operation));
    let capabilities = [
        (true, RNR_RETRY_AND_SGID),
        (reads, RDMA_READ),
        (writes, RDMA_WRITE),
        (
            writes && e.nic.behaviour.has_unsolicited_writes,
            UNSOLICITED_WRITE_RECV,
        ),
    ];
    let attr = EfaAttr {
        comp_mask: 0,
        max_sq_wr: limits.max_qp_wr.0 as u32,
        max_rq_wr: limits.max_recv_wr.0 as u32,
        max_sq_sge: limits.max_sge.0 as u16,
        max_rq_sge: limits.max_recv_sge.0 as u16,
        inline_buf_size: limits.max_inline_data.0 as u16,
        inline_buf_size_ex: limits.max_inline_data.0 as u16,
        device_caps: capabilities.iter().filter(|it| it.0).map(|it| it.1).sum(),
        max_rdma_size: if reads || writes {
            limits.max_rdma_size.0 as u32
        } else {
            0
        },
    };
    Ok(Reply::Efa { attr })
}

fn adapter_of(e: &mut Engine, caller: Caller, context: Handle, port: u32) -> Result<Adapter> {
    let adapter = e.nic.contexts.find(caller, context)?.adapter;
    (port == 1).then_some(adapter).ok_or_else(|| {
        Topic::FailedCall.refusal(
            EINVAL,
            format!("it asks for port {port}, and the adapter's only port is 1"),
        )
    })
}

/// An MTU, as `enum ibv_mtu` has it.
pub fn mtu_code(e: &Engine) -> u32 {
    e.nic.device.identity.mtu.0.ilog2() - 7
}

pub fn port(e: &mut Engine, caller: Caller, context: Handle, port: u32) -> Result {
    const CM_SUPPORTED: u32 = 1 << 16;
    const GRH_REQUIRED: u8 = 1;
    let (adapter, device) = (adapter_of(e, caller, context, port)?, &e.nic.device);
    // The logical and the physical state: down and polling, or active and up.
    let (state, phys_state) = if e.nic.ports.down_until(adapter.host).is_some() {
        (1, 2)
    } else {
        (4, 5)
    };
    let (link_layer, port_cap_flags, flags) = match device.identity.link_layer {
        LinkLayer::Efa => (0, 0, 0),
        LinkLayer::Infiniband => (1, CM_SUPPORTED, 0),
        LinkLayer::Ethernet => (2, CM_SUPPORTED, GRH_REQUIRED),
    };
    let attr = PortAttr {
        state,
        max_mtu: mtu_code(e),
        active_mtu: mtu_code(e),
        gid_tbl_len: if link_layer == 0 { 1 } else { GID_TABLE_LEN },
        port_cap_flags,
        max_msg_sz: device.limits.max_msg_sz.0 as u32,
        pkey_tbl_len: 1,
        lid: adapter.lid(device),
        sm_lid: adapter.lid(device).min(1),
        max_vl_num: 1,
        active_width: device.identity.active_width,
        active_speed: device.identity.active_speed,
        phys_state,
        link_layer,
        flags,
        ..PortAttr::default()
    };
    Ok(Reply::Port { attr })
}

pub fn gid(e: &mut Engine, caller: Caller, context: Handle, port: u32, index: u32) -> Result {
    let (adapter, device) = (adapter_of(e, caller, context, port)?, &e.nic.device);
    if index >= GID_TABLE_LEN {
        return Err(Topic::FailedCall.refusal(
            EINVAL,
            format!(
                "it asks for GID {}, and the table has {GID_TABLE_LEN}",
                index as i32
            ),
        ));
    }
    let kind = match device.identity.link_layer {
        LinkLayer::Ethernet if device.identity.has_roce_v1 && index.is_multiple_of(2) => {
            gid_type::ROCE_V1
        }
        LinkLayer::Ethernet => gid_type::ROCE_V2,
        _ => gid_type::IB,
    };
    Ok(Reply::Gid {
        gid: adapter.gid(device, index).unwrap_or_default(),
        kind,
    })
}
