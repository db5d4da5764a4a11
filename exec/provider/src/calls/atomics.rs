//! Atomics. Their vectors have the layout of `iovec` and `fi_rma_iov`, and count elements.

use std::ffi::{c_int, c_void};

use muslin_sys::*;

use super::messages::{Endpoint, Opaque, flagged, inject, one, scaled, start, submit};
use super::object::id;
use super::rma::{remotes, submit_at};
use super::{ask_value, given, writable};
use crate::link::Result;
use crate::protocol::{Buffer, Post, Request, Verb};

fn element_size(datatype: u32) -> Result<usize> {
    const SIZES: [usize; 16] = [1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16, 16, 32, 16, 16];
    SIZES.get(datatype as usize).copied().ok_or(FI_EOPNOTSUPP)
}

fn elements(buf: *const c_void, count: usize, desc: Opaque, datatype: u32) -> Result<Vec<Buffer>> {
    Ok(one(
        buf,
        count.saturating_mul(element_size(datatype)?),
        desc,
    ))
}

unsafe fn vector(
    iov: *const fi_ioc,
    descs: *mut Opaque,
    count: usize,
    datatype: u32,
) -> Result<Vec<Buffer>> {
    // SAFETY: the caller's arrays have `count` items.
    unsafe { scaled(iov.cast(), descs, count, element_size(datatype)?) }
}

unsafe fn message(ep: Endpoint, verb: Verb, msg: *const fi_msg_atomic, flags: u64) -> Result<Post> {
    // SAFETY: the contract of fi_atomicmsg.
    unsafe {
        let msg = given(msg)?;
        let local = vector(msg.msg_iov, msg.desc, msg.iov_count, msg.datatype)?;
        let remote = remotes(
            msg.rma_iov.cast(),
            msg.rma_iov_count,
            element_size(msg.datatype)?,
        )?;
        let post = flagged(
            start(ep, verb, local, msg.addr, msg.context),
            flags,
            msg.data,
        );
        Ok(Post {
            remote,
            datatype: msg.datatype,
            op: msg.op,
            ..post
        })
    }
}

unsafe fn limit<T>(
    object: *mut T,
    verb: Verb,
    datatype: u32,
    op: u32,
    count: *mut usize,
) -> Result<c_int> {
    let limit = ask_value(Request::AtomicLimit {
        fid: id(object),
        verb,
        datatype,
        op,
    })?;
    // SAFETY: the caller's pointer is null or valid.
    *unsafe { writable(count) }? = limit as usize;
    Ok(0)
}

