//! `muslin completions`: prints a shell's completion script.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::exit::{Result, Status};
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: Args) -> Result<Status> {
    // Given stdout itself, the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut super::Cli::command(),
        "muslin",
        &mut script,
    );
    print(String::from_utf8_lossy(&script));
    Ok(Status::Done)
}
