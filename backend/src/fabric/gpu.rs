//! A GPU's memory, through the runtime of CUDA or HIP, whose calls differ only in their prefix.

use std::ffi::{OsStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;
use muslin_transport::{Code, Error, Iface, Result};

/// `cudaMemcpyDefault` and `hipMemcpyDefault`: the runtime knows each side by its address.
const BY_ADDRESS: c_int = 4;

pub(crate) struct Runtime {
    set_device: unsafe extern "C" fn(c_int) -> c_int,
    malloc: unsafe extern "C" fn(*mut *mut c_void, usize) -> c_int,
    memset: unsafe extern "C" fn(*mut c_void, c_int, usize) -> c_int,
    memcpy: unsafe extern "C" fn(*mut c_void, *const c_void, usize, c_int) -> c_int,
    synchronize: unsafe extern "C" fn() -> c_int,
    free: unsafe extern "C" fn(*mut c_void) -> c_int,
    _library: Library,
}

fn check(call: &'static str, status: c_int) -> Result {
    let failed = || {
        Error::refused(
            call,
            Code::EIO,
            format!("the GPU's runtime returned {status}"),
        )
    };
    (status == 0).then_some(()).ok_or_else(failed)
}

impl Runtime {
    /// The runtime of this interface, if it is installed and has a GPU. These are the libraries
    /// that libfabric itself loads.
    pub fn of(iface: Iface) -> Option<&'static Self> {
        static CUDA: OnceLock<Option<Runtime>> = OnceLock::new();
        static HIP: OnceLock<Option<Runtime>> = OnceLock::new();
        match iface {
            Iface::Cuda => CUDA.get_or_init(|| Self::load("libcudart.so".as_ref(), "cuda")),
            Iface::Rocr => HIP.get_or_init(|| Self::load("libamdhip64.so".as_ref(), "hip")),
            _ => &None,
        }
        .as_ref()
    }

    fn load(file: &OsStr, prefix: &str) -> Option<Self> {
        // SAFETY: the library is the vendor's, each type is that of its header, and the pointers
        // are kept beside the library.
        unsafe {
            let library = Library::new(file).ok()?;
            let name = |call: &str| format!("{prefix}{call}").into_bytes();
            let runtime = Self {
                set_device: *library.get(&name("SetDevice")).ok()?,
                malloc: *library.get(&name("Malloc")).ok()?,
                memset: *library.get(&name("Memset")).ok()?,
                memcpy: *library.get(&name("Memcpy")).ok()?,
                synchronize: *library.get(&name("DeviceSynchronize")).ok()?,
                free: *library.get(&name("Free")).ok()?,
                _library: library,
            };
            ((runtime.set_device)(0) == 0).then_some(runtime)
        }
    }

    /// The address of `len` zeroed bytes on a GPU.
    pub fn allocate(&self, device: u32, len: usize) -> Result<*mut u8> {
        let mut start = null_mut();
        // SAFETY: the runtime checks the device, and the bytes that are set are those it just gave.
        unsafe {
            check("cudaSetDevice", (self.set_device)(device as c_int))?;
            check("cudaMalloc", (self.malloc)(&mut start, len.max(1)))?;
            check("cudaMemset", (self.memset)(start, 0, len))
                .and_then(|()| check("cudaDeviceSynchronize", (self.synchronize)()))
                .inspect_err(|_| self.free(start.cast()))?;
        }
        Ok(start.cast())
    }

    /// Copies, and waits until the NIC too can see the bytes.
    ///
    /// # Safety
    /// Both ranges are allocated, on the host or by this runtime, and `to` is writable.
    pub unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize) -> Result {
        // SAFETY: the caller vouches for both.
        unsafe {
            check(
                "cudaMemcpy",
                (self.memcpy)(to.cast(), from.cast(), len, BY_ADDRESS),
            )?;
            check("cudaDeviceSynchronize", (self.synchronize)())
        }
    }

    /// # Safety
    /// [`Self::allocate`] gave this address, and nothing uses it any more.
    pub unsafe fn free(&self, start: *mut u8) {
        // SAFETY: the caller vouches for it.
        unsafe { (self.free)(start.cast()) };
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::super::memory::Mapping;
    use super::*;

    /// Its addresses have a high bit, so the host crashes if it follows one.
    const STAND_IN: &str = r"
        #include <stdlib.h>
        #include <string.h>
        #define FAR (1UL << 54)
        #define NEAR(p) ((void *)((size_t)(p) & ~FAR))
        int hipSetDevice(int device) { return device > 1; }
        int hipMalloc(size_t *p, size_t n) { *p = (size_t)memset(malloc(n), 9, n) | FAR; return 0; }
        int hipMemset(void *p, int byte, size_t n) { memset(NEAR(p), byte, n); return 0; }
        int hipMemcpy(void *to, void *from, size_t n, int kind) { memcpy(NEAR(to), NEAR(from), n); return kind != 4; }
        int hipDeviceSynchronize(void) { return 0; }
        int hipFree(void *p) { free(NEAR(p)); return 0; }";

    #[test]
    #[ignore = "needs a C compiler"]
    fn the_host_reaches_a_gpus_memory_only_through_the_runtime() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("hip.c"), STAND_IN).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-o", "hip.so", "hip.c"]);
        assert!(compiler.current_dir(&folder).status().unwrap().success());
        let file = folder.path().join("hip.so");
        assert!(Runtime::load(file.as_ref(), "cuda").is_none());
        let runtime = Box::leak(Runtime::load(file.as_ref(), "hip").unwrap().into());
        assert!(Mapping::on_gpu(runtime, 2, 4).is_err());
        let (memory, mut bytes) = (Mapping::on_gpu(runtime, 1, 4).unwrap(), [7_u8; 4]);
        // SAFETY: each range is inside the mapping or the array.
        unsafe {
            (memory.copy(bytes.as_ptr(), memory.at(1, 2).unwrap(), 2)).unwrap();
            memory.copy(memory.start(), bytes.as_mut_ptr(), 4).unwrap();
        }
        assert_eq!(bytes, [0, 7, 7, 0]);
    }
}
