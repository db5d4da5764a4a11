//! `fi_endpoint.h`, `fi_cm.h`, `fi_tagged.h`, `fi_rma.h` and `fi_atomic.h`

use std::ffi::{c_int, c_void};

use crate::{fi_addr_t, fi_ioc, fi_rx_attr, fi_tx_attr, fid, iovec};

structs! {
    fid_ep {
        fid: fid, ops: *mut fi_ops_ep, cm: *mut fi_ops_cm, msg: *mut fi_ops_msg,
        rma: *mut fi_ops_rma, tagged: *mut fi_ops_tagged, atomic: *mut fi_ops_atomic,
        collective: *mut c_void,
    }
    fid_pep { fid: fid, ops: *mut fi_ops_ep, cm: *mut fi_ops_cm }
    fi_msg {
        msg_iov: *const iovec, desc: *mut *mut c_void, iov_count: usize, addr: fi_addr_t,
        context: *mut c_void, data: u64,
    }
    fi_msg_tagged {
        msg_iov: *const iovec, desc: *mut *mut c_void, iov_count: usize, addr: fi_addr_t,
        tag: u64, ignore: u64, context: *mut c_void, data: u64,
    }
    fi_rma_iov { addr: u64, len: usize, key: u64 }
    fi_rma_ioc { addr: u64, count: usize, key: u64 }
    fi_msg_rma {
        msg_iov: *const iovec, desc: *mut *mut c_void, iov_count: usize, addr: fi_addr_t,
        rma_iov: *const fi_rma_iov, rma_iov_count: usize, context: *mut c_void, data: u64,
    }
    fi_msg_atomic {
        msg_iov: *const fi_ioc, desc: *mut *mut c_void, iov_count: usize, addr: fi_addr_t,
        rma_iov: *const fi_rma_ioc, rma_iov_count: usize, datatype: u32, op: u32,
        context: *mut c_void, data: u64,
    }
}

