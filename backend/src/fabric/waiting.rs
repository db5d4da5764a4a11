//! Wait descriptors, on which an idle program can sleep. See `fi_poll(3)`.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use muslin_sys as sys;
use muslin_transport::{Code, Result};

use super::invoker::Invoker;

/// A copy of a queue's wait descriptor, which a sleeping thread may hold after the queue has closed.
pub(crate) type Descriptor = Arc<OwnedFd>;

/// What a program that awaits a queue should do next.
pub(crate) enum Readiness {
    /// Read it again now.
    Ready,
    /// Sleep until this is readable.
    Sleep(Descriptor),
    /// Read it again after a while, since no descriptor would say when.
    Poll,
}

/// Opens a queue with a wait descriptor if that is wanted and possible, and says whether it did.
pub(super) fn open_waitable<T>(
    invoker: &Invoker,
    open: impl Fn(u32) -> Result<T>,
) -> Result<(T, bool)> {
    match invoker.is_attached.then(|| open(sys::FI_WAIT_FD)) {
        Some(Ok(queue)) => Ok((queue, true)),
        _ => open(sys::FI_WAIT_NONE).map(|queue| (queue, false)),
    }
}

/// # Safety
/// `fid` is a queue that is open with `FI_WAIT_FD`.
pub(super) unsafe fn wait_descriptor(invoker: &Invoker, fid: *mut sys::fid) -> Option<Descriptor> {
    let mut fd: c_int = -1;
    // SAFETY: the caller vouches for the queue. It answers with an `int` that it keeps open.
    let own = unsafe {
        invoke!(
            invoker.activity,
            "fi_control",
            (*fid).ops,
            control(fid, sys::FI_GETWAIT, (&raw mut fd).cast())
        )
        .ok()
        .ok()?;
        (fd >= 0).then(|| BorrowedFd::borrow_raw(fd))?
    };
    own.try_clone_to_owned().ok().map(Arc::new)
}

/// `fi_trywait`
///
/// # Safety
/// `fid` is a queue that is open on `fabric`, and `descriptor` is its own.
pub(super) unsafe fn try_wait(
    invoker: &Invoker,
    fabric: *mut sys::fid_fabric,
    mut fid: *mut sys::fid,
    descriptor: &Descriptor,
) -> Readiness {
    // SAFETY: the caller vouches for both.
    let returned = unsafe {
        invoke!(
            invoker.activity,
            "fi_trywait",
            (*fabric).ops,
            trywait(fabric, &mut fid, 1)
        )
    };
    match returned.value {
        0 => Readiness::Sleep(descriptor.clone()),
        _ if returned.is(Code::EAGAIN) => Readiness::Ready,
        _ => Readiness::Poll,
    }
}
