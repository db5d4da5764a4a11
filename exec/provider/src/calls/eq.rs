//! Event queues.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use muslin_sys::*;

use super::errors;
use super::object::{self, Head, header, id, patience, table};
use super::{event_data, given, info, writable};
use crate::link::{self, Result};
use crate::protocol::{Event, Opening, Patience, Reply, Request};

fn event_in(reply: Reply) -> Result<Event> {
    match reply {
        Reply::Event { event } => Ok(event),
        _ => Err(FI_EIO),
    }
}

unsafe fn read_into(
    eq: *mut fid_eq,
    kind: *mut u32,
    buffer: *mut c_void,
    room: usize,
    flags: u64,
    patience: Patience,
) -> Result<isize> {
    let room = if buffer.is_null() { 0 } else { room };
    let request = Request::EqRead {
        fid: id(eq),
        room,
        peek: flags & FI_PEEK != 0,
        patience,
    };
    let event = event_in(match patience {
        Patience::Poll => link::poll(id(eq), &request)?,
        _ => link::call(&request)?,
    })?;
    let head = if event.verbatim {
        0
    } else {
        size_of::<fi_eq_cm_entry>()
    };
    let len = event
        .data
        .len()
        .min(room.checked_sub(head).ok_or(FI_ETOOSMALL)?);
    // SAFETY: the contract of fi_eq_read, and nothing is written past `room`.
    unsafe {
        if !event.verbatim {
            let info = event.info.as_deref().map_or(Ok(null_mut()), info::build)?;
            buffer
                .cast::<fi_eq_cm_entry>()
                .write_unaligned(fi_eq_cm_entry {
                    fid: event.fid as *mut fid,
                    info,
                });
        }
        if len > 0 {
            buffer
                .byte_add(head)
                .copy_from(event.data.as_ptr().cast(), len);
        }
        if let Some(kind) = kind.as_mut() {
            *kind = event.kind;
        }
    }
    Ok((head + len) as isize)
}

entry_points! {
    fn open(fabric: *mut fid_fabric, attr: *mut fi_eq_attr, out: *mut *mut fid_eq,
        context: *mut c_void) -> c_int {
        let attr = given(attr)?;
        let state = object::waitable(attr.wait_obj)?;
        let what = Opening::Eq { wait_set: object::wait_set_of(attr.wait_obj, attr.wait_set) };
        let head = Head { eq: fid_eq { fid: header(FI_CLASS_EQ, context), ops: table(&OPS) } };
        object::open(fabric, what, head, state, out).map(|_| 0)
    }

    fn read(eq: *mut fid_eq, kind: *mut u32, buffer: *mut c_void, len: usize, flags: u64) -> isize {
        read_into(eq, kind, buffer, len, flags, Patience::Poll)
    }

    fn wait(eq: *mut fid_eq, kind: *mut u32, buffer: *mut c_void, len: usize, timeout: c_int,
        flags: u64) -> isize {
        read_into(eq, kind, buffer, len, flags, patience(timeout))
    }

    fn read_error(eq: *mut fid_eq, out: *mut fi_eq_err_entry, flags: u64) -> isize {
        let (state, out) = (object::state(eq)?, writable(out)?);
        let request = Request::EqReadError { fid: id(eq), peek: flags & FI_PEEK != 0 };
        let event = event_in(link::call(&request)?)?;
        out.fid = event.fid as *mut fid;
        out.context = out.fid.as_ref().map_or(null_mut(), |object| object.context);
        (out.data, out.err, out.prov_errno) = (0, event.error, event.error);
        let room = if state.api >= fi_version(1, 5) { out.err_data_size } else { 0 };
        out.err_data_size = state.give_error_data(event.data, &mut out.err_data, room)?;
        Ok(size_of::<fi_eq_err_entry>() as isize)
    }

    fn write(eq: *mut fid_eq, kind: u32, buffer: *const c_void, len: usize, _: u64) -> isize {
        link::call(&Request::EqWrite { fid: id(eq), kind, data: event_data(buffer, len)? })?;
        Ok(len as isize)
    }

    fn describe_error(_: *mut fid_eq, code: c_int, _: *const c_void, buffer: *mut c_char,
        len: usize) -> *const c_char {
        Ok(errors::describe_error(code, buffer, len))
    }
}

static OPS: fi_ops_eq = fi_ops_eq {
    read: Some(read),
    readerr: Some(read_error),
    write: Some(write),
    sread: Some(wait),
    strerror: Some(describe_error),
    ..fi_ops_eq::UNSUPPORTED
};
