//! One file per subcommand, each with an `Args` and a `fn run(Args) -> Result<Status>`.

mod bench;
mod calibrate;
mod compare;
mod completions;
mod conform;
mod exec;
mod explain;
mod export;
mod headroom;
mod merge;
mod models;
mod negotiate;
#[cfg(test)]
mod reference;
mod replay;
mod repro;
mod tags;

use crate::exit::{Result, Status};

/// Reproduce, explain and measure the behaviour of libfabric providers.
///
/// A TARGET is sim:MODEL, sim:PATH.toml or ofi:PROVIDER.
#[derive(clap::Parser)]
#[command(name = "muslin", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a bundled case and explain what happened, or list the cases
    Repro(repro::Args),
    /// Run every case on two targets and show where they differ
    Conform(conform::Args),
    /// Run unmodified libfabric or verbs programs on a model, a simulated adapter or a real software provider
    Exec(exec::Args),
    /// Run a saved failure again
    Replay(replay::Args),
    /// Join the reports of a search's shards
    Merge(merge::Args),
    /// Explain the libfabric errors in a job's log
    Explain(explain::Args),
    /// Run a job at a few sizes, and predict which of the provider's pools runs out first
    Headroom(headroom::Args),
    /// Say whether a provider would accept some hints, and why not
    Negotiate(negotiate::Args),
    /// Check a 64-bit tag layout
    Tags(tags::Args),
    /// List, print, check, compare and import models
    Models(models::Args),
    /// Record the latency of an operation
    Bench(bench::Args),
    /// Compare two latency records or targets, or draw the trend of many records
    Compare(compare::Args),
    /// Fit a model's timing to latency records
    Calibrate(calibrate::Args),
    /// Print a latency record, or write it as CSV, as HdrHistogram's log or as a page
    Export(export::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> Result<Status> {
        match self {
            Self::Repro(args) => repro::run(args),
            Self::Conform(args) => conform::run(args),
            Self::Exec(args) => exec::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Merge(args) => merge::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Headroom(args) => headroom::run(args),
            Self::Negotiate(args) => negotiate::run(args),
            Self::Tags(args) => tags::run(args),
            Self::Models(args) => models::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Compare(args) => compare::run(args),
            Self::Calibrate(args) => calibrate::run(args),
            Self::Export(args) => export::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}
