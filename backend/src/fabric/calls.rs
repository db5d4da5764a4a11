//! Which of libfabric's calls an [`Op`] is.
//!
//! An operation with no flags of its own takes the simplest call that can express it, as a C
//! program would, since providers treat the forms differently. Any other takes the `fi_*msg` form.

use std::ffi::c_void;
use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{Atomic, Flags, Op, OpKind, RemoteSpan};
use smallvec::SmallVec;

use super::Activity;
use super::returned::Returned;

/// Vectors up to the `iov_limit` of most providers need no allocation.
const INLINE: usize = 8;
type Few<T> = SmallVec<[T; INLINE]>;

/// The arrays passed to a call: the addresses and descriptors of [`Op::spans`], and remote spans.
#[derive(Default)]
pub(super) struct Buffers {
    iov: Few<sys::iovec>,
    descriptors: Few<*mut c_void>,
    remote: Few<sys::fi_rma_iov>,
    elements: Few<sys::fi_ioc>,
    remote_elements: Few<sys::fi_rma_ioc>,
}

impl Buffers {
    /// Allocates the arrays on the heap, so that moving `self` keeps them valid for `FI_ASYNC_IOV`.
    pub fn on_heap() -> Self {
        fn spilled<T>() -> Few<T> {
            Few::with_capacity(INLINE + 1)
        }
        Self {
            iov: spilled(),
            descriptors: spilled(),
            remote: spilled(),
            elements: spilled(),
            remote_elements: spilled(),
        }
    }

    #[inline]
    pub fn push(&mut self, buffer: sys::iovec, descriptor: *mut c_void) {
        self.iov.push(buffer);
        self.descriptors.push(descriptor);
    }

    /// The `fi_msg` for a receive into these buffers, on a connected endpoint.
    pub fn as_receive(&mut self, context: *mut c_void) -> sys::fi_msg {
        sys::fi_msg {
            msg_iov: self.iov.as_ptr(),
            desc: self.descriptors.as_mut_ptr(),
            iov_count: self.iov.len(),
            addr: sys::FI_ADDR_UNSPEC,
            context,
            data: 0,
        }
    }
}

/// The local buffers, both as one pointer (`fi_send`) and as an array (`fi_sendv`).
#[derive(Clone, Copy)]
struct Local {
    buf: *mut c_void,
    len: usize,
    desc: *mut c_void,
    iov: *const sys::iovec,
    descs: *mut *mut c_void,
    count: usize,
}

/// Every method needs `endpoint` to be open, `op` to have passed its checks, and the buffers and
/// `context` to outlive the operation.
pub(super) struct Call<'a> {
    pub activity: &'a Activity,
    pub endpoint: *mut sys::fid_ep,
    pub op: &'a Op<'a>,
    /// The operation's own flags, or else the endpoint's defaults.
    pub flags: Flags,
    pub context: *mut c_void,
}

