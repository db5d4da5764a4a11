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

use std::process::ExitCode;

use clap::Parser;
use commands::Cli;

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => exit::code(cli.command.run()),
        // On a terminal clap would repeat a bad argument with its escape codes live.
        Err(error) if error.use_stderr() => {
            output::note(error.to_string().trim_end());
            ExitCode::from(2)
        }
        Err(help) => {
            output::printed(help.print());
            exit::code(Ok(exit::Status::Done))
        }
    }
}
