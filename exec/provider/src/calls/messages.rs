//! Sends and receives, tagged or not, and what all posts share.

use std::ffi::c_void;

use muslin_sys::*;

use super::object::id;
use super::{given, items, perform};
use crate::link::Result;
use crate::protocol::{Buffer, MAX_VECTOR, Post, Request, Verb};

pub type Endpoint = *mut fid_ep;
pub type Opaque = *mut c_void;

pub fn start(
    endpoint: Endpoint,
    verb: Verb,
    local: Vec<Buffer>,
    peer: fi_addr_t,
    context: Opaque,
) -> Post {
    Post {
        endpoint: id(endpoint),
        verb,
        local,
        peer,
        context: context as u64,
        ..Post::default()
    }
}

pub fn inject(
    endpoint: Endpoint,
    verb: Verb,
    buf: *const c_void,
    len: usize,
    peer: fi_addr_t,
) -> Post {
    let null = std::ptr::null_mut();
    Post {
        inject: true,
        ..start(endpoint, verb, one(buf, len, null), peer, null)
    }
}

/// The post as a `fi_*msg` call makes it.
pub fn flagged(post: Post, flags: u64, data: u64) -> Post {
    let has_data = flags & FI_REMOTE_CQ_DATA != 0 && post.verb != Verb::Recv;
    Post {
        flags: Some(flags),
        data: has_data.then_some(data),
        ..post
    }
}

pub fn submit(post: Post) -> Result<isize> {
    perform(Request::Post { post })
}

pub fn one(buf: *const c_void, len: usize, desc: Opaque) -> Vec<Buffer> {
    vec![Buffer {
        address: buf as u64,
        len,
        desc: id(desc),
        ..Buffer::default()
    }]
}

/// A vector whose lengths count elements of `unit` bytes.
pub unsafe fn scaled(
    iov: *const iovec,
    descs: *mut Opaque,
    count: usize,
    unit: usize,
) -> Result<Vec<Buffer>> {
    let (vector_at, descs_at) = (iov as u64, descs as u64);
    // SAFETY: the caller's arrays have `count` items, and the descriptors may be missing.
    let (iov, descs) = unsafe {
        (
            items(iov, count, MAX_VECTOR)?,
            items(descs, count, MAX_VECTOR).unwrap_or(&[]),
        )
    };
    let buffer = |(index, item): (usize, &iovec)| Buffer {
        address: item.iov_base as u64,
        len: item.iov_len.saturating_mul(unit),
        desc: descs.get(index).map_or(0, |desc| id(*desc)),
        vector: vector_at,
        descs: descs_at,
    };
    Ok(iov.iter().enumerate().map(buffer).collect())
}

pub unsafe fn many(iov: *const iovec, descs: *mut Opaque, count: usize) -> Result<Vec<Buffer>> {
    // SAFETY: the caller's contract is the same.
    unsafe { scaled(iov, descs, count, 1) }
}

unsafe fn message(ep: Endpoint, verb: Verb, msg: *const fi_msg, flags: u64) -> Result<isize> {
    // SAFETY: the contract of fi_sendmsg.
    let (msg, local) = unsafe {
        let msg = given(msg)?;
        (msg, many(msg.msg_iov, msg.desc, msg.iov_count)?)
    };
    submit(flagged(
        start(ep, verb, local, msg.addr, msg.context),
        flags,
        msg.data,
    ))
}

unsafe fn tagged_message(
    ep: Endpoint,
    verb: Verb,
    msg: *const fi_msg_tagged,
    flags: u64,
) -> Result<isize> {
    // SAFETY: the contract of fi_tsendmsg.
    let (msg, local) = unsafe {
        let msg = given(msg)?;
        (msg, many(msg.msg_iov, msg.desc, msg.iov_count)?)
    };
    let ignore = if verb == Verb::Recv { msg.ignore } else { 0 };
    submit_tagged(
        flagged(
            start(ep, verb, local, msg.addr, msg.context),
            flags,
            msg.data,
        ),
        msg.tag,
        ignore,
    )
}

fn submit_tagged(post: Post, tag: u64, ignore: u64) -> Result<isize> {
    submit(Post {
        tag: Some(tag),
        ignore,
        ..post
    })
}

pub fn with_data(post: Post, data: u64) -> Post {
    Post {
        data: Some(data),
        ..post
    }
}

