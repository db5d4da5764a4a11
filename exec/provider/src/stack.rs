//! Where the program made a call.
//!
//! Unwinding costs more than the rest of a call, so it is done once for each return address. After
//! that the stack is walked by the frame sizes that it found.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use crate::protocol::{FRAMES, LIBRARIES_VARIABLE};
use crate::{mpi, preload};

const GO_ON: c_int = 0;
const STOP: c_int = 5;
/// The number of `rbp` in DWARF.
const FRAME_POINTER: c_int = 6;
/// A function with a frame pointer and a larger frame than this may use `alloca`. Any with such a
/// frame is no wrapper from libfabric's headers.
const LARGEST_SMALL_FRAME: usize = 512;

/// Writable, so that it lies beyond all of this library's code.
static BEYOND_CODE: AtomicU8 = AtomicU8::new(0);
/// Each entry is a [`Frame`], or 0.
static KNOWN: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

unsafe extern "C" {
    /// The linker's name for this library's first byte.
    static __ehdr_start: u8;
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    fn _Unwind_GetGR(frame: *mut c_void, register: c_int) -> usize;
}

/// What is known of a return address.
#[derive(Clone, Copy)]
struct Frame {
    address: usize,
    /// Whether it is in libfabric, MPI or the like, and so not the program's own.
    is_library: bool,
    /// The words up the stack to its caller's return address, or one of the next two.
    words: usize,
}

const OUTERMOST: usize = 0;
const VARIABLE: usize = 0xffff;

impl Frame {
    fn slots(address: usize) -> [&'static AtomicU64; 2] {
        let index = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52) % KNOWN.len();
        [&KNOWN[index], &KNOWN[index ^ 1]]
    }

    fn find(address: usize) -> Option<Self> {
        let entries = Self::slots(address).map(|slot| slot.load(Relaxed) as usize);
        let entry = entries
            .into_iter()
            .find(|it| it >> 17 == address && address != 0)?;
        Some(Self {
            address,
            is_library: entry >> 16 & 1 == 1,
            words: entry & 0xffff,
        })
    }

    fn keep(self) {
        let entry = self.address << 17 | usize::from(self.is_library) << 16 | self.words;
        let [first, second] = Self::slots(self.address);
        let former = first.swap(entry as u64, Relaxed);
        if former as usize >> 17 != self.address {
            second.store(former, Relaxed);
        }
    }
}

fn is_own(address: usize) -> bool {
    ((&raw const __ehdr_start).addr()..BEYOND_CODE.as_ptr().addr()).contains(&address)
}

fn is_library(address: usize) -> bool {
    static PREFIXES: LazyLock<String> =
        LazyLock::new(|| std::env::var(LIBRARIES_VARIABLE).unwrap_or_default());
    let file = preload::file_name_at(address);
    is_own(address)
        || PREFIXES
            .split_terminator(':')
            .any(|it| file.starts_with(it.as_bytes()))
}

/// The frames of a call, innermost first.
#[derive(Default)]
struct Walk(Vec<Frame>);

impl Walk {
    /// Whether the launcher needs the caller of the last frame: to get out of the libraries, and
    /// then out of a wrapper of libfabric's headers that the compiler did not inline.
    fn needs_more(&self) -> bool {
        let own = self.0.iter().filter(|it| !it.is_library).count();
        // MPI may be linked into the program, and only the launcher can tell where it ends.
        let may_be_static = || mpi::is_rank() && !self.0[0].is_library;
        self.0.last().is_none_or(|last| {
            let may_be_wrapper = own == 1 && last.words * 8 <= LARGEST_SMALL_FRAME;
            last.words != OUTERMOST
                && self.0.len() < FRAMES
                && (own == 0 || may_be_wrapper || may_be_static())
        })
    }
}

/// The state of an unwinding. A frame's size is known only at the next.
#[derive(Default)]
struct Unwinding {
    walk: Walk,
    /// The last frame's return address, stack pointer and `rbp`.
    last: Option<[usize; 3]>,
}

impl Unwinding {
    /// `stack` is the next frame's stack pointer, if there is one.
    fn finish_frame(&mut self, stack: Option<usize>) {
        let Some([address, inner, base]) = self.last.take() else {
            return;
        };
        let (size, known) = (
            stack.map_or(0, |it| it.wrapping_sub(inner)),
            Frame::find(address),
        );
        let has_frame_pointer = stack == Some(base.wrapping_add(16));
        let is_variable = has_frame_pointer && size > LARGEST_SMALL_FRAME
            || known.is_some_and(|it| it.words != size / 8);
        let frame = Frame {
            address,
            is_library: known.map_or_else(|| is_library(address), |it| it.is_library),
            words: if is_variable {
                VARIABLE
            } else {
                (size / 8).min(VARIABLE)
            },
        };
        frame.keep();
        self.walk.0.push(frame);
    }
}

unsafe extern "C" fn visit(frame: *mut c_void, state: *mut c_void) -> c_int {
    // SAFETY: the unwinder passes its own frame, and the state that `unwind` lent it.
    let (found @ [address, stack, _], state) = unsafe {
        let (address, stack) = (_Unwind_GetIP(frame), _Unwind_GetCFA(frame));
        (
            [address, stack, _Unwind_GetGR(frame, FRAME_POINTER)],
            &mut *state.cast::<Unwinding>(),
        )
    };
    if state.last.is_none() && is_own(address) {
        return GO_ON;
    }
    state.finish_frame((address != 0).then_some(stack));
    if address == 0 || !state.walk.needs_more() {
        return STOP;
    }
    state.last = Some(found);
    GO_ON
}

fn unwind() -> Walk {
    let mut state = Unwinding::default();
    // SAFETY: `state` outlives the call, and `visit` takes it for what it is.
    unsafe { _Unwind_Backtrace(visit, (&raw mut state).cast()) };
    state.finish_frame(None);
    state.walk
}

/// `slot` holds the first return address outside this library.
unsafe fn walk_known(mut slot: *const usize) -> Option<Walk> {
    let mut walk = Walk(Vec::with_capacity(FRAMES));
    loop {
        // SAFETY: the unwinder found a return address this far up the stack from the same call site.
        let frame = Frame::find(unsafe { *slot })?;
        walk.0.push(frame);
        if !walk.needs_more() {
            return Some(walk);
        } else if frame.words == VARIABLE {
            return None;
        }
        slot = slot.wrapping_add(frame.words);
    }
}

/// The return addresses from outside this library up to the program's own code, innermost first.
#[inline(never)]
pub fn callers() -> Vec<u64> {
    let mut frame: *const usize;
    // SAFETY: every function of this library keeps a frame pointer, so the chain is sound up to the
    // first return address outside it.
    let known = unsafe {
        std::arch::asm!("mov {}, rbp", out(reg) frame, options(nomem, nostack));
        while is_own(*frame.add(1)) {
            frame = *frame as *const usize;
        }
        walk_known(frame.add(1))
    };
    let frames = known.unwrap_or_else(unwind).0;
    frames.iter().map(|it| it.address as u64).collect()
}
