//! Catches Ctrl-C during the runs and file writes that ask for it.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use muslin_transport::{Blame, Finding};

use super::config::Config;

const SIGNALS: [i32; 2] = [libc::SIGINT, libc::SIGTERM];

/// The signal that was caught, or 0.
static CAUGHT: AtomicI32 = AtomicI32::new(0);
/// The number of live [`Interrupts`], and the signal actions from before the first.
static INSTALLED: Mutex<Option<(usize, [libc::sigaction; 2])>> = Mutex::new(None);

pub(super) fn is_pending(config: &Config) -> bool {
    config.launch.stops_on_interrupt && CAUGHT.load(Ordering::Relaxed) != 0
}

pub(super) fn finding() -> Finding {
    Finding::new("interrupted", Blame::Unspecified, "the run was interrupted")
}

extern "C" fn note(signal: i32) {
    CAUGHT.store(signal, Ordering::Relaxed);
}

/// Catches the first Ctrl-C and `SIGTERM` until it is dropped. A second one ends the process.
pub struct Interrupts(());

impl Interrupts {
    /// Starts to catch them.
    pub fn catch() -> Self {
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        let (users, _) = installed.get_or_insert_with(|| {
            CAUGHT.store(0, Ordering::Relaxed);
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
        Self(())
    }

    /// Whether one has been caught.
    pub fn is_pending(&self) -> bool {
        CAUGHT.load(Ordering::Relaxed) != 0
    }

    /// Stops catching, and raises again a signal that was caught.
    pub fn pass_on(self) {
        drop(self);
        let signal = CAUGHT.load(Ordering::Relaxed);
        if signal != 0 {
            // SAFETY: it has no preconditions.
            unsafe { libc::raise(signal) };
        }
    }
}

impl Drop for Interrupts {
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