entry_points! {
    fn write(ep: Endpoint, buf: *const c_void, count: usize, desc: Opaque, to: fi_addr_t,
        address: u64, key: u64, datatype: u32, op: u32, context: Opaque) -> isize {
        let post = start(ep, Verb::Atomic, elements(buf, count, desc, datatype)?, to, context);
        submit_at(Post { datatype, op, ..post }, address, key)
    }

    fn writev(ep: Endpoint, iov: *const fi_ioc, descs: *mut Opaque, count: usize, to: fi_addr_t,
        address: u64, key: u64, datatype: u32, op: u32, context: Opaque) -> isize {
        let post = start(ep, Verb::Atomic, vector(iov, descs, count, datatype)?, to, context);
        submit_at(Post { datatype, op, ..post }, address, key)
    }

    fn writemsg(ep: Endpoint, msg: *const fi_msg_atomic, flags: u64) -> isize {
        submit(message(ep, Verb::Atomic, msg, flags)?)
    }

    fn inject_atomic(ep: Endpoint, buf: *const c_void, count: usize, to: fi_addr_t, address: u64,
        key: u64, datatype: u32, op: u32) -> isize {
        let post = inject(ep, Verb::Atomic, buf, count.saturating_mul(element_size(datatype)?), to);
        submit_at(Post { datatype, op, ..post }, address, key)
    }

    fn fetch(ep: Endpoint, buf: *const c_void, count: usize, desc: Opaque, result: Opaque,
        result_desc: Opaque, to: fi_addr_t, address: u64, key: u64, datatype: u32, op: u32,
        context: Opaque) -> isize {
        let post = start(ep, Verb::FetchAtomic, elements(buf, count, desc, datatype)?, to, context);
        let result = elements(result, count, result_desc, datatype)?;
        submit_at(Post { datatype, op, result, ..post }, address, key)
    }

    fn fetchv(ep: Endpoint, iov: *const fi_ioc, descs: *mut Opaque, count: usize,
        results: *mut fi_ioc, result_descs: *mut Opaque, result_count: usize, to: fi_addr_t,
        address: u64, key: u64, datatype: u32, op: u32, context: Opaque) -> isize {
        let post = start(ep, Verb::FetchAtomic, vector(iov, descs, count, datatype)?, to, context);
        let result = vector(results, result_descs, result_count, datatype)?;
        submit_at(Post { datatype, op, result, ..post }, address, key)
    }

    fn fetchmsg(ep: Endpoint, msg: *const fi_msg_atomic, results: *mut fi_ioc,
        result_descs: *mut Opaque, result_count: usize, flags: u64) -> isize {
        let post = message(ep, Verb::FetchAtomic, msg, flags)?;
        submit(Post { result: vector(results, result_descs, result_count, post.datatype)?, ..post })
    }

    fn compare(ep: Endpoint, buf: *const c_void, count: usize, desc: Opaque, with: *const c_void,
        with_desc: Opaque, result: Opaque, result_desc: Opaque, to: fi_addr_t, address: u64,
        key: u64, datatype: u32, op: u32, context: Opaque) -> isize {
        let local = elements(buf, count, desc, datatype)?;
        let post = start(ep, Verb::CompareAtomic, local, to, context);
        let compare = elements(with, count, with_desc, datatype)?;
        let result = elements(result, count, result_desc, datatype)?;
        submit_at(Post { datatype, op, compare, result, ..post }, address, key)
    }

    fn comparev(ep: Endpoint, iov: *const fi_ioc, descs: *mut Opaque, count: usize,
        with: *const fi_ioc, with_descs: *mut Opaque, with_count: usize, results: *mut fi_ioc,
        result_descs: *mut Opaque, result_count: usize, to: fi_addr_t, address: u64, key: u64,
        datatype: u32, op: u32, context: Opaque) -> isize {
        let local = vector(iov, descs, count, datatype)?;
        let post = start(ep, Verb::CompareAtomic, local, to, context);
        let compare = vector(with, with_descs, with_count, datatype)?;
        let result = vector(results, result_descs, result_count, datatype)?;
        submit_at(Post { datatype, op, compare, result, ..post }, address, key)
    }

    fn comparemsg(ep: Endpoint, msg: *const fi_msg_atomic, with: *const fi_ioc,
        with_descs: *mut Opaque, with_count: usize, results: *mut fi_ioc, result_descs: *mut Opaque,
        result_count: usize, flags: u64) -> isize {
        let post = message(ep, Verb::CompareAtomic, msg, flags)?;
        let compare = vector(with, with_descs, with_count, post.datatype)?;
        let result = vector(results, result_descs, result_count, post.datatype)?;
        submit(Post { compare, result, ..post })
    }

    fn write_limit(ep: Endpoint, datatype: u32, op: u32, count: *mut usize) -> c_int {
        limit(ep, Verb::Atomic, datatype, op, count)
    }

    fn fetch_limit(ep: Endpoint, datatype: u32, op: u32, count: *mut usize) -> c_int {
        limit(ep, Verb::FetchAtomic, datatype, op, count)
    }

    fn compare_limit(ep: Endpoint, datatype: u32, op: u32, count: *mut usize) -> c_int {
        limit(ep, Verb::CompareAtomic, datatype, op, count)
    }

    fn query(domain: *mut fid_domain, datatype: u32, op: u32, attr: *mut fi_atomic_attr,
        flags: u64) -> c_int {
        let verb = match flags {
            0 => Verb::Atomic,
            FI_FETCH_ATOMIC => Verb::FetchAtomic,
            FI_COMPARE_ATOMIC => Verb::CompareAtomic,
            _ => return Err(FI_EBADFLAGS),
        };
        let attr = writable(attr)?;
        attr.size = element_size(datatype)?;
        limit(domain, verb, datatype, op, &mut attr.count)
    }
}

pub static OPS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject_atomic),
    readwrite: Some(fetch),
    readwritev: Some(fetchv),
    readwritemsg: Some(fetchmsg),
    compwrite: Some(compare),
    compwritev: Some(comparev),
    compwritemsg: Some(comparemsg),
    writevalid: Some(write_limit),
    readwritevalid: Some(fetch_limit),
    compwritevalid: Some(compare_limit),
};
