//! The memory that the launcher shares with a job. Only one thread runs at a time, so one mailbox
//! serves them all, and its fields describe the running thread.
//!
//! Everything in it is atomic and any bit pattern is valid, so a rank that overwrites it cannot
//! crash the launcher.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The most words in a request or an answer.
pub const WORDS: usize = 4000;

/// What the mailbox holds.
pub mod state {
    /// Nothing.
    pub const EMPTY: u32 = 0;
    /// A request.
    pub const ASKED: u32 = 1;
    /// Nothing: the request has been taken, and its thread may yet be the next to run.
    pub const TAKEN: u32 = 2;
    /// The answer to the request with [`super::Mailbox::ticket`].
    pub const ANSWERED: u32 = 3;
}

/// Whether the launcher watches the mailbox. That is quicker than a trap.
pub mod watch {
    /// The launcher is not watching, so a thread must trap.
    pub const NONE: u32 = 0;
    /// The launcher watches from the job's own core, so a thread must yield to it.
    pub const NEAR: u32 = 1;
    /// It has a core of its own.
    pub const FAR: u32 = 2;
}

/// What the running thread can know without asking, and room for one request or answer.
#[repr(C)]
pub struct Mailbox {
    /// Always [`Self::CANARY`], unless a stray pointer has been here.
    pub canary: AtomicU64,
    /// One of [`state`].
    pub state: AtomicU32,
    /// One of [`watch`].
    pub watch: AtomicU32,
    /// The number of the request that is in the mailbox, or has been answered there.
    pub ticket: AtomicU64,
    /// How many requests have been left here.
    pub tickets: AtomicU64,
    /// A parked thread may go on watching for its answer, without a trap, if its ticket is at least
    /// this. Two threads that take turns then need no help from ptrace.
    pub linger_from: AtomicU64,
    /// The thread's virtual time, in nanoseconds.
    pub now: AtomicU64,
    /// Changes whenever answers that the thread remembers may have gone stale.
    pub epoch: AtomicU64,
    /// The thread traps at the switch point that takes this down to 0.
    pub points_left: AtomicU64,
    len: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl Mailbox {
    /// See [`Self::canary`].
    pub const CANARY: u64 = 0x6d75_736c_696e_6d62;

    /// Stores a message of at most [`WORDS`] words.
    pub fn write(&self, words: &[u64]) {
        for (slot, word) in self.words.iter().zip(words) {
            slot.store(*word, Relaxed);
        }
        self.len.store(words.len() as u64, Relaxed);
    }

    /// Replaces `words` with the message.
    pub fn read(&self, words: &mut Vec<u64>) {
        let stored = self.words.iter().take(self.len.load(Relaxed) as usize);
        words.clear();
        words.extend(stored.map(|word| word.load(Relaxed)));
    }
}
