//! The `muslin` command: arguments and printing. The logic is in the libraries.

mod args;
mod commands;
mod diagnostics;
mod exit;
mod measuring;
mod output;
mod runner;
mod seeds;
mod tuning;
mod values;

use clap::Parser;
use commands::Cli;

/// Runs the command with this program's arguments, and returns its exit status.
pub fn main() -> u8 {
    let arguments = muslin_backend::command::arguments();
    match Cli::try_parse_from(["muslin".into()].into_iter().chain(arguments)) {
        Ok(cli) => exit::code(cli.command.run()),
        // On a terminal clap would repeat a bad argument with its escape codes live.
        Err(error) if error.use_stderr() => {
            output::note(error.to_string().trim_end());
            2
        }
        Err(help) => {
            output::printed(help.print());
            exit::code(Ok(exit::Status::Done))
        }
    }
}
