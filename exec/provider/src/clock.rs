//! What the library does when it is preloaded: it stands in for the C library's clocks and sleeps.
//!
//! A thread sees virtual time once it has called the provider. The main thread of a program that is
//! linked to libfabric or MPI sees it from the start. All other threads keep real time.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::link::{self, Link};
use crate::os::{self, Timespec};
use crate::protocol::Request;

const SECOND: u64 = 1_000_000_000;
/// A sleep this long passes in virtual time too. Outside a polling loop a shorter one is like
/// computation, so a program whose sleeps are random still replays.
const LONG_SLEEP: u64 = SECOND / 10;
const CLOCK_REALTIME: c_int = 0;
pub const CLOCK_MONOTONIC: c_int = 1;

/// Whose code made a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    Program,
    /// The MPI library. It reads the program's clocks, and sleeps only to wait for its runtime.
    Mpi,
    Libfabric,
    /// MPI's start-up machinery. Its timers run in real time, and its sleeps are waits.
    Runtime,
    /// Libraries that come with libfabric, and time the CPU against real sleeps as they load.
    Calibrator,
}

const AUTHORS: [(&str, Author); 9] = [
    ("libmpi.", Author::Mpi),
    ("libfabric.", Author::Libfabric),
    ("libevent", Author::Runtime),
    ("libpmix", Author::Runtime),
    ("libopen-pal", Author::Runtime),
    ("libopen-rte", Author::Runtime),
    ("mca_pmix", Author::Runtime),
    ("libpsm", Author::Calibrator),
    ("libinfinipath", Author::Calibrator),
];

thread_local! {
    static IS_VIRTUAL: Cell<bool> = const { Cell::new(false) };
    /// Return addresses whose author is known.
    static CALLERS: [Cell<(usize, Author)>; 64] =
        const { [const { Cell::new((0, Author::Program)) }; 64] };
}

static IS_VIRTUAL_FROM_START: AtomicBool = AtomicBool::new(false);
static REAL_CLOCK: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

#[cfg(loadable)]
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // SAFETY: the names are C strings.
    let find = |library, name: &CStr| unsafe { os::dlsym(library, name.as_ptr()) };
    REAL_CLOCK.store(find(os::RTLD_NEXT, c"clock_gettime"), Relaxed);
    let is_linked = [c"fi_getinfo", c"MPI_Init"]
        .iter()
        .any(|name| !find(os::RTLD_DEFAULT, name).is_null());
    if link::socket_path().is_some() && is_linked {
        IS_VIRTUAL_FROM_START.store(true, Relaxed);
        IS_VIRTUAL.set(true);
    }
}

/// From now on this thread sees virtual time.
pub fn enter_virtual_time() {
    IS_VIRTUAL.set(true);
}

unsafe fn real_clock(clock: c_int, time: *mut Timespec) -> c_int {
    let real = REAL_CLOCK.load(Relaxed);
    // SAFETY: `real` is the C library's clock_gettime, and the caller vouches for `time`.
    unsafe {
        if real.is_null() {
            return os::syscall(os::number::CLOCK_GETTIME, i64::from(clock), time) as c_int;
        }
        std::mem::transmute::<*mut c_void, unsafe extern "C" fn(c_int, *mut Timespec) -> c_int>(
            real,
        )(clock, time)
    }
}

pub fn real_now(clock: c_int) -> u64 {
    let mut time = Timespec::default();
    // SAFETY: `time` is writable.
    unsafe { real_clock(clock, &mut time) };
    time.total()
}

fn author_of(caller: usize) -> Author {
    CALLERS.with(|callers| {
        let slot = &callers[(caller ^ caller >> 6) % callers.len()];
        if slot.get().0 != caller {
            let mut info = os::DlInfo {
                file: null(),
                rest: [0; 3],
            };
            // SAFETY: dladdr accepts any address, and on success gives a C string or null.
            let file = unsafe {
                let is_found =
                    os::dladdr(caller as *const c_void, &mut info) != 0 && !info.file.is_null();
                if is_found {
                    CStr::from_ptr(info.file).to_bytes()
                } else {
                    &[]
                }
            };
            let name = file.rsplit(|byte| *byte == b'/').next().unwrap_or(file);
            let known = AUTHORS
                .iter()
                .find(|(library, _)| name.starts_with(library.as_bytes()));
            slot.set((caller, known.map_or(Author::Program, |(_, author)| *author)));
        }
        slot.get().1
    })
}

