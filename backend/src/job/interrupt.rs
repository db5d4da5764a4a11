//! Ctrl-C, for the runs that ask to survive it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use muslin_transport::{Blame, Finding};

use crate::Libfabric;

const SIGNALS: [i32; 2] = [libc::SIGINT, libc::SIGTERM];

static HAS_COME: AtomicBool = AtomicBool::new(false);
/// How many runs listen, and the actions from before the first.
static INSTALLED: Mutex<Option<(usize, [libc::sigaction; 2])>> = Mutex::new(None);

pub(super) fn has_come(runner: &Libfabric) -> bool {
    runner.launch.stops_on_interrupt && HAS_COME.load(Ordering::Relaxed)
}

pub(super) fn finding() -> Finding {
    Finding::new("interrupted", Blame::Unspecified, "the run was interrupted")
}

extern "C" fn note(_signal: i32) {
    HAS_COME.store(true, Ordering::Relaxed);
}

/// Catches the first of each signal until it is dropped. A second one ends the process.
pub(super) struct Handler;

impl Handler {
    pub fn install() -> Self {
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        let (users, _) = installed.get_or_insert_with(|| {
            HAS_COME.store(false, Ordering::Relaxed);
            // SAFETY: zeros are a valid `sigaction`, and the handler only stores to an atomic.
            let earlier = SIGNALS.map(|signal| unsafe {
                let (mut action, mut earlier): (libc::sigaction, _) = mem::zeroed();
                action.sa_sigaction = note as *const () as usize;
                action.sa_flags = libc::SA_RESTART | libc::SA_RESETHAND;
                libc::sigaction(signal, &action, &mut earlier);
                earlier
            });
            (0, earlier)
        });
        *users += 1;
        Self
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        let is_last = |(users, _): &mut (usize, _)| {
            *users -= 1;
            *users == 0
        };
        if let Some((_, earlier)) = installed.take_if(is_last) {
            for (signal, action) in SIGNALS.into_iter().zip(earlier) {
                // SAFETY: this is the action that the process had before.
                unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
            }
        }
    }
}
