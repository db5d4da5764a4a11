//! Interposing on the C library's functions: finding the caller, and forwarding the call.
//!
//! The interposed functions that concern neither time nor locks are here too.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null;

use crate::os;
use crate::protocol::Placement;
use crate::trap::{Trap, trap};

/// Whose code made a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Program,
    Libfabric,
    /// Libraries that come with libfabric, and time the CPU against real sleeps as they load.
    Calibrator,
}

const AUTHORS: [(&str, Author); 3] = [
    ("libfabric.", Author::Libfabric),
    ("libpsm", Author::Calibrator),
    ("libinfinipath", Author::Calibrator),
];

thread_local! {
    /// A cache of the library that each return address belongs to.
    static CALLERS: [Cell<(usize, Author)>; 64] =
        const { [const { Cell::new((0, Author::Program)) }; 64] };
}

/// The name of the object file that holds an address. It lasts as long as that file is loaded.
pub fn file_name_at(address: usize) -> &'static [u8] {
    let mut info = os::DlInfo {
        file: null(),
        rest: [0; 3],
    };
    // SAFETY: dladdr accepts any address, and on success gives a C string or null.
    let file = unsafe {
        let is_found = os::dladdr(address as *const c_void, &mut info) != 0 && !info.file.is_null();
        if is_found {
            CStr::from_ptr(info.file).to_bytes()
        } else {
            &[]
        }
    };
    file.rsplit(|byte| *byte == b'/').next().unwrap_or(file)
}

pub fn author_of(caller: usize) -> Author {
    CALLERS.with(|callers| {
        let slot = &callers[(caller ^ caller >> 6) % callers.len()];
        if slot.get().0 != caller {
            let name = file_name_at(caller);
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
            std::arch::naked_asm!("mov rdx, [rsp]", "jmp {}", sym $target);
        }
    )*};
}

/// Calls the C library's own function of this name, in its `$version` if it has several. Some are
/// cancellation points, so they unwind.
macro_rules! next {
    ($name:expr, $(version $version:expr,)? ($($arg:ident: $type:ty),*) -> $returns:ty) => {{
        use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
        static REAL: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());
        // SAFETY: the C library has this function with this signature, and the arguments are the
        // program's own.
        unsafe {
            if REAL.load(Relaxed).is_null() {
                let name = $name.as_ptr().cast();
                let found = None$(.or(Some(os::dlvsym(os::RTLD_NEXT, name, $version.as_ptr()))))?;
                REAL.store(found.unwrap_or_else(|| os::dlsym(os::RTLD_NEXT, name)), Relaxed);
            }
            type Real = unsafe extern "C-unwind" fn($($type),*) -> $returns;
            std::mem::transmute::<*mut std::ffi::c_void, Real>(REAL.load(Relaxed))($($arg),*)
        }
    }};
}

pub(crate) use {next, with_caller};

/// A library's own function, or null. A plugin may have loaded the library privately, where
/// `RTLD_NEXT` does not look.
pub fn find_next(function: &CStr, library: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings, and nothing new is loaded.
    unsafe {
        let found = os::dlsym(os::RTLD_NEXT, function.as_ptr());
        match found
            .is_null()
            .then(|| os::dlopen(library.as_ptr(), os::RTLD_LAZY | os::RTLD_NOLOAD))
        {
            Some(library) if !library.is_null() => os::dlsym(library, function.as_ptr()),
            _ => found,
        }
    }
}

with_caller!(fopen => open_file);

/// What libfabric gets in place of two files that it reads as it loads. The kernel's symbols, which
/// its hidden verbs provider searches, cost most of the CPU time of a short run. The figures on memory
/// change from run to run, and would stay behind in heap blocks that programs send unfilled.
const SUBSTITUTES: [(&CStr, &str); 2] = [
    (c"/proc/kallsyms", "\n"),
    (c"/proc/meminfo", "Hugepagesize:       2048 kB\n"),
];

