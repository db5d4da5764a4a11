//! The few parts of the C library that the provider uses, on 64-bit Linux.

use std::ffi::{c_char, c_int, c_long, c_uint, c_void};

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Timespec {
    pub seconds: i64,
    pub nanoseconds: i64,
}

impl Timespec {
    pub fn from_nanoseconds(total: u64) -> Self {
        Self {
            seconds: (total / 1_000_000_000) as i64,
            nanoseconds: (total % 1_000_000_000) as i64,
        }
    }

    pub fn total(self) -> u64 {
        (self.seconds.max(0) as u64)
            .saturating_mul(1_000_000_000)
            .saturating_add(self.nanoseconds.max(0) as u64)
    }
}

#[repr(C)]
pub struct DlInfo {
    pub file: *const c_char,
    pub rest: [usize; 3],
}

#[cfg(target_arch = "x86_64")]
pub mod number {
    pub const GETTID: i64 = 186;
    pub const FUTEX: i64 = 202;
    pub const SOCKET: i64 = 41;
    pub const CLOCK_GETTIME: i64 = 228;
}

#[cfg(target_arch = "aarch64")]
pub mod number {
    pub const GETTID: i64 = 178;
    pub const FUTEX: i64 = 98;
    pub const SOCKET: i64 = 198;
    pub const CLOCK_GETTIME: i64 = 113;
}

pub const RTLD_DEFAULT: *mut c_void = std::ptr::null_mut();
pub const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
pub const RTLD_LAZY: c_int = 1;
pub const RTLD_NOLOAD: c_int = 4;
pub const PROT_READ_WRITE: c_int = 3;
pub const MAP_SHARED: c_int = 1;
pub const F_SETFL: c_int = 4;
pub const F_SETOWN: c_int = 8;
pub const F_SETSIG: c_int = 10;
pub const O_NONBLOCK: c_int = 0o4000;
pub const O_ASYNC: c_int = 0o20000;
pub const O_CLOEXEC: c_int = 0o2000000;
pub const SIGKILL: c_int = 9;

unsafe extern "C" {
    pub fn syscall(number: c_long, ...) -> c_long;
    pub fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    pub fn pipe2(fds: *mut [c_int; 2], flags: c_int) -> c_int;
    pub fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_int, len: u32)
    -> c_int;
    pub fn mmap(
        at: *mut c_void,
        len: usize,
        protection: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut c_void;
    pub fn munmap(at: *mut c_void, len: usize) -> c_int;
    pub fn calloc(count: usize, size: usize) -> *mut c_void;
    pub fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub fn dladdr(address: *const c_void, info: *mut DlInfo) -> c_int;
    pub fn pthread_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
    pub fn pthread_key_create(key: *mut c_uint, destructor: extern "C" fn(*mut c_void)) -> c_int;
    pub fn pthread_setspecific(key: c_uint, value: *const c_void) -> c_int;
    pub safe fn __errno_location() -> *mut c_int;
    pub safe fn _exit(status: c_int) -> !;
}

/// Runs `work` and then restores `errno`, which the interposed calls leave alone.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let errno = __errno_location();
    // SAFETY: the C library's pointer to this thread's errno is always valid.
    let before = unsafe { *errno };
    let result = work();
    // SAFETY: as above.
    unsafe { *errno = before };
    result
}
