//! The structures that hold no pointer. Those marked `repr(C)` are laid out as in verbs.h and efadv.h.

use muslin_wire::wire_structs;

/// A port's global address.
pub type Gid = [u8; 16];

wire_structs! {
    /// `ibv_device_attr`, after its `fw_ver`.
    #[repr(C)]
    #[derive(Copy)]
    DeviceAttr {
        node_guid: u64, sys_image_guid: u64, max_mr_size: u64, page_size_cap: u64, vendor_id: u32,
        vendor_part_id: u32, hw_ver: u32, max_qp: u32, max_qp_wr: u32, device_cap_flags: u32, max_sge: u32,
        max_sge_rd: u32, max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32, max_qp_rd_atom: u32,
        max_ee_rd_atom: u32, max_res_rd_atom: u32, max_qp_init_rd_atom: u32, max_ee_init_rd_atom: u32,
        atomic_cap: u32, max_ee: u32, max_rdd: u32, max_mw: u32, max_raw_ipv6_qp: u32, max_raw_ethy_qp: u32,
        max_mcast_grp: u32, max_mcast_qp_attach: u32, max_total_mcast_qp_attach: u32, max_ah: u32,
        max_fmr: u32, max_map_per_fmr: u32, max_srq: u32, max_srq_wr: u32, max_srq_sge: u32, max_pkeys: u16,
        local_ca_ack_delay: u8, phys_port_cnt: u8,
    }

    /// `ibv_port_attr`, as far as every release has it.
    #[repr(C)]
    #[derive(Copy)]
    PortAttr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: u32, port_cap_flags: u32, max_msg_sz: u32,
        bad_pkey_cntr: u32, qkey_viol_cntr: u32, pkey_tbl_len: u16, lid: u16, sm_lid: u16, lmc: u8,
        max_vl_num: u8, sm_sl: u8, subnet_timeout: u8, init_type_reply: u8, active_width: u8,
        active_speed: u8, phys_state: u8, link_layer: u8, flags: u8,
    }

    /// `efadv_device_attr`
    #[repr(C)]
    #[derive(Copy)]
    EfaAttr {
        comp_mask: u64, max_sq_wr: u32, max_rq_wr: u32, max_sq_sge: u16, max_rq_sge: u16,
        inline_buf_size: u16, inline_buf_size_ex: u16, device_caps: u32, max_rdma_size: u32,
    }

    /// `ibv_global_route`
    #[repr(C, align(8))]
    #[derive(Copy)]
    GlobalRoute { dgid: Gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8 }

    /// `ibv_ah_attr`
    #[repr(C)]
    #[derive(Copy)]
    AhAttr { grh: GlobalRoute, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8 }

    /// `ibv_qp_cap`
    #[repr(C)]
    #[derive(Copy)]
    QpCap { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32 }

    /// `ibv_qp_attr`
    #[repr(C)]
    #[derive(Copy)]
    QpAttr {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32, rq_psn: u32,
        sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, cap: QpCap, ah_attr: AhAttr, alt_ah_attr: AhAttr,
        pkey_index: u16, alt_pkey_index: u16, en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8,
        max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port_num: u8, alt_timeout: u8, rate_limit: u32,
    }

    /// `ibv_srq_attr`
    #[repr(C)]
    #[derive(Copy)]
    SrqAttr { max_wr: u32, max_sge: u32, srq_limit: u32 }

    /// `ibv_sge`: one local buffer.
    #[repr(C)]
    #[derive(Copy)]
    Sge { addr: u64, length: u32, lkey: u32 }

    /// `ibv_wc`
    #[repr(C)]
    #[derive(Copy)]
    Wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32, qp_num: u32,
        src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16, sl: u8, dlid_path_bits: u8,
    }
}

const _: () = assert!(size_of::<DeviceAttr>() == 232 - 64 && size_of::<PortAttr>() == 48);
const _: () = assert!(size_of::<QpAttr>() == 144 && size_of::<Wc>() == 48);
