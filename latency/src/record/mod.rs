//! Records: measurements, with what is needed to repeat them.

mod histogram;
mod measurement;
mod pair;
mod pooled;
mod setup;
mod tally;

use std::fmt;

pub(crate) use histogram::Histogram;
pub(crate) use measurement::Run;
pub use measurement::{Measurement, Timed};
pub(crate) use pair::{MAX_PAIRS, Pair};
pub(crate) use pooled::Pooled;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
pub(crate) use setup::{Machine, Setup};
pub(crate) use tally::Tally;

use crate::error::{Error, Result, refuse};

const FORMAT: &str = "muslin-record";
const VERSION: u64 = 2;
pub(crate) const MAX_RESULTS: usize = 4096;
const MAX_RUNS: usize = 100;
const MAX_RANKS: usize = 4096;
/// In bytes. Tables repeat a name on every row.
const MAX_NAME: usize = 4096;

/// Where a record's times come from. One record never mixes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Basis {
    /// A real clock.
    Measured,
    /// The simulator's clock.
    Simulated,
    /// Another tool's output.
    Imported,
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Measured => "measured",
            Self::Simulated => "simulated",
            Self::Imported => "imported",
        })
    }
}

/// Latencies, with their full histograms and their origin. `Display` gives a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    format: String,
    version: u64,
    tool: String,
    /// What it ran on, such as `ofi:shm` or `sim:gni-1.11`.
    pub target: String,
    /// Whether its times are measured or simulated.
    pub basis: Basis,
    /// When a real run began, in UTC, such as `2026-03-01T09:30:00Z`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
    /// The user's own words on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Why the run ended early, if it did.
    pub incomplete: Option<String>,
    pub(crate) setup: Option<Setup>,
    /// One for each operation and size.
    pub results: Vec<Measurement>,
    /// If pairs were measured, each one's share of `results`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) pairs: Vec<Pair>,
}

impl Record {
    pub(crate) fn new(target: &str, basis: Basis, results: Vec<Measurement>) -> Self {
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            tool: format!("muslin {}", env!("CARGO_PKG_VERSION")),
            target: target.to_owned(),
            basis,
            date: None,
            label: None,
            incomplete: None,
            setup: None,
            results,
            pairs: Vec::new(),
        }
    }

    pub(crate) fn hosts(&self) -> Vec<&str> {
        let ranks = self.setup.iter().flat_map(|it| &it.ranks);
        ranks.map(|it| it.host.as_str()).collect()
    }

    /// How many ranks in a row shared the first one's host, if that is known.
    #[doc(hidden)]
    pub fn ranks_per_host(&self) -> Option<usize> {
        let ranks = &self.setup.as_ref()?.ranks;
        Some(ranks.chunk_by(|a, b| a.host == b.host).next()?.len())
    }

    /// Whether all ranks ran on one host, if that is known.
    pub(crate) fn is_on_one_host(&self) -> Option<bool> {
        Some(self.ranks_per_host()? == self.setup.as_ref()?.ranks.len())
    }

    pub(crate) fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: Option<String>,
            version: Option<u64>,
        }
        /// A short histogram may unpack into a large one, so they are counted first.
        #[derive(Deserialize)]
        struct Lists {
            results: Vec<IgnoredAny>,
            setup: Option<Ranks>,
        }
        #[derive(Deserialize)]
        struct Ranks {
            ranks: Vec<IgnoredAny>,
        }
        let broken = |error| Error::new(format_args!("the record is broken: {error}"));
        let header: Header = serde_json::from_str(text).map_err(broken)?;
        match (header.format.as_deref(), header.version) {
            (Some(FORMAT), Some(1..=VERSION)) => {}
            (Some(FORMAT), Some(version @ 1..)) => refuse!(
                "the record has version {version}, and this Muslin reads up to {VERSION}; upgrade it"
            ),
            _ => refuse!("this JSON is not a record; `muslin bench --out FILE` writes one"),
        }
        let lists: Lists = serde_json::from_str(text).map_err(broken)?;
        check_count(lists.results.len(), MAX_RESULTS, "results")?;
        let ranks = lists.setup.map_or(0, |setup| setup.ranks.len());
        check_count(ranks, MAX_RANKS, "ranks")?;
        serde_json::from_str(text).map_err(broken)
    }

    pub(crate) fn check(&self) -> Result {
        check_count(self.results.len(), MAX_RESULTS, "results")?;
        check_count(self.target.len(), MAX_NAME, "bytes in its target")?;
        let words = self.date.iter().chain(&self.label).map(String::as_str);
        for text in words.chain(self.hosts()) {
            check_count(
                text.len(),
                MAX_NAME,
                "bytes in its date, its label or a host's name",
            )?;
        }
        check_count(self.pairs.len(), MAX_PAIRS, "results of pairs")?;
        let ranks = self.hosts().len();
        let is_broken =
            |it: &Pair| it.ranks[0] == it.ranks[1] || it.ranks.iter().any(|it| *it >= ranks);
        if let Some(index) = self.pairs.iter().position(is_broken) {
            refuse!(
                "pair {} is broken: it needs two of the {ranks} ranks of `setup`",
                index + 1
            );
        }
        for (index, result) in self.results.iter().enumerate() {
            check_count(result.op.len(), MAX_NAME, "bytes in an operation's name")?;
            check_count(result.runs.len(), MAX_RUNS, "runs of one result")?;
            let samples = result.histogram.as_ref().map(|samples| samples.0.len());
            let flaw = if result.window == 0 || result.senders == 0 || result.rate == Some(0) {
                "its window, senders and rate must be above 0"
            } else if samples.is_some_and(|count| count != result.count) {
                "its count is not that of its histogram"
            } else if result.mean_ns.is_some_and(|ns| !(0.0..1e18).contains(&ns)) {
                "its mean is not a time"
            } else {
                continue;
            };
            refuse!("result {} is broken: {flaw}", index + 1);
        }
        Ok(())
    }
}

fn check_count(count: usize, limit: usize, what: &str) -> Result {
    if count > limit {
        refuse!("it has more than the limit of {limit} {what}");
    }
    Ok(())
}
