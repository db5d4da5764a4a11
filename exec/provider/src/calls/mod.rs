//! libfabric's entry points. Each turns its arguments into a request, and the reply into C's terms.

use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use muslin_sys::{FI_ADDR_STR, FI_EINVAL, FI_EIO, FI_ENOSYS, FI_EOTHER, FI_ETOOSMALL};

use crate::link::{self, Result};
use crate::protocol::{
    AF_IB, AF_INET6, MAX_EVENT_DATA, MAX_NAME, Refusal, Reply, Request, fixed_name_len,
};

/// Defines entry points whose bodies give a `Result`, and which let no panic out.
macro_rules! entry_points {
    ($(fn $name:ident($($arg:tt: $type:ty),* $(,)?) -> $returns:ty $body:block)*) => {$(
        pub(super) unsafe extern "C" fn $name($($arg: $type),*) -> $returns {
            // SAFETY: the program keeps the contract of the call's manual page: its pointers are
            // null or valid, and its objects are open ones from this provider.
            #[allow(unused_unsafe)]
            super::guarded(|| unsafe { $body })
        }
    )*};
}

/// A table entry that returns `-FI_ENOSYS`, and has the call named in the report.
macro_rules! unsupported {
    ($call:literal) => {{
        extern "C" fn refuse() -> isize {
            super::guarded(|| Err(super::unsupported($call)))
        }
        // SAFETY: in the C ABIs that we build for, a function may ignore its arguments, and the low
        // half of a returned word is a returned int.
        #[allow(clippy::missing_transmute_annotations)]
        Some(unsafe { std::mem::transmute(refuse as extern "C" fn() -> isize) })
    }};
}

mod atomics;
mod av;
mod counter;
mod cq;
mod domain;
mod endpoint;
mod eq;
mod errors;
mod fabric;
mod info;
mod messages;
mod nic;
mod object;
mod options;
mod registration;
mod rma;
mod wait_set;

/// How a call's return type says that it failed.
trait Failure {
    fn from_code(code: c_int) -> Self;
}

impl Failure for c_int {
    fn from_code(code: c_int) -> Self {
        -code
    }
}

impl Failure for isize {
    fn from_code(code: c_int) -> Self {
        -code as isize
    }
}

impl Failure for u64 {
    fn from_code(_: c_int) -> Self {
        0
    }
}

impl Failure for *const c_char {
    fn from_code(_: c_int) -> Self {
        std::ptr::null()
    }
}

fn guarded<T: Failure>(body: impl FnOnce() -> Result<T>) -> T {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or(Err(FI_EOTHER))
        .unwrap_or_else(T::from_code)
}

fn unsupported(call: &str) -> c_int {
    let _ = link::call(&Request::Unsupported { call: call.into() });
    FI_ENOSYS
}

/// Returns `code`, and has the failure explained in the report.
fn refuse(why: Refusal, code: c_int) -> c_int {
    let _ = link::call(&Request::Refused { why });
    code
}

/// Makes a call that returns 0 on success.
fn perform<T: Default>(request: Request) -> Result<T> {
    link::call(&request).map(|_| T::default())
}

fn ask_value(request: Request) -> Result<u64> {
    match link::call(&request)? {
        Reply::Value { value } => Ok(value),
        _ => Err(FI_EIO),
    }
}

fn ask_bytes(request: Request) -> Result<Vec<u8>> {
    match link::call(&request)? {
        Reply::Bytes { bytes } => Ok(bytes),
        _ => Err(FI_EIO),
    }
}

unsafe fn given<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's pointer is null or valid.
    unsafe { pointer.as_ref() }.ok_or(FI_EINVAL)
}

unsafe fn writable<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller's pointer is null or valid.
    unsafe { pointer.as_mut() }.ok_or(FI_EINVAL)
}

unsafe fn items<'a, T>(first: *const T, count: usize, limit: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() || count > limit => Err(FI_EINVAL),
        // SAFETY: the caller's pointer leads to this many items.
        _ => Ok(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}

unsafe fn event_data<T>(data: *const T, len: usize) -> Result<Vec<u8>> {
    // SAFETY: the caller's pointer leads to `len` bytes.
    unsafe { items(data.cast(), len, MAX_EVENT_DATA) }.map(<[u8]>::to_vec)
}

unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's pointer is null or a C string.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    Some(text.to_string_lossy().chars().take(255).collect())
}

/// The bytes of a name that a call passes without its length.
unsafe fn name_at(format: u32, name: *const u8) -> Result<Vec<u8>> {
    // SAFETY: the caller's pointer is null or leads to a name in this format.
    unsafe {
        let len = match fixed_name_len(format) {
            Some(len) => len,
            None if format == FI_ADDR_STR => CStr::from_ptr(given(name.cast())?).count_bytes() + 1,
            None => match u16::from_ne_bytes(*given(name.cast())?) {
                AF_INET6 => 28,
                AF_IB => 48,
                _ => 16,
            },
        };
        items(name, len, MAX_NAME).map(<[u8]>::to_vec)
    }
}

/// Copies as much as fits, and sets `len` to the whole length.
unsafe fn copy_out<T>(bytes: &[u8], to: *mut T, len: *mut usize) -> Result<c_int> {
    // SAFETY: the caller's `to` is null or has room for `*len` bytes.
    unsafe {
        let room = std::mem::replace(writable(len)?, bytes.len());
        if !to.is_null() {
            bytes.as_ptr().copy_to(to.cast(), bytes.len().min(room));
        }
        if room < bytes.len() || to.is_null() {
            Err(FI_ETOOSMALL)
        } else {
            Ok(0)
        }
    }
}

/// Writes a C string, cut to fit.
unsafe fn write_text(text: &str, to: *mut c_char, room: usize) {
    if !to.is_null() && room > 0 {
        let len = text.len().min(room - 1);
        // SAFETY: the caller's buffer has `room` bytes.
        unsafe {
            text.as_ptr().copy_to(to.cast(), len);
            to.add(len).write(0);
        }
    }
}
