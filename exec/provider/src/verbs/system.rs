//! What a host with an adapter has besides: a network interface, and files in /sys and /dev.
//!
//! A process sees these only once it has listed the adapters, so an MPI launcher never does.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use super::device::listed;
use super::sockaddr::encode;
use crate::adapter_files::redirected;
use crate::os;
use crate::preload::next;

/// `ifaddrs`
#[repr(C)]
struct Interface {
    next: *mut Self,
    name: *const u8,
    flags: u32,
    address: *const u8,
    netmask: *const u8,
    rest: [usize; 2],
}

/// Forwards a call of the C library's with its path redirected. This library is preloaded after those
/// that jump here, so the next function of that name is the C library's.
macro_rules! with_path {
    ($($export:ident $name:literal ($($before:ident: $early:ty),*) path ($($after:ident: $late:ty),*) -> $returns:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $export($($before: $early,)* path: *const c_char, $($after: $late),*) -> $returns {
            // SAFETY: the contract of the C library's function.
            let own = unsafe { redirected(path) };
            let path = own.as_deref().map_or(path, CStr::as_ptr);
            next!($name, ($($before: $early,)* path: *const c_char $(, $after: $late)*) -> $returns)
        }
    )*};
}

with_path! {
    muslin_stat c"stat" () path (into: *mut c_void) -> c_int;
    muslin___xstat c"__xstat" (version: c_int) path (into: *mut c_void) -> c_int;
    muslin_access c"access" () path (mode: c_int) -> c_int;
    muslin_opendir c"opendir" () path () -> *mut c_void;
}

/// A path and the C library's `dlopen`, as two registers return them.
#[repr(C)]
struct Opening(*const c_char, *mut c_void);

/// The real libraries would call into ours and crash, so a path to one means the stand-in.
unsafe extern "C" fn choose_library(path: *const c_char) -> Opening {
    // SAFETY: the contract of dlopen, and a C string for dlsym.
    let (name, real) = unsafe {
        let name = (!path.is_null()).then(|| CStr::from_ptr(path).to_bytes());
        (
            name.unwrap_or_default(),
            os::dlsym(os::RTLD_NEXT, c"dlopen".as_ptr()),
        )
    };
    let file = name.rsplit(|it| *it == b'/').next().unwrap_or_default();
    let is_meant =
        |soname: &&CStr| file.starts_with(&soname.to_bytes()[..soname.count_bytes() - ".1".len()]);
    let own = [c"libibverbs.so.1", c"librdmacm.so.1", c"libefa.so.1"]
        .into_iter()
        .find(is_meant);
    Opening(own.map_or(path, CStr::as_ptr), real)
}

/// It jumps, since the C library searches the run path of the file that the call returns to.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn muslin_dlopen() {
    std::arch::naked_asm!(
        ".cfi_startproc", "push rsi", ".cfi_adjust_cfa_offset 8", "call {}", "pop rsi", ".cfi_adjust_cfa_offset -8",
        "mov rdi, rax", "jmp rdx", ".cfi_endproc", sym choose_library
    );
}

/// The machine's interfaces, or the simulated host's: loopback, and one for each adapter.
#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_getifaddrs(into: *mut *mut Interface) -> c_int {
    const UP_AND_RUNNING: u32 = 0x41;
    const LOOPBACK: u32 = 8;
    const ROOM: usize = 16;
    if listed().is_empty() {
        return next!(c"getifaddrs", (into: *mut *mut Interface) -> c_int);
    }
    let own = listed()
        .iter()
        .filter_map(|it| it.listing.interface.as_ref());
    let own = own.map(|(name, ip)| {
        (
            name.as_str(),
            UP_AND_RUNNING,
            Ipv4Addr::from_bits(*ip),
            Ipv4Addr::new(255, 255, 224, 0),
        )
    });
    let all: Vec<_> = [(
        "lo",
        UP_AND_RUNNING | LOOPBACK,
        Ipv4Addr::LOCALHOST,
        Ipv4Addr::new(255, 0, 0, 0),
    )]
    .into_iter()
    .chain(own)
    .collect();
    // The C library's freeifaddrs frees one block, so the whole list is one.
    let size = size_of::<Interface>() + 3 * ROOM;
    let block = os::on_c_heap(&vec![0; all.len() * size]).cast::<u8>();
    for (index, (name, flags, ip, mask)) in all.iter().enumerate() {
        let parts = [
            name.as_bytes().to_vec(),
            encode((*ip, 0).into()),
            encode((*mask, 0).into()),
        ];
        // SAFETY: the block has `size` bytes for each interface, and each part is at most `ROOM` long.
        unsafe {
            let start = block.add(index * size);
            let [name, address, netmask] = [0, 1, 2].map(|part| {
                let place = start.add(size_of::<Interface>() + part * ROOM);
                place.copy_from(parts[part].as_ptr(), parts[part].len());
                place.cast_const()
            });
            let next = if index + 1 < all.len() {
                start.add(size).cast()
            } else {
                null_mut()
            };
            start.cast::<Interface>().write(Interface {
                next,
                name,
                flags: *flags,
                address,
                netmask,
                rest: [0; 2],
            });
        }
    }
    // SAFETY: the contract of getifaddrs.
    unsafe { into.write(block.cast()) };
    0
}

/// UCX's own makes its ids from the thread's and the boot's, which would change its messages in each run.
#[unsafe(no_mangle)]
extern "C" fn muslin_ucs_generate_uuid() -> u64 {
    const GETRANDOM: i64 = 318;
    let mut id = 0u64;
    // SAFETY: the call fills those eight bytes, from the job's seed.
    unsafe {
        os::raw_call(
            GETRANDOM,
            [(&raw mut id).expose_provenance() as u64, 8, 0, 0, 0, 0],
        )
    };
    id
}

#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_free(block: *mut c_void) {
    // SAFETY: the lists of adapters are on the C heap.
    unsafe { os::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_ibv_read_sysfs_file(
    folder: *const c_char,
    file: *const c_char,
    into: *mut u8,
    room: usize,
) -> c_int {
    // SAFETY: the contract of ibv_read_sysfs_file.
    let [folder, file] = [folder, file]
        .map(|it| Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(it) }.to_bytes())));
    match std::fs::read(folder.join(file))
        .as_deref()
        .map(<[u8]>::trim_ascii_end)
    {
        Ok(text) if text.len() < room => {
            // SAFETY: there is room for the text and a zero.
            unsafe { into.copy_from([text, &[0]].concat().as_ptr(), text.len() + 1) };
            text.len() as c_int
        }
        _ => -1,
    }
}
