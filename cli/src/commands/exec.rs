//! `muslin exec`

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use muslin_exec::{Error, Launch};
use muslin_latency::files;

use crate::args::{Variation, duration};
use crate::exit::{Result, Status, bail};
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    /// The model: sim:MODEL or sim:PATH.toml
    #[arg(long, value_name = "TARGET")]
    on: String,
    /// The provider's name, for programs that have one written in
    #[arg(long = "as", value_name = "NAME", default_value = Launch::PROVIDER)]
    provider: String,
    /// Start this many copies of each program
    #[arg(short = 'n', value_name = "N", default_value_t = 1)]
    copies: usize,
    /// Put this many consecutive ranks on each host
    #[arg(long, value_name = "N", default_value_t = 1)]
    ranks_per_host: usize,
    #[command(flatten)]
    variation: Variation,
    /// Run twice, and show the first difference
    #[arg(long)]
    verify: bool,
    /// Call it a hang after this much wall time in which nothing advances [default: 8s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    hang_after: Option<Duration>,
    /// End the job after this much wall time, whatever it does
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// A program and its arguments. Each after a `:` starts once the earlier ones are waiting
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<Status> {
    if args.on.starts_with("ofi:") {
        bail!(
            "exec runs programs on a model (sim:MODEL); on a real provider, run them as they are"
        );
    }
    let target = args.variation.apply(args.on.parse()?)?;
    let Some(model) = target.model() else {
        bail!("exec needs a model: write sim:MODEL or sim:PATH.toml");
    };
    let mut launch = Launch::new(model.clone(), &args.command);
    launch.seed = args.variation.seed;
    launch.provider = args.provider;
    launch.copies = args.copies;
    launch.ranks_per_host = args.ranks_per_host;
    launch.hang_after = args.hang_after.unwrap_or(Launch::HANG_AFTER);
    launch.timeout = args.timeout;
    args.report
        .as_deref()
        .map_or(Ok(()), files::check_writable)?;

    let report = match if args.verify {
        launch.verify()
    } else {
        launch.run()
    } {
        // As a shell reports a command that the signal killed.
        Err(Error::Interrupted(signal)) => std::process::exit(128 + signal),
        result => result?,
    };
    note(&report);
    if let Some(path) = &args.report {
        files::write(path, &(serde_json::to_string_pretty(&report)? + "\n"))?;
    }
    Ok(Status::from_check(report.is_ok()))
}
