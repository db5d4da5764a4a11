//! Activity counters that another thread can read while a rank is inside the provider.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use serde::{Deserialize, Serialize};

/// Only the rank's own thread writes these, so an increment needs no locked instruction.
#[derive(Default)]
pub(crate) struct Activity {
    progress: AtomicU64,
    timers: AtomicU64,
    calls: AtomicU64,
    call: AtomicPtr<&'static str>,
    is_sleeping: AtomicBool,
}

/// One reading of an [`Activity`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub progress: u64,
    pub calls: u64,
    /// The libfabric call that the rank is inside.
    pub call: Option<String>,
    pub is_sleeping: bool,
}

impl Activity {
    #[inline(always)]
    pub fn during<T>(&self, name: &'static &'static str, call: impl FnOnce() -> T) -> T {
        self.calls.store(self.calls.load(Relaxed) + 1, Relaxed);
        self.call.store(ptr::from_ref(name).cast_mut(), Relaxed);
        let result = call();
        self.call.store(ptr::null_mut(), Relaxed);
        result
    }

    /// Records progress: an event that a hung job would not have.
    #[inline]
    pub fn advance(&self) {
        self.progress.store(self.progress() + 1, Relaxed);
    }

    #[inline]
    pub fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    /// Records that the program awaits a timer, which is not a hang.
    pub fn note_timer(&self) {
        self.timers.store(self.timers.load(Relaxed) + 1, Relaxed);
    }

    pub fn set_sleeping(&self, is_sleeping: bool) {
        self.is_sleeping.store(is_sleeping, Relaxed);
    }

    pub fn call(&self) -> Option<&'static str> {
        // SAFETY: the pointer is null, or `during` made it from a static reference.
        unsafe { self.call.load(Relaxed).as_ref() }.copied()
    }

    pub fn beat(&self) -> Heartbeat {
        Heartbeat {
            progress: self.progress() + self.timers.load(Relaxed),
            calls: self.calls.load(Relaxed),
            call: self.call().map(str::to_owned),
            is_sleeping: self.is_sleeping.load(Relaxed),
        }
    }
}
