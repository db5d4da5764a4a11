//! The C library's clocks, read from the mailbox. The launcher would give the same answers, but each
//! would take a trap.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::os;
use crate::preload::{Author, author_of, next, with_caller};
pub use crate::session::IDLE_READS;
use crate::session::{count_idle, mailbox};
use crate::trap::{Trap, trap};

const SECOND: u64 = 1_000_000_000;
const CLOCK_REALTIME: c_int = 0;

static CALIBRATION_NS: AtomicU64 = AtomicU64::new(0);

/// What a clock shows when a job starts, in nanoseconds. Clocks of CPU time have no such origin.
pub fn origin(clock: c_int) -> Option<u64> {
    match clock {
        // Real time, with its coarse, alarm and TAI forms: 2026-01-01 00:00 UTC.
        0 | 5 | 8 | 11 => Some(1_767_225_600 * SECOND),
        // Monotonic time, with its raw and coarse forms, and boot time with its alarm form.
        1 | 4 | 6 | 7 | 9 => Some(1000 * SECOND),
        _ => None,
    }
}

/// Seconds and nanoseconds.
fn now(clock: c_int) -> Option<[i64; 2]> {
    let (origin, mailbox) = (origin(clock)?, mailbox()?);
    count_idle(1, 0);
    let shown = origin.saturating_add(mailbox.now.load(Relaxed));
    Some([(shown / SECOND) as i64, (shown % SECOND) as i64])
}

#[cfg_attr(loadable, unsafe(no_mangle))]
unsafe extern "C-unwind" fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int {
    let Some(now) = now(clock).filter(|_| !time.is_null()) else {
        return next!(c"clock_gettime", (clock: c_int, time: *mut [i64; 2]) -> c_int);
    };
    // SAFETY: the contract of clock_gettime.
    unsafe { time.write(now) };
    0
}

unsafe extern "C-unwind" fn read_time_of_day(
    time: *mut [i64; 2],
    zone: *mut c_void,
    caller: usize,
) -> c_int {
    if is_calibrating(caller) && !time.is_null() {
        let now = CALIBRATION_NS.load(Relaxed);
        // SAFETY: the contract of gettimeofday.
        unsafe { time.write([(now / SECOND) as i64, (now % SECOND / 1000) as i64]) };
        return 0;
    }
    let is_plain = !time.is_null() && zone.is_null();
    let Some([seconds, nanoseconds]) = now(CLOCK_REALTIME).filter(|_| is_plain) else {
        return next!(c"gettimeofday", (time: *mut [i64; 2], zone: *mut c_void) -> c_int);
    };
    // SAFETY: the contract of gettimeofday.
    unsafe { time.write([seconds, nanoseconds / 1000]) };
    0
}

#[cfg_attr(loadable, unsafe(no_mangle))]
unsafe extern "C-unwind" fn time(out: *mut i64) -> i64 {
    let Some([seconds, _]) = now(CLOCK_REALTIME) else {
        return next!(c"time", (out: *mut i64) -> i64);
    };
    // SAFETY: the contract of time.
    if let Some(out) = unsafe { out.as_mut() } {
        *out = seconds;
    }
    seconds
}

with_caller!(gettimeofday => read_time_of_day, nanosleep => sleep_nanoseconds, usleep => sleep_microseconds);

fn is_calibrating(caller: usize) -> bool {
    author_of(caller) == Author::Calibrator && mailbox().is_some()
}

/// A calibrator sleeps until a tenth of a second has passed. Its sleeps move only its own clock and
/// the time-stamp counter, so that loading libfabric takes no virtual time.
fn skip_sleep() -> c_int {
    const STEP_NS: u64 = SECOND / 20;
    CALIBRATION_NS.fetch_add(STEP_NS, Relaxed);
    trap(Trap::SkipCycles, [STEP_NS, 0, 0, 0]);
    0
}

unsafe extern "C-unwind" fn sleep_nanoseconds(
    length: *const c_void,
    left: *mut c_void,
    caller: usize,
) -> c_int {
    if is_calibrating(caller) {
        return skip_sleep();
    }
    next!(c"nanosleep", (length: *const c_void, left: *mut c_void) -> c_int)
}

extern "C-unwind" fn sleep_microseconds(microseconds: c_uint, _: usize, caller: usize) -> c_int {
    if is_calibrating(caller) {
        return skip_sleep();
    }
    next!(c"usleep", (microseconds: c_uint) -> c_int)
}
