//! Where the program made a call.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU8;

use crate::protocol::FRAMES;

const GO_ON: c_int = 0;
const STOP: c_int = 5;

/// Writable, so that it lies beyond all of this library's code.
static BEYOND_CODE: AtomicU8 = AtomicU8::new(0);

unsafe extern "C" {
    /// The linker's name for this library's first byte.
    static __ehdr_start: u8;
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

unsafe extern "C" fn visit(frame: *mut c_void, found: *mut c_void) -> c_int {
    // SAFETY: the unwinder passes its own frame, and the vector that `callers` lent it.
    let (address, found) = unsafe { (_Unwind_GetIP(frame), &mut *found.cast::<Vec<u64>>()) };
    let own = (&raw const __ehdr_start).addr()..BEYOND_CODE.as_ptr().addr();
    if !own.contains(&address) {
        found.push(address as u64);
    }
    if found.len() < FRAMES { GO_ON } else { STOP }
}

/// The innermost return addresses outside this library.
pub fn callers() -> Vec<u64> {
    let mut found = Vec::with_capacity(FRAMES);
    // SAFETY: `found` outlives the walk, and `visit` takes it for what it is.
    unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) };
    found
}
