//! `muslin conform`

mod parallel;
mod random;
mod side;

use std::ops::Range;
use std::path::PathBuf;
use std::slice;

use indicatif::{ProgressBar, ProgressStyle};
use muslin_cases::{Case, Comparison, Group, Row};
use muslin_text::files;
use serde_json::json;

use self::side::Side;
use crate::args::file_of;
use crate::exit::{Result, Status, bail};
use crate::output::{Format, save};
use crate::runner::Conditions;

#[derive(clap::Args)]
pub struct Args {
    /// A target, or recorded:NAME or recorded:PATH for a provider's stored answers
    #[arg(value_name = "TARGET")]
    left: String,
    /// The one to compare it with
    #[arg(value_name = "TARGET")]
    right: String,
    /// Run only these cases, or these groups: bugs, catalogue, probe, rdm, connected, datagram
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave these cases or groups out
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    except: Vec<String>,
    /// Compare the programs that these seeds generate, in place of the cases
    #[arg(long, value_name = "FROM..TO", value_parser = crate::values::seeds)]
    #[arg(conflicts_with_all = ["only", "except"])]
    random: Option<Range<u64>>,
    /// How many of the generated programs that differ to shrink and print
    #[arg(long, value_name = "N", default_value_t = 1, requires = "random")]
    shrink: usize,
    /// In a rank's process: the pace, and then each script to play
    #[arg(long, hide = true)]
    execute: Vec<String>,
    /// How many to run at once; they mostly sleep [default: 4 cases, or 12 generated programs]
    #[arg(long, short, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
    jobs: Option<u8>,
    /// Store the second target's answers, for recorded:PATH
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status> {
    if let Some((pace, scripts)) = args.execute.split_first() {
        return random::play_rank(&args.left, pace, scripts);
    }
    if let Some(seeds) = args.random.clone() {
        return random::run(&args, seeds);
    }
    let mut cases = muslin_cases::select(&args.only, &args.except)?;
    for name in &args.only {
        if muslin_cases::select(slice::from_ref(name), &[])?.is_empty() {
            bail!(
                "`{name}` needs faults or a search, so it says nothing of a provider; use `muslin repro`"
            );
        }
    }
    let left = Side::new(&args.left, &args.conditions)?;
    let right = Side::new(&args.right, &args.conditions)?;
    let inputs = [file_of(&args.left), file_of(&args.right)];
    files::check_outputs(args.record.as_deref(), &inputs)?;
    let mut left_out = Vec::new();
    for side in [&left, &right] {
        left_out.extend(leave_out_unanswerable(side, &mut cases)?);
    }
    if cases.is_empty() {
        left_out.insert(0, "there is no case to compare".into());
        bail!("{}", left_out.join("\n  left out "));
    }

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?;
    let bar = ProgressBar::new(2 * cases.len() as u64).with_style(style);
    for side in [&left, &right] {
        side.run_all(&cases, args.jobs.unwrap_or(4).into(), &bar)?;
    }
    bar.finish_and_clear();

    let row = |case: &'static Case| Some(Row::new(case, left.answer(case)?, right.answer(case)?));
    let comparison = Comparison {
        rows: cases.into_iter().filter_map(row).collect(),
        sides: [left.name.clone(), right.name.clone()],
        left_out,
    };
    if let Some(path) = &args.record {
        save(path, &right.recording().to_string());
    }
    args.format.print(&to_json(&comparison), &comparison)?;
    Ok(Status::from_check(
        comparison.rows.iter().all(|row| row.same),
    ))
}

/// Drops the cases that a side cannot answer, and says why.
fn leave_out_unanswerable(side: &Side, cases: &mut Vec<&'static Case>) -> Result<Vec<String>> {
    let mut reasons = Vec::new();
    for group in Group::ALL {
        if cases.iter().any(|case| case.group == group) && !side.offers(group)? {
            cases.retain(|case| case.group != group);
            reasons.push(format!(
                "{group}: {} has no {}",
                side.name,
                group.endpoint()
            ));
        }
    }
    let before = cases.len();
    cases.retain(|case| side.can_answer(case));
    if cases.len() < before {
        let count = muslin_text::counted(before - cases.len(), "case", "cases");
        reasons.push(format!("{count} that {} does not hold", side.name));
    }
    Ok(reasons)
}

fn to_json(comparison: &Comparison) -> serde_json::Value {
    let all = comparison.score(|_| true);
    json!({
        "targets": comparison.sides,
        "compared": all.compared,
        "matched": all.matched,
        "probe": comparison.score(|group| group == Group::Probe),
        "others": comparison.score(|group| group != Group::Probe),
        "skipped": comparison.skips().map(|row| row.name).collect::<Vec<_>>(),
        "died": comparison.deaths().map(|row| row.name).collect::<Vec<_>>(),
        "left_out": comparison.left_out,
        "cases": comparison.rows,
    })
}
