//! RMA reads and writes.

use std::ffi::c_void;

use muslin_sys::*;

use super::messages::{Endpoint, Opaque, flagged, inject, many, one, start, submit, with_data};
use super::{given, items};
use crate::link::Result;
use crate::protocol::{MAX_VECTOR, Post, Remote, Verb};

/// Submits a post whose one remote buffer is as long as its local ones together.
pub fn submit_at(post: Post, address: u64, key: u64) -> Result<isize> {
    let len = post.size();
    submit(Post {
        remote: vec![Remote { address, len, key }],
        ..post
    })
}

/// A remote vector whose lengths count elements of `unit` bytes.
pub unsafe fn remotes(iov: *const fi_rma_iov, count: usize, unit: usize) -> Result<Vec<Remote>> {
    let remote = |item: &fi_rma_iov| Remote {
        address: item.addr,
        len: item.len.saturating_mul(unit),
        key: item.key,
    };
    // SAFETY: the caller's array has `count` items.
    Ok(unsafe { items(iov, count, MAX_VECTOR) }?
        .iter()
        .map(remote)
        .collect())
}

unsafe fn message(ep: Endpoint, verb: Verb, msg: *const fi_msg_rma, flags: u64) -> Result<isize> {
    // SAFETY: the contract of fi_writemsg.
    unsafe {
        let msg = given(msg)?;
        let post = start(
            ep,
            verb,
            many(msg.msg_iov, msg.desc, msg.iov_count)?,
            msg.addr,
            msg.context,
        );
        let remote = remotes(msg.rma_iov, msg.rma_iov_count, 1)?;
        submit(Post {
            remote,
            ..flagged(post, flags, msg.data)
        })
    }
}

entry_points! {
    fn read(ep: Endpoint, buf: Opaque, len: usize, desc: Opaque, from: fi_addr_t, address: u64,
        key: u64, context: Opaque) -> isize {
        submit_at(start(ep, Verb::Read, one(buf, len, desc), from, context), address, key)
    }

    fn readv(ep: Endpoint, iov: *const iovec, descs: *mut Opaque, count: usize, from: fi_addr_t,
        address: u64, key: u64, context: Opaque) -> isize {
        submit_at(start(ep, Verb::Read, many(iov, descs, count)?, from, context), address, key)
    }

    fn readmsg(ep: Endpoint, msg: *const fi_msg_rma, flags: u64) -> isize {
        message(ep, Verb::Read, msg, flags)
    }

    fn write(ep: Endpoint, buf: *const c_void, len: usize, desc: Opaque, to: fi_addr_t,
        address: u64, key: u64, context: Opaque) -> isize {
        submit_at(start(ep, Verb::Write, one(buf, len, desc), to, context), address, key)
    }

    fn writev(ep: Endpoint, iov: *const iovec, descs: *mut Opaque, count: usize, to: fi_addr_t,
        address: u64, key: u64, context: Opaque) -> isize {
        submit_at(start(ep, Verb::Write, many(iov, descs, count)?, to, context), address, key)
    }

    fn writemsg(ep: Endpoint, msg: *const fi_msg_rma, flags: u64) -> isize {
        message(ep, Verb::Write, msg, flags)
    }

    fn inject_write(ep: Endpoint, buf: *const c_void, len: usize, to: fi_addr_t, address: u64,
        key: u64) -> isize {
        submit_at(inject(ep, Verb::Write, buf, len, to), address, key)
    }

    fn writedata(ep: Endpoint, buf: *const c_void, len: usize, desc: Opaque, data: u64,
        to: fi_addr_t, address: u64, key: u64, context: Opaque) -> isize {
        let post = start(ep, Verb::Write, one(buf, len, desc), to, context);
        submit_at(with_data(post, data), address, key)
    }

    fn inject_writedata(ep: Endpoint, buf: *const c_void, len: usize, data: u64, to: fi_addr_t,
        address: u64, key: u64) -> isize {
        submit_at(with_data(inject(ep, Verb::Write, buf, len, to), data), address, key)
    }
}

pub static OPS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read: Some(read),
    readv: Some(readv),
    readmsg: Some(readmsg),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject_write),
    writedata: Some(writedata),
    injectdata: Some(inject_writedata),
};