tables! {
    fi_ops_ep {
        cancel(fid: *mut fid, context: *mut c_void) -> isize;
        getopt(fid: *mut fid, level: c_int, name: c_int, value: *mut c_void,
            len: *mut usize) -> c_int;
        setopt(fid: *mut fid, level: c_int, name: c_int, value: *const c_void, len: usize) -> c_int;
        tx_ctx(sep: *mut fid_ep, index: c_int, attr: *mut fi_tx_attr, tx_ep: *mut *mut fid_ep,
            context: *mut c_void) -> c_int;
        rx_ctx(sep: *mut fid_ep, index: c_int, attr: *mut fi_rx_attr, rx_ep: *mut *mut fid_ep,
            context: *mut c_void) -> c_int;
        rx_size_left(ep: *mut fid_ep) -> isize;
        tx_size_left(ep: *mut fid_ep) -> isize;
    }
    fi_ops_cm {
        setname(fid: *mut fid, addr: *mut c_void, addrlen: usize) -> c_int;
        getname(fid: *mut fid, addr: *mut c_void, addrlen: *mut usize) -> c_int;
        getpeer(ep: *mut fid_ep, addr: *mut c_void, addrlen: *mut usize) -> c_int;
        connect(ep: *mut fid_ep, addr: *const c_void, param: *const c_void, len: usize) -> c_int;
        listen(pep: *mut fid_pep) -> c_int;
        accept(ep: *mut fid_ep, param: *const c_void, len: usize) -> c_int;
        reject(pep: *mut fid_pep, handle: *mut fid, param: *const c_void, len: usize) -> c_int;
        shutdown(ep: *mut fid_ep, flags: u64) -> c_int;
        join(ep: *mut fid_ep, addr: *const c_void, flags: u64, mc: *mut *mut c_void,
            context: *mut c_void) -> c_int;
    }
    fi_ops_msg {
        recv(ep: *mut fid_ep, buf: *mut c_void, len: usize, desc: *mut c_void, src: fi_addr_t,
            context: *mut c_void) -> isize;
        recvv(ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            src: fi_addr_t, context: *mut c_void) -> isize;
        recvmsg(ep: *mut fid_ep, msg: *const fi_msg, flags: u64) -> isize;
        send(ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void, dest: fi_addr_t,
            context: *mut c_void) -> isize;
        sendv(ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            dest: fi_addr_t, context: *mut c_void) -> isize;
        sendmsg(ep: *mut fid_ep, msg: *const fi_msg, flags: u64) -> isize;
        inject(ep: *mut fid_ep, buf: *const c_void, len: usize, dest: fi_addr_t) -> isize;
        senddata(ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void, data: u64,
            dest: fi_addr_t, context: *mut c_void) -> isize;
        injectdata(ep: *mut fid_ep, buf: *const c_void, len: usize, data: u64,
            dest: fi_addr_t) -> isize;
    }
    fi_ops_tagged {
        recv(ep: *mut fid_ep, buf: *mut c_void, len: usize, desc: *mut c_void, src: fi_addr_t,
            tag: u64, ignore: u64, context: *mut c_void) -> isize;
        recvv(ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            src: fi_addr_t, tag: u64, ignore: u64, context: *mut c_void) -> isize;
        recvmsg(ep: *mut fid_ep, msg: *const fi_msg_tagged, flags: u64) -> isize;
        send(ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void, dest: fi_addr_t,
            tag: u64, context: *mut c_void) -> isize;
        sendv(ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            dest: fi_addr_t, tag: u64, context: *mut c_void) -> isize;
        sendmsg(ep: *mut fid_ep, msg: *const fi_msg_tagged, flags: u64) -> isize;
        inject(ep: *mut fid_ep, buf: *const c_void, len: usize, dest: fi_addr_t, tag: u64) -> isize;
        senddata(ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void, data: u64,
            dest: fi_addr_t, tag: u64, context: *mut c_void) -> isize;
        injectdata(ep: *mut fid_ep, buf: *const c_void, len: usize, data: u64, dest: fi_addr_t,
            tag: u64) -> isize;
    }
    fi_ops_rma {
        read(ep: *mut fid_ep, buf: *mut c_void, len: usize, desc: *mut c_void, src: fi_addr_t,
            addr: u64, key: u64, context: *mut c_void) -> isize;
        readv(ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            src: fi_addr_t, addr: u64, key: u64, context: *mut c_void) -> isize;
        readmsg(ep: *mut fid_ep, msg: *const fi_msg_rma, flags: u64) -> isize;
        write(ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void, dest: fi_addr_t,
            addr: u64, key: u64, context: *mut c_void) -> isize;
        writev(ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            dest: fi_addr_t, addr: u64, key: u64, context: *mut c_void) -> isize;
        writemsg(ep: *mut fid_ep, msg: *const fi_msg_rma, flags: u64) -> isize;
        inject(ep: *mut fid_ep, buf: *const c_void, len: usize, dest: fi_addr_t, addr: u64,
            key: u64) -> isize;
        writedata(ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void, data: u64,
            dest: fi_addr_t, addr: u64, key: u64, context: *mut c_void) -> isize;
        injectdata(ep: *mut fid_ep, buf: *const c_void, len: usize, data: u64, dest: fi_addr_t,
            addr: u64, key: u64) -> isize;
    }
    fi_ops_atomic {
        write(ep: *mut fid_ep, buf: *const c_void, count: usize, desc: *mut c_void, dest: fi_addr_t,
            addr: u64, key: u64, datatype: u32, op: u32, context: *mut c_void) -> isize;
        writev(ep: *mut fid_ep, iov: *const fi_ioc, desc: *mut *mut c_void, count: usize,
            dest: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
            context: *mut c_void) -> isize;
        writemsg(ep: *mut fid_ep, msg: *const fi_msg_atomic, flags: u64) -> isize;
        inject(ep: *mut fid_ep, buf: *const c_void, count: usize, dest: fi_addr_t, addr: u64,
            key: u64, datatype: u32, op: u32) -> isize;
        readwrite(ep: *mut fid_ep, buf: *const c_void, count: usize, desc: *mut c_void,
            result: *mut c_void, result_desc: *mut c_void,
            dest: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
            context: *mut c_void) -> isize;
        readwritev(ep: *mut fid_ep, iov: *const fi_ioc, desc: *mut *mut c_void, count: usize,
            resultv: *mut fi_ioc, result_desc: *mut *mut c_void, result_count: usize,
            dest: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
            context: *mut c_void) -> isize;
        readwritemsg(ep: *mut fid_ep, msg: *const fi_msg_atomic,
            resultv: *mut fi_ioc, result_desc: *mut *mut c_void, result_count: usize,
            flags: u64) -> isize;
        compwrite(ep: *mut fid_ep, buf: *const c_void, count: usize, desc: *mut c_void,
            compare: *const c_void, compare_desc: *mut c_void,
            result: *mut c_void, result_desc: *mut c_void,
            dest: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
            context: *mut c_void) -> isize;
        compwritev(ep: *mut fid_ep, iov: *const fi_ioc, desc: *mut *mut c_void, count: usize,
            comparev: *const fi_ioc, compare_desc: *mut *mut c_void, compare_count: usize,
            resultv: *mut fi_ioc, result_desc: *mut *mut c_void, result_count: usize,
            dest: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32,
            context: *mut c_void) -> isize;
        compwritemsg(ep: *mut fid_ep, msg: *const fi_msg_atomic,
            comparev: *const fi_ioc, compare_desc: *mut *mut c_void, compare_count: usize,
            resultv: *mut fi_ioc, result_desc: *mut *mut c_void, result_count: usize,
            flags: u64) -> isize;
        writevalid(ep: *mut fid_ep, datatype: u32, op: u32, count: *mut usize) -> c_int;
        readwritevalid(ep: *mut fid_ep, datatype: u32, op: u32, count: *mut usize) -> c_int;
        compwritevalid(ep: *mut fid_ep, datatype: u32, op: u32, count: *mut usize) -> c_int;
    }
}