entry_points! {
    fn recv(ep: Endpoint, buf: Opaque, len: usize, desc: Opaque, from: fi_addr_t,
        context: Opaque) -> isize {
        submit(start(ep, Verb::Recv, one(buf, len, desc), from, context))
    }

    fn recvv(ep: Endpoint, iov: *const iovec, descs: *mut Opaque, count: usize, from: fi_addr_t,
        context: Opaque) -> isize {
        submit(start(ep, Verb::Recv, many(iov, descs, count)?, from, context))
    }

    fn recvmsg(ep: Endpoint, msg: *const fi_msg, flags: u64) -> isize {
        message(ep, Verb::Recv, msg, flags)
    }

    fn send(ep: Endpoint, buf: *const c_void, len: usize, desc: Opaque, to: fi_addr_t,
        context: Opaque) -> isize {
        submit(start(ep, Verb::Send, one(buf, len, desc), to, context))
    }

    fn sendv(ep: Endpoint, iov: *const iovec, descs: *mut Opaque, count: usize, to: fi_addr_t,
        context: Opaque) -> isize {
        submit(start(ep, Verb::Send, many(iov, descs, count)?, to, context))
    }

    fn sendmsg(ep: Endpoint, msg: *const fi_msg, flags: u64) -> isize {
        message(ep, Verb::Send, msg, flags)
    }

    fn send_inject(ep: Endpoint, buf: *const c_void, len: usize, to: fi_addr_t) -> isize {
        submit(inject(ep, Verb::Send, buf, len, to))
    }

    fn senddata(ep: Endpoint, buf: *const c_void, len: usize, desc: Opaque, data: u64,
        to: fi_addr_t, context: Opaque) -> isize {
        submit(with_data(start(ep, Verb::Send, one(buf, len, desc), to, context), data))
    }

    fn injectdata(ep: Endpoint, buf: *const c_void, len: usize, data: u64, to: fi_addr_t) -> isize {
        submit(with_data(inject(ep, Verb::Send, buf, len, to), data))
    }

    fn trecv(ep: Endpoint, buf: Opaque, len: usize, desc: Opaque, from: fi_addr_t, tag: u64,
        ignore: u64, context: Opaque) -> isize {
        submit_tagged(start(ep, Verb::Recv, one(buf, len, desc), from, context), tag, ignore)
    }

    fn trecvv(ep: Endpoint, iov: *const iovec, descs: *mut Opaque, count: usize, from: fi_addr_t,
        tag: u64, ignore: u64, context: Opaque) -> isize {
        submit_tagged(start(ep, Verb::Recv, many(iov, descs, count)?, from, context), tag, ignore)
    }

    fn trecvmsg(ep: Endpoint, msg: *const fi_msg_tagged, flags: u64) -> isize {
        tagged_message(ep, Verb::Recv, msg, flags)
    }

    fn tsend(ep: Endpoint, buf: *const c_void, len: usize, desc: Opaque, to: fi_addr_t, tag: u64,
        context: Opaque) -> isize {
        submit_tagged(start(ep, Verb::Send, one(buf, len, desc), to, context), tag, 0)
    }

    fn tsendv(ep: Endpoint, iov: *const iovec, descs: *mut Opaque, count: usize, to: fi_addr_t,
        tag: u64, context: Opaque) -> isize {
        submit_tagged(start(ep, Verb::Send, many(iov, descs, count)?, to, context), tag, 0)
    }

    fn tsendmsg(ep: Endpoint, msg: *const fi_msg_tagged, flags: u64) -> isize {
        tagged_message(ep, Verb::Send, msg, flags)
    }

    fn tinject(ep: Endpoint, buf: *const c_void, len: usize, to: fi_addr_t, tag: u64) -> isize {
        submit_tagged(inject(ep, Verb::Send, buf, len, to), tag, 0)
    }

    fn tsenddata(ep: Endpoint, buf: *const c_void, len: usize, desc: Opaque, data: u64,
        to: fi_addr_t, tag: u64, context: Opaque) -> isize {
        let post = start(ep, Verb::Send, one(buf, len, desc), to, context);
        submit_tagged(with_data(post, data), tag, 0)
    }

    fn tinjectdata(ep: Endpoint, buf: *const c_void, len: usize, data: u64, to: fi_addr_t,
        tag: u64) -> isize {
        submit_tagged(with_data(inject(ep, Verb::Send, buf, len, to), data), tag, 0)
    }
}

pub static OPS: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv: Some(recv),
    recvv: Some(recvv),
    recvmsg: Some(recvmsg),
    send: Some(send),
    sendv: Some(sendv),
    sendmsg: Some(sendmsg),
    inject: Some(send_inject),
    senddata: Some(senddata),
    injectdata: Some(injectdata),
};

pub static TAGGED_OPS: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: Some(trecv),
    recvv: Some(trecvv),
    recvmsg: Some(trecvmsg),
    send: Some(tsend),
    sendv: Some(tsendv),
    sendmsg: Some(tsendmsg),
    inject: Some(tinject),
    senddata: Some(tsenddata),
    injectdata: Some(tinjectdata),
};
