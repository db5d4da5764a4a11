//! Runs one thread of the job at a time, in virtual time.
//!
//! A thread keeps its turn until it waits, wakes another thread, or is held up by the seed. The next
//! is the one that has been ready longest, and time moves only if none is. Wall time decides only
//! when the launcher looks at a thread that keeps running, and when it gives a job up.

mod admission;
mod backoff;
mod cores;
mod idle;
mod job;
mod lifecycle;
mod mailbox;
mod membership;
mod points;
mod ranks;
mod requests;
mod side_channels;
mod side_traffic;
mod spin;
mod stepper;
mod syscalls;
mod table;
mod thread;
mod ticks;
mod traps;
mod turn;
mod waking;
mod watchdog;
mod watchpoints;

pub use idle::run;
pub use job::{End, Job};
pub use lifecycle::kill_all;
pub use thread::{Process, Reason};
