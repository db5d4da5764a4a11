//! Two records side by side.

mod chart;
mod html;
mod plot;
mod threshold;

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};

use crate::error::{Result, refuse};
use crate::record::{Measurement, Record};
use crate::units::{one_line, size_text, table, time_text};
pub use threshold::Threshold;

/// A figure of a measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Statistic {
    Mean,
    P50,
    P90,
    P99,
    P999,
    Max,
}

impl Statistic {
    const ALL: [Self; 6] = [
        Self::P50,
        Self::P90,
        Self::P99,
        Self::P999,
        Self::Max,
        Self::Mean,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Mean => "mean",
            Self::P50 => "p50",
            Self::P90 => "p90",
            Self::P99 => "p99",
            Self::P999 => "p99.9",
            Self::Max => "max",
        }
    }

    pub fn of(self, result: &Measurement) -> Option<f64> {
        let ns = match self {
            Self::Mean => return result.mean_ns,
            Self::P50 => result.p50_ns,
            Self::P90 => result.p90_ns,
            Self::P99 => result.p99_ns,
            Self::P999 => result.p999_ns,
            Self::Max => result.max_ns,
        };
        ns.map(|ns| ns as f64)
    }
}

/// One result of each record, for the same size and load.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub a: &'a Measurement,
    pub b: &'a Measurement,
}

impl Row<'_> {
    /// B over A.
    pub fn ratio(&self, statistic: Statistic) -> Option<f64> {
        self.unbounded_ratio(statistic)
            .filter(|ratio| ratio.is_finite())
    }

    /// B over A, which is infinite if only A took no time.
    fn unbounded_ratio(&self, statistic: Statistic) -> Option<f64> {
        let (a, b) = (statistic.of(self.a)?, statistic.of(self.b)?);
        Some(if a == b { 1.0 } else { b / a })
    }

    /// The median, unless a side has only a mean.
    pub fn typical(&self) -> Statistic {
        let has_only_mean = |one: &Measurement| one.p50_ns.is_none() && one.mean_ns.is_some();
        match has_only_mean(self.a) || has_only_mean(self.b) {
            true => Statistic::Mean,
            false => Statistic::P50,
        }
    }

    fn series(&self) -> String {
        match self.a.op == self.b.op {
            true => self.a.series(),
            false => format!("{} against {}", self.a.op, self.b.series()),
        }
    }
}

/// The results that two records share. `Display` gives tables and plots for a terminal.
pub struct Comparison<'a> {
    sides: [(&'a str, &'a Record); 2],
    pub(crate) rows: Vec<Row<'a>>,
    notes: Vec<String>,
}

impl<'a> Comparison<'a> {
    /// Pairs the results of A and B, each given with its name, by operation, size and load. Two
    /// records of one operation each are paired even if those differ.
    pub fn new(a: (&'a str, &'a Record), b: (&'a str, &'a Record)) -> Result<Self> {
        let ops = |record: &Record| crate::grouped(&record.results, |one| one.op.clone()).len();
        let ignores_op = ops(a.1) == 1 && ops(b.1) == 1;
        let key = |one: &'a Measurement| {
            let op = (!ignores_op).then_some(&one.op);
            (op, one.size, one.window, one.senders, one.rate)
        };
        let mut of_b = BTreeMap::new();
        for one in &b.1.results {
            of_b.entry(key(one)).or_insert(one);
        }
        let pair = |a: &'a Measurement| of_b.get(&key(a)).map(|&b| Row { a, b });
        let mut rows: Vec<_> = a.1.results.iter().filter_map(pair).collect();
        if rows.is_empty() {
            refuse!(
                "the records have no result in common: {} has {}, and {} has {}",
                a.0,
                contents(a.1),
                b.0,
                contents(b.1)
            );
        }
        rows.sort_by_key(|row| (&row.a.op, row.a.senders, row.a.window, row.a.size));
        let mut notes = Vec::new();
        for (letter, record) in [("A", a.1), ("B", b.1)] {
            let (alone, all) = (
                record.results.len().saturating_sub(rows.len()),
                record.results.len(),
            );
            if alone > 0 {
                notes.push(format!(
                    "{letter}: {alone} of its {all} results have no counterpart"
                ));
            }
            notes.extend(
                record
                    .warnings()
                    .iter()
                    .map(|text| format!("{letter}: {text}")),
            );
        }
        if let Some(Row { a, b }) = rows.iter().find(|row| row.a.timed != row.b.timed) {
            notes.push(format!("A times {}, but B times {}", a.timed, b.timed));
        }
        if rows.iter().any(|row| row.typical() == Statistic::Mean) {
            notes.push("where one side has no percentiles, only means are compared".into());
        }
        Ok(Self {
            sides: [a, b],
            rows,
            notes,
        })
    }

    /// What `muslin compare --json` prints. A ratio is null where a side lacks the figure.
    pub fn json(&self, breaches: &[String]) -> Value {
        let row = |row: &Row| {
            let mut fields = json!({
                "op": row.a.op,
                "size": row.a.size,
                "window": row.a.window,
                "senders": row.a.senders,
                "rate": row.a.rate,
            });
            for statistic in Statistic::ALL {
                let key = format!("{}_ratio", statistic.name().replace('.', ""));
                fields[key] = json!(row.ratio(statistic));
            }
            let rates = row.a.messages_per_s.zip(row.b.messages_per_s);
            fields["bandwidth_ratio"] = json!(rates.map(|(a, b)| b / a));
            fields
        };
        let side = |(name, record): (&str, &Record)| json!({ "name": name, "target": record.target, "basis": record.basis });
        json!({
            "a": side(self.sides[0]),
            "b": side(self.sides[1]),
            "rows": self.rows.iter().map(row).collect::<Vec<_>>(),
            "notes": self.notes,
            "breaches": breaches,
        })
    }

    fn by_series(&self) -> Vec<Vec<&Row<'a>>> {
        crate::grouped(&self.rows, Row::series)
    }
}

