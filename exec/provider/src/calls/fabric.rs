//! The calls on a fabric.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use muslin_sys::*;

use super::object::{self, Head, State, header, id, table};
use super::{domain, endpoint, eq, given, items, wait_set};
use crate::link;
use crate::protocol::{Opening, Request};

entry_points! {
    fn open(attr: *mut fi_fabric_attr, out: *mut *mut fid_fabric, context: *mut c_void) -> c_int {
        let api = given(attr)?.api_version;
        let fid = header(FI_CLASS_FABRIC, context);
        let head = Head { fabric: fid_fabric { fid, ops: table(&OPS), api_version: api } };
        let state = State { api, ..State::default() };
        object::open(null_mut::<fid>(), Opening::Fabric { api }, head, state, out).map(|_| 0)
    }

    fn open_domain_with_flags(fabric: *mut fid_fabric, info: *mut fi_info,
        out: *mut *mut fid_domain, flags: u64, context: *mut c_void) -> c_int {
        match flags {
            0 => Ok(domain::open(fabric, info, out, context)),
            _ => Err(super::unsupported("fi_domain2 with flags")),
        }
    }

    fn try_wait(_: *mut fid_fabric, fids: *mut *mut fid, count: c_int) -> c_int {
        let count = usize::try_from(count).map_err(|_| FI_EINVAL)?;
        for object in items(fids, count, count)? {
            link::call(&Request::TryWait { fid: id(*object) })?;
        }
        Ok(0)
    }
}

static OPS: fi_ops_fabric = fi_ops_fabric {
    domain: Some(domain::open),
    passive_ep: Some(endpoint::open_passive),
    eq_open: Some(eq::open),
    wait_open: Some(wait_set::open),
    trywait: Some(try_wait),
    domain2: Some(open_domain_with_flags),
    ..fi_ops_fabric::UNSUPPORTED
};
