//! `muslin conform`

mod args;
mod parallel;
mod random;
mod side;

use std::slice;

pub use args::Args;
use indicatif::{ProgressBar, ProgressStyle};
use muslin_cases::{Case, Comparison, Group, Row};
use muslin_text::files;
use serde_json::json;
use side::Side;

use crate::args::file_of;
use crate::exit::{Result, Status, bail};
use crate::output::save;

pub fn run(args: Args) -> Result<Status> {
    if let Some((pace, scripts)) = args.script.split_first() {
        return random::run_rank(&args.left, pace, scripts);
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
