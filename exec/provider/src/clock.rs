//! Interposed versions of the C library's clocks and sleeps.
//!
//! A thread sees virtual time once it has called the provider. The main thread of a program that is
//! linked to libfabric or MPI sees it from the start. All other threads keep real time.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::link::{self, Link};
use crate::os::{self, Timespec};
use crate::preload::{Author, author_of, next, with_caller};
use crate::protocol::{Reply, Request};

const SECOND: u64 = 1_000_000_000;
/// A sleep this long passes in virtual time too. Outside a polling loop a shorter one is like
/// computation, so a program whose sleeps are random still replays.
const LONG_SLEEP: u64 = SECOND / 10;
const CLOCK_REALTIME: c_int = 0;
pub const CLOCK_MONOTONIC: c_int = 1;

thread_local! {
    static IS_VIRTUAL: Cell<bool> = const { Cell::new(false) };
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

with_caller!(clock_gettime => read_clock, gettimeofday => read_time_of_day, time => read_seconds);
with_caller!(nanosleep => sleep_nanoseconds, usleep => sleep_microseconds);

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

/// Lets a long sleep pass in virtual time. Returns whether it is to take real time too.
fn sleep_virtually(link: &mut Link, nanoseconds: u64) -> bool {
    !matches!(
        link.call(&Request::Sleep { nanoseconds }),
        Ok(Reply::Value { value: 0 })
    )
}

/// Tells the launcher of a sleep. Returns whether the caller is to take it in real time.
fn before_sleep(nanoseconds: u64, caller: usize) -> bool {
    if !IS_VIRTUAL.get() || author_of(caller) == Author::Calibrator {
        return true;
    }
    let tell = |link: &mut Link| {
        if nanoseconds >= LONG_SLEEP {
            return Ok(sleep_virtually(link, nanoseconds));
        }
        link.nap(nanoseconds, author_of(caller) == Author::Program);
        Ok(true)
    };
    os::keeping_errno(|| link::with(tell)).unwrap_or(true)
}

unsafe extern "C-unwind" fn sleep_nanoseconds(
    length: *const Timespec,
    left: *mut Timespec,
    caller: usize,
) -> c_int {
    // SAFETY: the contract of nanosleep.
    let asked = unsafe { length.as_ref() }.map_or(0, |length| length.total());
    if !before_sleep(asked, caller) {
        return 0;
    }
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
        if !before_sleep(asked, 0) {
            return 0;
        }
    } else if let Some(now) = virtual_now(clock, 0) {
        // The deadline is in virtual time, which has to reach it however near it is.
        let nanoseconds = asked.saturating_sub(now);
        if link::with(|link| Ok(sleep_virtually(link, nanoseconds))) == Ok(false) {
            return 0;
        }
        remaining = Timespec::from_nanoseconds(nanoseconds);
        (flags, length, left) = (0, &raw const remaining, null_mut());
    }
    next!(c"clock_nanosleep", (clock: c_int, flags: c_int, length: *const Timespec, left: *mut Timespec) -> c_int)
}

extern "C-unwind" fn sleep_microseconds(microseconds: c_uint, _: usize, caller: usize) -> c_int {
    if !before_sleep(u64::from(microseconds) * 1000, caller) {
        return 0;
    }
    next!(c"usleep", (microseconds: c_uint) -> c_int)
}

#[cfg_attr(loadable, unsafe(no_mangle))]
extern "C-unwind" fn sleep(seconds: c_uint) -> c_uint {
    if !before_sleep(u64::from(seconds) * SECOND, 0) {
        return 0;
    }
    next!(c"sleep", (seconds: c_uint) -> c_uint)
}
