//! One file per subcommand, each with an `Args` and a `fn run(Args) -> Result<Status>`.

use crate::exit::{Result, Status};

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<Status> {
        match self {}
    }
}
