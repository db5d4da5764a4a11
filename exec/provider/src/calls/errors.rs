//! The texts of `fi_cq_strerror` and `fi_eq_strerror`.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Mutex, PoisonError};

use super::write_text;

/// By `prov_errno`, the model's texts that this process has met. Callers keep pointers to them.
static TEXTS: Mutex<BTreeMap<c_int, &CStr>> = Mutex::new(BTreeMap::new());

/// Keeps the text of a `prov_errno`, and returns that number.
pub fn remember((code, text): (c_int, String)) -> c_int {
    if let Ok(text) = CString::new(text) {
        let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
        texts
            .entry(code)
            .or_insert_with(|| Box::leak(text.into_boxed_c_str()));
    }
    code
}

pub unsafe fn describe_error(code: c_int, buffer: *mut c_char, len: usize) -> *const c_char {
    let known = TEXTS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .get(&code)
        .copied();
    if buffer.is_null() || len == 0 {
        return known.unwrap_or(c"simulated provider error").as_ptr();
    }
    let text = match known {
        Some(text) => text.to_string_lossy().into_owned(),
        None => format!("simulated provider error {code}"),
    };
    // SAFETY: the caller's buffer has `len` bytes.
    unsafe { write_text(&text, buffer, len) };
    buffer
}