unsafe extern "C-unwind" fn open_file(
    path: *const c_char,
    mode: *const c_char,
    caller: usize,
) -> *mut c_void {
    // SAFETY: the contract of fopen.
    let name = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) });
    let substitute = SUBSTITUTES.iter().find(|(known, _)| Some(*known) == name);
    match substitute.filter(|_| author_of(caller) == Author::Libfabric) {
        // SAFETY: the text is static, and the stream only reads it.
        Some((_, text)) => unsafe { os::fmemopen(text.as_ptr(), text.len(), c"r".as_ptr()) },
        None => {
            // SAFETY: the contract of fopen.
            let own = unsafe { crate::adapter_files::redirected(path) };
            let path = own.as_deref().map_or(path, CStr::as_ptr);
            next!(c"fopen", (path: *const c_char, mode: *const c_char) -> *mut c_void)
        }
    }
}

/// Exported as a jump to `look_up_host`, with the return address as a fifth argument.
#[cfg_attr(loadable, unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn getaddrinfo() {
    std::arch::naked_asm!("mov r8, [rsp]", "jmp {}", sym look_up_host);
}

/// libfabric's rxm looks up the node of `fi_getinfo` to see whether it is a wildcard. The launcher alone judges
/// host names, so no name server is asked. The hosts of an MPI job are all this machine.
unsafe extern "C-unwind" fn look_up_host(
    node: *const c_char,
    service: *const c_char,
    hints: *const c_void,
    answers: *mut *mut c_void,
    caller: usize,
) -> c_int {
    // SAFETY: the contract of getaddrinfo.
    let name = (!node.is_null()).then(|| unsafe { CStr::from_ptr(node) }.to_string_lossy());
    let is_simulated =
        crate::mpi::is_rank() && name.as_deref().is_some_and(Placement::is_host_name);
    let is_name = name.is_some_and(|name| name.parse::<std::net::IpAddr>().is_err());
    let is_modelled = || std::env::var_os(crate::protocol::NAME_VARIABLE).is_some();
    let node = if is_simulated || is_name && author_of(caller) == Author::Libfabric && is_modelled()
    {
        c"127.0.0.1".as_ptr()
    } else {
        node
    };
    next!(c"getaddrinfo", (node: *const c_char, service: *const c_char, hints: *const c_void, answers: *mut *mut c_void) -> c_int)
}

#[cfg_attr(loadable, unsafe(no_mangle))]
unsafe extern "C-unwind" fn gethostbyname(name: *const c_char) -> *mut c_void {
    // SAFETY: the contract of gethostbyname.
    let text = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy());
    let is_simulated =
        crate::mpi::is_rank() && text.as_deref().is_some_and(Placement::is_host_name);
    let name = if is_simulated {
        c"127.0.0.1".as_ptr()
    } else {
        name
    };
    next!(c"gethostbyname", (name: *const c_char) -> *mut c_void)
}

/// Exported as a jump to `open_shared_memory`, with the return address as a fourth argument.
#[cfg_attr(loadable, unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn shm_open() {
    std::arch::naked_asm!("mov rcx, [rsp]", "jmp {}", sym open_shared_memory);
}

/// A provider removes its files in /dev/shm as it closes. The launcher does that for a killed one.
unsafe extern "C-unwind" fn open_shared_memory(
    name: *const c_char,
    flags: c_int,
    mode: u32,
    caller: usize,
) -> c_int {
    // SAFETY: the contract of shm_open.
    if let Some(path) = unsafe { crate::pids::private_memory(name, caller) } {
        // SAFETY: the path is a C string.
        return unsafe { crate::pids::open(path.as_ptr(), flags | os::O_CLOEXEC, mode) };
    }
    let fd = next!(c"shm_open", (name: *const c_char, flags: c_int, mode: u32) -> c_int);
    let is_new = flags & (os::O_CREAT | os::O_EXCL) == os::O_CREAT | os::O_EXCL;
    if fd >= 0 && is_new && author_of(caller) == Author::Libfabric {
        trap(Trap::CreatedFile, [fd as u64, 0, 0, 0]);
    }
    fd
}
