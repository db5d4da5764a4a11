//! `muslin exec`

mod controls;
mod porting;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use muslin::Report;
use muslin_exec::{Error, Input, Launch};
use muslin_models::Model;
use muslin_models::device::Device;
use muslin_sim::faults::Journal;
use muslin_sim::replay::{Program, Setting};
use muslin_sim::search::Subject;
use muslin_text::files;
use muslin_text::shell_word;
use muslin_transport::full_provider_name;

pub use self::controls::{Gdb, Limits};
pub use self::porting::end_of_output;
use self::porting::{Table, Verdict};
use crate::args::{Variation, file_of};
use crate::diagnostics::{Diagnostics, FAIL_ON_FINDINGS};
use crate::exit::{Result, Status, bail};
use crate::output::{note, save};
use crate::seeds::{SearchResult, Seeds};
use crate::tuning::Tuning;

/// How long the first run waits for standard input to end, so that it can be given as a file.
const INPUT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Where to run: sim:MODEL, sim:PATH.toml; nic:roce, nic:ib, nic:efa or nic:PATH.toml; or ofi:tcp, ofi:tcp-rxm, ofi:udp-rxd or ofi:shm. Give
    /// several with commas, or `all` for every bundled model, to get a table of where the job passes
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
    /// Give each host this many NICs, each with its own domain and bandwidth [default: 1, or a
    /// device's own count]
    #[arg(long, value_name = "N")]
    nics: Option<usize>,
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
    /// Write the result to this file as JUnit XML, with a test for each target
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// A program and its arguments. Each after a `:` starts once the earlier ones are waiting
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// The targets in `--on`. One without a kind has that of the one before it, as in `sim:cxi,efa`.
fn targets_in(on: &str) -> Result<Vec<String>> {
    if on.contains(',') && file_of(on).is_file() {
        return Ok(vec![on.to_owned()]);
    }
    let mut targets = Vec::<String>::new();
    for word in on.split(',').map(str::trim) {
        let kind = targets.last().and_then(|it| it.split_once(':'));
        match kind {
            _ if word == "all" || word == "sim:all" => {
                targets.extend(Model::built_in().map(|name| format!("sim:{name}")))
            }
            _ if word.is_empty() && on.contains(',') => bail!("--on has an empty item in its list"),
            Some((kind, _)) if !word.contains(':') => targets.push(format!("{kind}:{word}")),
            _ => targets.push(word.to_owned()),
        }
    }
    Ok(targets)
}

fn on_model(on: &str, args: &Args, tuning: &Tuning) -> Result<Launch> {
    let mut target = args.variation.apply_rules(on.parse()?)?;
    if let Some(limit) = muslin_exec::chosen_locked_limit() {
        // A model that pins nothing has no such parameter.
        target = (target.clone().set("memlock", &limit.to_string())).unwrap_or(target);
    }
    let target = tuning.apply(target)?;
    let target = args.diagnostics.apply(target)?;
    let Some(model) = target.model() else {
        bail!(
            "exec needs a model, a device or a provider: write sim:MODEL, nic:DEVICE or ofi:PROVIDER"
        );
    };
    let mut launch = Launch::new(model.clone(), &args.command);
    launch.provider = args.provider.clone().unwrap_or(launch.provider);
    launch.nics = args.nics.unwrap_or(1);
    Ok(launch)
}

/// The launcher loads no libfabric itself, since the programs may bring their own.
fn on_real_provider(name: &str, args: &Args) -> Result<Launch> {
    let for_models = [
        ("--as", args.provider.is_some()),
        ("--ranks-per-host", args.ranks_per_host != 1),
        ("--nics", args.nics.is_some()),
        ("--with", !args.variation.with.is_empty()),
        ("--without", !args.variation.without.is_empty()),
        ("--limit", !args.variation.tuning.limits.is_empty()),
        ("--headroom", args.diagnostics.headroom),
        ("--trace", args.diagnostics.wants_trace()),
        ("--fail-on-findings", args.diagnostics.fail_on_findings),
    ];
    if let Some((flag, _)) = for_models.iter().find(|(_, is_given)| *is_given) {
        bail!("{flag} needs a sim: target");
    }
    let provider = full_provider_name(name);
    if let Some(refusal) = Launch::refusal_of(&provider) {
        bail!("{refusal}");
    }
    Ok(Launch::real(&provider, &args.command))
}

