//! Virtual time's units, and the numbers of a job's threads and processes.

pub use muslin_sim::fabric::Time;

pub const NANOSECOND: Time = 1000;
pub const MICROSECOND: Time = 1000 * NANOSECOND;
pub const MILLISECOND: Time = 1000 * MICROSECOND;
pub const SECOND: Time = 1000 * MILLISECOND;
/// Virtual time is 64 bits of picoseconds, or 213 days. A later deadline counts as none.
pub const END_OF_TIME: Time = 100 * 24 * 3600 * SECOND;

pub fn from_nanoseconds(nanoseconds: u128) -> Time {
    Time::try_from(nanoseconds.saturating_mul(NANOSECOND.into())).unwrap_or(Time::MAX)
}

/// A thread's place in the job's order of birth. Unlike the kernel's id, it is the same in each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub usize);

/// A process's place in the job's order of birth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(pub usize);
