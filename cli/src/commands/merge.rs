//! `muslin merge`: the reports of a search's shards, as one.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use muslin::SearchSummary;
use muslin_text::{counted, input};
use serde::Serialize;

use crate::exit::{Context, Result, Status, bail};
use crate::output::{Format, note};
use crate::seeds::{Scope, SearchResult};

const LARGEST_REPORT_MIB: usize = 64;
/// How many missing shards are named.
const MOST_NAMED: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Each shard's report: the output of `repro --json`, or the file of `exec --report`
    #[arg(required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

struct Shard<'a> {
    path: &'a Path,
    scope: Scope,
    summary: SearchSummary,
    result: SearchResult,
}

#[derive(Serialize)]
struct Merged {
    #[serde(flatten)]
    result: SearchResult,
    /// The first few, counted from 0.
    missing_shards: Vec<u64>,
}

pub fn run(args: Args) -> Result<Status> {
    let mut shards = BTreeMap::<u64, Shard>::new();
    for path in &args.files {
        let shard = read(path).with_context(|| format!("cannot read {}", path.display()))?;
        if let Some(other) = shards.values().next() {
            check_same_search(other, &shard)?;
        }
        let number = shard.scope.shard;
        if let Some(earlier) = shards.insert(number, shard) {
            let [a, b] = [earlier.path, path].map(Path::display);
            bail!("{a} and {b} are both shard {number}");
        }
    }
    let mut summary = SearchSummary::default();
    shards.values().for_each(|it| summary.add(&it.summary));
    let present = Vec::from_iter(shards.keys().copied());
    // A search shows its first failure, or else its first blame, or else its first seed.
    let rank = |it: &Shard| {
        let passes = [it.summary.first_failing_seed, it.summary.first_blamed_seed];
        (passes.map(|seed| seed.is_none()), it.result.report.seed)
    };
    let shown = shards
        .into_values()
        .min_by_key(rank)
        .context("no report was given")?;
    let (missing_shards, mut result) = (missing(&shown.scope, &present), shown.result);
    let [first, end] = shown.scope.seeds;
    let unsearched = end.saturating_sub(first).saturating_sub(summary.runs);
    (result.summary, result.search) = (Some(summary), None);
    let merged = Merged {
        result,
        missing_shards,
    };
    args.format.print(&merged, &merged.result)?;
    if !merged.missing_shards.is_empty() {
        let numbers = Vec::from_iter(merged.missing_shards.iter().map(u64::to_string));
        note(format_args!(
            "failed: {} no report. Of the {} shards, counted from 0, these are missing: {}",
            counted(unsearched as usize, "seed has", "seeds have"),
            shown.scope.shards,
            numbers.join(", ")
        ));
    }
    Ok(Status::from_check(
        merged.result.has_passed() && merged.missing_shards.is_empty(),
    ))
}

fn read(path: &Path) -> Result<Shard<'_>> {
    let (text, _) =
        input::read(File::open(path)?, LARGEST_REPORT_MIB).map_err(anyhow::Error::msg)?;
    let text = input::normalize(&text);
    // Slurm puts a task's diagnostics into the same file as its output.
    let start = match text.starts_with('{') {
        true => Some(0),
        false => text.find("\n{"),
    };
    let start = start
        .context("it has no report in JSON; did that shard finish, with --json or --report?")?;
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<SearchResult>();
    let result = values.next().context("it is empty")?;
    let result = result.context("it is not the report of a search on one target")?;
    match (result.search.clone(), result.summary.clone()) {
        (Some(scope), Some(summary)) if scope.shard < scope.shards => Ok(Shard {
            path,
            scope,
            summary,
            result,
        }),
        _ => bail!("it is not the report of a search with --seeds"),
    }
}

fn check_same_search(a: &Shard, b: &Shard) -> Result<()> {
    let differences = [
        ("seeds", a.scope.seeds != b.scope.seeds),
        ("numbers of shards", a.scope.shards != b.scope.shards),
        ("targets", a.result.report.target != b.result.report.target),
        ("programs, faults or models", a.scope.of != b.scope.of),
    ];
    if let Some((what, _)) = differences.iter().find(|it| it.1) {
        let [a, b] = [a.path, b.path].map(Path::display);
        bail!("{a} and {b} are of different searches: their {what} differ");
    }
    Ok(())
}

/// The shards that have seeds and no report.
fn missing(scope: &Scope, present: &[u64]) -> Vec<u64> {
    let with_seeds = (scope.seeds[0]..scope.seeds[1])
        .take(scope.shards as usize)
        .map(|seed| seed % scope.shards);
    let absent = with_seeds.filter(|it| present.binary_search(it).is_err());
    absent.take(MOST_NAMED).collect()
}
