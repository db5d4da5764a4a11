//! `muslin exec`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use muslin::Report;
use muslin_exec::{Error, Input, Launch};
use muslin_sim::faults::{Journal, Schedule};
use muslin_sim::replay::{Program, Setting};
use muslin_sim::search::Subject;
use muslin_text::files;
use muslin_text::shell_word;
use muslin_transport::full_provider_name;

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
    /// Call a job hung after it has polled in vain for this much CPU time. One that is also past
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
    /// Where: at the rank's first call of libfabric, or just before the call that its first finding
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

#[derive(clap::Args)]
pub struct Args {
    /// Where to run: sim:MODEL, sim:PATH.toml, or ofi:tcp, ofi:tcp-rxm, ofi:udp-rxd or ofi:shm
    #[arg(long, value_name = "TARGET")]
    on: String,
    /// Another name for the model as a provider, for programs that have one written in [default: the
    /// name of the provider that it models]
    #[arg(long = "as", value_name = "NAME")]
    provider: Option<String>,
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
    #[arg(long, conflicts_with_all = ["seeds", "save", "trace", "gdb"])]
    verify: bool,
    #[command(flatten)]
    gdb: Gdb,
    #[command(flatten)]
    limits: Limits,
    /// Write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// A program and its arguments. Each after a `:` starts once the earlier ones are waiting
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn on_model(args: &Args) -> Result<Launch> {
    let target = args
        .diagnostics
        .apply(args.variation.apply(args.on.parse()?)?)?;
    let Some(model) = target.model() else {
        bail!("exec needs a model or a provider: write sim:MODEL, sim:PATH.toml or ofi:PROVIDER");
    };
    let mut launch = Launch::new(model.clone(), &args.command);
    launch.provider = args.provider.clone().unwrap_or(launch.provider);
    Ok(launch)
}

/// The launcher loads no libfabric itself, since the programs may bring their own.
fn on_real_provider(name: &str, args: &Args) -> Result<Launch> {
    let for_models = [
        ("--as", args.provider.is_some()),
        ("--ranks-per-host", args.ranks_per_host != 1),
        ("--with", !args.variation.with.is_empty()),
        ("--without", !args.variation.without.is_empty()),
        ("--trace", args.diagnostics.wants_trace()),
        ("--fail-on-findings", args.diagnostics.fail_on_findings),
    ];
    if let Some((flag, _)) = for_models.iter().find(|(_, is_given)| *is_given) {
        bail!("{flag} needs a sim: target");
    }
    Ok(Launch::real(&full_provider_name(name), &args.command))
}

pub fn run(args: Args) -> Result<Status> {
    if args.gdb.is_wanted() && args.seeds.explores() {
        bail!("--gdb takes one run: give it --seed, or give it to `muslin replay`");
    }
    let mut launch = match args.on.strip_prefix("ofi:").filter(|name| !name.is_empty()) {
        Some(name) => on_real_provider(name, &args)?,
        None => on_model(&args)?,
    };
    launch.seed = args.variation.seed;
    launch.allow(&args.seeds.faults, !args.seeds.plain_timing);
    launch.copies = args.copies;
    launch.ranks_per_host = args.ranks_per_host;
    args.limits.apply(&mut launch);
    let (report, replay) = (args.report.as_deref(), args.seeds.save.as_deref());
    let outputs = [report, replay, args.diagnostics.trace_path()];
    files::check_outputs(outputs.into_iter().flatten(), &[file_of(&args.on)])?;
    if args.verify || args.seeds.explores() {
        launch.input = Some(keep_input());
    }
    let schedule = launch.schedule();
    let status = args
        .gdb
        .apply(&mut launch, &schedule)
        .and_then(|()| run_job(launch, &args));
    unless_interrupted(status, |report, journal| {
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
    let (provider, command) = (
        launch.provider.clone(),
        command.iter().map(quoted).collect::<Vec<_>>().join(" "),
    );
    Setting {
        program: if launch.is_real {
            Program::ExecReal { provider, command }
        } else {
            Program::Exec {
                provider,
                command,
                numbers_by_arrival: false,
            }
        },
        model: launch.model.clone(),
        ranks: launch.copies,
        ranks_per_host: launch.ranks_per_host,
        limits: launch.limits(),
    }
}
