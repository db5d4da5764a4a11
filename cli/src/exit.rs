//! The one path from a command's result to the exit status.

use std::process::ExitCode;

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
pub fn code(result: Result<Status>) -> ExitCode {
    match result {
        Ok(_) if has_failed() => ExitCode::from(2),
        Ok(Status::Done) => ExitCode::SUCCESS,
        Ok(Status::Failed) => ExitCode::from(1),
        Err(error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}
