//! A record as text.

use std::fmt;

use muslin_text::counted;

use crate::record::{Basis, Measurement, Record};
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
                let reached = reached / if result.bidirectional { 2.0 } else { 1.0 };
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
        let when = self.date.iter().map(|it| format!(", {it}"));
        let label = self.label.iter().map(|it| format!(", labelled {it}"));
        let rest = String::from_iter(when.chain(label));
        let mut lines = vec![format!("{} ({}{rest})", self.target, self.basis)];
        if let Some(setup) = &self.setup {
            lines.extend(setup.describe(self.basis));
        }
        let runs = self.results.iter().map(|it| it.runs.len()).max();
        lines.extend(
            runs.filter(|it| *it > 1)
                .map(|it| format!("samples from {it} separate runs")),
        );
        lines.iter().map(|line| one_line(line)).collect()
    }

    /// The results, grouped by [`Measurement::series`].
    pub(crate) fn by_series(&self) -> Vec<Vec<&Measurement>> {
        crate::grouped(&self.results, Measurement::series)
    }

    /// A header, and a row for each result.
    pub(crate) fn cells(series: &[&Measurement]) -> Vec<Vec<String>> {
        let has_values = |(_, cell): &&Column| series.iter().any(|one| cell(one).is_some());
        let columns: Vec<_> = COLUMNS.iter().filter(has_values).collect();
        let mut rows = vec![columns.iter().map(|(name, _)| name.to_string()).collect()];
        for result in series {
            let cells = columns.iter().map(|(_, cell)| cell(result));
            rows.push(cells.map(|cell| cell.unwrap_or("-".into())).collect());
        }
        rows
    }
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
const COLUMNS: [Column; 15] = [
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
    ("CPU", |result| {
        let shares = [result.sender_cpu?].into_iter().chain(result.receiver_cpu);
        Some(Vec::from_iter(shares.map(|it| format!("{:.0}%", it * 100.0))).join("+"))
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
            let first = series[0];
            write!(f, "\n\n{}: {}", one_line(&first.series()), first.timed)?;
            if first.rate.is_some() {
                f.write_str(", plus any delay in starting")?;
            }
            write!(f, "\n{}", table(&Self::cells(&series)).trim_end())?;
        }
        (self.matrices().iter()).try_for_each(|matrix| write!(f, "\n\n{matrix}"))
    }
}
