//! `muslin exec`

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use muslin_exec::{Error, Launch};
use muslin_latency::files;
use muslin_sim::replay::{Program, Setting};
use muslin_transport::text::shell_word;

use crate::args::{Variation, file_of};
use crate::exit::{Context, Result, Status, bail};
use crate::output::{note, save};
use crate::scrutiny::Scrutiny;
use crate::seeds::Seeds;
use crate::values::duration;

const MAX_INPUT_MIB: u64 = 64;
/// How long standard input may stay silent before it counts as a pipe that nobody uses.
const INPUT_PATIENCE: Duration = Duration::from_secs(2);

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
    scrutiny: Scrutiny,
    /// Run twice, and show the first difference
    #[arg(long, conflicts_with_all = ["seeds", "save", "trace"])]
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
    let target = args
        .scrutiny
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
    launch.hang_after = args.hang_after.unwrap_or(Launch::HANG_AFTER);
    launch.timeout = args.timeout;
    let (report, replay) = (args.report.as_deref(), args.seeds.save.as_deref());
    let outputs = [report, replay, args.scrutiny.trace_path()];
    files::check_outputs(outputs.into_iter().flatten(), &[file_of(&args.on)])?;
    if args.verify || args.seeds.explores() {
        launch.input = Some(read_input()?.into());
    }

    if args.seeds.explores() {
        launch.is_muted = true;
        let (schedule, setting) = (launch.schedule(), setting(&launch, &args.command));
        let found = unless_interrupted(args.seeds.explore(schedule, setting, || launch.clone()))?;
        tell(&found, &args)?;
        if args.scrutiny.wants_trace() {
            launch.seed = found.report.seed;
            drop(run_traced(&launch, &args)?);
        }
        let has_failed = args.seeds.is_single() && !found.report.is_ok();
        return Ok(if has_failed {
            Status::Failed
        } else {
            found.status()
        });
    }
    if args.scrutiny.wants_trace() {
        let report = run_traced(&launch, &args)?;
        tell(&report, &args)?;
        return Ok(Status::from_check(report.is_ok()));
    }
    let report = if args.verify {
        launch.verify()
    } else {
        launch.run()
    };
    let report = unless_interrupted(report.map_err(Into::into))?;
    tell(&report, &args)?;
    Ok(Status::from_check(report.is_ok()))
}

/// All of standard input, for a job that runs more than once.
fn read_input() -> Result<Vec<u8>> {
    let mut input = Vec::new();
    if io::stdin().is_terminal() {
        return Ok(input);
    }
    let (sender, first_bytes) = mpsc::channel();
    std::thread::spawn(move || sender.send(io::stdin().lock().fill_buf().map(drop)));
    if first_bytes.recv_timeout(INPUT_PATIENCE).is_err() {
        note("Standard input is open but silent, so the programs get none.");
        return Ok(input);
    }
    let most = MAX_INPUT_MIB << 20;
    let len = io::stdin().take(most + 1).read_to_end(&mut input);
    if len.context("cannot read standard input")? as u64 > most {
        bail!(
            "standard input is over {MAX_INPUT_MIB} MiB, the most that is kept for a job that runs \
             more than once; let the program open a file"
        );
    }
    Ok(input)
}

fn run_traced(launch: &Launch, args: &Args) -> Result<muslin::Report> {
    let run = muslin_sim::search::Subject::run(launch, &launch.schedule().traced());
    let (report, journal) = unless_interrupted(run.map_err(Into::into))?;
    args.scrutiny.write(journal.trace, &report);
    Ok(report)
}

fn tell(result: &(impl std::fmt::Display + serde::Serialize), args: &Args) -> Result<()> {
    note(result);
    if let Some(path) = &args.report {
        save(path, &(serde_json::to_string_pretty(result)? + "\n"));
    }
    Ok(())
}

/// Exits as a shell reports a command that the signal killed.
pub fn unless_interrupted<T>(result: Result<T>) -> Result<T> {
    if let Some(Error::Interrupted(signal)) = result.as_ref().err().and_then(|it| it.downcast_ref())
    {
        std::process::exit(128 + signal);
    }
    result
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
    }
}
