//! One file per subcommand, each with an `Args` and a `fn run(Args) -> Result<Status>`.

mod conform;
mod exec;
mod repro;

use crate::exit::{Result, Status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a bundled case and explain what happened, or list the cases
    Repro(repro::Args),
    /// Run every case on two targets and show where they differ
    Conform(conform::Args),
    /// Run unmodified libfabric programs on a model
    Exec(exec::Args),
}

impl Command {
    pub fn run(self) -> Result<Status> {
        match self {
            Self::Repro(args) => repro::run(args),
            Self::Conform(args) => conform::run(args),
            Self::Exec(args) => exec::run(args),
        }
    }
}
