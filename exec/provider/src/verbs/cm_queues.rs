//! librdmacm's conveniences: an id's queues, `rdma_getaddrinfo`, and endpoints made from its answer.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};

use muslin_verbs::errno::{EAFNOSUPPORT, EINVAL};
use muslin_verbs::{CmCall, cm_event, port_space, qp_type};

use super::client::{Result, array, or_minus_one};
use super::cm::{self, exchange, muslin_rdma_destroy_id};
use super::cm_events;
use super::cm_id::{Id, OwnCq, made};
use super::cq::{
    muslin_ibv_create_comp_channel, muslin_ibv_create_cq, muslin_ibv_destroy_comp_channel,
    muslin_ibv_destroy_cq,
};
use super::memory::Pd;
use super::qp::{
    self, QpInit, QpInitEx, SrqInit, muslin_ibv_create_srq, muslin_ibv_destroy_qp,
    muslin_ibv_destroy_srq,
};
use super::sockaddr::decode;
use crate::os;
use crate::protocol::AF_IB;

const PASSIVE: c_int = 1;
const NUMERIC_HOST: c_int = 2;

/// `rdma_addrinfo`
#[repr(C)]
#[derive(Clone, Copy)]
struct AddrInfo {
    flags: c_int,
    family: c_int,
    qp_type: u32,
    port_space: u32,
    /// Of the source, then of the destination.
    lens: [u32; 2],
    addresses: [*mut u8; 2],
    /// The canonical names, the route, the connection data and the next answer.
    absent: [usize; 7],
}

/// The C library's `addrinfo`.
#[repr(C)]
struct HostInfo {
    flags: c_int,
    family: c_int,
    socktype: c_int,
    protocol: c_int,
    len: u32,
    address: *const u8,
    rest: [usize; 2],
}

unsafe extern "C" {
    fn getaddrinfo(
        node: *const c_char,
        service: *const c_char,
        hints: &HostInfo,
        answer: &mut *mut HostInfo,
    ) -> c_int;
    fn freeaddrinfo(answer: *mut HostInfo);
}

fn create_cq(id: &Id, own: &OwnCq, size: u32) -> Result {
    let channel = made(muslin_ibv_create_comp_channel(id.verbs.get()))?;
    own.channel.set(Some(channel));
    let cq = muslin_ibv_create_cq(
        id.verbs.get(),
        size.max(1),
        std::ptr::from_ref(id).cast_mut().cast(),
        Some(channel),
        0,
    );
    made(cq).map(|it| own.cq.set(Some(it)))
}

fn destroy_cqs(id: &Id) {
    for own in &id.cqs {
        own.cq.take().map(|it| muslin_ibv_destroy_cq(Some(it)));
        own.channel
            .take()
            .map(|it| muslin_ibv_destroy_comp_channel(Some(it)));
    }
}

