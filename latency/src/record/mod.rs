//! Records: measurements, with what is needed to repeat them.

mod export;
mod histogram;
mod measurement;
mod summary;
mod tally;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

pub(crate) use histogram::Histogram;
pub use measurement::{Measurement, Timed};
use muslin_text::files;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
pub(crate) use tally::Tally;

use crate::error::{Error, Result, refuse};

const FORMAT: &str = "muslin-record";
const VERSION: u64 = 1;
pub(crate) const MAX_RESULTS: usize = 4096;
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

/// How `muslin bench` ran, and on what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub provider: String,
    /// Empty for a model, and in records from before it was kept.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fabric: String,
    pub domain: String,
    pub api: String,
    pub endpoint: String,
    pub completion: String,
    pub checked: bool,
    pub seed: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<String>,
    /// The first round trip, whole, which may have had to connect.
    pub first_contact_ns: Option<u64>,
    pub ranks: Vec<Machine>,
}

/// Where one rank ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub host: String,
    pub cpu: Option<String>,
    pub os: Option<String>,
    pub library: Option<String>,
    pub core: Option<usize>,
    /// What one reading of the clock costs.
    pub timer_ns: Option<u64>,
    pub env: BTreeMap<String, String>,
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
    /// Why the run ended early, if it did.
    pub incomplete: Option<String>,
    pub(crate) setup: Option<Setup>,
    /// One for each operation and size.
    pub results: Vec<Measurement>,
}

impl Record {
    pub(crate) fn new(target: &str, basis: Basis, results: Vec<Measurement>) -> Self {
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            tool: format!("muslin {}", env!("CARGO_PKG_VERSION")),
            target: target.to_owned(),
            basis,
            incomplete: None,
            setup: None,
            results,
        }
    }

    /// Writes it whole, or leaves the file as it was. A name that ends in `.csv` gets a table, and
    /// `.hlog` gets HdrHistogram's log format; [`Self::from_file`] reads neither of those.
    pub fn save(&self, path: impl AsRef<Path>) -> Result {
        let path = path.as_ref();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let text = match extension.to_str() {
            Some("csv") => export::csv(self),
            Some("hlog") => export::hdr_log(self)?,
            _ => serde_json::to_string_pretty(self).map_err(Error::new)? + "\n",
        };
        files::write(path, &text).map_err(Error::new)
    }

    /// What `muslin bench --json` prints: all but the histograms, and the warnings.
    #[doc(hidden)]
    pub fn summary_json(&self) -> serde_json::Value {
        let mut brief = self.clone();
        for result in &mut brief.results {
            result.histogram = None;
        }
        serde_json::json!({
            "target": brief.target,
            "basis": brief.basis,
            "incomplete": brief.incomplete,
            "setup": brief.setup,
            "results": brief.results,
            "warnings": self.warnings(),
        })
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
        for (index, result) in self.results.iter().enumerate() {
            check_count(result.op.len(), MAX_NAME, "bytes in an operation's name")?;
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
