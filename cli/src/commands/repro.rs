//! `muslin repro`

use std::num::NonZeroUsize;

use muslin_cases::{Case, Group};
use serde_json::json;

use crate::args::Variation;
use crate::exit::{Result, Status};
use crate::output::{Format, columns};
use crate::runner::{Conditions, Run};

#[derive(clap::Args)]
pub struct Args {
    /// The case to run; without one, list them all
    case: Option<String>,
    /// Where to run: sim:MODEL, sim:PATH.toml or ofi:PROVIDER [default: the case's own model]
    #[arg(long, value_name = "TARGET", requires = "case")]
    on: Option<String>,
    /// Run the form of the program that avoids the bug
    #[arg(long, requires = "case")]
    fixed: bool,
    /// How many ranks share a simulated host [default: as the case needs]
    #[arg(long, value_name = "N")]
    ranks_per_host: Option<NonZeroUsize>,
    #[command(flatten)]
    variation: Variation,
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
        on: args.on.as_deref().unwrap_or(case.target),
        conditions: &args.conditions,
        variation: &args.variation,
    };
    let mut target = run.target()?;
    if let Some(ranks) = args.ranks_per_host {
        target = target.ranks_per_host(ranks.get());
    }
    let report = run.on(&target)?;
    let form = if args.fixed { " --fixed" } else { "" };
    let text = format_args!("{}{form}: {report}", case.name);
    args.format.print(&report, text)?;
    Ok(Status::Done)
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
            let target = if group == Group::Bugs {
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
    let sections: Vec<_> = Group::ALL.into_iter().rev().map(section).collect();
    let described: Vec<_> = cases.iter().map(describe).collect();
    format.print(&json!({ "cases": described }), sections.join("\n\n"))?;
    Ok(Status::Done)
}
