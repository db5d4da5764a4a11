//! What every call into the provider shares: the guards' switch, the count of activity, and closing.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use muslin_sys as sys;
use muslin_transport::{Code, Result};

use super::activity::Activity;
use super::returned::require;

pub(crate) struct Invoker {
    pub activity: Arc<Activity>,
    pub is_guarded: bool,
    /// Whether no other rank is in this process.
    pub is_alone: bool,
    /// Whether the job is attached. It then sleeps on wait descriptors, which cost time at each entry,
    /// and may never end.
    pub is_attached: bool,
    /// Whether a domain has been opened with `FI_MR_ENDPOINT`.
    pub(super) binds_regions: bool,
    /// The objects that the provider has refused to close.
    refused: RefCell<BTreeSet<*mut sys::fid>>,
}

impl Invoker {
    pub(super) fn new(is_guarded: bool, activity: Arc<Activity>) -> Self {
        Self {
            activity,
            is_guarded,
            is_alone: false,
            is_attached: false,
            binds_regions: false,
            refused: RefCell::default(),
        }
    }

    /// Refuses a misuse that a provider need not survive, unless the guards are off.
    pub(super) fn guard(
        &self,
        holds: bool,
        call: &'static str,
        code: Code,
        reason: &str,
    ) -> Result {
        require(holds || !self.is_guarded, call, code, reason)
    }

    /// # Safety
    /// `fid` is open, and is not used again if this succeeds.
    pub(super) unsafe fn close_fid(&self, fid: *mut sys::fid) -> Result {
        // rxm partly frees an object that it then refuses to close, so a close is never retried.
        let was_refused = self.refused.borrow().contains(&fid);
        self.guard(
            !was_refused,
            "fi_close",
            Code::EBUSY,
            "the provider has refused to close it",
        )?;
        // SAFETY: the caller vouches for it.
        let class = unsafe { (*fid).fclass };
        let _lock = (class == sys::FI_CLASS_FABRIC).then(fabric_lock);
        // SAFETY: the same.
        let returned = unsafe { invoke!(self.activity, "fi_close", (*fid).ops, close(fid)) };
        // The one exception: under FI_MR_ENDPOINT, the manual allows retrying a busy region or
        // endpoint.
        let is_waiting = returned.is(Code::EBUSY)
            && matches!(class, sys::FI_CLASS_EP | sys::FI_CLASS_MR)
            && self.binds_regions;
        if returned.value != 0 && !is_waiting {
            self.refused.borrow_mut().insert(fid);
        }
        returned.ok()
    }
}

/// To be held while a fabric opens or closes. psm2 and psm3 keep one for the whole process, in a
/// variable with no lock, and ranks that are threads all open theirs at the same moment.
pub(super) fn fabric_lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}
