//! The connection manager's events.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use muslin_verbs::errno::{ECONNREFUSED, EINVAL, EIO};
use muslin_verbs::{AhAttr, CmEvent, ConnParam, Event, Kind, UDP_QKEY, cm_event, qp_type};

use super::client::{self, Result, array, handle_of, next_event, or_minus_one};
use super::cm_id::{EventChannel, Id};

/// `rdma_conn_param`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Param {
    private_data: *const u8,
    private_data_len: u8,
    responder_resources: u8,
    initiator_depth: u8,
    flow_control: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    srq: u8,
    qp_num: u32,
}

/// `rdma_ud_param`
#[repr(C)]
#[derive(Clone, Copy)]
struct DatagramParam {
    private_data: *const u8,
    private_data_len: u8,
    ah_attr: AhAttr,
    qp_num: u32,
    qkey: u32,
}

#[repr(C)]
union AnyParam {
    conn: Param,
    ud: DatagramParam,
}

/// `rdma_cm_event`
#[repr(C)]
pub struct CEvent {
    pub id: &'static Id,
    listen_id: Option<&'static Id>,
    pub event: u32,
    status: c_int,
    param: AnyParam,
    private_data: Vec<u8>,
}

impl Param {
    /// # Safety
    /// Its private data is null, or as long as it says.
    pub unsafe fn owned(&self) -> ConnParam {
        let Self {
            responder_resources,
            initiator_depth,
            flow_control,
            retry_count,
            rnr_retry_count,
            srq,
            qp_num,
            ..
        } = *self;
        // SAFETY: the caller's promise.
        let private_data =
            unsafe { array(self.private_data, self.private_data_len.into()) }.to_vec();
        ConnParam {
            private_data,
            responder_resources,
            initiator_depth,
            flow_control,
            retry_count,
            rnr_retry_count,
            srq,
            qp_num,
        }
    }
}

impl CEvent {
    /// The `errno` of a synchronous call that ends with this event.
    pub fn result(&self) -> Result {
        match self.status {
            0 => Ok(()),
            _ if self.event == cm_event::REJECTED => Err(ECONNREFUSED),
            status => Err(status.abs()),
        }
    }
}

fn in_c_form(event: CmEvent) -> Result<CEvent> {
    // SAFETY: the event names ids.
    let listen_id = event
        .listener
        .map(|it| unsafe { client::find::<Id>(it) })
        .transpose()?;
    let id = match listen_id {
        Some(it) => Id::publish(
            event.id,
            it.channel.get(),
            it.context.get(),
            it.ps,
            it.qp_type,
        )?,
        // SAFETY: the same.
        None => unsafe { client::find(event.id)? },
    };
    id.update(&event.route, event.qp_state)?;
    if listen_id.is_some_and(|it| it.is_synchronous.get()) {
        id.migrate(None)?;
    }
    let ConnParam {
        private_data: data,
        responder_resources,
        initiator_depth,
        flow_control,
        retry_count,
        rnr_retry_count,
        srq,
        qp_num,
    } = event.param;
    let (private_data, private_data_len) = (
        if data.is_empty() {
            std::ptr::null()
        } else {
            data.as_ptr()
        },
        data.len() as u8,
    );
    let param = match id.qp_type {
        qp_type::UD => AnyParam {
            ud: DatagramParam {
                private_data,
                private_data_len,
                ah_attr: event.route.path.unwrap_or_default(),
                qp_num,
                qkey: UDP_QKEY,
            },
        },
        _ => AnyParam {
            conn: Param {
                private_data,
                private_data_len,
                responder_resources,
                initiator_depth,
                flow_control,
                retry_count,
                rnr_retry_count,
                srq,
                qp_num,
            },
        },
    };
    // A request is its listener's to acknowledge.
    listen_id.unwrap_or(id).acks.add(1);
    Ok(CEvent {
        id,
        listen_id,
        event: event.kind,
        status: event.status,
        param,
        private_data: data,
    })
}

pub fn take(channel: Option<&EventChannel>) -> Result<Box<CEvent>> {
    match next_event(
        Kind::CmChannel,
        handle_of(channel),
        channel.map_or(-1, |it| it.fd),
    )? {
        Event::Cm { event } => in_c_form(*event).map(Box::new),
        _ => Err(EIO),
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn muslin_rdma_get_cm_event(
    channel: Option<&EventChannel>,
    into: Option<&mut *mut CEvent>,
) -> c_int {
    or_minus_one(|| {
        into.ok_or(EINVAL)
            .and_then(|into| take(channel).map(|it| *into = Box::into_raw(it)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_rdma_ack_cm_event(event: Option<Box<CEvent>>) -> c_int {
    or_minus_one(|| {
        event
            .ok_or(EINVAL)
            .map(|it| it.listen_id.unwrap_or(it.id).acks.add(-1))
    })
}

/// Acknowledges the event that a synchronous id holds, and gives it another.
pub fn replace(id: &Id, event: Option<Box<CEvent>>) {
    let former: *mut c_void = id
        .event
        .replace(event.map_or(null_mut(), Box::into_raw).cast());
    if !former.is_null() {
        // SAFETY: only this function stores events there.
        muslin_rdma_ack_cm_event(Some(unsafe { Box::from_raw(former.cast()) }));
    }
}

/// Ends a call. On a synchronous id that waits for the call's event.
pub fn conclude(id: &Id) -> Result {
    if !id.is_synchronous.get() {
        return Ok(());
    }
    replace(id, None);
    let event = take(Some(id.channel.get()))?;
    let result = event.result();
    replace(id, Some(event));
    result
}
