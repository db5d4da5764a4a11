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

struct Walk {
    found: [u64; FRAMES],
    count: usize,
    depth: usize,
}

unsafe extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> c_int {
    // SAFETY: the unwinder passes its own frame, and the walk that `callers` lent it.
    let (address, walk) = unsafe { (_Unwind_GetIP(frame), &mut *walk.cast::<Walk>()) };
    let own = (&raw const __ehdr_start).addr()..BEYOND_CODE.as_ptr().addr();
    if !own.contains(&address) {
        walk.found[walk.count] = address as u64;
        walk.count += 1;
    }
    if walk.count < walk.depth { GO_ON } else { STOP }
}

/// The innermost `depth` return addresses outside this library, padded with zeros.
pub fn callers(depth: usize) -> [u64; FRAMES] {
    let mut walk = Walk {
        found: [0; FRAMES],
        count: 0,
        depth: depth.min(FRAMES),
    };
    if depth > 0 {
        // SAFETY: `walk` outlives the call, and `visit` takes it for what it is.
        unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    }
    walk.found
}
