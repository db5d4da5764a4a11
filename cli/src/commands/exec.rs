//! `muslin exec`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use muslin::Report;
use muslin_exec::{Error, Input, Launch};
use muslin_sim::faults::Journal;
use muslin_sim::replay::{Program, Setting};
use muslin_sim::search::Subject;
use muslin_text::files;
use muslin_text::shell_word;

use crate::args::{Variation, file_of};
use crate::diagnostics::Diagnostics;
use crate::exit::{Result, Status, bail};
use crate::output::{note, save};
use crate::seeds::Seeds;
use crate::values::duration;

/// How long the first run waits for standard input to end, so that it can be given as a file.
const INPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// When a job is ended from outside.
#[derive(clap::Args)]
pub struct Limits {
    /// Call a job hung after this much wall time in which nothing advances [default: 8s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    hang_after: Option<Duration>,
    /// End a job that sleeps, computes or waits for input this long while no data moves
    /// [default: 10m]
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
    #[command(flatten)]
    seeds: Seeds,
    #[command(flatten)]
    diagnostics: Diagnostics,
    /// Run twice, and show the first difference
    #[arg(long, conflicts_with_all = ["seeds", "save", "trace"])]
    verify: bool,
    #[command(flatten)]
    limits: Limits,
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
    let target = args
        .diagnostics
        .apply(args.variation.apply(args.on.parse()?)?)?;
    let Some(model) = target.model() else {
        bail!("exec needs a model: write sim:MODEL or sim:PATH.toml");
    };
    let mut launch = Launch::new(model.clone(), &args.command);
    launch.seed = args.variation.seed;
    launch.allow(&args.seeds.faults, !args.seeds.plain_timing);
    launch.provider.clone_from(&args.provider);
    launch.copies = args.copies;
    launch.ranks_per_host = args.ranks_per_host;
    args.limits.apply(&mut launch);
    let (report, replay) = (args.report.as_deref(), args.seeds.save.as_deref());
    let outputs = [report, replay, args.diagnostics.trace_path()];
    files::check_outputs(outputs.into_iter().flatten(), &[file_of(&args.on)])?;
    if args.verify || args.seeds.explores() {
        launch.input = Some(keep_input());
    }
    unless_interrupted(run_job(launch, &args), |report, journal| {
        args.diagnostics.write(journal.trace, report);
        write_result(report, &args)
    })
}

fn run_job(mut launch: Launch, args: &Args) -> Result<Status> {
    if args.seeds.explores() {
        launch.is_muted = true;
        let (schedule, setting) = (launch.schedule(), setting(&launch, &args.command));
        let found = args.seeds.explore(schedule, setting, || launch.clone())?;
        write_result(&found, args)?;
        if args.diagnostics.wants_trace() {
            launch.seed = found.report.seed;
            // The search has written its report, which this run must not replace.
            let write = |report: &Report, journal: Journal| {
                args.diagnostics.write(journal.trace, report);
                Ok(())
            };
            drop(unless_interrupted(run_traced(&launch, args), write)?);
        }
        let has_failed = args.seeds.is_single() && !found.report.is_ok();
        return Ok(if has_failed {
            Status::Failed
        } else {
            found.status()
        });
    }
    let report = if args.diagnostics.wants_trace() {
        run_traced(&launch, args)?
    } else if args.verify {
        launch.verify()?
    } else {
        launch.run()?
    };
    write_result(&report, args)?;
    Ok(Status::from_check(report.is_ok()))
}

/// Standard input, for a job that runs more than once.
fn keep_input() -> Input {
    if io::stdin().is_terminal() {
        return Input::keep(io::empty());
    }
    let input = Input::keep(io::stdin());
    if !input.ends_within(INPUT_TIMEOUT) {
        note("Standard input is still open. If the program reads it, the job waits for it.");
    }
    input
}

fn run_traced(launch: &Launch, args: &Args) -> Result<Report> {
    let (report, journal) = Subject::run(launch, &launch.schedule().traced())?;
    args.diagnostics.write(journal.trace, &report);
    Ok(report)
}

fn write_result(result: &(impl std::fmt::Display + serde::Serialize), args: &Args) -> Result<()> {
    note(result);
    if let Some(path) = &args.report {
        save(path, &(serde_json::to_string_pretty(result)? + "\n"));
    }
    Ok(())
}

/// If a signal ended the job, gives the unfinished run to `keep`, and exits as a shell reports a
/// command that the signal killed.
pub fn unless_interrupted<T>(
    result: Result<T>,
    keep: impl FnOnce(&Report, Journal) -> Result<()>,
) -> Result<T> {
    result.or_else(|error| match error.downcast()? {
        Error::Interrupted { signal, run } => {
            let (report, journal) = *run;
            keep(&report, journal)?;
            std::process::exit(128 + signal)
        }
        other => Err(other.into()),
    })
}

/// What a replay keeps of the job.
fn setting(launch: &Launch, command: &[OsString]) -> Setting {
    let quoted = |word: &OsString| shell_word(&word.to_string_lossy()).into_owned();
    Setting {
        program: Program::Exec {
            provider: launch.provider.clone(),
            command: command.iter().map(quoted).collect::<Vec<_>>().join(" "),
        },
        model: launch.model.clone(),
        ranks: launch.copies,
        ranks_per_host: launch.ranks_per_host,
        limits: launch.limits(),
    }
}
