//! `fi_domain.h`

use std::ffi::{c_char, c_int, c_void};

use crate::{
    fi_addr_t, fi_cntr_attr, fi_cq_attr, fi_info, fi_rx_attr, fi_tx_attr, fid, fid_cntr, fid_cq,
    fid_ep, iovec,
};

structs! {
    fid_domain { fid: fid, ops: *mut fi_ops_domain, mr: *mut fi_ops_mr }
    fid_av { fid: fid, ops: *mut fi_ops_av }
    fid_mr { fid: fid, mem_desc: *mut c_void, key: u64 }
    fi_av_attr {
        type_: u32, rx_ctx_bits: c_int, count: usize, ep_per_node: usize,
        name: *const c_char, map_addr: *mut c_void, flags: u64,
    }
    fi_mr_attr {
        mr_iov: *const iovec, iov_count: usize, access: u64, offset: u64, requested_key: u64,
        context: *mut c_void, auth_key_size: usize, auth_key: *mut u8, iface: u32, device: u64,
    }
    fi_atomic_attr { count: usize, size: usize }
}

tables! {
    fi_ops_domain {
        av_open(domain: *mut fid_domain, attr: *mut fi_av_attr, av: *mut *mut fid_av,
            context: *mut c_void) -> c_int;
        cq_open(domain: *mut fid_domain, attr: *mut fi_cq_attr, cq: *mut *mut fid_cq,
            context: *mut c_void) -> c_int;
        endpoint(domain: *mut fid_domain, info: *mut fi_info, ep: *mut *mut fid_ep,
            context: *mut c_void) -> c_int;
        scalable_ep(domain: *mut fid_domain, info: *mut fi_info, sep: *mut *mut fid_ep,
            context: *mut c_void) -> c_int;
        cntr_open(domain: *mut fid_domain, attr: *mut fi_cntr_attr, cntr: *mut *mut fid_cntr,
            context: *mut c_void) -> c_int;
        poll_open(domain: *mut fid_domain, attr: *mut c_void, pollset: *mut *mut c_void) -> c_int;
        stx_ctx(domain: *mut fid_domain, attr: *mut fi_tx_attr, stx: *mut *mut c_void,
            context: *mut c_void) -> c_int;
        srx_ctx(domain: *mut fid_domain, attr: *mut fi_rx_attr, rx_ep: *mut *mut fid_ep,
            context: *mut c_void) -> c_int;
        query_atomic(domain: *mut fid_domain, datatype: u32, op: u32, attr: *mut fi_atomic_attr,
            flags: u64) -> c_int;
        query_collective(domain: *mut fid_domain, collective: u32, attr: *mut c_void,
            flags: u64) -> c_int;
        endpoint2(domain: *mut fid_domain, info: *mut fi_info, ep: *mut *mut fid_ep, flags: u64,
            context: *mut c_void) -> c_int;
    }
    fi_ops_mr {
        reg(fid: *mut fid, buf: *const c_void, len: usize, access: u64, offset: u64,
            requested_key: u64, flags: u64, mr: *mut *mut fid_mr, context: *mut c_void) -> c_int;
        regv(fid: *mut fid, iov: *const iovec, count: usize, access: u64, offset: u64,
            requested_key: u64, flags: u64, mr: *mut *mut fid_mr, context: *mut c_void) -> c_int;
        regattr(fid: *mut fid, attr: *const fi_mr_attr, flags: u64, mr: *mut *mut fid_mr) -> c_int;
    }
    fi_ops_av {
        insert(av: *mut fid_av, addr: *const c_void, count: usize, fi_addr: *mut fi_addr_t,
            flags: u64, context: *mut c_void) -> c_int;
        insertsvc(av: *mut fid_av, node: *const c_char, service: *const c_char,
            fi_addr: *mut fi_addr_t, flags: u64, context: *mut c_void) -> c_int;
        insertsym(av: *mut fid_av, node: *const c_char, nodecnt: usize, service: *const c_char,
            svccnt: usize, fi_addr: *mut fi_addr_t, flags: u64, context: *mut c_void) -> c_int;
        remove(av: *mut fid_av, fi_addr: *mut fi_addr_t, count: usize, flags: u64) -> c_int;
        lookup(av: *mut fid_av, fi_addr: fi_addr_t, addr: *mut c_void,
            addrlen: *mut usize) -> c_int;
        straddr(av: *mut fid_av, addr: *const c_void, buf: *mut c_char,
            len: *mut usize) -> *const c_char;
        av_set(av: *mut fid_av, attr: *mut c_void, av_set: *mut *mut c_void,
            context: *mut c_void) -> c_int;
    }
}
