//! A record as text.

use std::fmt;

use muslin_text::counted;

use super::{Basis, Machine, Measurement, Record, Setup};
use crate::units::{one_line, size_text, table, time_text};

/// Stalls that take more than this share of the time distort the mean and the tail.
const STALLED_SHARE_LIMIT: f64 = 0.1;

impl Record {
    /// Reasons to distrust its figures.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(reason) = &self.incomplete {
            warnings.push(format!("the run ended early: {}", one_line(reason)));
        }
        let is_disturbed = |result: &&Measurement| {
            let is_stalled = result.rate.is_none() && result.stalled_share() > STALLED_SHARE_LIMIT;
            is_stalled || result.preemptions > result.count / 100 + 10
        };
        let disturbed: Vec<_> = self.results.iter().filter(is_disturbed).collect();
        if self.basis == Basis::Measured && self.setup.is_some() && !disturbed.is_empty() {
            let preemptions: f64 = disturbed.iter().map(|one| one.preemptions as f64).sum();
            let shares = disturbed.iter().map(|result| result.stalled_share());
            let stalls = match shares.fold(0.0, f64::max) * 100.0 {
                ..1.0 => String::new(),
                percent => format!("; stalls took up to {percent:.0}% of the time"),
            };
            warnings.push(format!(
                "ranks seem to have been descheduled in {} of {} ({preemptions} preemptions\
                 {stalls}), which inflates means and tails; give each rank an idle core with --pin",
                disturbed.len(),
                counted(self.results.len(), "result", "results"),
            ));
        }
        for result in &self.results {
            if let (Some(rate), Some(reached)) = (result.rate, result.messages_per_s) {
                let reached = reached / f64::from(result.window) / f64::from(result.senders);
                if reached < rate as f64 * 0.95 {
                    warnings.push(format!(
                        "size {} reached {reached:.0}/s of the {rate}/s asked, so its times show \
                         a growing queue",
                        size_text(result.size)
                    ));
                }
            }
        }
        warnings
    }

    /// Its origin, a line for each fact.
    pub(crate) fn origin(&self) -> Vec<String> {
        let mut lines = vec![format!("{} ({})", self.target, self.basis)];
        if let Some(setup) = &self.setup {
            lines.extend(setup.describe(self.basis));
        }
        lines.iter().map(|line| one_line(line)).collect()
    }

    /// The results, grouped by [`Measurement::series`].
    fn by_series(&self) -> Vec<Vec<&Measurement>> {
        crate::grouped(&self.results, Measurement::series)
    }
}

impl Setup {
    fn describe(&self, basis: Basis) -> Vec<String> {
        let fabric = match self.fabric.as_str() {
            "" => String::new(),
            name => format!(", fabric {name}"),
        };
        let mut lines = vec![format!(
            "provider {}{fabric}, API {}, {} endpoint, {} completion level{}",
            self.provider,
            self.api,
            self.endpoint,
            self.completion,
            if self.checked {
                ", payloads checked inside the timed loop"
            } else {
                ""
            },
        )];
        for (word, rules) in [("with", &self.with), ("without", &self.without)] {
            if !rules.is_empty() {
                lines.push(format!("{word} {}", rules.join(", ")));
            }
        }
        let hosts = crate::grouped(&self.ranks, |rank| rank.host.clone());
        if basis == Basis::Simulated {
            let ranks = counted(self.ranks.len(), "rank", "ranks");
            let hosts = counted(hosts.len(), "host", "hosts");
            lines.push(format!("{ranks} on {hosts}, seed {}", self.seed));
        } else {
            lines.extend(hosts.iter().map(|ranks| describe_host(ranks)));
        }
        if let Some(ns) = self.first_contact_ns {
            let time = time_text(ns as f64);
            lines.push(format!("first round trip {time}, kept out of the figures"));
        }
        lines
    }
}

fn describe_host(ranks: &[&Machine]) -> String {
    let first = ranks[0];
    let cores = ranks.iter().filter_map(|rank| rank.core);
    let cores: Vec<_> = cores.map(|core| core.to_string()).collect();
    let facts = [
        first.cpu.clone(),
        (first.library.as_ref()).map(|version| format!("libfabric {version}")),
        (!cores.is_empty()).then(|| format!("pinned to {}", cores.join(","))),
        (first.timer_ns).map(|ns| format!("reading the clock costs {ns} ns")),
    ];
    let settings = (first.env.iter()).map(|(name, value)| format!("{name}={value}"));
    let facts: Vec<_> = facts.into_iter().flatten().chain(settings).collect();
    let count = counted(ranks.len(), "rank", "ranks");
    format!("{count} on {}: {}", first.host, facts.join(", "))
}

type Column = (&'static str, fn(&Measurement) -> Option<String>);

fn time(ns: Option<u64>) -> Option<String> {
    ns.map(|ns| time_text(ns as f64))
}

fn unless_zero(count: u64) -> Option<String> {
    (count > 0).then(|| count.to_string())
}

fn is_loaded(result: &Measurement) -> bool {
    !result.load().is_empty()
}

/// A column in which no result has a value is left out.
const COLUMNS: [Column; 14] = [
    ("size", |result| Some(size_text(result.size))),
    ("count", |result| unless_zero(result.count)),
    ("min", |result| time(result.min_ns)),
    ("mean", |result| result.mean_ns.map(time_text)),
    ("p50", |result| time(result.p50_ns)),
    ("p99", |result| time(result.p99_ns)),
    ("p99.9", |result| time(result.p999_ns)),
    ("max", |result| time(result.max_ns)),
    ("MB/s", |result| {
        let bytes = result.bytes_per_s().filter(|_| is_loaded(result))?;
        Some(format!("{:.1}", bytes / 1e6))
    }),
    ("msg/s", |result| {
        let messages = result.messages_per_s.filter(|_| is_loaded(result))?;
        Some(format!("{messages:.0}"))
    }),
    ("retried", |result| unless_zero(result.retries)),
    ("retrying", |result| {
        time((result.retries > 0).then_some(result.retry_ns))
    }),
    ("errors", |result| unless_zero(result.errors)),
    ("unfinished", |result| unless_zero(result.unfinished)),
];

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.origin().join("\n  "))?;
        for series in self.by_series() {
            let has_values = |(_, cell): &&Column| series.iter().any(|one| cell(one).is_some());
            let columns: Vec<_> = COLUMNS.iter().filter(has_values).collect();
            let mut rows = vec![columns.iter().map(|(name, _)| name.to_string()).collect()];
            for result in &series {
                let cells = columns.iter().map(|(_, cell)| cell(result));
                rows.push(cells.map(|cell| cell.unwrap_or("-".into())).collect());
            }
            let first = series[0];
            write!(f, "\n\n{}: {}", one_line(&first.series()), first.timed)?;
            if first.rate.is_some() {
                f.write_str(", plus any delay in starting")?;
            }
            write!(f, "\n{}", table(&rows).trim_end())?;
        }
        Ok(())
    }
}
