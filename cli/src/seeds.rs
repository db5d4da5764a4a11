//! `--fault`, `--seeds`, `--shard` and `--save`, which `repro` and `exec` share.

use std::fmt::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use muslin::{Fault, Replay, Report, SearchSummary};
use muslin_sim::faults::Schedule;
use muslin_sim::replay::Setting;
use muslin_sim::search::{Search, Subject};
use muslin_text::shell_word;
use serde::{Deserialize, Serialize};

use crate::exit::{Result, Status, bail};
use crate::output::{note, save};
use crate::values::{seeds, shard};

/// A run of `exec` starts processes, so shrinking gets fewer of them.
const MOST_EXEC_RUNS: usize = 400;
const EXEC_JOBS_PER_CORE: usize = 4;
/// After this long, a failing seed is printed at once, in case the search is interrupted.
const PRINT_SEED_AFTER: Duration = Duration::from_secs(1);

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Seeds {
    /// Allow a fault: KIND, or KIND:KEY=VALUE,… such as lost-message or death:rank=1,at=10us
    ///
    /// The kinds are lost-completion, late-completion, doubled-completion, failed-completion,
    /// dropped-source, failed-operation, lost-message, late-message, eagain, broken-connection,
    /// partition, link-down, pause and death. The keys are rank, peer, op, nth, at, after, before, chance,
    /// limit, for and code. Without nth, at or chance, each seed decides how often it strikes.
    #[arg(long = "fault", value_name = "SPEC")]
    pub faults: Vec<Fault>,
    /// Leave out the delays that every seed but 0 adds
    #[arg(long)]
    pub plain_timing: bool,
    /// Run every seed from A up to but not including B, and shrink the first failure
    #[arg(long, value_name = "A..B", value_parser = seeds, conflicts_with = "seed")]
    seeds: Option<Range<u64>>,
    /// Run only one Nth of the seeds; count I from 0 or from 1. `slurm` takes both from a job array
    #[arg(long, value_name = "I/N", value_parser = shard, requires = "seeds")]
    shard: Option<(u64, u64)>,
    /// How many seeds run at a time [default: one for each core]
    #[arg(long, value_name = "N", requires = "seeds")]
    jobs: Option<NonZeroUsize>,
    /// Keep the first failure, shrunk, for `muslin replay`
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
}

/// What a search's report says of its scope, so that `muslin merge` can join it to the others.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// From the first seed up to but not including the second, over all shards.
    pub seeds: [u64; 2],
    /// From 0.
    pub shard: u64,
    pub shards: u64,
    /// The program and the faults.
    pub of: serde_json::Value,
}

/// The result of a search, or of shrinking one seed.
#[derive(Serialize, Deserialize)]
pub struct SearchResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<Scope>,
    #[serde(flatten)]
    pub summary: Option<SearchSummary>,
    /// The first failing seed as it runs by itself, or else the first that blames the program, or else the first.
    #[serde(flatten)]
    pub report: Report,
    causes: Option<Vec<String>>,
    /// The shrunk failure, in words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    details: String,
}

impl From<Report> for SearchResult {
    fn from(report: Report) -> Self {
        Self {
            search: None,
            summary: None,
            report,
            causes: None,
            details: String::new(),
        }
    }
}

impl SearchResult {
    /// Whether every seed passed.
    pub fn has_passed(&self) -> bool {
        (self.summary.as_ref()).map_or(self.report.is_ok(), |it| it.failures == 0)
    }

    /// How many seeds of a search fail, if any do.
    pub fn failing_seeds(&self) -> Option<String> {
        let it = self.summary.as_ref()?;
        let (failures, runs, seed) = (it.failures, it.runs, it.first_failing_seed?);
        Some(format!(
            "{failures} of {runs} seeds fail, first --seed {seed}"
        ))
    }

    pub fn status(&self) -> Status {
        Status::from_check(self.summary.as_ref().is_none_or(|it| it.failures == 0))
    }
}

impl fmt::Display for SearchResult {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let target = &self.report.target;
        match &self.summary {
            None => write!(f, "{}", self.report)?,
            Some(SearchSummary {
                runs,
                failures,
                first_failing_seed: Some(seed),
                ..
            }) => write!(
                f,
                "{failures} of {runs} seeds fail on {target}; the first is --seed {seed}"
            )?,
            Some(SearchSummary {
                runs,
                first_blamed_seed: Some(seed),
                ..
            }) => write!(
                f,
                "{runs} of {runs} seeds pass on {target}, but --seed {seed} has a mistake of the program's. \
                 --fail-on-findings counts that as a failure.\n\n{}",
                self.report
            )?,
            Some(SearchSummary { runs, .. }) => {
                write!(f, "{runs} of {runs} seeds pass on {target}")?
            }
        }
        f.write_str(&self.details)
    }
}

