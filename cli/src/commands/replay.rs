//! `muslin replay`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use muslin::{Check, Replay, Report, Sim};
use muslin_exec::Launch;
use muslin_sim::replay::{Program, Setting};
use muslin_sim::search::Subject;
use muslin_text::files;
use muslin_text::printable;
use serde::Serialize;

use super::exec::{Gdb, Limits, device_launch, unless_interrupted};
use crate::diagnostics::{Diagnostics, TraceFile, trace_file};
use crate::exit::{Context, Result, Status, bail};
use crate::output::{Format, note};
use crate::runner::program;

#[derive(clap::Args)]
pub struct Args {
    /// The file that --save or a failing test wrote
    file: PathBuf,
    /// For a case: run the form of the program that avoids the bug
    #[arg(long, conflicts_with = "command")]
    fixed: bool,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    gdb: Gdb,
    /// Write the run's timeline: FILE.html for a browser, or FILE.json for Perfetto
    #[arg(long, value_name = "FILE", value_parser = trace_file)]
    trace: Option<TraceFile>,
    #[command(flatten)]
    format: Format,
    /// The program, unless a case failed. The file never chooses what is run
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Object<'a> {
    #[serde(flatten)]
    report: &'a Report,
    causes: Vec<&'a str>,
    divergence: &'a Option<String>,
}

pub fn run(args: Args) -> Result<Status> {
    let replay = Replay::from_file(&args.file)?;
    let (file, setting) = (args.file.display(), replay.setting());
    let diagnostics = Diagnostics::tracing(args.trace.clone());
    files::check_outputs(diagnostics.trace_path(), &[&args.file])?;
    if args.gdb.is_wanted() && setting.program.command().is_none() {
        bail!("--gdb is for a job of `muslin exec`; run a Rust program under gdb as it is");
    } else if diagnostics.wants_trace() && setting.program.is_real() {
        bail!("--trace needs a model, and {file} is of a job on a real provider");
    }
    let mut schedule = replay.schedule();
    schedule.is_traced = diagnostics.wants_trace();
    let (report, journal) = match (&setting.program, args.command.is_empty()) {
        (Program::Case { name, fixed }, true) => {
            let case = muslin_cases::find(name)?;
            if setting.ranks != case.ranks {
                let (saved, needed) = (setting.ranks, case.ranks);
                bail!("{file} has `ranks = {saved}`, and the case `{name}` has {needed}");
            }
            let (sim, program) = (Sim::set_as(setting), program(case, *fixed || args.fixed)?);
            let Ok((report, journal)) = sim.subject(|job| program.run(job)).run(&schedule);
            (case.tidy(report), journal)
        }
        (Program::Case { .. }, false) => {
            bail!("{file} is of a bundled case, so it takes no program after `--`")
        }
        (
            Program::Exec { command, .. }
            | Program::ExecReal { command, .. }
            | Program::ExecDevice { command, .. },
            true,
        ) => bail!(
            "a replay file starts nothing by itself: name the program after `--`. {file} says \
             that it was saved from: {}",
            printable(command).replace('\n', "\\n")
        ),
        (Program::Exec { .. } | Program::ExecReal { .. } | Program::ExecDevice { .. }, false) => {
            let mut launch = launch_of(setting, &args.command)?;
            args.limits.apply(&mut launch);
            launch.is_muted = args.format.json;
            let run = args
                .gdb
                .apply(&mut launch, &schedule)
                .and_then(|()| Ok(Subject::run(&launch, &schedule)?));
            unless_interrupted(run, |report, journal| {
                diagnostics.write(journal.trace, report);
                args.format.print(report, report)
            })?
        }
        (Program::Test { .. }, true) => bail!(
            "{file} is of a test: name the command that runs it, as in `-- cargo test NAME` or `-- pytest`"
        ),
        (Program::Test { .. }, false) => return of_test(&args),
        (Program::Library {}, _) => {
            bail!("{file} is of a Rust or Python program, which replays it with `Replay::run`")
        }
    };
    let replayed = replay.compared_with(report, &journal);
    diagnostics.write(journal.trace, &replayed.report);
    let object = Object {
        report: &replayed.report,
        causes: replay.causes().collect(),
        divergence: &replayed.divergence,
    };
    let text = format!("Saved: {replay}\n\nNow: {replayed}");
    args.format.print(&object, text)?;
    Ok(Status::from_check(replayed.report.is_ok()))
}

/// The job of `muslin exec` that a file was saved from, with this command.
fn launch_of(setting: &Setting, command: &[OsString]) -> Result<Launch> {
    let mut launch = match (&setting.program, &setting.device) {
        (
            Program::ExecDevice {
                fails_on_findings, ..
            },
            Some(device),
        ) => device_launch(device.clone(), *fails_on_findings, command)?,
        (Program::ExecReal { provider, .. }, _) => Launch::real(provider, command),
        _ => Launch::new(setting.model.clone(), command),
    };
    if let Program::Exec {
        provider,
        numbers_by_arrival,
        ..
    } = &setting.program
    {
        (launch.provider, launch.numbers_by_arrival) = (provider.clone(), *numbers_by_arrival);
    }
    (launch.copies, launch.ranks_per_host) = (setting.ranks, setting.ranks_per_host);
    launch.nics = setting.nics;
    (launch.variables, launch.hides_own_variables) = (setting.variables.clone(), true);
    launch.max_operations = setting.limits.operations;
    Ok(launch)
}

/// Runs a Rust test's command with the replay. The test prints the result itself.
fn of_test(args: &Args) -> Result<Status> {
    if args.format.json || args.trace.is_some() {
        bail!("a test prints its own account, so there is no --json or --trace for it");
    }
    let path = std::path::absolute(&args.file)?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).env(Check::REPLAY, &path);
    note(format_args!(
        "running with {}={}",
        Check::REPLAY,
        path.display()
    ));
    let status = command.status();
    let status = status.with_context(|| format!("cannot start {:?}", args.command[0]))?;
    Ok(Status::from_check(status.success()))
}
