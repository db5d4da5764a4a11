//! `fabric.h` and `providers/fi_prov.h`

use std::ffi::{c_char, c_int, c_void};

use crate::{fi_eq_attr, fid_domain, fid_eq, fid_pep};

pub type fi_addr_t = u64;

// The exported functions that these declarations fit: `fi_getinfo`, `fi_freeinfo` and `fi_dupinfo`
// at symbol version FABRIC_1.3, `fi_fabric` at FABRIC_1.1, and the others at FABRIC_1.0.
pub type fi_getinfo_fn = unsafe extern "C" fn(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    info: *mut *mut fi_info,
) -> c_int;
pub type fi_freeinfo_fn = unsafe extern "C" fn(info: *mut fi_info);
pub type fi_dupinfo_fn = unsafe extern "C" fn(info: *const fi_info) -> *mut fi_info;
pub type fi_fabric_fn = unsafe extern "C" fn(
    attr: *mut fi_fabric_attr,
    fabric: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int;
pub type fi_version_fn = unsafe extern "C" fn() -> u32;

structs! {
    iovec { iov_base: *mut c_void, iov_len: usize }
    fi_ioc { addr: *mut c_void, count: usize }
    fi_context { internal: [*mut c_void; 4] }
    fi_context2 { internal: [*mut c_void; 8] }
    fid { fclass: usize, context: *mut c_void, ops: *mut fi_ops }
    fid_fabric { fid: fid, ops: *mut fi_ops_fabric, api_version: u32 }
    fi_tx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64,
        inject_size: usize, size: usize, iov_limit: usize, rma_iov_limit: usize, tclass: u32,
    }
    fi_rx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64,
        total_buffered_recv: usize, size: usize, iov_limit: usize,
    }
    fi_ep_attr {
        type_: u32, protocol: u32, protocol_version: u32,
        max_msg_size: usize, msg_prefix_size: usize,
        max_order_raw_size: usize, max_order_war_size: usize, max_order_waw_size: usize,
        mem_tag_format: u64, tx_ctx_cnt: usize, rx_ctx_cnt: usize,
        auth_key_size: usize, auth_key: *mut u8,
    }
    fi_domain_attr {
        domain: *mut fid_domain, name: *mut c_char,
        threading: u32, control_progress: u32, data_progress: u32, resource_mgmt: u32, av_type: u32,
        mr_mode: c_int, mr_key_size: usize, cq_data_size: usize,
        cq_cnt: usize, ep_cnt: usize, tx_ctx_cnt: usize, rx_ctx_cnt: usize,
        max_ep_tx_ctx: usize, max_ep_rx_ctx: usize, max_ep_stx_ctx: usize, max_ep_srx_ctx: usize,
        cntr_cnt: usize, mr_iov_limit: usize, caps: u64, mode: u64,
        auth_key: *mut u8, auth_key_size: usize, max_err_data: usize, mr_cnt: usize, tclass: u32,
    }
    fi_fabric_attr {
        fabric: *mut fid_fabric, name: *mut c_char, prov_name: *mut c_char,
        prov_version: u32, api_version: u32,
    }
    fi_info {
        next: *mut fi_info, caps: u64, mode: u64,
        addr_format: u32, src_addrlen: usize, dest_addrlen: usize,
        src_addr: *mut c_void, dest_addr: *mut c_void, handle: *mut fid,
        tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr, ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr, nic: *mut c_void,
    }
    fi_provider {
        version: u32, fi_version: u32, context: fi_context, name: *const c_char,
        getinfo: Option<fi_getinfo_fn>, fabric: Option<fi_fabric_fn>,
        cleanup: Option<unsafe extern "C" fn()>,
    }
}

tables! {
    fi_ops {
        close(fid: *mut fid) -> c_int;
        bind(fid: *mut fid, bfid: *mut fid, flags: u64) -> c_int;
        control(fid: *mut fid, command: c_int, arg: *mut c_void) -> c_int;
        ops_open(fid: *mut fid, name: *const c_char, flags: u64, ops: *mut *mut c_void,
            context: *mut c_void) -> c_int;
        tostr(fid: *const fid, buf: *mut c_char, len: usize) -> c_int;
        ops_set(fid: *mut fid, name: *const c_char, flags: u64, ops: *mut c_void,
            context: *mut c_void) -> c_int;
    }
    fi_ops_fabric {
        domain(fabric: *mut fid_fabric, info: *mut fi_info, domain: *mut *mut fid_domain,
            context: *mut c_void) -> c_int;
        passive_ep(fabric: *mut fid_fabric, info: *mut fi_info, pep: *mut *mut fid_pep,
            context: *mut c_void) -> c_int;
        eq_open(fabric: *mut fid_fabric, attr: *mut fi_eq_attr, eq: *mut *mut fid_eq,
            context: *mut c_void) -> c_int;
        wait_open(fabric: *mut fid_fabric, attr: *mut c_void, waitset: *mut *mut c_void) -> c_int;
        trywait(fabric: *mut fid_fabric, fids: *mut *mut fid, count: c_int) -> c_int;
        domain2(fabric: *mut fid_fabric, info: *mut fi_info, domain: *mut *mut fid_domain,
            flags: u64, context: *mut c_void) -> c_int;
    }
}
