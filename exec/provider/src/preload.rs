//! Interposing on the C library's functions: finding the caller, and forwarding the call.
//!
//! The interposed functions that have nothing to do with time are here too.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use crate::os;

/// Whose code made a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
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
    /// A cache of the library that each return address belongs to.
    static CALLERS: [Cell<(usize, Author)>; 64] =
        const { [const { Cell::new((0, Author::Program)) }; 64] };
}

pub fn author_of(caller: usize) -> Author {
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

pub(crate) use {next, with_caller};

with_caller!(fopen => open_file);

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

/// Exported as a jump to `look_up_host`, with the return address as a fifth argument.
#[cfg_attr(loadable, unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn getaddrinfo() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("mov r8, [rsp]", "jmp {}", sym look_up_host);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("mov x4, x30", "b {}", sym look_up_host);
}

/// libfabric's rxm looks up the node of `fi_getinfo` to see whether it is a wildcard. The launcher alone judges
/// host names, so no name server is asked.
unsafe extern "C-unwind" fn look_up_host(
    node: *const c_char,
    service: *const c_char,
    hints: *const c_void,
    answers: *mut *mut c_void,
    caller: usize,
) -> c_int {
    // SAFETY: the contract of getaddrinfo.
    let name = (!node.is_null()).then(|| unsafe { CStr::from_ptr(node) }.to_string_lossy());
    let is_name = name.is_some_and(|name| name.parse::<std::net::IpAddr>().is_err());
    let node = if is_name && author_of(caller) == Author::Libfabric {
        c"127.0.0.1".as_ptr()
    } else {
        node
    };
    next!(c"getaddrinfo", (node: *const c_char, service: *const c_char, hints: *const c_void, answers: *mut *mut c_void) -> c_int)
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
