//! Where the program made a call.
//!
//! Unwinding costs more than the rest of a call, so it is done once for each call site.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU8;

use crate::protocol::FRAMES;

const GO_ON: c_int = 0;
const STOP: c_int = 5;
/// A function with a larger frame than this is no wrapper from libfabric's headers.
const LARGEST_WRAPPER_FRAME: usize = 256;

/// Writable, so that it lies beyond all of this library's code.
static BEYOND_CODE: AtomicU8 = AtomicU8::new(0);

thread_local! {
    /// A cache that saves unwinding. Each entry has a return address, and the distance up the stack
    /// from there to the caller's own return address, or 0.
    static FRAME_SIZES: [Cell<(usize, usize)>; 64] = const { [const { Cell::new((0, 0)) }; 64] };
}

unsafe extern "C" {
    /// The linker's name for this library's first byte.
    static __ehdr_start: u8;
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

fn is_own(address: usize) -> bool {
    ((&raw const __ehdr_start).addr()..BEYOND_CODE.as_ptr().addr()).contains(&address)
}

/// Return addresses outside this library, each with the stack pointer to which it returns.
struct Walk {
    found: Vec<(usize, usize)>,
    depth: usize,
}

unsafe extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> c_int {
    // SAFETY: the unwinder passes its own frame, and the walk that `unwind` lent it.
    let (address, stack, walk) = unsafe {
        (
            _Unwind_GetIP(frame),
            _Unwind_GetCFA(frame),
            &mut *walk.cast::<Walk>(),
        )
    };
    if !is_own(address) {
        walk.found.push((address, stack));
    }
    if walk.found.len() < walk.depth {
        GO_ON
    } else {
        STOP
    }
}

fn unwind(depth: usize) -> Vec<(usize, usize)> {
    let mut walk = Walk {
        found: Vec::new(),
        depth,
    };
    // SAFETY: `walk` outlives the call, and `visit` takes it for what it is.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    walk.found
}

/// The innermost return addresses outside this library, for a call that passes through libfabric.
pub fn deep_callers() -> Vec<u64> {
    unwind(FRAMES)
        .into_iter()
        .map(|(address, _)| address as u64)
        .collect()
}

/// The return address into the program, and the next if the first may be in a wrapper of
/// libfabric's headers that the compiler did not inline.
#[inline(never)]
pub fn callers() -> Vec<u64> {
    let mut frame: *const usize;
    // SAFETY: every function of this library keeps a frame pointer, so the chain is sound up to the
    // first return address outside it.
    let (slot, first) = unsafe {
        std::arch::asm!("mov {}, rbp", out(reg) frame, options(nomem, nostack));
        while is_own(*frame.add(1)) {
            frame = *frame as *const usize;
        }
        (frame.add(1), *frame.add(1))
    };
    let size = FRAME_SIZES.with(|sizes| {
        let known = &sizes[(first ^ first >> 6) % sizes.len()];
        if known.get().0 != first {
            let size = match unwind(2)[..] {
                [(_, inner), (_, outer)] => outer.wrapping_sub(inner),
                _ => 0,
            };
            known.set((
                first,
                if size <= LARGEST_WRAPPER_FRAME {
                    size
                } else {
                    0
                },
            ));
        }
        known.get().1
    });
    // SAFETY: the unwinder found a return address this far up the stack from the same call site.
    let second = (size > 0).then(|| unsafe { *slot.byte_add(size) });
    [first]
        .into_iter()
        .chain(second)
        .map(|address| address as u64)
        .collect()
}