impl Call<'_> {
    /// The flags for a `fi_*msg` call.
    fn message_flags(&self) -> u64 {
        let sends_data =
            self.op.data.is_some() && !matches!(self.op.kind, OpKind::Recv | OpKind::Read);
        self.flags.bits()
            | if sends_data {
                sys::FI_REMOTE_CQ_DATA
            } else {
                0
            }
    }

    fn first_remote(&self) -> RemoteSpan {
        self.op.remote().next().unwrap_or_default()
    }

    #[inline]
    #[rustfmt::skip]
    pub unsafe fn inject(&self, bytes: &[u8]) -> Returned {
        let Self { activity, endpoint: ep, op, .. } = *self;
        let (buf, len, peer) = (bytes.as_ptr().cast(), bytes.len(), op.peer.0);
        // SAFETY: see the type. An inject is done with the bytes when it returns.
        unsafe {
            if op.kind == OpKind::Write {
                let RemoteSpan { addr, key, .. } = self.first_remote();
                return match op.data {
                    None => invoke!(activity, "fi_inject_write", (*ep).rma,
                        inject(ep, buf, len, peer, addr, key)),
                    Some(data) => invoke!(activity, "fi_inject_writedata", (*ep).rma,
                        injectdata(ep, buf, len, data, peer, addr, key)),
                };
            }
            match (op.tag, op.data) {
                (None, None) => invoke!(activity, "fi_inject", (*ep).msg,
                    inject(ep, buf, len, peer)),
                (None, Some(data)) => invoke!(activity, "fi_injectdata", (*ep).msg,
                    injectdata(ep, buf, len, data, peer)),
                (Some(tag), None) => invoke!(activity, "fi_tinject", (*ep).tagged,
                    inject(ep, buf, len, peer, tag)),
                (Some(tag), Some(data)) => invoke!(activity, "fi_tinjectdata", (*ep).tagged,
                    injectdata(ep, buf, len, data, peer, tag)),
            }
        }
    }

    #[inline]
    pub unsafe fn post(&self, buffers: &mut Buffers) -> Returned {
        let count = self.op.local().len();
        if count == 0 {
            // Some providers read the first element of an empty vector.
            buffers.iov.insert(0, sys::iovec::ZERO);
            buffers.descriptors.insert(0, null_mut());
        }
        let local = Local {
            buf: buffers.iov[0].iov_base,
            len: buffers.iov[0].iov_len,
            desc: buffers.descriptors[0],
            iov: buffers.iov.as_ptr(),
            descs: buffers.descriptors.as_mut_ptr(),
            count,
        };
        // SAFETY: see the type.
        unsafe {
            match (&self.op.atomic, self.op.kind, self.op.tag) {
                (Some(atomic), ..) => self.atomic(atomic, buffers),
                (None, OpKind::Read | OpKind::Write, _) => self.rma(local, &mut buffers.remote),
                (None, _, Some(tag)) => self.tagged(local, tag),
                (None, _, None) => self.untagged(local),
            }
        }
    }

    #[inline]
    #[rustfmt::skip]
    unsafe fn untagged(&self, Local { buf, len, desc, iov, descs, count }: Local) -> Returned {
        let Self { activity, endpoint: ep, op, context, .. } = *self;
        let peer = op.peer.0;
        let message = || sys::fi_msg {
            msg_iov: iov, desc: descs, iov_count: count, addr: peer, context,
            data: op.data.unwrap_or(0),
        };
        // SAFETY: see the type.
        unsafe {
            let table = (*ep).msg;
            match (op.kind, op.flags, op.data, count) {
                (OpKind::Recv, None, _, ..=1) => invoke!(activity, "fi_recv", table,
                    recv(ep, buf, len, desc, peer, context)),
                (OpKind::Recv, None, ..) => invoke!(activity, "fi_recvv", table,
                    recvv(ep, iov, descs, count, peer, context)),
                (OpKind::Recv, ..) => invoke!(activity, "fi_recvmsg", table,
                    recvmsg(ep, &message(), self.message_flags())),
                (_, None, None, ..=1) => invoke!(activity, "fi_send", table,
                    send(ep, buf, len, desc, peer, context)),
                (_, None, Some(data), ..=1) => invoke!(activity, "fi_senddata", table,
                    senddata(ep, buf, len, desc, data, peer, context)),
                (_, None, None, _) => invoke!(activity, "fi_sendv", table,
                    sendv(ep, iov, descs, count, peer, context)),
                _ => invoke!(activity, "fi_sendmsg", table,
                    sendmsg(ep, &message(), self.message_flags())),
            }
        }
    }

    #[inline]
    #[rustfmt::skip]
    unsafe fn tagged(&self, local: Local, tag: u64) -> Returned {
        let Local { buf, len, desc, iov, descs, count } = local;
        let Self { activity, endpoint: ep, op, context, .. } = *self;
        let (peer, ignore) = (op.peer.0, op.ignore);
        let message = || sys::fi_msg_tagged {
            msg_iov: iov, desc: descs, iov_count: count, addr: peer, tag, ignore, context,
            data: op.data.unwrap_or(0),
        };
        // SAFETY: see the type.
        unsafe {
            let table = (*ep).tagged;
            match (op.kind, op.flags, op.data, count) {
                (OpKind::Recv, None, _, ..=1) => invoke!(activity, "fi_trecv", table,
                    recv(ep, buf, len, desc, peer, tag, ignore, context)),
                (OpKind::Recv, None, ..) => invoke!(activity, "fi_trecvv", table,
                    recvv(ep, iov, descs, count, peer, tag, ignore, context)),
                (OpKind::Recv, ..) => invoke!(activity, "fi_trecvmsg", table,
                    recvmsg(ep, &message(), self.message_flags())),
                (_, None, None, ..=1) => invoke!(activity, "fi_tsend", table,
                    send(ep, buf, len, desc, peer, tag, context)),
                (_, None, Some(data), ..=1) => invoke!(activity, "fi_tsenddata", table,
                    senddata(ep, buf, len, desc, data, peer, tag, context)),
                (_, None, None, _) => invoke!(activity, "fi_tsendv", table,
                    sendv(ep, iov, descs, count, peer, tag, context)),
                _ => invoke!(activity, "fi_tsendmsg", table,
                    sendmsg(ep, &message(), self.message_flags())),
            }
        }
    }

    #[rustfmt::skip]
    unsafe fn rma(&self, local: Local, remote: &mut Few<sys::fi_rma_iov>) -> Returned {
        let Local { buf, len, desc, iov, descs, count } = local;
        let Self { activity, endpoint: ep, op, context, .. } = *self;
        let (peer, RemoteSpan { addr, key, .. }) = (op.peer.0, self.first_remote());
        remote.extend(op.remote()
            .map(|RemoteSpan { addr, len, key }| sys::fi_rma_iov { addr, len, key }));
        let message = || sys::fi_msg_rma {
            msg_iov: iov, desc: descs, iov_count: count, addr: peer,
            rma_iov: remote.as_ptr(), rma_iov_count: remote.len(), context,
            data: op.data.unwrap_or(0),
        };
        let is_plain = op.flags.is_none() && remote.len() == 1;
        // SAFETY: see the type.
        unsafe {
            let table = (*ep).rma;
            match (op.kind, is_plain, op.data, count) {
                (OpKind::Read, true, _, ..=1) => invoke!(activity, "fi_read", table,
                    read(ep, buf, len, desc, peer, addr, key, context)),
                (OpKind::Read, true, ..) => invoke!(activity, "fi_readv", table,
                    readv(ep, iov, descs, count, peer, addr, key, context)),
                (OpKind::Read, ..) => invoke!(activity, "fi_readmsg", table,
                    readmsg(ep, &message(), self.message_flags())),
                (_, true, None, ..=1) => invoke!(activity, "fi_write", table,
                    write(ep, buf, len, desc, peer, addr, key, context)),
                (_, true, Some(data), ..=1) => invoke!(activity, "fi_writedata", table,
                    writedata(ep, buf, len, desc, data, peer, addr, key, context)),
                (_, true, None, _) => invoke!(activity, "fi_writev", table,
                    writev(ep, iov, descs, count, peer, addr, key, context)),
                _ => invoke!(activity, "fi_writemsg", table,
                    writemsg(ep, &message(), self.message_flags())),
            }
        }
    }

    #[rustfmt::skip]
    unsafe fn atomic(&self, atomic: &Atomic, buffers: &mut Buffers) -> Returned {
        let Self { activity, endpoint: ep, op, context, .. } = *self;
        let (peer, RemoteSpan { addr, key, .. }) = (op.peer.0, self.first_remote());
        let (size, count) = (atomic.datatype.size(), op.local().len());
        let (datatype, action) = (atomic.datatype as u32, atomic.op as u32);
        let (ioc, remote) = (&mut buffers.elements, &mut buffers.remote_elements);
        ioc.extend(buffers.iov.iter()
            .map(|iov| sys::fi_ioc { addr: iov.iov_base, count: iov.iov_len / size }));
        remote.extend(op.remote().map(|RemoteSpan { addr, len, key }| {
            sys::fi_rma_ioc { addr, count: len / size, key }
        }));
        // The result buffer is last, after the compare buffer. A call that has neither ignores
        // them.
        let (result, compare) = (ioc.len() - 1, ioc.len().saturating_sub(2));
        let [(buf, desc), (cmp, cmp_desc), (res, res_desc)] =
            [0, compare, result].map(|index| (ioc[index].addr, buffers.descriptors[index]));
        let elements = ioc[0].count;
        let (iov, descs) = (ioc.as_mut_ptr(), buffers.descriptors.as_mut_ptr());
        let (cmpv, cmp_descs) = (iov.wrapping_add(compare), descs.wrapping_add(compare));
        let (resv, res_descs) = (iov.wrapping_add(result), descs.wrapping_add(result));
        let message = sys::fi_msg_atomic {
            msg_iov: iov, desc: descs, iov_count: count, addr: peer,
            rma_iov: remote.as_ptr(), rma_iov_count: remote.len(), datatype, op: action, context,
            data: op.data.unwrap_or(0),
        };
        let is_plain = op.flags.is_none() && op.data.is_none() && remote.len() == 1;
        let flags = self.message_flags();
        // SAFETY: see the type.
        unsafe {
            let table = (*ep).atomic;
            match (op.kind, is_plain, count) {
                (OpKind::CompareAtomic, true, 1) => invoke!(activity, "fi_compare_atomic", table,
                    compwrite(ep, buf, elements, desc, cmp, cmp_desc, res, res_desc,
                        peer, addr, key, datatype, action, context)),
                (OpKind::CompareAtomic, true, _) => invoke!(activity, "fi_compare_atomicv", table,
                    compwritev(ep, iov, descs, count, cmpv, cmp_descs, 1, resv, res_descs, 1,
                        peer, addr, key, datatype, action, context)),
                (OpKind::CompareAtomic, ..) => invoke!(activity, "fi_compare_atomicmsg", table,
                    compwritemsg(ep, &message, cmpv, cmp_descs, 1, resv, res_descs, 1, flags)),
                (OpKind::FetchAtomic, true, 1) => invoke!(activity, "fi_fetch_atomic", table,
                    readwrite(ep, buf, elements, desc, res, res_desc,
                        peer, addr, key, datatype, action, context)),
                (OpKind::FetchAtomic, true, _) => invoke!(activity, "fi_fetch_atomicv", table,
                    readwritev(ep, iov, descs, count, resv, res_descs, 1,
                        peer, addr, key, datatype, action, context)),
                (OpKind::FetchAtomic, ..) => invoke!(activity, "fi_fetch_atomicmsg", table,
                    readwritemsg(ep, &message, resv, res_descs, 1, flags)),
                (_, true, 1) => invoke!(activity, "fi_atomic", table,
                    write(ep, buf, elements, desc, peer, addr, key, datatype, action, context)),
                (_, true, _) => invoke!(activity, "fi_atomicv", table,
                    writev(ep, iov, descs, count, peer, addr, key, datatype, action, context)),
                _ => invoke!(activity, "fi_atomicmsg", table, writemsg(ep, &message, flags)),
            }
        }
    }
}
