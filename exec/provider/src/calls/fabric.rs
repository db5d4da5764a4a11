//! The provider itself, `fi_getinfo` and the calls on a fabric.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use muslin_sys::*;

use super::object::{self, Head, State, header, id, table};
use super::{domain, endpoint, eq, given, info, items, text, writable};
use crate::link;
use crate::protocol::{NAME_VARIABLE, Opening, Query, Reply, Request};

/// Of two providers with one name, libfabric keeps the one with the higher version.
const SHADOWING_VERSION: u32 = 0xffff_0000;

#[cfg_attr(loadable, unsafe(no_mangle))]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    if let Some(hook) = crate::hook::provider() {
        return hook;
    }
    let name = std::env::var(NAME_VARIABLE)
        .ok()
        .and_then(|name| CString::new(name).ok());
    // libfabric writes to the struct, and keeps it for good.
    name.map_or(null_mut(), |name| {
        Box::into_raw(Box::new(fi_provider {
            version: SHADOWING_VERSION,
            fi_version: fi_version(99, 0),
            name: name.into_raw(),
            getinfo: Some(get_info),
            fabric: Some(open),
            ..fi_provider::ZERO
        }))
    })
}

entry_points! {
    fn get_info(api: u32, node: *const c_char, service: *const c_char, flags: u64,
        hints: *const fi_info, answers: *mut *mut fi_info) -> c_int {
        let hints = if hints.is_null() { None } else { Some(info::describe_hints(api, hints)?) };
        let query = Box::new(Query { api, node: text(node), service: text(service), flags, hints });
        let Reply::Infos { infos } = link::call(&Request::GetInfo { query })? else {
            return Err(FI_EIO);
        };
        let mut list = null_mut();
        for description in infos.iter().rev() {
            let info = info::build(description)?;
            (*info).next = list;
            list = info;
        }
        *writable(answers)? = list;
        Ok(0)
    }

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
    wait_open: unsupported!("fi_wait_open"),
    trywait: Some(try_wait),
    domain2: Some(open_domain_with_flags),
    ..fi_ops_fabric::UNSUPPORTED
};
