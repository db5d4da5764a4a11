//! Where a job on a simulated adapter keeps the files that stand for those in /sys and /dev.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::protocol::FOLDER_VARIABLE;

/// The paths that start like these are in the job's own folder.
const REDIRECTED: [&[u8]; 2] = [b"/sys/class/infiniband", b"/dev/infiniband"];

static HAS_LISTED: AtomicBool = AtomicBool::new(false);

/// A process sees the files only once it has listed the adapters, so an MPI launcher never does.
pub fn note_listed() {
    HAS_LISTED.store(true, Relaxed);
}

pub fn has_listed() -> bool {
    HAS_LISTED.load(Relaxed)
}

/// Where the job keeps a file, if that is not where the path says.
///
/// # Safety
/// `path` is null or a C string.
pub unsafe fn redirected(path: *const c_char) -> Option<CString> {
    // SAFETY: the caller's promise.
    let path = (has_listed() && !path.is_null())
        .then(|| unsafe { CStr::from_ptr(path) })?
        .to_bytes();
    let is_shared_memory = path.starts_with(b"/dev/shm/");
    if !is_shared_memory && !REDIRECTED.iter().any(|it| path.starts_with(it)) {
        return None;
    }
    let own = [std::env::var_os(FOLDER_VARIABLE)?.as_bytes(), path].concat();
    (!is_shared_memory || Path::new(OsStr::from_bytes(&own)).is_file())
        .then(|| CString::new(own).ok())?
}

/// Where the job keeps shared memory that libfabric opens by this name. efa names its own after its
/// address, which jobs with the same seed have in common.
///
/// # Safety
/// `name` is null or a C string.
pub unsafe fn shared_memory(name: *const c_char) -> Option<CString> {
    // SAFETY: the caller's promise.
    let name = (has_listed() && !name.is_null())
        .then(|| unsafe { CStr::from_ptr(name) })?
        .to_bytes();
    CString::new(
        [
            std::env::var_os(FOLDER_VARIABLE)?.as_bytes(),
            b"/dev/shm/",
            name,
        ]
        .concat(),
    )
    .ok()
}
