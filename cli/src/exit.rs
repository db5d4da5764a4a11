//! The one path from a command's result to the exit status.

pub use anyhow::{Context, Result, bail};

use crate::output::{has_failed, note};

/// How a command that ran to its end turned out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Exit status 0.
    Done,
    /// What was checked does not hold: exit status 1.
    Failed,
}

impl Status {
    pub fn from_check(holds: bool) -> Self {
        if holds { Self::Done } else { Self::Failed }
    }
}

/// Every error is bad usage, bad input or a missing library: one message, and status 2.
pub fn code(result: Result<Status>) -> u8 {
    match result {
        Ok(_) if has_failed() => 2,
        Ok(Status::Done) => 0,
        Ok(Status::Failed) => 1,
        Err(error) => {
            note(format_args!("error: {error:#}"));
            2
        }
    }
}
