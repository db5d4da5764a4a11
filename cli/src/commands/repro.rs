//! `muslin repro`

use std::num::NonZeroUsize;

use clap::ArgGroup;
use muslin::{Report, Sim, Target};
use muslin_cases::{Case, Group};
use muslin_sim::replay::Program;
use muslin_text::files;
use serde_json::json;

use crate::args::{Variation, file_of, note_unused};
use crate::diagnostics::Diagnostics;
use crate::exit::{Result, Status, bail};
use crate::output::{Format, columns};
use crate::runner::{Conditions, Run, program};
use crate::seeds::Seeds;

/// Without a case there is only a list, on which these would have no effect.
fn flags_of_a_run() -> ArgGroup {
    let flags = "on fixed ranks_per_host seed with without settings limits headroom faults plain_timing seeds save trace \
        fail_on_findings fabric domain bind hang_after";
    let group = ArgGroup::new("run").args(flags.split(' '));
    group.multiple(true).requires("case")
}

#[derive(clap::Args)]
#[command(group = flags_of_a_run())]
pub struct Args {
    /// The case to run; without one, list them all
    case: Option<String>,
    /// Where to run: sim:MODEL, sim:PATH.toml or ofi:PROVIDER [default: the case's own model]
    #[arg(long, value_name = "TARGET")]
    on: Option<String>,
    /// Run the form of the program that avoids the bug
    #[arg(long)]
    fixed: bool,
    /// How many ranks share a simulated host [default: as the case needs]
    #[arg(long, value_name = "N")]
    ranks_per_host: Option<NonZeroUsize>,
    #[command(flatten)]
    variation: Variation,
    #[command(flatten)]
    seeds: Seeds,
    #[command(flatten)]
    diagnostics: Diagnostics,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status> {
    let Some(name) = &args.case else {
        return list(args.format);
    };
    let case = muslin_cases::find(name)?;
    let run = Run {
        case,
        fixed: args.fixed,
        on: args.on.as_deref(),
        conditions: &args.conditions,
        variation: &args.variation,
    };
    let mut target = args.diagnostics.apply(run.target()?)?;
    check_flags(&args, &target)?;
    if let Some(ranks) = args.ranks_per_host {
        target = target.ranks_per_host(ranks.get());
    }
    let form = if args.fixed { " --fixed" } else { "" };
    // The model's evidence does not cover a rule that the case adds, so show it.
    let is_on = |rule: &&str| !args.variation.without.iter().any(|off| off == rule);
    let form = match run.added_rule().filter(is_on) {
        Some(rule) => format!("{form} --with {rule}"),
        None => form.to_owned(),
    };
    let own_settings = case.settings.iter().filter(|_| args.on.is_none());
    let own_settings = own_settings.filter(|own| {
        args.variation
            .tuning
            .settings
            .iter()
            .all(|it| it.0 != own.0)
    });
    let form = own_settings.fold(form, |form, (name, value)| {
        format!("{form} --set {name}={value}")
    });
    if let Some(sim) = with_faults(&target, case, &args.seeds)? {
        if args.seeds.explores() {
            let (name, fixed) = (case.name.clone(), args.fixed);
            let (setting, program) = (
                sim.setting(Program::Case { name, fixed }),
                program(case, fixed)?,
            );
            let subject = || sim.subject(|job| program.run(job));
            let mut found = args.seeds.explore(sim.schedule(), setting, subject)?;
            found.report = case.tidy(found.report);
            args.format
                .print(&found, format_args!("{}{form}: {found}", case.name))?;
            write_trace(&args, case, &sim.seed(found.report.seed))?;
            return Ok(if args.seeds.is_single() {
                status(&args, &found.report)
            } else {
                found.status()
            });
        }
        write_trace(&args, case, &sim)?;
        target = sim.into();
    }
    let report = run.on(&target)?;
    let text = format!("{}{form}: {report}", case.name);
    args.format.print(&report, text)?;
    Ok(status(&args, &report))
}

fn check_flags(args: &Args, target: &Target) -> Result<()> {
    let Conditions { device, hang_after } = &args.conditions;
    let for_real = [
        ("--fabric", device.fabric.is_some()),
        ("--domain", device.domain.is_some()),
        ("--bind", device.bind.is_some()),
        ("--hang-after", hang_after.is_some()),
    ];
    let for_model = [
        ("--ranks-per-host", args.ranks_per_host.is_some()),
        ("--plain-timing", args.seeds.plain_timing),
    ];
    note_unused(target, &for_real, &for_model);
    let outputs = [args.seeds.save.as_deref(), args.diagnostics.trace_path()];
    let model = args.on.as_deref().map(file_of);
    Ok(files::check_outputs(
        outputs.into_iter().flatten(),
        model.as_slice(),
    )?)
}

/// A failing run of one seed exits with 0: showing the bug is the case's purpose.
fn status(args: &Args, report: &Report) -> Status {
    Status::from_check(report.is_ok() || !args.diagnostics.fail_on_findings)
}

fn write_trace(args: &Args, case: &'static Case, sim: &Sim) -> Result<()> {
    if !args.diagnostics.wants_trace() {
        return Ok(());
    }
    let program = program(case, args.fixed)?;
    let trace = sim.trace(|job| program.run(job));
    let report = case.tidy(trace.report().clone());
    args.diagnostics.write(Some(trace), &report);
    Ok(())
}

/// The simulator, if the target is one, with the case's faults and the user's.
fn with_faults(target: &Target, case: &Case, seeds: &Seeds) -> Result<Option<Sim>> {
    let Some(mut sim) = target.sim().cloned() else {
        if seeds.needs_simulator() {
            bail!(
                "--fault, --seeds and --save need a sim: target; a real provider does not repeat"
            );
        }
        return Ok(None);
    };
    for fault in case.faults {
        sim = sim.fault(fault.parse()?);
    }
    sim = seeds.faults.iter().cloned().fold(sim, Sim::fault);
    sim.check_faults()?;
    Ok(Some(if seeds.plain_timing {
        sim.plain_timing()
    } else {
        sim
    }))
}

fn list(format: Format) -> Result<Status> {
    let cases = muslin_cases::all();
    let describe = |case: &Case| {
        json!({
            "name": case.name,
            "summary": case.summary,
            "target": case.target,
            "group": case.group,
            "fixed": case.fixed.is_some(),
        })
    };
    let section = |group: Group| {
        let row = |case: &Case| {
            let target = if !group.only_observes() {
                case.target
            } else {
                ""
            };
            [
                format!("  {}", case.name),
                case.summary.clone(),
                target.to_owned(),
            ]
        };
        let rows: Vec<_> = cases
            .iter()
            .filter(|case| case.group == group)
            .map(row)
            .collect();
        format!("{group}\n{}", columns(&rows))
    };
    // The bugs come last, where a terminal leaves them in view.
    let mut sections: Vec<_> = Group::ALL.into_iter().rev().map(section).collect();
    let row = |case: &Case| [format!("  {}", case.name), case.summary.clone()];
    let planted: Vec<_> = muslin_cases::planted().iter().map(row).collect();
    sections.insert(
        0,
        format!("planted (find them with --seeds)\n{}", columns(&planted)),
    );
    let described: Vec<_> = cases.iter().map(describe).collect();
    format.print(&json!({ "cases": described }), sections.join("\n\n"))?;
    Ok(Status::Done)
}
