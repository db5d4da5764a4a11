//! The providers that the library registers with libfabric, and their `fi_getinfo`.
//!
//! libfabric loads the library once for each. The first has the model's name, or for a name such as
//! `tcp;ofi_rxm` its last part. The second hides the real core provider under such a name. The third
//! is called `muslin`, and answers only a program that asks for it.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use muslin_sys::*;

use super::{fabric, info, text, writable};
use crate::link::{self, Result};
use crate::protocol::{NAME_VARIABLE, NEUTRAL_NAME, Query, REGISTRATIONS, Reply, Request};

/// Of two providers with one name, libfabric keeps the one with the higher version.
const SHADOWING_VERSION: u32 = 0xffff_0000;
const OWN: usize = 0;
const CORE: usize = 1;
const NEUTRAL: usize = 2;

static LOADS: AtomicUsize = AtomicUsize::new(0);
static PROVIDERS: [AtomicPtr<fi_provider>; REGISTRATIONS] =
    [const { AtomicPtr::new(null_mut()) }; REGISTRATIONS];

#[cfg_attr(loadable, unsafe(no_mangle))]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    let which = LOADS.fetch_add(1, Relaxed) % REGISTRATIONS;
    let Ok(whole) = std::env::var(NAME_VARIABLE) else {
        return (which == OWN)
            .then(crate::hook::provider)
            .flatten()
            .unwrap_or(null_mut());
    };
    let (name, getinfo): (_, fi_getinfo_fn) = match (which, whole.split_once(';')) {
        (OWN, parts) => (parts.map_or(whole.as_str(), |(_, top)| top), get_own_info),
        (CORE, Some((core, _))) if core != NEUTRAL_NAME => (core, get_no_info),
        (NEUTRAL, _) if whole != NEUTRAL_NAME => (NEUTRAL_NAME, get_neutral_info),
        _ => return null_mut(),
    };
    // libfabric writes to the struct, and keeps it for good.
    let provider = Box::into_raw(Box::new(fi_provider {
        version: SHADOWING_VERSION,
        fi_version: fi_version(99, 0),
        name: CString::new(name).unwrap_or_default().into_raw(),
        getinfo: Some(getinfo),
        fabric: Some(fabric::open),
        ..fi_provider::ZERO
    }));
    PROVIDERS[which].store(provider, Relaxed);
    provider
}

/// Whether the program asks for `muslin`: in its hints, or through a variable such as
/// `FI_PROVIDER` by which it or its MPI picks a provider. Hints with no name mean the one that it last
/// asked for, since they may hold an address from that answer.
fn wants_neutral(hinted: Option<&str>) -> bool {
    let is_neutral = |name: &str| name.split(';').any(|part| part == NEUTRAL_NAME);
    let picks_provider = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let name = name.to_string_lossy().to_ascii_uppercase();
        name.contains("PROVIDER") && value.to_str().is_some_and(is_neutral)
    };
    static WAS_WANTED: AtomicBool = AtomicBool::new(false);
    match hinted.filter(|name| !name.starts_with('^')) {
        Some(name) => {
            WAS_WANTED.store(is_neutral(name), Relaxed);
            is_neutral(name)
        }
        None => WAS_WANTED.load(Relaxed) || std::env::vars_os().any(picks_provider),
    }
}

type Arguments = (u32, *const c_char, *const c_char, u64, *const fi_info);

/// Those of the environment's variables that a provider or its driver may read, in order.
fn provider_variables() -> Vec<String> {
    const PREFIXES: [&str; 5] = ["FI_", "CXI_", "IBV_", "RDMAV_", "SLINGSHOT_"];
    // A request has limited room, and no variable that a model honours is as long.
    const LONGEST: usize = 160;
    const MOST: usize = 128;
    let all =
        std::env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    let all = all.filter(|it| {
        PREFIXES.iter().any(|prefix| it.starts_with(prefix)) && !it.starts_with("FI_PROVIDER")
    });
    let mut lines = Vec::from_iter(
        all.take(MOST)
            .map(|it| String::from_iter(it.chars().take(LONGEST))),
    );
    lines.sort();
    lines
}

unsafe fn get_info(
    which: usize,
    arguments: Arguments,
    answers: *mut *mut fi_info,
) -> Result<c_int> {
    let (api, node, service, flags, hints) = arguments;
    // SAFETY: the contract of fi_getinfo. The provider's struct lives for good.
    unsafe {
        let hints = (!hints.is_null())
            .then(|| info::describe_hints(api, hints))
            .transpose()?;
        let has_own_name = !PROVIDERS[NEUTRAL].load(Relaxed).is_null()
            && !std::env::var(NAME_VARIABLE).is_ok_and(|name| name.starts_with("muslin;"));
        let is_neutral =
            has_own_name && wants_neutral(hints.as_ref().and_then(|it| it.provider.as_deref()));
        if is_neutral != (which == NEUTRAL) {
            return Err(FI_ENODATA);
        }
        let (node, service) = (text(node), text(service));
        let query = Box::new(Query {
            library: super::info::library_version(),
            api,
            node,
            service,
            flags,
            hints,
            is_neutral,
            variables: provider_variables(),
        });
        let Reply::Infos { infos, version } = link::call(&Request::GetInfo { query })? else {
            return Err(FI_EIO);
        };
        // libfabric has chosen its providers by now, and copies this into each answer.
        writable(PROVIDERS[which].load(Relaxed))?.version = version;
        let mut list = null_mut();
        for description in infos.iter().rev() {
            let info = info::build(description)?;
            (*info).next = list;
            list = info;
        }
        *writable(answers)? = list;
        Ok(0)
    }
}

entry_points! {
    fn get_own_info(api: u32, node: *const c_char, service: *const c_char, flags: u64,
        hints: *const fi_info, answers: *mut *mut fi_info) -> c_int {
        get_info(OWN, (api, node, service, flags, hints), answers)
    }

    fn get_neutral_info(api: u32, node: *const c_char, service: *const c_char, flags: u64,
        hints: *const fi_info, answers: *mut *mut fi_info) -> c_int {
        get_info(NEUTRAL, (api, node, service, flags, hints), answers)
    }

    fn get_no_info(_: u32, _: *const c_char, _: *const c_char, _: u64, _: *const fi_info,
        _: *mut *mut fi_info) -> c_int {
        Err(FI_ENODATA)
    }
}
