//! The calls that get and set options. The launcher knows each option's size, and moves its value.

use std::ffi::{c_char, c_int, c_void};

use muslin_sys::*;

use super::object::{id, table};
use super::{ask_value, perform, text, writable};
use crate::link::Result;
use crate::protocol::{Fid, OptionAccess, OptionPath, Request};

fn request(
    fid: Fid,
    (path, number): (OptionPath, c_int),
    is_set: Option<bool>,
    (value, room): (*const c_void, Option<usize>),
) -> Request {
    let access = OptionAccess {
        path,
        number,
        is_set,
        address: value as u64,
        room,
    };
    Request::AccessOption { fid, access }
}

/// A command of `fi_control` that is the provider's own.
pub fn control(domain: Fid, command: c_int, value: *mut c_void) -> Result<c_int> {
    perform(request(
        domain,
        (OptionPath::Control, command),
        None,
        (value, None),
    ))
}

entry_points! {
    fn get(endpoint: *mut fid, level: c_int, option: c_int, value: *mut c_void,
        len: *mut usize) -> c_int {
        if level != FI_OPT_ENDPOINT {
            return Err(FI_ENOPROTOOPT);
        }
        let (len, option) = (writable(len)?, (OptionPath::Endpoint, option));
        *len = ask_value(request(id(endpoint), option, Some(false), (value, Some(*len))))? as usize;
        Ok(0)
    }

    fn set(endpoint: *mut fid, level: c_int, option: c_int, value: *const c_void,
        len: usize) -> c_int {
        if level != FI_OPT_ENDPOINT {
            return Err(FI_ENOPROTOOPT);
        }
        perform(request(id(endpoint), (OptionPath::Endpoint, option), Some(true), (value, Some(len))))
    }

    fn open_ops(object: *mut fid, name: *const c_char, _: u64, ops: *mut *mut c_void,
        _: *mut c_void) -> c_int {
        perform::<()>(Request::OpenOps { fid: id(object), name: text(name).unwrap_or_default() })?;
        *writable(ops)? = table(&DOMAIN_OPS).cast();
        Ok(0)
    }

    fn set_value(domain: *mut fid, option: c_int, value: *mut c_void) -> c_int {
        perform(request(id(domain), (OptionPath::DomainOps, option), Some(true), (value, None)))
    }

    fn get_value(domain: *mut fid, option: c_int, value: *mut c_void) -> c_int {
        perform(request(id(domain), (OptionPath::DomainOps, option), Some(false), (value, None)))
    }

    // A model keeps no cache of closed regions.
    fn flush_cache(_: *mut fid) -> c_int {
        Ok(0)
    }
}

/// The table that a model's `domain_ops` names.
#[repr(C)]
struct DomainOps {
    set_value: unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int,
    get_value: unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int,
    flush_cache: unsafe extern "C" fn(*mut fid) -> c_int,
}

static DOMAIN_OPS: DomainOps = DomainOps {
    set_value,
    get_value,
    flush_cache,
};