/// What each clock shows at virtual time 0. A process that may already have seen real time starts
/// later than the job, so that its clocks never go back.
fn origins(link: &Link) -> [u64; 2] {
    static ORIGINS: OnceLock<[u64; 2]> = OnceLock::new();
    *ORIGINS.get_or_init(|| {
        [CLOCK_REALTIME, CLOCK_MONOTONIC].map(|clock| {
            if IS_VIRTUAL_FROM_START.load(Relaxed) {
                link.mailbox().origins[clock as usize].load(Relaxed)
            } else {
                real_now(clock).next_multiple_of(SECOND)
            }
        })
    })
}

fn virtual_now(clock: c_int, caller: usize) -> Option<u64> {
    let origin = match clock {
        // Real time, its coarse form and TAI; monotonic time, its raw and coarse forms and boot time.
        0 | 5 | 11 => CLOCK_REALTIME,
        1 | 4 | 6 | 7 => CLOCK_MONOTONIC,
        _ => return None,
    };
    if !IS_VIRTUAL.get() || matches!(author_of(caller), Author::Runtime | Author::Calibrator) {
        return None;
    }
    link::with(|link| Ok(origins(link)[origin as usize].saturating_add(link.read_clock()))).ok()
}

fn now(clock: c_int, caller: usize) -> Timespec {
    Timespec::from_nanoseconds(virtual_now(clock, caller).unwrap_or_else(|| real_now(clock)))
}

/// Exports `$name` as a jump to `$target`, with the return address as a third argument.
macro_rules! with_caller {
    ($($name:ident => $target:ident),*) => {$(
        #[cfg_attr(loadable, unsafe(no_mangle))]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("mov rdx, [rsp]", "jmp {}", sym $target);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x2, x30", "b {}", sym $target);
        }
    )*};
}

with_caller!(clock_gettime => read_clock, gettimeofday => read_time_of_day, time => read_seconds);
with_caller!(nanosleep => sleep_nanoseconds, usleep => sleep_microseconds, fopen => open_file);

unsafe extern "C" fn read_clock(clock: c_int, time: *mut Timespec, caller: usize) -> c_int {
    // SAFETY: the contract of clock_gettime.
    unsafe {
        match (virtual_now(clock, caller), time.as_mut()) {
            (Some(now), Some(time)) => *time = Timespec::from_nanoseconds(now),
            _ => return real_clock(clock, time),
        }
    }
    0
}

unsafe extern "C" fn read_time_of_day(
    time: *mut [i64; 2],
    zone: *mut [c_int; 2],
    caller: usize,
) -> c_int {
    let now = now(CLOCK_REALTIME, caller);
    // SAFETY: the contract of gettimeofday.
    unsafe {
        if let Some(time) = time.as_mut() {
            *time = [now.seconds, now.nanoseconds / 1000];
        }
        if let Some(zone) = zone.as_mut() {
            *zone = [0, 0];
        }
    }
    0
}

unsafe extern "C" fn read_seconds(time: *mut i64, _: usize, caller: usize) -> i64 {
    let seconds = now(CLOCK_REALTIME, caller).seconds;
    // SAFETY: the contract of time.
    if let Some(time) = unsafe { time.as_mut() } {
        *time = seconds;
    }
    seconds
}

/// Tells the launcher of a sleep, which the caller then takes in real time as well.
fn before_sleep(nanoseconds: u64, caller: usize) {
    if IS_VIRTUAL.get() && author_of(caller) != Author::Calibrator {
        let _ = os::keeping_errno(|| {
            link::with(|link| {
                if nanoseconds < LONG_SLEEP {
                    link.nap(nanoseconds, author_of(caller) == Author::Program);
                    return Ok(());
                }
                link.call(&Request::Sleep { nanoseconds }).map(drop)
            })
        });
    }
}

