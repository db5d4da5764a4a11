//! Two records side by side.

mod html;
mod plot;
mod statistic;
mod text;
mod threshold;
mod trend;
mod verdict;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::error::{Result, refuse};
use crate::record::{Measurement, Record};
use crate::units::size_text;
pub(crate) use statistic::Statistic;
pub use threshold::Threshold;
pub use trend::Trend;
pub use verdict::Verdict;

const NO_NOISE: &str = "no measure of noise, which takes five runs, so plain ratios are compared";

fn knows_noise(result: &Measurement) -> bool {
    result.runs.len() >= verdict::FEWEST_RUNS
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

    /// Where the ratio lies, if both sides have enough runs. It is widened to hold the ratio of
    /// all samples together.
    fn interval(&self, statistic: Statistic) -> Option<[f64; 2]> {
        let [a, b] = [self.a, self.b].map(|side| statistic.of_runs(side));
        let ([low, high], ratio) = (verdict::interval(&a, &b)?, self.unbounded_ratio(statistic)?);
        Some([low.min(ratio), high.max(ratio)])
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
    thresholds: Vec<Threshold>,
    breaches: Vec<String>,
}

impl<'a> Comparison<'a> {
    /// Pairs the results of A and B, each given with its name, by operation, size and load. Two
    /// records of one operation each are paired even if those differ.
    pub fn new(a: (&'a str, &'a Record), b: (&'a str, &'a Record)) -> Result<Self> {
        let ops = |record: &Record| crate::grouped(&record.results, |one| one.op.clone()).len();
        let ignores_op = ops(a.1) == 1 && ops(b.1) == 1;
        let key = |one: &'a Measurement| {
            let op = (!ignores_op).then_some(&one.op);
            (
                op,
                one.size,
                one.window,
                one.senders,
                one.rate,
                one.bidirectional,
            )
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
        let lacks_noise =
            |side: fn(&Row<'a>) -> &'a Measurement| !rows.iter().map(side).all(knows_noise);
        notes.extend(match [lacks_noise(|row| row.a), lacks_noise(|row| row.b)] {
            [true, true] => Some(format!("A and B have {NO_NOISE}")),
            [true, false] => Some(format!("A has {NO_NOISE}")),
            [false, true] => Some(format!("B has {NO_NOISE}")),
            [false, false] => None,
        });
        Ok(Self {
            sides: [a, b],
            rows,
            notes,
            thresholds: vec![Threshold::USUAL],
            breaches: Vec::new(),
        })
    }

    fn verdict_of(&self, row: &Row) -> Verdict {
        let each = self.thresholds.iter().map(|it| it.judge(row));
        each.flatten().max().unwrap_or(Verdict::CannotTell)
    }

    /// The verdict on all results together.
    pub fn verdict(&self) -> Verdict {
        let has_samples = |row: &&Row| row.a.typical_ns().is_some();
        let each = self
            .rows
            .iter()
            .filter(has_samples)
            .map(|row| self.verdict_of(row));
        each.max().unwrap_or(Verdict::CannotTell)
    }

    /// What `muslin compare --json` prints. A ratio is null where a side lacks the figure.
    pub fn json(&self) -> Value {
        let row = |row: &Row| {
            let mut fields = place_json(row.a);
            for statistic in Statistic::ALL {
                let name = statistic.name().replace('.', "");
                fields[format!("{name}_ratio")] = json!(row.ratio(statistic));
                fields[format!("{name}_interval")] = json!(row.interval(statistic));
            }
            fields["verdict"] = json!(self.verdict_of(row));
            fields
        };
        let side = |(name, record): (&str, &Record)| json!({ "name": name, "target": record.target, "basis": record.basis });
        json!({
            "a": side(self.sides[0]),
            "b": side(self.sides[1]),
            "verdict": self.verdict(),
            "rows": self.rows.iter().map(row).collect::<Vec<_>>(),
            "notes": self.notes,
            "breaches": self.breaches,
        })
    }

    fn by_series(&self) -> Vec<Vec<&Row<'a>>> {
        crate::grouped(&self.rows, Row::series)
    }
}

fn place_json(result: &Measurement) -> Value {
    json!({
        "op": result.op,
        "size": result.size,
        "window": result.window,
        "senders": result.senders,
        "rate": result.rate,
        "bidirectional": result.bidirectional,
    })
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
