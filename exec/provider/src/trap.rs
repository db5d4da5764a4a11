//! Stopping for the launcher, which traces the job.
//!
//! A trap is a `sched_yield` with a marker in its unused first argument. Every container allows that
//! call, and outside a job it returns 0 and does no harm.

use crate::os;

/// The first argument of a trap.
pub const TRAP_MARKER: u64 = 0x6d75_736c_696e_0001;
/// The first argument of a `sched_yield` that goes straight to the kernel.
pub const YIELD_MARKER: u64 = 0x6d75_736c_696e_0002;

macro_rules! traps {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Why a thread stops. Each says what its further arguments are.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Trap { $($(#[$doc])* $name,)* }

        impl Trap {
            /// Every trap, by its number.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

traps! {
    /// Asks for the mailbox's path: a buffer of [`PATH_BYTES`]. Returns the path's length.
    Hello,
    /// The mailbox is mapped: its address.
    Mapped,
    /// A request: its words, and their number. The answer replaces them. Returns as [`Self::Await`].
    Ask,
    /// Waits for the answer to the last request: room for its words. Returns their number, or else
    /// [`IN_MAILBOX`] or [`AWAIT_AGAIN`].
    Await,
    /// The thread keeps reading the clock or trying a lock: that lock's address, or 0.
    Idle,
    /// The thread has reached a switch point at which it is held up: the point's number in
    /// [`crate::locks::POINTS`], or the length of that list plus a number in [`crate::hook::HOOKS`].
    Switch,
    /// The thread waits for a spin lock: its address.
    Spin,
    /// Moves the process's time-stamp counter on: by how many nanoseconds.
    SkipCycles,
    /// The process has opened a fabric of a real provider.
    Join,
    /// A real provider has answered: the call's number in [`crate::hook::HOOKS`], its object, its
    /// result, and a [`crate::hook::Effect`].
    Observed,
    /// A real provider has created a file in /dev/shm: its descriptor.
    CreatedFile,
    /// Asks whether the process is a rank of an MPI launcher: room for a [`crate::protocol::Placement`].
    /// Returns the number of its words, or 0.
    Placement,
}

/// The room for the mailbox's path.
pub const PATH_BYTES: usize = 64;
/// The answer was already in the mailbox.
pub const IN_MAILBOX: i64 = -1;
/// A signal handler or a debugger had to run first.
pub const AWAIT_AGAIN: i64 = -2;

pub(crate) fn trap(why: Trap, [a, b, c, d]: [u64; 4]) -> i64 {
    // SAFETY: the kernel ignores the arguments, and the launcher writes only where they point.
    unsafe { os::raw_call(os::SCHED_YIELD, [TRAP_MARKER, why as u64, a, b, c, d]) }
}

/// Lets the launcher have the core.
pub(crate) fn yield_core() {
    // SAFETY: the call touches no memory.
    unsafe { os::raw_call(os::SCHED_YIELD, [YIELD_MARKER, 0, 0, 0, 0, 0]) };
}