/// A job on a simulated adapter.
pub fn device_launch(
    device: Device,
    fails_on_findings: bool,
    command: &[OsString],
) -> Result<Launch> {
    let mut launch = Launch::on_device(device, command);
    if fails_on_findings {
        launch.model = launch.model.with(FAIL_ON_FINDINGS)?;
    }
    Ok(launch)
}

fn on_device(on: &str, args: &Args) -> Result<Launch> {
    if args.provider.is_some() {
        bail!("--as needs a sim: target; on an adapter the provider is the real one");
    }
    if args.diagnostics.headroom || !args.variation.tuning.limits.is_empty() {
        bail!("--limit and --headroom need a sim: target; an adapter's limits are in its file");
    }
    let device = args
        .variation
        .with
        .iter()
        .try_fold(Device::load(on)?, |it, rule| it.with(rule))?;
    let mut device = args
        .variation
        .without
        .iter()
        .try_fold(device, |it, rule| it.without(rule))?;
    device.count = args.nics.unwrap_or(device.count);
    if let Err(why) = muslin_models::nics::check_count(device.count) {
        bail!("{why}");
    }
    device_launch(device, args.diagnostics.fail_on_findings, &args.command)
}

fn launch_on(on: &str, args: &Args, tuning: &Tuning) -> Result<Launch> {
    let mut launch = match on.strip_prefix("ofi:").filter(|name| !name.is_empty()) {
        Some(name) => on_real_provider(name, args)?,
        None if on.starts_with("nic:") => on_device(on, args)?,
        None => on_model(on, args, tuning)?,
    };
    launch.variables = tuning.environment(on.starts_with("sim:"))?;
    launch.seed = args.variation.seed;
    launch.allow(&args.seeds.faults, !args.seeds.plain_timing);
    launch.copies = args.copies;
    launch.ranks_per_host = args.ranks_per_host;
    args.limits.apply(&mut launch);
    Ok(launch)
}

pub fn run(args: Args) -> Result<Status> {
    if args.gdb.is_wanted() && args.seeds.explores() {
        bail!("--gdb takes one run: give it --seed, or give it to `muslin replay`");
    }
    let targets = targets_in(&args.on)?;
    let tunings = args.variation.tuning.share_out(&targets)?;
    let launches = (targets.iter().zip(&tunings)).map(|(on, tuning)| launch_on(on, &args, tuning));
    let mut launches = launches.collect::<Result<Vec<_>>>()?;
    let outputs = [&args.report, &args.junit, &args.seeds.save].map(Option::as_deref);
    let outputs = outputs.into_iter().chain([args.diagnostics.trace_path()]);
    let inputs = Vec::from_iter(targets.iter().map(|on| file_of(on)));
    files::check_outputs(outputs.flatten(), &inputs)?;
    if args.verify || args.seeds.explores() || launches.len() > 1 {
        let input = keep_input();
        for launch in &mut launches {
            launch.input = Some(input.clone());
        }
    }
    match <[Launch; 1]>::try_from(launches) {
        Ok([launch]) => run_on_one(launch, &args),
        Err(launches) => run_on_each(launches, &args),
    }
}

fn run_on_one(mut launch: Launch, args: &Args) -> Result<Status> {
    let schedule = launch.schedule();
    let result = (args.gdb.apply(&mut launch, &schedule)).and_then(|()| run_job(&mut launch, args));
    let result = unless_interrupted(result, |report, journal| {
        args.diagnostics.write(journal.trace, report);
        write_result(report.clone().into(), args).map(drop)
    })?;
    launch.seed = result.report.seed;
    let status = write_result(result, args)?;
    if args.seeds.explores() && args.diagnostics.wants_trace() {
        // The search has written its report, which this run must not replace.
        let write = |report: &Report, journal: Journal| {
            args.diagnostics.write(journal.trace, report);
            Ok(())
        };
        drop(unless_interrupted(run_traced(&launch, args), write)?);
    }
    Ok(status)
}

