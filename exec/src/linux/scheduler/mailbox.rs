//! The launcher's end of the mailbox.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use muslin_provider::mailbox::{Mailbox, state, watch};

use crate::linux::os;

/// How often the launcher offers its core to the running thread before it sleeps.
const MOST_YIELDS: usize = 3;
/// On a core of its own, how often it looks for a request between two looks for a stop, and how many
/// of those it takes before it sleeps.
const SPINS: usize = 48;
const MOST_ROUNDS: usize = 100;
/// A yield that takes this long has probably given the core to another program.
const SLOW_YIELD: Duration = Duration::from_micros(500);
/// For each such amount of time lost, one later wait sleeps without yielding.
const LOSS_PER_SKIP: Duration = Duration::from_micros(2);
const MOST_SKIPS: u128 = 4096;

pub struct SharedMailbox {
    file: File,
    memory: MmapRaw,
    /// How many waits are to go straight to sleep.
    skips: u128,
}

impl SharedMailbox {
    pub fn new() -> io::Result<Self> {
        let file = os::fixed_size_file(size_of::<Mailbox>())?;
        let mailbox = Self {
            memory: MmapRaw::map_raw(&file)?,
            file,
            skips: 0,
        };
        mailbox.canary.store(Mailbox::CANARY, Relaxed);
        mailbox.linger_from.store(u64::MAX, Relaxed);
        Ok(mailbox)
    }

    pub fn path(&self) -> String {
        os::path_of(&self.file)
    }

    pub fn is_intact(&self) -> bool {
        self.canary.load(Relaxed) == Mailbox::CANARY
    }

    /// Tells the running thread whether to leave its next request here, or to trap.
    pub fn invite(&mut self, is_wanted: bool, is_far: bool) {
        self.skips = self.skips.saturating_sub(1);
        let how = match is_wanted && self.skips == 0 {
            _ if is_far => watch::FAR,
            true => watch::NEAR,
            false => watch::NONE,
        };
        self.watch.store(how, Release);
    }

    /// Tells a parked thread that another is to run, so that it gives up the core.
    pub fn dismiss(&self) {
        let _ = self
            .state
            .compare_exchange(state::TAKEN, state::EMPTY, Release, Relaxed);
    }

    pub fn has_request(&self) -> bool {
        self.state.load(Acquire) == state::ASKED
    }

    /// Waits a little for the running thread, and returns whether it has left a request. If not, the
    /// thread traps from now on. `has_stopped` is asked in between.
    pub fn await_request(&mut self, has_stopped: impl FnMut() -> bool) -> bool {
        match self.watch.load(Relaxed) {
            watch::FAR => self.spin(has_stopped),
            watch::NEAR => self.share_core(has_stopped),
            _ => return false,
        }
        if !self.has_request() {
            self.watch.store(watch::NONE, Release);
        }
        self.has_request()
    }

    fn spin(&self, mut has_stopped: impl FnMut() -> bool) {
        let has_come = |_| {
            std::hint::spin_loop();
            self.has_request()
        };
        (0..MOST_ROUNDS).any(|_| (0..SPINS).any(has_come) || has_stopped());
    }

    fn share_core(&mut self, mut has_stopped: impl FnMut() -> bool) {
        let start = Instant::now();
        for _ in 0..MOST_YIELDS {
            std::thread::yield_now();
            if self.has_request() || has_stopped() {
                break;
            }
        }
        let spent = start.elapsed();
        if spent > SLOW_YIELD {
            self.skips = MOST_SKIPS.min(spent.as_nanos() / LOSS_PER_SKIP.as_nanos());
        }
    }
}

impl Deref for SharedMailbox {
    type Target = Mailbox;

    fn deref(&self) -> &Mailbox {
        // SAFETY: the mapping is page-aligned, as large as a mailbox, and cannot shrink. A mailbox
        // is all atomics, so whatever a rank writes to it is valid.
        unsafe { &*self.memory.as_ptr().cast() }
    }
}
