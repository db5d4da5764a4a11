//! Limits on how much slower B may be.

use std::str::FromStr;

use super::{Comparison, Statistic};
use crate::error::{Error, Result, refuse};
use crate::units::{one_line, size_text};

/// The highest ratio of B over A that passes: `1.1`, `p99=1.5` or `10%`, which is 1.1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    /// By default the median, or the mean where there is none.
    statistic: Option<Statistic>,
    limit: f64,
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
        let limit = match limit.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .map(|percent: f64| (100.0 + percent) / 100.0),
            None => limit.parse(),
        };
        match limit {
            Ok(limit) if limit > 0.0 && limit.is_finite() => Ok(Self { statistic, limit }),
            _ => refuse!("write a threshold like 1.1, 10% or p99=1.5"),
        }
    }
}

impl Comparison<'_> {
    /// A line for each way in which B fails. Under any threshold it must have all that A has.
    pub fn breaches(&self, thresholds: &[Threshold]) -> Result<Vec<String>> {
        let mut breaches = Vec::new();
        for row in &self.rows {
            let place = format!("{} at {}", one_line(&row.series()), size_text(row.a.size));
            for &Threshold { statistic, limit } in thresholds {
                // A recorder also has results for calls of which none completed.
                if row.a.typical_ns().is_none() {
                    break;
                }
                if row.b.typical_ns().is_none() {
                    breaches.push(format!("{place}: B has no samples"));
                    break;
                }
                let statistic = statistic.unwrap_or(row.typical());
                let name = statistic.name();
                let Some(ratio) = row.unbounded_ratio(statistic) else {
                    let usual = row.typical().name();
                    refuse!(
                        "{place} has no ratio of {name} to hold to a threshold: one side lacks it; try {usual}=RATIO"
                    );
                };
                if ratio > limit {
                    breaches.push(format!(
                        "{place}: B's {name} is {ratio:.3} times A's, over the limit of {limit:.3}"
                    ));
                }
            }
        }
        let [(_, a), (_, b)] = self.sides;
        if !thresholds.is_empty() && self.rows.len() < a.results.len() {
            let missing = a.results.len() - self.rows.len();
            breaches.push(format!("B lacks {missing} of A's results"));
        }
        if !thresholds.is_empty() && b.incomplete.is_some() {
            breaches.push("B's run ended early".to_owned());
        }
        Ok(breaches)
    }
}
