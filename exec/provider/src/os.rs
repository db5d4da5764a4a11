//! The few parts of the kernel and of the C library that this library uses, on x86-64.

use std::ffi::{c_char, c_int, c_void};

#[repr(C)]
pub struct DlInfo {
    pub file: *const c_char,
    pub rest: [usize; 3],
}

pub const OPEN: i64 = 2;
pub const CLOSE: i64 = 3;
pub const MMAP: i64 = 9;
pub const SCHED_YIELD: i64 = 24;

pub const RTLD_DEFAULT: *mut c_void = std::ptr::null_mut();
pub const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
pub const RTLD_LAZY: c_int = 1;
pub const RTLD_NOLOAD: c_int = 4;
pub const PROT_READ_WRITE: u64 = 3;
pub const MAP_SHARED: u64 = 1;
pub const O_RDWR: c_int = 2;
pub const O_CREAT: c_int = 0o100;
pub const O_EXCL: c_int = 0o200;
pub const O_NONBLOCK: c_int = 0o4000;
pub const O_CLOEXEC: c_int = 0o2000000;

unsafe extern "C" {
    pub fn pipe2(fds: *mut [c_int; 2], flags: c_int) -> c_int;
    pub fn setenv(name: *const c_char, value: *const c_char, overwrite: c_int) -> c_int;
    fn __errno_location() -> *mut c_int;
    pub fn pthread_mutex_lock(mutex: *mut c_void) -> c_int;
    pub fn pthread_mutex_unlock(mutex: *mut c_void) -> c_int;
    fn calloc(count: usize, size: usize) -> *mut c_void;
    pub fn fmemopen(text: *const u8, len: usize, mode: *const c_char) -> *mut c_void;
    pub fn free(block: *mut c_void);
    pub fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub fn dlvsym(library: *mut c_void, name: *const c_char, version: *const c_char)
    -> *mut c_void;
    pub fn dladdr(address: *const c_void, info: *mut DlInfo) -> c_int;
    pub fn pthread_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
}

pub fn errno() -> c_int {
    // SAFETY: the C library gives each thread such a variable.
    unsafe { *__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: as in `errno`.
    unsafe { *__errno_location() = value }
}

unsafe extern "C-unwind" {
    /// It unwinds if the thread is cancelled.
    pub safe fn pause() -> c_int;
}

/// A copy that C code can free, with a zero behind it.
pub fn on_c_heap(bytes: &[u8]) -> *mut c_void {
    // SAFETY: the new block is longer than the bytes.
    unsafe {
        let copy = calloc(bytes.len() + 1, 1);
        if !copy.is_null() {
            bytes.as_ptr().copy_to(copy.cast(), bytes.len());
        }
        copy
    }
}

/// A system call that passes no interposed function, and leaves `errno` alone.
pub unsafe fn raw_call(number: i64, [a, b, c, d, e, f]: [u64; 6]) -> i64 {
    let result;
    // SAFETY: the caller vouches for the arguments. The first is wiped afterwards, or a later
    // `sched_yield` of the program's could find a marker still in that register.
    unsafe {
        std::arch::asm!(
            "syscall",
            "xor edi, edi",
            inlateout("rax") number => result,
            inlateout("rdi") a => _,
            in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Whether the process runs under valgrind, by the client request of valgrind.h. To a processor
/// these instructions do nothing.
pub fn is_under_valgrind() -> bool {
    const RUNNING_ON_VALGRIND: u64 = 0x1001;
    let (request, mut layers) = ([RUNNING_ON_VALGRIND, 0, 0, 0, 0, 0], 0u64);
    // SAFETY: the rotations add up to two whole turns, and valgrind only reads the request.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &raw const request,
            inout("rdx") layers,
            options(nostack),
        );
    }
    layers > 0
}