impl Seeds {
    /// Whether there is more to do than one run.
    pub fn explores(&self) -> bool {
        self.seeds.is_some() || self.save.is_some()
    }

    pub fn is_single(&self) -> bool {
        self.seeds.is_none()
    }

    /// Whether any flag was given that a real provider cannot honour.
    pub fn needs_simulator(&self) -> bool {
        self.explores() || !self.faults.is_empty()
    }

    /// Searches the seeds, if there are any, and shrinks and saves the first failure.
    pub fn explore<S>(
        &self,
        mut schedule: Schedule,
        setting: Setting,
        subject: impl Fn() -> S + Sync,
    ) -> Result<SearchResult>
    where
        S: Subject<Error: std::error::Error + Send + Sync + 'static>,
    {
        let is_exec = setting.program.command().is_some();
        let mut summary = None;
        if let Some(seeds) = &self.seeds {
            let mut search = Search::new(seeds.clone());
            (search.shard, search.threads) = (self.shard.unwrap_or((0, 1)), self.threads(is_exec));
            let Some(first) = search.first() else {
                bail!("this --shard has no seed of {seeds:?}; use more seeds or fewer shards");
            };
            let style = ProgressStyle::with_template("{bar:30} {pos}/{len} seeds, {msg} ({eta})")?;
            let bar = ProgressBar::new(search.count()).with_style(style);
            let mut has_printed = false;
            let searched = search.run(&schedule, &subject, |so_far| {
                if let Some(seed) = so_far.first_failing_seed
                    && !has_printed
                    && bar.elapsed() > PRINT_SEED_AFTER
                {
                    has_printed = true;
                    bar.suspend(|| note(format_args!("--seed {seed} fails; the search goes on")));
                }
                bar.set_message(format!("{} failing", so_far.failures));
                bar.set_position(so_far.runs);
            });
            bar.finish_and_clear();
            let found = summary.insert(searched?);
            schedule.seed = (found.first_failing_seed.or(found.first_blamed_seed)).unwrap_or(first);
        }
        let subject = subject();
        let (report, _) = subject.run(&schedule)?;
        let (shard, shards) = self.shard.unwrap_or((0, 1));
        let faults = Vec::from_iter(self.faults.iter().map(Fault::to_string));
        // The target's name is the same whatever `--with` and `--set` have changed.
        let model = || crc32fast::hash(setting.model.to_toml().as_bytes());
        let scope = |seeds: &Range<u64>| Scope {
            seeds: [seeds.start, seeds.end],
            shard,
            shards,
            of: serde_json::json!({ "program": setting.program, "faults": faults, "plain_timing": self.plain_timing, "model": model() }),
        };
        let mut found = SearchResult {
            search: self.seeds.as_ref().map(scope),
            summary,
            ..report.into()
        };
        if !found.has_passed() {
            let most_runs = is_exec.then_some(MOST_EXEC_RUNS);
            let shrunk = Replay::of(&subject, setting, &schedule, most_runs)?;
            self.describe_and_save(shrunk, &mut found)?;
        } else if self.save.is_some() {
            found.details += "\n\nNothing failed, so nothing was saved.";
        }
        Ok(found)
    }

    /// Each thread reserves memory, and those beyond the cores help only while processes wait.
    fn threads(&self, is_exec: bool) -> Option<NonZeroUsize> {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let most = cores * if is_exec { EXEC_JOBS_PER_CORE } else { 1 };
        NonZeroUsize::new(self.jobs?.get().min(most))
    }

    fn describe_and_save(
        &self,
        shrunk: Option<(Replay, Report)>,
        found: &mut SearchResult,
    ) -> Result<()> {
        let Some((replay, report)) = shrunk else {
            found.details += "\n\nThe failure did not repeat, so it was neither shrunk nor saved. \
                Look for process ids, real time or chance, or state that outlives a run.";
            return Ok(());
        };
        found.causes = Some(replay.causes().map(str::to_owned).collect());
        write!(found.details, "\n\n{replay}")?;
        if found.summary.is_some() {
            write!(found.details, "\n\nWith only those causes: {report}")?;
        }
        if let Some(path) = &self.save
            && save(path, &replay.to_toml())
        {
            let path = path.display().to_string();
            let folder = if path.starts_with('-') { "./" } else { "" };
            write!(
                found.details,
                "\n\nReplay it with: muslin replay {folder}{}",
                shell_word(&path)
            )?;
            if let Some(command) = replay.setting().program.command() {
                write!(found.details, " -- {command}")?;
            }
        }
        Ok(())
    }
}