fn create_qp(id: &Id, pd: Option<&'static Pd>, init: &mut QpInit, opcodes: Option<u64>) -> Result {
    let pd = pd
        .or(id.pd.get())
        .filter(|_| id.qp.get().is_none() && id.verbs.get().is_some())
        .ok_or(EINVAL)?;
    for (given, own, size) in [
        (&mut init.send_cq, &id.cqs[0], init.cap.max_send_wr),
        (&mut init.recv_cq, &id.cqs[1], init.cap.max_recv_wr),
    ] {
        if given.is_none() {
            create_cq(id, own, size)?;
            *given = own.cq.get();
        }
    }
    init.srq = init.srq.or(id.srq.get());
    let qp = made(qp::create(Some(pd), init, opcodes, false).inspect_err(|_| destroy_cqs(id))?)?;
    id.qp.set(Some(qp));
    id.pd.set(Some(pd));
    id.call(CmCall::Attach { qp: qp.handle })
        .inspect_err(|_| muslin_rdma_destroy_qp(id))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_create_qp(
    id: Option<&Id>,
    pd: Option<&'static Pd>,
    init: Option<&mut QpInit>,
) -> c_int {
    or_minus_one(|| create_qp(id.ok_or(EINVAL)?, pd, init.ok_or(EINVAL)?, None))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_create_qp_ex(id: Option<&Id>, init: &mut QpInitEx) -> c_int {
    or_minus_one(|| {
        let (pd, opcodes) = (
            init.pd.filter(|_| init.comp_mask & qp::WITH_PD != 0),
            init.opcodes()?,
        );
        init.with_start(|init| create_qp(id.ok_or(EINVAL)?, pd, init, opcodes))
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_destroy_qp(id: &Id) {
    id.qp.take().map(|it| muslin_ibv_destroy_qp(Some(it)));
    destroy_cqs(id);
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_create_srq(
    id: &Id,
    pd: Option<&'static Pd>,
    init: Option<&mut SrqInit>,
) -> c_int {
    id.pd.set(pd.or(id.pd.get()));
    or_minus_one(|| made(muslin_ibv_create_srq(id.pd.get(), init)).map(|it| id.srq.set(Some(it))))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_destroy_srq(id: &Id) {
    id.srq.take().map(|it| muslin_ibv_destroy_srq(Some(it)));
}

/// Returns the C library's own error if that fails, as librdmacm does.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn muslin_rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: Option<&AddrInfo>,
    into: &mut *mut AddrInfo,
) -> c_int {
    const AI_NUMERICHOST: c_int = 4;
    const SOCK_STREAM: c_int = 1;
    let is_named = !node.is_null() || !service.is_null();
    let none = AddrInfo {
        flags: 0,
        family: 0,
        qp_type: 0,
        port_space: 0,
        lens: [0; 2],
        addresses: [null_mut(); 2],
        absent: [0; 7],
    };
    let mut answer = AddrInfo {
        absent: [0; 7],
        ..*hints.unwrap_or(&none)
    };
    if hints.is_none() && !is_named || answer.family == AF_IB.into() {
        return or_minus_one(|| {
            Err(if hints.is_none() {
                EINVAL
            } else {
                EAFNOSUPPORT
            })
        });
    }
    let mut found = null_mut();
    if is_named {
        let flags = answer.flags & PASSIVE
            | if answer.flags & NUMERIC_HOST == 0 {
                0
            } else {
                AI_NUMERICHOST
            };
        let wanted = HostInfo {
            flags,
            family: answer.family,
            socktype: SOCK_STREAM,
            protocol: 0,
            len: 0,
            address: null(),
            rest: [0; 2],
        };
        // SAFETY: the contract of rdma_getaddrinfo. On success there is an answer.
        let first = unsafe {
            match getaddrinfo(node, service, &wanted, &mut found) {
                0 => &*found,
                error => return error,
            }
        };
        let end = usize::from(answer.flags & PASSIVE == 0);
        (answer.lens[1], answer.family, answer.flags) = (0, first.family, answer.flags & PASSIVE);
        (answer.lens[end], answer.addresses[end]) = (first.len, first.address.cast_mut());
        if answer.port_space == 0 {
            answer.port_space = if answer.qp_type == qp_type::UD {
                port_space::UDP
            } else {
                port_space::TCP
            };
        }
        answer.qp_type = if answer.qp_type == 0 {
            cm::qp_type_in(answer.port_space)
        } else {
            answer.qp_type
        };
    }
    // SAFETY: each address is as long as its length says, and the C library's answer is freed after it is copied.
    unsafe {
        for (address, len) in answer.addresses.iter_mut().zip(answer.lens) {
            *address = if len == 0 {
                null_mut()
            } else {
                os::on_c_heap(array(*address, len as usize)).cast()
            };
        }
        if is_named {
            freeaddrinfo(found);
        }
    }
    *into = Box::into_raw(Box::new(answer));
    0
}

/// libfabric replaces the addresses with blocks of its own.
#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_rdma_freeaddrinfo(answer: Option<Box<AddrInfo>>) {
    // SAFETY: each is null, or a block of the C heap.
    answer
        .iter()
        .flat_map(|it| it.addresses)
        .for_each(|address| unsafe { os::free(address.cast()) });
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn muslin_rdma_create_ep(
    into: &mut *const Id,
    info: &AddrInfo,
    pd: Option<&'static Pd>,
    mut init: Option<&mut QpInit>,
) -> c_int {
    init.iter_mut().for_each(|it| it.qp_type = info.qp_type);
    let [source, destination] = info.addresses;
    let prepare = |id: &Id| {
        if info.flags & PASSIVE != 0 {
            id.pd.set(pd);
            id.qp_template.set(init.copied());
            // SAFETY: the contract of rdma_create_ep.
            return id.call(CmCall::Bind {
                address: unsafe { decode(source)? },
            });
        }
        // SAFETY: the same.
        unsafe { cm::resolve(id, source, destination)? };
        exchange(id, CmCall::ResolveRoute)?;
        init.map_or(Ok(()), |init| create_qp(id, pd, init, None))
    };
    or_minus_one(|| {
        let id = cm::create_id(None, null_mut(), info.port_space, info.qp_type)?;
        prepare(id)
            .map(|()| *into = id)
            .inspect_err(|_| muslin_rdma_destroy_ep(id))
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_destroy_ep(id: &Id) {
    muslin_rdma_destroy_qp(id);
    muslin_rdma_destroy_srq(id);
    muslin_rdma_destroy_id(Some(id));
}

#[unsafe(no_mangle)]
extern "C-unwind" fn muslin_rdma_get_request(listener: Option<&Id>, into: &mut *const Id) -> c_int {
    or_minus_one(|| {
        let listener = listener
            .filter(|it| it.is_synchronous.get())
            .ok_or(EINVAL)?;
        cm_events::replace(listener, None);
        let event = cm_events::take(Some(listener.channel.get()))?;
        let (id, is_request, result) = (
            event.id,
            event.event == cm_event::CONNECT_REQUEST,
            event.result(),
        );
        cm_events::replace(id, Some(event));
        result.and(is_request.then_some(()).ok_or(EINVAL))?;
        listener.qp_template.get().map_or(Ok(()), |mut init| {
            create_qp(id, listener.pd.get(), &mut init, None)
        })?;
        *into = id;
        Ok(())
    })
}
