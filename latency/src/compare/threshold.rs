//! Limits on how much slower B may be.

use std::str::FromStr;

use super::verdict::Verdict;
use super::{Comparison, Row, Statistic};
use crate::error::{Error, Result, refuse};
use crate::units::{one_line, size_text};

/// The highest ratio of B over A that passes: `1.1`, `p99=1.5` or `10%`, which is 1.1. For
/// `bandwidth` it is the lowest, and `10%` is 0.9.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    /// By default the median, or the mean where there is none.
    statistic: Option<Statistic>,
    limit: f64,
}

impl Threshold {
    /// What verdicts go by if no threshold is given.
    pub(super) const USUAL: Self = Self {
        statistic: None,
        limit: 1.1,
    };

    pub(super) fn statistic(self, row: &Row) -> Statistic {
        self.statistic.unwrap_or(row.typical())
    }

    /// None if a side lacks the figure.
    pub(super) fn judge(self, row: &Row) -> Option<Verdict> {
        let statistic = self.statistic(row);
        let ratio = row.unbounded_ratio(statistic)?;
        let [low, high] = row.interval(statistic).unwrap_or([ratio; 2]);
        Some(match statistic {
            Statistic::Bandwidth => Verdict::of([high.recip(), low.recip()], self.limit.recip()),
            _ => Verdict::of([low, high], self.limit),
        })
    }

    /// Such as `p99 at 1.5`.
    pub(super) fn describe(self, typical: Statistic) -> String {
        let name = match self.statistic.unwrap_or(typical) {
            Statistic::P50 => "the median",
            Statistic::Mean => "the mean",
            other => other.name(),
        };
        format!("{name} at {}", self.limit)
    }

    fn breach(self, row: &Row) -> Result<Option<String>> {
        let place = format!("{} at {}", one_line(&row.series()), size_text(row.a.size));
        let (statistic, limit) = (self.statistic(row), self.limit);
        // A recorder also has results for calls of which none completed.
        if row.a.typical_ns().is_none() {
            return Ok(None);
        } else if row.b.typical_ns().is_none() {
            return Ok(Some(format!("{place}: B has no samples")));
        }
        let name = statistic.name();
        let Some(ratio) = row.unbounded_ratio(statistic) else {
            let usual = row.typical().name();
            refuse!(
                "{place} has no ratio of {name} to hold to a threshold: one side lacks it; try {usual}=RATIO"
            );
        };
        let range = row.interval(statistic);
        let range = range.map_or(String::new(), |[low, high]| {
            format!(" ({low:.3} to {high:.3})")
        });
        let side = if statistic == Statistic::Bandwidth {
            "under"
        } else {
            "over"
        };
        Ok((self.judge(row) == Some(Verdict::Slower)).then(|| {
            format!(
                "{place}: B's {name} is {ratio:.3} times A's{range}, {side} the limit of {limit:.3}"
            )
        }))
    }
}

impl FromStr for Threshold {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, limit) = match text.split_once('=') {
            Some((name, limit)) => (Some(name.trim()), limit.trim()),
            None => (None, text.trim()),
        };
        let find = |name: &str| {
            let bare = |name: &str| name.replace('.', "").to_ascii_lowercase();
            match Statistic::ALL
                .into_iter()
                .find(|one| bare(one.name()) == bare(name))
            {
                Some(statistic) => Ok(statistic),
                None => {
                    let names = Statistic::ALL.map(Statistic::name).join(", ");
                    refuse!("unknown figure `{name}` (there are {names})")
                }
            }
        };
        let statistic = name.map(find).transpose()?;
        let worse = if statistic == Some(Statistic::Bandwidth) {
            -1.0
        } else {
            1.0
        };
        let limit = match limit.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .map(|percent: f64| (100.0 + worse * percent) / 100.0),
            None => limit.parse(),
        };
        match limit {
            Ok(limit) if limit > 0.0 && limit.is_finite() => Ok(Self { statistic, limit }),
            _ => refuse!("write a threshold like 1.1, 10%, p99=1.5 or bandwidth=10%"),
        }
    }
}

impl Comparison<'_> {
    /// Judges by these thresholds, if there are any. B must then also have all that A has.
    pub fn held_to(mut self, thresholds: &[Threshold]) -> Result<Self> {
        if thresholds.is_empty() {
            return Ok(self);
        }
        self.thresholds = thresholds.to_vec();
        for row in &self.rows {
            for threshold in thresholds {
                self.breaches.extend(threshold.breach(row)?);
            }
        }
        self.breaches.dedup();
        let [(_, a), (_, b)] = self.sides;
        if self.rows.len() < a.results.len() {
            let missing = a.results.len() - self.rows.len();
            (self.breaches).push(format!("B lacks {missing} of A's results"));
        }
        if b.incomplete.is_some() {
            self.breaches.push("B's run ended early".to_owned());
        }
        Ok(self)
    }

    /// A line for each way in which B fails its thresholds.
    pub fn breaches(&self) -> &[String] {
        &self.breaches
    }
}
