//! The shared memory between one thread of a rank and the launcher.
//!
//! Everything in it is atomic and any bit pattern is valid, so a rank that overwrites it can only
//! confuse itself. Neither side trusts it with its own count of messages.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::clock::{CLOCK_MONOTONIC, real_now};
use crate::os::{self, Timespec};
use crate::protocol::{FRAMES, Wire};

const WORDS: usize = 4000;

/// One request or one reply, and what the launcher shows the thread in between.
#[repr(C)]
pub struct Mailbox {
    /// Counts requests.
    pub asked: Bell,
    /// Counts replies.
    pub answered: Bell,
    /// The request whose reply is likely to take long, so that spinning for it is pointless.
    pub held: AtomicU32,
    /// The rank's virtual time, in nanoseconds.
    pub now: AtomicU64,
    /// What the real-time and monotonic clocks show at virtual time 0, in nanoseconds.
    pub origins: [AtomicU64; 2],
    /// Changes whenever answers that the thread remembers may have gone stale.
    pub epoch: AtomicU64,
    /// How many more times the thread may give the last reply by itself, within this epoch.
    pub repeats: AtomicU64,
    /// Counts the times that the fabric has done anything for the rank.
    pub stirs: AtomicU64,
    /// Counts the thread's polls and clock reads, which tell waiting from computing.
    pub polls: AtomicU64,
    /// Nanoseconds of short sleeps since the last reply.
    pub slept: AtomicU64,
    /// The return addresses of the request, innermost first and padded with zeros.
    pub callers: [AtomicU64; FRAMES],
    len: AtomicU64,
    checksum: AtomicU64,
    words: [AtomicU64; WORDS],
}

fn checksum(words: &[u64]) -> u64 {
    words.iter().fold(0x6d75_736c_696e, |sum, word| {
        (sum.rotate_left(5) ^ word).wrapping_mul(0x517c_c1b7_2722_0a95)
    })
}

impl Mailbox {
    /// Writes a message, unless it is too long. `scratch` saves an allocation.
    #[must_use]
    pub fn write(&self, message: &impl Wire, scratch: &mut Vec<u64>) -> bool {
        scratch.clear();
        message.put(scratch);
        for (slot, word) in self.words.iter().zip(scratch.iter()) {
            slot.store(*word, Relaxed);
        }
        self.len.store(scratch.len() as u64, Relaxed);
        self.checksum.store(checksum(scratch), Relaxed);
        scratch.len() <= WORDS
    }

    /// Reads the message, unless it is damaged.
    pub fn read<T: Wire>(&self, scratch: &mut Vec<u64>) -> Option<T> {
        let words = self.words.get(..self.len.load(Relaxed) as usize)?;
        scratch.clear();
        scratch.extend(words.iter().map(|word| word.load(Relaxed)));
        if checksum(scratch) != self.checksum.load(Relaxed) {
            return None;
        }
        T::take(&mut scratch.as_slice())
    }
}

/// A count that one side raises and the other waits on.
#[repr(C, align(64))]
pub struct Bell {
    count: AtomicU32,
    is_awaited: AtomicU32,
}

impl Bell {
    /// The count.
    pub fn count(&self) -> u32 {
        self.count.load(SeqCst)
    }

    /// Sets the count, and wakes the other side if it sleeps.
    pub fn ring(&self, count: u32) {
        const FUTEX_WAKE: i64 = 1;
        self.count.store(count, SeqCst);
        if self.is_awaited.load(SeqCst) != 0 {
            // SAFETY: the futex word is a live, aligned u32.
            unsafe { os::syscall(os::number::FUTEX, self.count.as_ptr(), FUTEX_WAKE, 1i64) };
        }
    }

    /// Sleeps while the count is `old`, for at most `limit`. It may return early.
    pub fn wait(&self, old: u32, limit: Duration) {
        const FUTEX_WAIT: i64 = 0;
        let limit = Timespec::from_nanoseconds(limit.as_nanos() as u64);
        self.is_awaited.store(1, SeqCst);
        // SAFETY: the futex word is a live, aligned u32, and the timeout outlives the call.
        unsafe {
            os::syscall(
                os::number::FUTEX,
                self.count.as_ptr(),
                FUTEX_WAIT,
                i64::from(old),
                &raw const limit,
            )
        };
        self.is_awaited.store(0, SeqCst);
    }
}

/// Spins before sleeping, for as long as that pays off. It yields as it spins, since the other side
/// may need this core, and a yield is much cheaper than a sleep and a wake-up.
#[derive(Default)]
pub struct Spinner {
    /// How many waits are to go straight to sleep.
    skips: u64,
}

impl Spinner {
    const PATIENCE_NS: u64 = 150_000;
    /// On a busy machine a yield can lose the core for milliseconds. For each such amount of time
    /// lost, one later wait sleeps without spinning.
    const LOSS_PER_SKIP_NS: u64 = 2000;
    const MOST_SKIPS: u64 = 4096;

    /// Returns when `is_over` holds or patience runs out.
    pub fn spin(&mut self, is_over: impl Fn() -> bool) {
        if self.skips > 0 {
            self.skips -= 1;
            return;
        }
        let start = real_now(CLOCK_MONOTONIC);
        while !is_over() {
            std::thread::yield_now();
            let spent = real_now(CLOCK_MONOTONIC).saturating_sub(start);
            if spent > Self::PATIENCE_NS {
                self.skips = Self::MOST_SKIPS.min(spent / Self::LOSS_PER_SKIP_NS);
                return;
            }
        }
    }
}