/// Calls the C library's own function of this name. Sleeps are cancellation points, so they unwind.
macro_rules! next {
    ($name:literal, ($($arg:ident: $type:ty),*) -> $returns:ty) => {{
        static REAL: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
        // SAFETY: the C library has this function with this signature, and the arguments are the
        // program's own.
        unsafe {
            if REAL.load(Relaxed).is_null() {
                REAL.store(os::dlsym(os::RTLD_NEXT, $name.as_ptr()), Relaxed);
            }
            type Real = unsafe extern "C-unwind" fn($($type),*) -> $returns;
            std::mem::transmute::<*mut c_void, Real>(REAL.load(Relaxed))($($arg),*)
        }
    }};
}

unsafe extern "C-unwind" fn sleep_nanoseconds(
    length: *const Timespec,
    left: *mut Timespec,
    caller: usize,
) -> c_int {
    // SAFETY: the contract of nanosleep.
    before_sleep(
        unsafe { length.as_ref() }.map_or(0, |length| length.total()),
        caller,
    );
    next!(c"nanosleep", (length: *const Timespec, left: *mut Timespec) -> c_int)
}

#[cfg_attr(loadable, unsafe(no_mangle))]
unsafe extern "C-unwind" fn clock_nanosleep(
    clock: c_int,
    mut flags: c_int,
    mut length: *const Timespec,
    mut left: *mut Timespec,
) -> c_int {
    const TIMER_ABSTIME: c_int = 1;
    // SAFETY: the contract of clock_nanosleep.
    let asked = unsafe { length.as_ref() }.map_or(0, |length| length.total());
    let remaining;
    if flags & TIMER_ABSTIME == 0 {
        before_sleep(asked, 0);
    } else if let Some(now) = virtual_now(clock, 0) {
        // The deadline is in virtual time, which has to reach it however near it is.
        let nanoseconds = asked.saturating_sub(now);
        let _ = link::call(&Request::Sleep { nanoseconds });
        remaining = Timespec::from_nanoseconds(nanoseconds);
        (flags, length, left) = (0, &raw const remaining, null_mut());
    }
    next!(c"clock_nanosleep", (clock: c_int, flags: c_int, length: *const Timespec, left: *mut Timespec) -> c_int)
}

extern "C-unwind" fn sleep_microseconds(microseconds: c_uint, _: usize, caller: usize) -> c_int {
    before_sleep(u64::from(microseconds) * 1000, caller);
    next!(c"usleep", (microseconds: c_uint) -> c_int)
}

#[cfg_attr(loadable, unsafe(no_mangle))]
extern "C-unwind" fn sleep(seconds: c_uint) -> c_uint {
    before_sleep(u64::from(seconds) * SECOND, 0);
    next!(c"sleep", (seconds: c_uint) -> c_uint)
}

/// libfabric's verbs provider reads all of the kernel's symbols as it loads, to look for GPU
/// support. That is most of the CPU time of a short run, and the provider is hidden anyway.
unsafe extern "C-unwind" fn open_file(
    path: *const c_char,
    mode: *const c_char,
    caller: usize,
) -> *mut c_void {
    // SAFETY: the contract of fopen.
    let is_symbols = !path.is_null() && unsafe { CStr::from_ptr(path) } == c"/proc/kallsyms";
    let path = if is_symbols && author_of(caller) == Author::Libfabric {
        c"/dev/null".as_ptr()
    } else {
        path
    };
    next!(c"fopen", (path: *const c_char, mode: *const c_char) -> *mut c_void)
}

/// Turns Nagle's algorithm off. A segment that waits for a kernel timer would look like quiescence.
#[cfg_attr(loadable, unsafe(no_mangle))]
extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    const INTERNET_FAMILIES: [c_int; 2] = [2, 10];
    const SOCK_STREAM: c_int = 1;
    const IPPROTO_TCP: c_int = 6;
    const TCP_NODELAY: c_int = 1;
    // SAFETY: the call takes three integers.
    let fd = unsafe {
        os::syscall(
            os::number::SOCKET,
            i64::from(family),
            i64::from(kind),
            i64::from(protocol),
        )
    } as c_int;
    if fd >= 0 && INTERNET_FAMILIES.contains(&family) && kind & 0xf == SOCK_STREAM {
        // SAFETY: the option is one int.
        os::keeping_errno(|| unsafe { os::setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &1, 4) });
    }
    fd
}
