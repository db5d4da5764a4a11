//! librdmacm's calls that make and end connections.

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;

use muslin_verbs::errno::{EINVAL, ENOSYS};
use muslin_verbs::{Call, CmCall, ConnParam, QpAttr, Reply, port_space, qp_type};

use super::client::{Result, array, ask_for, create, destroy, handle_of, or_minus_one, or_null};
use super::cm_events::{self, Param, conclude};
use super::cm_id::{
    self, EventChannel, Id, made, muslin_rdma_create_event_channel,
    muslin_rdma_destroy_event_channel,
};
use super::device::{self, Context};
use super::sockaddr::decode;

pub fn create_id(
    channel: Option<&'static EventChannel>,
    context: *mut c_void,
    port_space: u32,
    qp_type: u32,
) -> Result<&'static Id> {
    let own = channel.map_or_else(|| made(muslin_rdma_create_event_channel()), Ok)?;
    let (handle, _) = create(Call::CreateCmId {
        channel: own.handle,
        port_space,
        qp_type,
    })?;
    Id::publish(handle, own, context, port_space, qp_type)
        .inspect(|it| it.is_synchronous.set(channel.is_none()))
}

/// The usual kind of queue pair in a port space.
pub fn qp_type_in(space: u32) -> u32 {
    if matches!(space, port_space::UDP | port_space::IPOIB) {
        qp_type::UD
    } else {
        qp_type::RC
    }
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_create_id(
    channel: Option<&'static EventChannel>,
    into: &mut *const Id,
    context: *mut c_void,
    space: u32,
) -> c_int {
    or_minus_one(|| create_id(channel, context, space, qp_type_in(space)).map(|it| *into = it))
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_rdma_destroy_id(id: Option<&Id>) -> c_int {
    or_minus_one(|| {
        id.inspect(|it| cm_events::replace(it, None));
        destroy(id)?;
        id.filter(|it| it.is_synchronous.get())
            .inspect(|it| muslin_rdma_destroy_event_channel(Some(it.channel.get())));
        Ok(())
    })
}

fn on(id: Option<&Id>, work: impl FnOnce(&Id) -> Result) -> c_int {
    or_minus_one(|| work(id.ok_or(EINVAL)?))
}

/// Makes a call that an event answers.
pub fn exchange(id: &Id, call: CmCall) -> Result {
    id.call(call).and_then(|()| conclude(id))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_rdma_bind_addr(id: Option<&Id>, address: *const u8) -> c_int {
    // SAFETY: the contract of rdma_bind_addr.
    on(id, |id| {
        id.call(CmCall::Bind {
            address: unsafe { decode(address)? },
        })
    })
}

/// # Safety
/// Each address is null, or a whole one of its family.
pub unsafe fn resolve(id: &Id, source: *const u8, destination: *const u8) -> Result {
    // SAFETY: the caller's promise.
    let (source, destination): (Option<SocketAddr>, _) =
        unsafe { (decode(source).ok(), decode(destination)?) };
    exchange(
        id,
        CmCall::ResolveAddr {
            source,
            destination,
        },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn muslin_rdma_resolve_addr(
    id: Option<&Id>,
    source: *const u8,
    destination: *const u8,
) -> c_int {
    // SAFETY: the contract of rdma_resolve_addr.
    on(id, |id| unsafe { resolve(id, source, destination) })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn muslin_rdma_resolve_route(id: Option<&Id>) -> c_int {
    on(id, |id| exchange(id, CmCall::ResolveRoute))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_listen(id: Option<&Id>) -> c_int {
    on(id, |id| id.call(CmCall::Listen))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn muslin_rdma_connect(id: Option<&Id>, param: Option<&Param>) -> c_int {
    let most = || ConnParam {
        responder_resources: u8::MAX,
        initiator_depth: u8::MAX,
        retry_count: 7,
        rnr_retry_count: 7,
        ..ConnParam::default()
    };
    // SAFETY: the contract of rdma_connect.
    on(id, |id| {
        exchange(
            id,
            CmCall::Connect {
                param: param.map_or_else(most, |it| unsafe { it.owned() }),
            },
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn muslin_rdma_accept(id: Option<&Id>, param: Option<&Param>) -> c_int {
    // SAFETY: the contract of rdma_accept.
    let call = CmCall::Accept {
        param: param.map(|it| unsafe { it.owned() }),
    };
    on(id, |id| {
        if id.qp_type == qp_type::UD {
            id.call(call).map(|()| cm_events::replace(id, None))
        } else {
            exchange(id, call)
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_rdma_reject(id: Option<&Id>, data: *const u8, len: u8) -> c_int {
    // SAFETY: the contract of rdma_reject.
    on(id, |id| {
        id.call(CmCall::Reject {
            private_data: unsafe { array(data, len.into()) }.to_vec(),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_establish(id: Option<&Id>) -> c_int {
    on(id.filter(|it| it.qp.get().is_none()), |id| {
        id.call(CmCall::Establish)
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_notify(id: Option<&Id>) -> c_int {
    on(id, |id| id.call(CmCall::Notify))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn muslin_rdma_disconnect(id: Option<&Id>) -> c_int {
    on(id, |id| exchange(id, CmCall::Disconnect))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_migrate_id(
    id: Option<&Id>,
    channel: Option<&'static EventChannel>,
) -> c_int {
    on(id, |id| {
        cm_events::replace(id, None);
        id.migrate(channel)
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_init_qp_attr(
    id: Option<&Id>,
    attr: &mut QpAttr,
    bits: &mut u32,
) -> c_int {
    let call = Call::Cm {
        id: handle_of(id),
        call: CmCall::InitQpAttr {
            state: attr.qp_state,
        },
    };
    or_minus_one(
        || ask_for!(call, Reply::QpAttr { attr: found, mask } => (*attr, *bits) = (*found, mask)),
    )
}

/// Of an id's options, only the timeout changes anything here.
#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_set_option(
    id: Option<&Id>,
    level: c_int,
    name: c_int,
    value: Option<&u8>,
) -> c_int {
    const ACK_TIMEOUT: c_int = 3;
    on(id, |id| match (level, name) {
        (0, ACK_TIMEOUT) => id.call(CmCall::SetAckTimeout {
            timeout: *value.ok_or(EINVAL)?,
        }),
        (0, 0..ACK_TIMEOUT) => Ok(()),
        _ => Err(ENOSYS),
    })
}

fn port_of(id: Option<&Id>, end: usize) -> u16 {
    id.map_or(0, |it| {
        u16::from_ne_bytes([2, 3].map(|index| it.ends.get()[end][index]))
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_get_src_port(id: Option<&Id>) -> u16 {
    port_of(id, 0)
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_get_dst_port(id: Option<&Id>) -> u16 {
    port_of(id, 1)
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_get_devices(count: Option<&mut c_int>) -> *mut *const Context {
    or_null(|| {
        let contexts = device::list()?
            .iter()
            .map(|it| cm_id::shared(it.index).map(|(context, _)| std::ptr::from_ref(context)));
        Ok(device::c_list(
            contexts.collect::<Result<Vec<_>>>()?.into_iter(),
            count,
        ))
    })
}
