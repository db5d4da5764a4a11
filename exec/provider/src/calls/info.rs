//! Between `fi_info` and [`Description`].

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use muslin_sys::*;

use super::object::{self, Head, State};
use super::{given, items, nic, text};
use crate::link::Result;
use crate::os::{self, on_c_heap};
use crate::protocol::{Description, MAX_NAME};

/// The release that brought `FI_AV_AUTH_KEY`.
const AV_KEYS_API: u32 = fi_version(1, 20);

unsafe fn name_in(address: *const c_void, len: usize) -> Result<Option<Vec<u8>>> {
    if address.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller's address has `len` bytes.
    unsafe { items(address.cast(), len.min(MAX_NAME), MAX_NAME) }.map(|name| Some(name.to_vec()))
}

unsafe fn key_in(key: *const u8, len: usize) -> Vec<u8> {
    // SAFETY: the caller's key is null or has `len` bytes.
    unsafe { items(key, len, MAX_NAME) }.map_or_else(|_| Vec::new(), <[u8]>::to_vec)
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
        let ep = info.ep_attr.as_ref().copied().unwrap_or_default();
        // Only a program that uses `FI_AV_AUTH_KEY` is sure to have a struct with this field.
        let later = info.domain_attr.cast::<fi_domain_attr_2>();
        let has_av_keys =
            domain.auth_key_size == FI_AV_AUTH_KEY && library_version() >= AV_KEYS_API;
        let is_listener = info
            .handle
            .as_ref()
            .is_some_and(|it| it.fclass == FI_CLASS_PEP);
        Ok(Description {
            listener: is_listener.then(|| object::id(info.handle)),
            domain_auth_key: key_in(domain.auth_key, domain.auth_key_size),
            ep_auth_key: key_in(ep.auth_key, ep.auth_key_size),
            max_ep_auth_key: if has_av_keys {
                (*later).max_ep_auth_key
            } else {
                0
            },
            nic: None,
            caps: info.caps,
            mode: info.mode,
            addr_format: info.addr_format,
            source: name_in(info.src_addr, info.src_addrlen)?,
            destination: name_in(info.dest_addr, info.dest_addrlen)?,
            request: request_behind(info.handle),
            tx: info.tx_attr.as_ref().copied().unwrap_or_default(),
            rx: info.rx_attr.as_ref().copied().unwrap_or_default(),
            ep,
            domain,
            domain_name: text(domain.name),
            fabric_name: text(fabric.name),
            provider: text(fabric.prov_name),
            api: fabric.api_version,
        })
    }
}

/// The state of an object that is opened from an `fi_info`.
pub unsafe fn state_of(info: *const fi_info) -> Result<State> {
    // SAFETY: the caller's pointer is null or valid.
    let addr_format = Some(unsafe { given(info) }?.addr_format);
    Ok(State {
        addr_format,
        ..State::default()
    })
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

/// A function of the libfabric that loaded us, or null.
fn function(name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings. Without a handle, the search covers the global scope.
    unsafe {
        let library = os::dlopen(c"libfabric.so.1".as_ptr(), os::RTLD_LAZY | os::RTLD_NOLOAD);
        os::dlsym(library, name.as_ptr())
    }
}

pub fn library_version() -> u32 {
    // SAFETY: the function is null or has this type.
    unsafe {
        std::mem::transmute::<*mut c_void, Option<fi_version_fn>>(function(c"fi_version"))
            .map_or(0, |version| version())
    }
}

/// An empty `fi_info` from that libfabric, whose structs may be larger than ours.
fn allocate() -> Result<*mut fi_info> {
    // SAFETY: every version of fi_dupinfo takes null.
    unsafe {
        let symbol = function(c"fi_dupinfo");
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

fn c_string(text: &Option<String>) -> *mut c_char {
    text.as_ref()
        .map_or(null_mut(), |text| on_c_heap(text.as_bytes()).cast())
}

fn c_name(name: &Option<Vec<u8>>) -> (*mut c_void, usize) {
    (name.as_ref()).map_or((null_mut(), 0), |name| (on_c_heap(name), name.len()))
}

fn c_key(key: &[u8]) -> *mut u8 {
    if key.is_empty() {
        null_mut()
    } else {
        on_c_heap(key).cast()
    }
}

pub fn build(from: &Description) -> Result<*mut fi_info> {
    // SAFETY: fi_dupinfo gave an info with all five attribute structs, none smaller than ours.
    unsafe {
        let info = &mut *allocate()?;
        (info.caps, info.mode, info.addr_format) = (from.caps, from.mode, from.addr_format);
        (info.src_addr, info.src_addrlen) = c_name(&from.source);
        (info.dest_addr, info.dest_addrlen) = c_name(&from.destination);
        info.handle = from.listener.unwrap_or_default() as *mut fid;
        info.nic = from.nic.as_deref().map_or(null_mut(), nic::build).cast();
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
        *info.ep_attr = fi_ep_attr {
            auth_key: c_key(&from.ep_auth_key),
            ..from.ep
        };
        *info.domain_attr = fi_domain_attr {
            name: c_string(&from.domain_name),
            auth_key: c_key(&from.domain_auth_key),
            ..from.domain
        };
        let (later, library) = (
            info.domain_attr.cast::<fi_domain_attr_2>(),
            library_version(),
        );
        if library >= AV_KEYS_API {
            (*later).max_ep_auth_key = from.max_ep_auth_key;
        }
        if library >= fi_version(2, 5) {
            ((*later).max_cntr_value, (*later).max_err_cntr_value) = (u64::MAX, u64::MAX);
        }
        (*info.fabric_attr).name = c_string(&from.fabric_name);
        (*info.fabric_attr).prov_name = c_string(&from.provider);
        (*info.fabric_attr).api_version = from.api;
        Ok(info)
    }
}
