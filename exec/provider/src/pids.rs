//! Fixed process ids for MPI, which would otherwise put real ones in its messages.
//!
//! Some names of shared memory follow from those ids. So that jobs can still run side by side, each
//! keeps those files in a folder of its own. That also spares /dev/shm, which is small in a container.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::mpi::placement;
use crate::os;
use crate::preload::{Author, author_of, file_name_at, next, with_caller};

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
        // UCX puts it in the first message to each peer, only for its logs.
        (None, _)
            if crate::adapter_files::has_listed()
                && file_name_at(caller).starts_with(b"libuct_ib.") =>
        {
            FIXED_PID
        }
        (None, pid) if pid == LAUNCHER.load(Relaxed) => FIXED_PID,
        (None, pid) => pid,
    }
}

/// The path at which this job keeps a file, if all jobs have its own name in common.
///
/// # Safety
/// `name` is null or a C string.
pub unsafe fn private_name(name: *const c_char) -> Option<CString> {
    let it = placement().filter(|_| !name.is_null())?;
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_str().ok()?;
    it.private_files.iter().find(|it| name.starts_with(*it))?;
    CString::new(format!(
        "{}/{}",
        it.private_folder,
        name.rsplit('/').next()?
    ))
    .ok()
}

/// The third argument is variadic in C, which on x86-64 passes it in the same register.
#[cfg_attr(loadable, unsafe(no_mangle))]
pub unsafe extern "C-unwind" fn open(path: *const c_char, flags: c_int, mode: u32) -> c_int {
    // SAFETY: the contract of open.
    let private = unsafe { private_name(path).or_else(|| crate::adapter_files::redirected(path)) };
    let path = private.as_deref().map_or(path, CStr::as_ptr);
    next!(c"open", (path: *const c_char, flags: c_int, mode: u32) -> c_int)
}

#[cfg_attr(loadable, unsafe(no_mangle))]
unsafe extern "C-unwind" fn unlink(path: *const c_char) -> c_int {
    // SAFETY: the contract of unlink.
    let private = unsafe { private_name(path) };
    let path = private.as_deref().map_or(path, CStr::as_ptr);
    next!(c"unlink", (path: *const c_char) -> c_int)
}

/// As [`private_name`], for a name of `shm_open`'s.
///
/// # Safety
/// `name` is null or a C string.
pub unsafe fn private_memory(name: *const c_char, caller: usize) -> Option<CString> {
    // SAFETY: the caller's promise.
    unsafe {
        private_name(name).or_else(|| {
            crate::adapter_files::shared_memory(name)
                .filter(|_| author_of(caller) == Author::Libfabric)
        })
    }
}

with_caller!(shm_unlink => remove_shared_memory);

unsafe extern "C-unwind" fn remove_shared_memory(
    name: *const c_char,
    _: usize,
    caller: usize,
) -> c_int {
    // SAFETY: the contract of shm_unlink.
    match unsafe { private_memory(name, caller) } {
        // SAFETY: the path is a C string.
        Some(path) => unsafe { unlink(path.as_ptr()) },
        None => next!(c"shm_unlink", (name: *const c_char) -> c_int),
    }
}
