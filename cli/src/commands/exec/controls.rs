//! The limits and the debugger of a job, which `exec` and `replay` share.

use std::io;
use std::time::Duration;

use muslin_exec::{Input, Launch};
use muslin_sim::faults::Schedule;

use super::INPUT_TIMEOUT;
use crate::exit::Result;
use crate::values::duration;

/// When a job is ended from outside.
#[derive(clap::Args)]
pub struct Limits {
    /// Call a job hung after it has polled in vain for this much CPU time, for every 16 processes. One that is also past
    /// --idle-limit, and does nothing but poll, gets a 32nd of that [default: 8s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    hang_after: Option<Duration>,
    /// End a job in which nothing advances for this much virtual time, or wall time [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    idle_limit: Option<Duration>,
    /// End a job after this much wall time, whatever it does
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Call a job hung after this many operations, or a hundredth of them in which no data moves
    /// [default: 10 million, and 10,000 for each rank]
    #[arg(long, value_name = "N")]
    max_operations: Option<u64>,
}

impl Limits {
    pub fn apply(&self, launch: &mut Launch) {
        launch.hang_after = self.hang_after.unwrap_or(Launch::HANG_AFTER);
        launch.idle_limit = self
            .idle_limit
            .unwrap_or(Launch::IDLE_LIMIT.max(launch.hang_after));
        launch.timeout = self.timeout;
        launch.max_operations = self.max_operations.or(launch.max_operations);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum GdbAt {
    Start,
    Finding,
}

/// `--gdb` and `--gdb-at`.
#[derive(clap::Args)]
pub struct Gdb {
    /// Stop this rank under gdb, which gets standard input. The run stays the same
    #[arg(long, value_name = "RANK")]
    gdb: Option<usize>,
    /// Where: at the rank's first call of libfabric or verbs, or just before the call that its first finding
    /// names
    #[arg(long, value_name = "WHERE", default_value = "start", requires = "gdb")]
    gdb_at: GdbAt,
}

impl Gdb {
    pub fn is_wanted(&self) -> bool {
        self.gdb.is_some()
    }

    pub fn apply(&self, launch: &mut Launch, schedule: &Schedule) -> Result<()> {
        if let Some(rank) = self.gdb {
            launch.input = Some(Input::keep(io::empty()));
            launch
                .input
                .as_ref()
                .map(|input| input.ends_within(INPUT_TIMEOUT));
            match self.gdb_at {
                GdbAt::Start => launch.debug_from_start(rank),
                GdbAt::Finding => launch.debug_from_finding(rank, schedule)?,
            }
        }
        Ok(())
    }
}
