//! Wait descriptors, on which an idle program can sleep. See `fi_poll(3)`.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use muslin_sys as sys;
use muslin_transport::{Code, Object, Result};

use super::objects::Descriptor;
use super::providers::Quirk;
use super::state::Fabric;

/// What a program that awaits a queue should do next.
pub(crate) enum Readiness {
    /// Read it again now.
    Ready,
    /// Sleep until this is readable.
    Sleep(Descriptor),
    /// Read it again after a while, since no descriptor would say when.
    Poll,
}

impl Fabric {
    /// Opens a queue with a wait descriptor if that is wanted and possible, and says whether it did.
    pub(super) fn open_waitable<T>(&self, open: impl Fn(u32) -> Result<T>) -> Result<(T, bool)> {
        match self.is_attached.then(|| open(sys::FI_WAIT_FD)) {
            Some(Ok(queue)) => Ok((queue, true)),
            _ => open(sys::FI_WAIT_NONE).map(|queue| (queue, false)),
        }
    }

    /// # Safety
    /// `fid` is a queue that is open with `FI_WAIT_FD`.
    pub(super) unsafe fn wait_descriptor(&self, fid: *mut sys::fid) -> Option<Descriptor> {
        let mut fd: c_int = -1;
        // SAFETY: the caller vouches for the queue. It answers with an `int` that it keeps open.
        let own = unsafe {
            invoke!(
                self.activity,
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
    pub fn try_wait(&self, queue: Object) -> Readiness {
        let descriptor = match queue {
            Object::Cq(id) => self.cqs.find(id.0).map(|it| &it.descriptor),
            Object::Counter(id) => self.counters.find(id.0).map(|it| &it.descriptor),
            Object::Eq(id) => self.eqs.find(id.0).map(|it| &it.descriptor),
            _ => None,
        };
        let (Some(Some(descriptor)), Ok((mut fid, domain))) =
            (descriptor, self.locate(queue, "fi_trywait"))
        else {
            return Readiness::Poll;
        };
        let domain = self.domains.find(domain.0);
        let Some(domain) =
            domain.filter(|it| !self.device.quirks(&it.granted).has(Quirk::NeedsPolling))
        else {
            return Readiness::Poll;
        };
        let fabric = domain.fabric;
        // SAFETY: the queue is open, on this fabric.
        let returned = unsafe {
            invoke!(
                self.activity,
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
}
