//! Fixed process ids for MPI, which would otherwise put real ones in its messages.
//!
//! Some names of shared memory follow from those ids. So that jobs can still run side by side, each
//! adds its own name to them.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::mpi::placement;
use crate::os;
use crate::preload::{file_name_at, next, with_caller};
use crate::trap::{Trap, trap};

/// The launcher's, and its ranks' follow. It is above the kernel's limit, so it names no real process.
const FIXED_PID: c_int = 5_000_000;
/// The real id of this process, if it is such a launcher. A forked child has another.
static LAUNCHER: AtomicI32 = AtomicI32::new(0);

fn real_pid() -> c_int {
    const SYS_GETPID: i64 = 39;
    // SAFETY: the call takes no arguments.
    unsafe { os::raw_call(SYS_GETPID, [0; 6]) as c_int }
}

pub fn fix_own() {
    LAUNCHER.store(real_pid(), Relaxed);
}

with_caller!(getpid => pid_for);

extern "C" fn pid_for(_: usize, _: usize, caller: usize) -> c_int {
    let fixed = placement().filter(|it| {
        let mut libraries = it.fixed_pid_libraries.iter();
        libraries.any(|name| file_name_at(caller).starts_with(name.as_bytes()))
    });
    match (fixed, real_pid()) {
        (Some(it), _) => FIXED_PID + 1 + it.rank as c_int,
        (None, pid) if pid == LAUNCHER.load(Relaxed) => FIXED_PID,
        (None, pid) => pid,
    }
}

/// The name under which this job keeps a file, if all jobs have its own name in common.
///
/// # Safety
/// `name` is null or a C string.
pub unsafe fn private_name(name: *const c_char) -> Option<CString> {
    let it = placement().filter(|_| !name.is_null())?;
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_str().ok()?;
    it.private_files.iter().find(|it| name.starts_with(*it))?;
    CString::new(format!("{name}.{}", it.job_name)).ok()
}

/// The third argument is variadic in C, which on x86-64 passes it in the same register.
#[cfg_attr(loadable, unsafe(no_mangle))]
unsafe extern "C-unwind" fn open(path: *const c_char, flags: c_int, mode: u32) -> c_int {
    // SAFETY: the contract of open.
    let private = unsafe { private_name(path) };
    let path = private.as_deref().map_or(path, CStr::as_ptr);
    let fd = next!(c"open", (path: *const c_char, flags: c_int, mode: u32) -> c_int);
    if fd >= 0 && private.is_some() && flags & os::O_CREAT != 0 {
        trap(Trap::CreatedFile, [fd as u64, 0, 0, 0]);
    }
    fd
}

macro_rules! removers {
    ($($name:ident = $text:literal),*) => {$(
        #[cfg_attr(loadable, unsafe(no_mangle))]
        unsafe extern "C-unwind" fn $name(name: *const c_char) -> c_int {
            // SAFETY: both functions take a C string.
            let private = unsafe { private_name(name) };
            let name = private.as_deref().map_or(name, CStr::as_ptr);
            next!($text, (name: *const c_char) -> c_int)
        }
    )*};
}

removers!(unlink = c"unlink", shm_unlink = c"shm_unlink");