/// The targets take turns, since the job may write files.
fn run_on_each(launches: Vec<Launch>, args: &Args) -> Result<Status> {
    let for_one = [
        ("--trace", args.diagnostics.wants_trace()),
        ("--save", args.seeds.save.is_some()),
        ("--gdb", args.gdb.is_wanted()),
    ];
    if let Some((flag, _)) = for_one.iter().find(|(_, is_given)| *is_given) {
        bail!("{flag} takes one target, and --on names {}", launches.len());
    }
    let mut table = Table {
        command: command_line(&args.command),
        runs: Vec::new(),
    };
    let write = |table: &Table| {
        note(table);
        write_files(table, table, args)
    };
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} targets, now {msg}")?;
    let bar = ProgressBar::new(launches.len() as u64).with_style(style);
    for mut launch in launches {
        let output = tempfile::NamedTempFile::new()?;
        launch.is_muted = true;
        launch.output = (!args.seeds.explores()).then(|| output.path().to_owned());
        bar.set_message(launch.target());
        let result = run_job(&mut launch, args);
        let printed = launch.output.as_deref().map(end_of_output).transpose()?;
        drop(output);
        let result = unless_interrupted(result, |report, _| {
            bar.finish_and_clear();
            (table.runs).push(Verdict::new(report.clone().into(), printed.clone()));
            write(&table)
        })?;
        table.runs.push(Verdict::new(result, printed));
        bar.inc(1);
    }
    bar.finish_and_clear();
    write(&table)?;
    Ok(table.status())
}

fn run_job(launch: &mut Launch, args: &Args) -> Result<SearchResult> {
    if args.seeds.explores() {
        launch.is_muted = true;
        let (schedule, setting) = (launch.schedule(), setting(launch, &args.command));
        return args.seeds.explore(schedule, setting, || launch.clone());
    }
    let report = if args.diagnostics.wants_trace() {
        run_traced(launch, args)?
    } else if args.verify {
        launch.verify()?
    } else {
        launch.run()?
    };
    Ok(report.into())
}

/// Standard input, for a job that runs more than once.
pub fn keep_input() -> Input {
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

fn write_result(result: SearchResult, args: &Args) -> Result<Status> {
    note(&result);
    let table = Table {
        command: command_line(&args.command),
        runs: vec![Verdict::new(result, None)],
    };
    write_files(&table.runs[0].result, &table, args)?;
    Ok(table.status())
}

fn write_files(report: &impl serde::Serialize, table: &Table, args: &Args) -> Result<()> {
    if let Some(path) = &args.report {
        save(path, &(serde_json::to_string_pretty(report)? + "\n"));
    }
    if let Some(path) = &args.junit {
        save(path, &table.to_junit()?);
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

fn command_line(command: &[OsString]) -> String {
    let quoted = |word: &OsString| shell_word(&word.to_string_lossy()).into_owned();
    Vec::from_iter(command.iter().map(quoted)).join(" ")
}

/// What a replay keeps of the job.
fn setting(launch: &Launch, command: &[OsString]) -> Setting {
    let (provider, command) = (launch.provider.clone(), command_line(command));
    Setting {
        program: if launch.device.is_some() {
            let fails_on_findings = launch
                .model
                .rules()
                .iter()
                .any(|it| it.name == FAIL_ON_FINDINGS);
            Program::ExecDevice {
                command,
                fails_on_findings,
            }
        } else if launch.is_real {
            Program::ExecReal { provider, command }
        } else {
            Program::Exec {
                provider,
                command,
                numbers_by_arrival: false,
            }
        },
        model: launch.model.clone(),
        device: launch.device.clone(),
        ranks: launch.copies,
        ranks_per_host: launch.ranks_per_host,
        nics: launch.nics,
        limits: launch.limits(),
        variables: launch.storable_variables(),
    }
}
