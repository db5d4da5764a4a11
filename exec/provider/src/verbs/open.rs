//! Opening an adapter, with the tables through which verbs.h's inline functions call, and its
//! asynchronous events.

use std::ffi::c_int;

use muslin_verbs::errno::{EINVAL, EIO};
use muslin_verbs::{COMPLETION_VECTORS, Call, Event, Kind, event};

use super::client::{
    self, Acks, Result, ask, create_source, handle_of, next_event, or_minus_one, or_null,
};
use super::cq::Cq;
use super::device::{self, Context, Device};
use super::qp::{Qp, Srq};
use super::{cq, post, qp};

/// The end of `verbs_context`, which grows at its front. Its size tells verbs.h which calls are there.
#[repr(C)]
struct Extended {
    /// From `create_cq_ex` to `_ABI_placeholder3`.
    calls: [usize; 14],
    size: usize,
    context: Context,
}

/// `ibv_async_event`
#[repr(C)]
struct AsyncEvent {
    element: usize,
    event_type: u32,
}

/// A table that is null but at these places.
macro_rules! table {
    ($($place:literal => $function:path),*) => {{
        let mut table = std::array::from_fn(|_| 0);
        $(table[$place] = $function as *const () as usize;)*
        table
    }};
}

extern "C" fn alloc_mw() -> *mut () {
    or_null(|| client::unsupported("ibv_alloc_mw"))
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_open_device(device: Option<&'static Device>) -> *mut Context {
    or_null(|| {
        let device = device.ok_or(EINVAL)?;
        let (handle, async_fd) = create_source(Call::Open {
            adapter: device.index,
        })?;
        let context = Context {
            device,
            ops: table!(0 => device::muslin_ibv_query_device, 1 => device::muslin_ibv_query_port, 7 => alloc_mw, 11 => cq::poll_cq,
                12 => cq::req_notify_cq, 20 => post::post_srq_recv, 25 => post::post_send, 26 => post::post_recv),
            // There is no device file, and programs expect a valid descriptor.
            cmd_fd: async_fd,
            async_fd,
            num_comp_vectors: COMPLETION_VECTORS,
            mutex: Default::default(),
            // This says that there is a `verbs_context` before it.
            abi_compat: usize::MAX,
            handle,
        };
        let calls = table!(0 => cq::create_cq_ex, 2 => device::query_device_ex, 8 => qp::create_qp_ex, 10 => qp::create_srq_ex);
        // The size is that of C's structure, which ends before `handle`.
        let size = std::mem::offset_of!(Extended, context.handle);
        // Objects that the program has not destroyed point to a closed context, so it is never freed.
        Ok(&raw mut Box::leak(Box::new(Extended {
            calls,
            size,
            context,
        }))
        .context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_close_device(context: Option<&Context>) -> c_int {
    or_minus_one(|| {
        ask(Call::Destroy {
            kind: Kind::Context,
            handle: handle_of(context),
        })?;
        context.inspect(|it| client::close(it.async_fd));
        Ok(())
    })
}

/// What an event's object owes, unless that is a port.
///
/// # Safety
/// The event is one that `ibv_get_async_event` filled.
unsafe fn acks_of(it: &AsyncEvent) -> Option<&Acks> {
    let object = std::ptr::with_exposed_provenance::<()>(it.element);
    // SAFETY: the kind of an event says what its object is.
    unsafe {
        match it.event_type {
            event::PORT_ACTIVE | event::PORT_ERR => None,
            event::CQ_ERR => Some(&object.cast::<Cq>().as_ref()?.acks),
            event::SRQ_LIMIT_REACHED => Some(&object.cast::<Srq>().as_ref()?.acks),
            _ => Some(&object.cast::<Qp>().as_ref()?.acks),
        }
    }
}

fn async_event(context: Option<&Context>) -> Result<AsyncEvent> {
    let Event::Async { kind, object } = next_event(
        Kind::Context,
        handle_of(context),
        context.map_or(-1, |it| it.async_fd),
    )?
    else {
        return Err(EIO);
    };
    let is_port = matches!(kind, event::PORT_ACTIVE | event::PORT_ERR);
    Ok(AsyncEvent {
        element: if is_port {
            object as usize
        } else {
            client::address_of(object)?
        },
        event_type: kind,
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn muslin_ibv_get_async_event(
    context: Option<&Context>,
    into: &mut AsyncEvent,
) -> c_int {
    or_minus_one(|| {
        *into = async_event(context)?;
        // SAFETY: it has just been filled.
        unsafe { acks_of(into) }.inspect(|it| it.add(1));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_ibv_ack_async_event(event: &AsyncEvent) {
    // SAFETY: the contract of ibv_ack_async_event.
    unsafe { acks_of(event) }.inspect(|it| it.add(-1));
}
