//! Between `fi_info` and [`Description`].

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

use muslin_sys::*;

use super::object::{self, Head, State};
use super::{address_at, given, text};
use crate::link::Result;
use crate::os;
use crate::protocol::{Address, Description};

unsafe fn name_in(address: *const c_void, len: usize) -> Result<Option<Address>> {
    match len {
        _ if address.is_null() => Ok(None),
        // SAFETY: the caller's address has `len` bytes.
        Address::LEN.. => unsafe { address_at(address) }.map(Some),
        _ => Err(FI_EINVAL),
    }
}

/// The connection request behind an `fi_info`'s handle.
pub unsafe fn request_behind(handle: *const fid) -> Option<u64> {
    // SAFETY: the caller's handle is null or an object, and a request is one of ours.
    unsafe {
        handle
            .as_ref()
            .filter(|handle| handle.fclass == FI_CLASS_CONNREQ)?;
        object::state(handle).ok().map(|state| state.request)
    }
}

pub unsafe fn describe(info: *const fi_info) -> Result<Description> {
    // SAFETY: the caller's pointer, and each one that it leads to, is null or valid.
    unsafe {
        let info = given(info)?;
        // Hints with no domain attributes accept any demand on registration.
        let mr_mode = !(FI_MR_BASIC | FI_MR_SCALABLE);
        let domain = info
            .domain_attr
            .as_ref()
            .copied()
            .unwrap_or(fi_domain_attr {
                mr_mode,
                ..fi_domain_attr::ZERO
            });
        let fabric = info.fabric_attr.as_ref().copied().unwrap_or_default();
        Ok(Description {
            caps: info.caps,
            mode: info.mode,
            addr_format: info.addr_format,
            source: name_in(info.src_addr, info.src_addrlen)?,
            destination: name_in(info.dest_addr, info.dest_addrlen)?,
            request: request_behind(info.handle),
            tx: info.tx_attr.as_ref().copied().unwrap_or_default(),
            rx: info.rx_attr.as_ref().copied().unwrap_or_default(),
            ep: info.ep_attr.as_ref().copied().unwrap_or_default(),
            domain,
            domain_name: text(domain.name),
            fabric_name: text(fabric.name),
            provider: text(fabric.prov_name),
            api: fabric.api_version,
        })
    }
}

pub unsafe fn describe_hints(api: u32, hints: *const fi_info) -> Result<Description> {
    // SAFETY: the caller's pointer, and each one that it leads to, is null or valid.
    let (mut description, info) = unsafe { (describe(hints)?, given(hints)?) };
    // Before API 1.5, it is 0 that accepts either kind of registration.
    if info.domain_attr.is_null() && api < fi_version(1, 5) {
        description.domain.mr_mode = 0;
    }
    Ok(description)
}

/// An empty `fi_info` from the libfabric that loaded us, whose structs may be larger than ours.
fn allocate() -> Result<*mut fi_info> {
    // SAFETY: the names are C strings, and every version of fi_dupinfo takes null.
    unsafe {
        // Without a handle, the search covers the global scope.
        let library = os::dlopen(c"libfabric.so.1".as_ptr(), os::RTLD_LAZY | os::RTLD_NOLOAD);
        let symbol = os::dlsym(library, c"fi_dupinfo".as_ptr());
        if symbol.is_null() {
            return Err(super::unsupported(
                "a libfabric that does not export fi_dupinfo",
            ));
        }
        let info = std::mem::transmute::<*mut c_void, fi_dupinfo_fn>(symbol)(null());
        if info.is_null() {
            Err(FI_ENOMEM)
        } else {
            Ok(info)
        }
    }
}

/// A copy that `fi_freeinfo` can free, with a zero behind it.
fn on_c_heap(bytes: &[u8]) -> *mut c_void {
    // SAFETY: the new block is longer than the bytes.
    unsafe {
        let copy = os::calloc(bytes.len() + 1, 1);
        if !copy.is_null() {
            bytes.as_ptr().copy_to(copy.cast(), bytes.len());
        }
        copy
    }
}

fn c_string(text: &Option<String>) -> *mut c_char {
    text.as_ref()
        .map_or(null_mut(), |text| on_c_heap(text.as_bytes()).cast())
}

fn c_name(address: Option<Address>) -> (*mut c_void, usize) {
    address.map_or((null_mut(), 0), |address| {
        (on_c_heap(&address.to_bytes()), Address::LEN)
    })
}

pub fn build(from: &Description) -> Result<*mut fi_info> {
    // SAFETY: fi_dupinfo gave an info with all five attribute structs, none smaller than ours.
    unsafe {
        let info = &mut *allocate()?;
        (info.caps, info.mode, info.addr_format) = (from.caps, from.mode, from.addr_format);
        (info.src_addr, info.src_addrlen) = c_name(from.source);
        (info.dest_addr, info.dest_addrlen) = c_name(from.destination);
        if let Some(request) = from.request {
            let head = Head {
                fid: object::header(FI_CLASS_CONNREQ, null_mut()),
            };
            info.handle = object::allocate(
                head,
                State {
                    request,
                    ..State::default()
                },
            )
            .cast();
        }
        *info.tx_attr = from.tx;
        *info.rx_attr = from.rx;
        *info.ep_attr = from.ep;
        *info.domain_attr = fi_domain_attr {
            name: c_string(&from.domain_name),
            ..from.domain
        };
        (*info.fabric_attr).name = c_string(&from.fabric_name);
        (*info.fabric_attr).prov_name = c_string(&from.provider);
        (*info.fabric_attr).api_version = from.api;
        Ok(info)
    }
}
