//! The `muslin` command: arguments and printing. The logic is in the libraries.

mod args;
mod commands;
mod exit;
mod output;
mod runner;
mod scrutiny;
mod seeds;
mod values;

use std::process::ExitCode;

use clap::Parser;

/// Reproduce, explain and measure the behaviour of libfabric providers.
///
/// A TARGET is sim:MODEL, sim:PATH.toml or ofi:PROVIDER.
#[derive(Parser)]
#[command(name = "muslin", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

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
