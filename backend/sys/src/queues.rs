//! `fi_eq.h`: event queues, completion queues and counters.

use std::ffi::{c_char, c_int, c_void};

use crate::{fi_addr_t, fi_info, fid};

structs! {
    fid_eq { fid: fid, ops: *mut fi_ops_eq }
    fi_eq_attr {
        size: usize, flags: u64, wait_obj: u32, signaling_vector: c_int, wait_set: *mut c_void,
    }
    fi_eq_entry { fid: *mut fid, context: *mut c_void, data: u64 }
    fi_eq_err_entry {
        fid: *mut fid, context: *mut c_void, data: u64, err: c_int, prov_errno: c_int,
        err_data: *mut c_void, err_data_size: usize,
    }
    /// The peer's data follows it.
    fi_eq_cm_entry { fid: *mut fid, info: *mut fi_info }

    fid_cq { fid: fid, ops: *mut fi_ops_cq }
    fi_cq_attr {
        size: usize, flags: u64, format: u32, wait_obj: u32, signaling_vector: c_int,
        wait_cond: u32, wait_set: *mut c_void,
    }
    fi_cq_entry { op_context: *mut c_void }
    fi_cq_msg_entry { op_context: *mut c_void, flags: u64, len: usize }
    fi_cq_data_entry { op_context: *mut c_void, flags: u64, len: usize, buf: *mut c_void, data: u64 }
    fi_cq_tagged_entry {
        op_context: *mut c_void, flags: u64, len: usize, buf: *mut c_void, data: u64, tag: u64,
    }
    /// From API 1.20 on, a `src_addr` follows it.
    fi_cq_err_entry {
        op_context: *mut c_void, flags: u64, len: usize, buf: *mut c_void, data: u64, tag: u64,
        olen: usize, err: c_int, prov_errno: c_int, err_data: *mut c_void, err_data_size: usize,
    }

    fid_cntr { fid: fid, ops: *mut fi_ops_cntr }
    fi_cntr_attr { events: u32, wait_obj: u32, wait_set: *mut c_void, flags: u64 }
}

tables! {
    fi_ops_eq {
        read(eq: *mut fid_eq, event: *mut u32, buf: *mut c_void, len: usize, flags: u64) -> isize;
        readerr(eq: *mut fid_eq, buf: *mut fi_eq_err_entry, flags: u64) -> isize;
        write(eq: *mut fid_eq, event: u32, buf: *const c_void, len: usize, flags: u64) -> isize;
        sread(eq: *mut fid_eq, event: *mut u32, buf: *mut c_void, len: usize, timeout: c_int,
            flags: u64) -> isize;
        strerror(eq: *mut fid_eq, prov_errno: c_int, err_data: *const c_void, buf: *mut c_char,
            len: usize) -> *const c_char;
    }
    fi_ops_cq {
        read(cq: *mut fid_cq, buf: *mut c_void, count: usize) -> isize;
        readfrom(cq: *mut fid_cq, buf: *mut c_void, count: usize,
            src_addr: *mut fi_addr_t) -> isize;
        readerr(cq: *mut fid_cq, buf: *mut fi_cq_err_entry, flags: u64) -> isize;
        sread(cq: *mut fid_cq, buf: *mut c_void, count: usize, cond: *const c_void,
            timeout: c_int) -> isize;
        sreadfrom(cq: *mut fid_cq, buf: *mut c_void, count: usize, src_addr: *mut fi_addr_t,
            cond: *const c_void, timeout: c_int) -> isize;
        signal(cq: *mut fid_cq) -> c_int;
        strerror(cq: *mut fid_cq, prov_errno: c_int, err_data: *const c_void, buf: *mut c_char,
            len: usize) -> *const c_char;
    }
    fi_ops_cntr {
        read(cntr: *mut fid_cntr) -> u64;
        readerr(cntr: *mut fid_cntr) -> u64;
        add(cntr: *mut fid_cntr, value: u64) -> c_int;
        set(cntr: *mut fid_cntr, value: u64) -> c_int;
        wait(cntr: *mut fid_cntr, threshold: u64, timeout: c_int) -> c_int;
        adderr(cntr: *mut fid_cntr, value: u64) -> c_int;
        seterr(cntr: *mut fid_cntr, value: u64) -> c_int;
    }
}
