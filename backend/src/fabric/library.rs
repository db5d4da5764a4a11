//! The installed libfabric, loaded once and never unloaded.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use libloading::os::unix;
use muslin_sys as sys;
use muslin_transport::Version;

use crate::LibfabricError;

const FILE: &str = "libfabric.so.1";

pub(crate) struct Library {
    pub version: Version,
    pub(super) getinfo: sys::fi_getinfo_fn,
    pub(super) freeinfo: sys::fi_freeinfo_fn,
    pub(super) dupinfo: sys::fi_dupinfo_fn,
    pub(super) fabric: sys::fi_fabric_fn,
}

impl Library {
    pub fn get() -> Result<&'static Self, LibfabricError> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        let loaded = LIBRARY.get_or_init(|| keeping_signal_handlers(|| Self::load(FILE)));
        loaded.as_ref().map_err(|cause| LibfabricError::NoLibrary {
            cause: cause.clone(),
        })
    }

    fn load(file: &str) -> Result<Self, String> {
        // SAFETY: loading runs the constructors of the library that the user installed.
        let library = unsafe { unix::Library::open(Some(file), unix::RTLD_NOW | unix::RTLD_LOCAL) };
        let handle = library.map_err(|error| error.to_string())?.into_raw();
        // SAFETY: each type is that of the symbol at that version. The default version would not
        // do: in newer libraries it expects larger structures.
        unsafe {
            let version: sys::fi_version_fn = symbol(handle, c"fi_version", c"FABRIC_1.0")?;
            Ok(Self {
                version: unpack(version()),
                getinfo: symbol(handle, c"fi_getinfo", c"FABRIC_1.3")?,
                freeinfo: symbol(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
                dupinfo: symbol(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
                fabric: symbol(handle, c"fi_fabric", c"FABRIC_1.1")?,
            })
        }
    }

    /// The newest API that both the library and our declarations know.
    pub fn api(&self) -> Version {
        self.version.min(unpack(sys::API_VERSION))
    }
}

fn unpack(version: u32) -> Version {
    Version((version >> 16) as u16, version as u16)
}

/// # Safety
/// `handle` is from `dlopen`, and `F` is the type of a pointer to that function.
unsafe fn symbol<F>(handle: *mut c_void, name: &CStr, version: &CStr) -> Result<F, String> {
    // SAFETY: the handle is open and both strings end in a zero.
    #[cfg(target_env = "gnu")]
    let address = unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) };
    #[cfg(not(target_env = "gnu"))]
    let (address, _) = (ptr::null_mut::<c_void>(), handle);
    if address.is_null() {
        return Err(format!(
            "{FILE} has no {name:?} of version {version:?}; Muslin needs glibc and libfabric 1.9 or later"
        ));
    }
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { mem::transmute_copy(&address) })
}

/// Debian's libfabric brings in PSM, whose constructor takes over these signals: it would turn a
/// crash or Ctrl-C into a backtrace file and an ordinary exit.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};
    let saved = [SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM].map(|signal| {
        // SAFETY: zeros are a valid `sigaction`, and the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            (signal, action)
        }
    });
    let loaded = load();
    for (signal, action) in saved {
        // SAFETY: this is the action that the process had a moment ago.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    loaded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_says_how_to_install_it() {
        let cause = Library::load("libfabric-absent.so.1").err().unwrap();
        let message = LibfabricError::NoLibrary { cause }.to_string();
        assert!(message.contains("libfabric-absent.so.1"), "{message}");
        assert!(message.contains("apt install libfabric1"), "{message}");
    }
}