/// Such as `tagged at 8, 4K`.
fn contents(record: &Record) -> String {
    let describe = |series: &Vec<&Measurement>| {
        let sizes: Vec<_> = series
            .iter()
            .take(16)
            .map(|one| size_text(one.size))
            .collect();
        format!("{} at {}", series[0].series(), sizes.join(", "))
    };
    let series = crate::grouped(&record.results, Measurement::series);
    match series.iter().take(8).map(describe).collect::<Vec<_>>() {
        parts if parts.is_empty() => "none".to_owned(),
        parts => parts.join("; "),
    }
}

/// The statistic that all rows of a series can be drawn by.
fn typical(series: &[&Row]) -> Statistic {
    let mut each = series.iter().map(|row| row.typical());
    each.find(|&one| one != Statistic::P50)
        .unwrap_or(Statistic::P50)
}

fn heading(series: &[&Row]) -> String {
    format!("{}: {}", series[0].series(), series[0].a.timed)
}

/// A header and a row for each size: both sides' times, and then every ratio that is known.
fn cells(series: &[&Row]) -> Vec<Vec<String>> {
    let is_known = |statistic: &Statistic| series.iter().any(|row| row.ratio(*statistic).is_some());
    let shown = [typical(series), Statistic::P99]
        .into_iter()
        .filter(is_known);
    let shown: Vec<_> = shown.collect();
    let ratios: Vec<_> = Statistic::ALL.into_iter().filter(is_known).collect();
    let has_bandwidth = series[0].a.window > 1;
    let mut header = vec!["size".to_owned()];
    for name in shown
        .iter()
        .map(|one| one.name())
        .chain(has_bandwidth.then_some("MB/s"))
    {
        header.extend([format!("A {name}"), format!("B {name}")]);
    }
    header.extend(ratios.iter().map(|one| format!("B/A {}", one.name())));
    let line = |row: &&Row| {
        let sides = [row.a, row.b];
        let mut cells = vec![Some(size_text(row.a.size))];
        for statistic in &shown {
            cells.extend(sides.map(|side| statistic.of(side).map(time_text)));
        }
        if has_bandwidth {
            cells.extend(sides.map(|side| Some(format!("{:.1}", side.bytes_per_s()? / 1e6))));
        }
        cells.extend(
            ratios
                .iter()
                .map(|&one| Some(format!("{:.2}", row.ratio(one)?))),
        );
        cells
            .into_iter()
            .map(|cell| cell.unwrap_or("-".into()))
            .collect()
    };
    std::iter::once(header)
        .chain(series.iter().map(line))
        .collect()
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (letter, (name, record)) in ["A", "B"].iter().zip(self.sides) {
            let origin = &record.origin()[0];
            match name == record.target {
                true => writeln!(f, "{letter}: {origin}")?,
                false => writeln!(f, "{letter}: {}, {origin}", one_line(name))?,
            }
        }
        for series in self.by_series() {
            write!(
                f,
                "\n{}\n{}",
                one_line(&heading(&series)),
                table(&cells(&series))
            )?;
            if let Some(plot) = plot::by_size(&series) {
                write!(f, "\n{plot}")?;
            }
        }
        (self.notes.iter()).try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
