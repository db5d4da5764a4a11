//! Many records in a row, and where they changed.

use std::fmt;

use serde_json::{Value, json};

use super::{Comparison, Row, Statistic, Threshold, Verdict};
use crate::error::{Result, refuse};
use crate::page::{self, Axis, Chart, Line};
use crate::record::{Measurement, Record};
use crate::units::{one_line, rate_text, size_text, table, time_text};

const MAX_RECORDS: usize = 1000;
/// How many records since the last change the next is held against. The first ones are kept, so
/// that a slow drift shows in the end.
const BASELINE: usize = 3;

/// One result through all the records.
struct Series<'a> {
    statistic: Statistic,
    /// For each record that has it: the record's index, and the result.
    points: Vec<(usize, &'a Measurement)>,
    changes: Vec<Change>,
}

struct Change {
    record: usize,
    verdict: Verdict,
    statistic: Statistic,
    /// Over the records before it.
    ratio: f64,
}

/// Three or more records, in their order. `Display` gives tables for a terminal.
pub struct Trend<'a> {
    records: Vec<(&'a str, &'a Record)>,
    series: Vec<Series<'a>>,
    /// The last record against the first.
    ends: Comparison<'a>,
}

impl<'a> Series<'a> {
    fn new(points: Vec<(usize, &'a Measurement)>, thresholds: &[Threshold]) -> Self {
        let has_medians = points.iter().all(|it| it.1.p50_ns.is_some());
        let statistic = match points[0].1 {
            first if first.window > 1 && first.messages_per_s.is_some() => Statistic::Bandwidth,
            _ if has_medians => Statistic::P50,
            _ => Statistic::Mean,
        };
        let (mut baseline, mut pooled, mut changes) = (points[0].1.clone(), 1, Vec::new());
        for &(record, result) in &points[1..] {
            let row = Row {
                a: &baseline,
                b: result,
            };
            let change = |it: &Threshold| {
                let verdict = it.judge(&row)?;
                let statistic = it.statistic(&row);
                let ratio = row.ratio(statistic)?;
                let change = Change {
                    record,
                    verdict,
                    statistic,
                    ratio,
                };
                matches!(verdict, Verdict::Slower | Verdict::Faster).then_some(change)
            };
            let can_pool = [&baseline, result].iter().all(|it| !it.runs.is_empty());
            if let Some(change) = thresholds
                .iter()
                .filter_map(change)
                .max_by_key(|it| it.verdict)
            {
                changes.push(change);
                (baseline, pooled) = (result.clone(), 1);
            } else if can_pool && pooled < BASELINE {
                (baseline, pooled) = (baseline.joined(result), pooled + 1);
            }
        }
        Self {
            statistic,
            points,
            changes,
        }
    }

    fn name(&self) -> String {
        let first = self.points[0].1;
        format!("{} at {}", first.series(), size_text(first.size))
    }

    /// A figure in the unit that is shown: nanoseconds, or bytes a second.
    fn shown(&self, figure: f64) -> f64 {
        match self.statistic {
            Statistic::Bandwidth => figure * self.points[0].1.size as f64,
            _ => figure,
        }
    }

    fn value(&self, result: &Measurement) -> Option<f64> {
        Some(self.shown(self.statistic.of(result)?))
    }

    fn unit(&self) -> fn(f64) -> String {
        match self.statistic {
            Statistic::Bandwidth => |it| rate_text(it, "B/s"),
            _ => time_text,
        }
    }

    fn cell(&self, record: usize) -> String {
        let result = self.points.iter().find(|it| it.0 == record);
        let value = result.and_then(|it| self.value(it.1));
        let value = value.map_or("-".into(), self.unit());
        match self.changes.iter().any(|it| it.record == record) {
            true => format!("* {value}"),
            false => value,
        }
    }

    fn figure(&self, records: usize) -> String {
        let x = |record: usize| record as f64 + 1.0;
        let point = |it: &(usize, &Measurement)| Some((x(it.0), self.value(it.1)?));
        let range = |it: &(usize, &Measurement)| {
            let mut runs = self.statistic.of_runs(it.1);
            runs.sort_by(f64::total_cmp);
            let (low, high) = (
                *runs.get(runs.len() / 4)?,
                runs[runs.len() - 1 - runs.len() / 4],
            );
            Some(Line::plain(
                "a range",
                [low, high].map(|y| (x(it.0), self.shown(y))).into(),
            ))
        };
        let mut lines = Vec::from_iter(self.points.iter().filter_map(range));
        lines.push(Line::marked(
            "a",
            self.points.iter().filter_map(point).collect(),
        ));
        let chart = Chart {
            size: (480.0, 230.0),
            description: "A figure by record",
            x_axis: Axis::Linear {
                end: x(records) - 0.5,
                marks: self.changes.iter().map(|it| x(it.record) - 0.5).collect(),
            },
            x_ticks: (0..records).map(|it| (x(it), x(it).to_string())).collect(),
            unit: self.unit(),
            lines,
        };
        let caption = page::escape(&format!("{}: {}", self.name(), self.statistic.name()));
        format!(
            "<figure><figcaption>{caption}</figcaption>{}</figure>\n",
            chart.svg()
        )
    }
}

impl<'a> Trend<'a> {
    /// Follows each result of the first record. The thresholds say what a change is, and hold the
    /// last record to the first.
    pub fn new(records: Vec<(&'a str, &'a Record)>, thresholds: &[Threshold]) -> Result<Self> {
        let [first, .., last] = records[..] else {
            refuse!("a trend needs several records");
        };
        if records.len() > MAX_RECORDS {
            refuse!("a trend has at most {MAX_RECORDS} records");
        }
        let mut points = Vec::from_iter(first.1.results.iter().map(|it| vec![(0, it)]));
        for (index, record) in records.iter().enumerate().skip(1) {
            for row in Comparison::new(first, *record)?.rows {
                let own = points.iter_mut().find(|it| std::ptr::eq(it[0].1, row.a));
                own.into_iter().for_each(|it| it.push((index, row.b)));
            }
        }
        let ends = Comparison::new(first, last)?.held_to(thresholds)?;
        let series = points
            .into_iter()
            .map(|it| Series::new(it, &ends.thresholds));
        Ok(Self {
            series: series.collect(),
            records,
            ends,
        })
    }

    /// A line for each way in which the last record fails its thresholds, with the first as A.
    pub fn breaches(&self) -> &[String] {
        self.ends.breaches()
    }

    fn changes(&self) -> Vec<(&Series<'a>, &Change)> {
        let all = self.series.iter();
        let mut all =
            Vec::from_iter(all.flat_map(|it| it.changes.iter().map(move |change| (it, change))));
        all.sort_by_key(|it| it.1.record);
        all
    }

    fn sentences(&self) -> Vec<String> {
        let sentence = |(series, it): (&Series, &Change)| {
            format!(
                "{} is {} from {} on: its {} is {:.2} times that of the records before",
                series.name(),
                it.verdict,
                self.records[it.record].0,
                it.statistic.name(),
                it.ratio
            )
        };
        self.changes().into_iter().map(sentence).collect()
    }

    fn notes(&self) -> Vec<String> {
        let of_record = |(name, record): &(&str, &Record)| {
            let warnings = record.warnings().into_iter();
            Vec::from_iter(warnings.map(|it| format!("{name}: {it}")))
        };
        let mut notes = Vec::from_iter(self.records.iter().flat_map(of_record));
        let is_plain = |it: &&(&str, &Record)| !it.1.results.iter().all(super::knows_noise);
        let plain = Vec::from_iter(self.records.iter().filter(is_plain).map(|it| it.0));
        if let Some(name) = plain.first() {
            let who = match plain.len() - 1 {
                0 => format!("{name} has"),
                more => format!("{name} and {more} more have"),
            };
            notes.push(format!("{who} {}", super::NO_NOISE));
        }
        let dates = self.records.iter().filter_map(|it| it.1.date.as_ref());
        if !dates.is_sorted() {
            notes.push("the records are not in the order of their dates".into());
        }
        notes
    }

    fn legend(&self) -> Vec<Vec<String>> {
        let row = |(index, (name, record)): (usize, &(&str, &Record))| {
            let known = |text: &Option<String>| text.clone().unwrap_or("-".into());
            let number = format!("{}. {name}", index + 1);
            vec![
                number,
                known(&record.date),
                known(&record.label),
                record.target.clone(),
            ]
        };
        let header = ["record", "date", "label", "target"]
            .map(String::from)
            .into();
        [header]
            .into_iter()
            .chain(self.records.iter().enumerate().map(row))
            .collect()
    }

    /// For each operation and load: a heading, and a table with a row for each record.
    fn tables(&self) -> Vec<(String, Vec<Vec<String>>)> {
        let key = |it: &Series| format!("{}: {}", it.points[0].1.series(), it.statistic.name());
        let describe = |group: Vec<&Series>| {
            let sizes = group.iter().map(|it| size_text(it.points[0].1.size));
            let mut rows = vec![["record".to_owned()].into_iter().chain(sizes).collect()];
            for (index, (name, _)) in self.records.iter().enumerate() {
                let cells = group.iter().map(|it| it.cell(index));
                rows.push([name.to_string()].into_iter().chain(cells).collect());
            }
            (
                format!("{} by size (* marks a change)", key(group[0])),
                rows,
            )
        };
        crate::grouped(&self.series, key)
            .into_iter()
            .map(describe)
            .collect()
    }

    fn no_change(&self) -> String {
        format!(
            "No change beyond the noise, judging {}.",
            self.ends.criteria()
        )
    }

    /// What `muslin compare --json` prints.
    pub fn json(&self) -> Value {
        let record = |(name, it): &(&str, &Record)| json!({ "name": name, "target": it.target, "basis": it.basis, "date": it.date, "label": it.label });
        let place = |it: &Series| super::place_json(it.points[0].1);
        let series = |it: &Series| {
            let mut values = vec![None; self.records.len()];
            it.points
                .iter()
                .for_each(|(index, result)| values[*index] = it.value(result));
            let mut fields = place(it);
            (fields["figure"], fields["values"]) = (json!(it.statistic.name()), json!(values));
            fields
        };
        let change = |(series, it): (&Series, &Change)| {
            let mut fields = place(series);
            (fields["record"], fields["verdict"]) =
                (json!(self.records[it.record].0), json!(it.verdict));
            (fields["figure"], fields["ratio"]) = (json!(it.statistic.name()), json!(it.ratio));
            fields
        };
        json!({
            "records": Vec::from_iter(self.records.iter().map(record)),
            "series": Vec::from_iter(self.series.iter().map(series)),
            "changes": Vec::from_iter(self.changes().into_iter().map(change)),
            "verdict": self.ends.verdict(),
            "notes": self.notes(),
            "breaches": self.breaches(),
        })
    }

    /// The report: the changes, a plot of each result, and the tables.
    pub fn html(&self) -> String {
        let title = format!("Latency over {} records", self.records.len());
        let mut body = format!("<h1>{title}</h1>\n{}", page::table(&self.legend()));
        body += &match page::list("Changes", &self.sentences()) {
            none if none.is_empty() => format!("<p>{}</p>\n", self.no_change()),
            some => some,
        };
        body += &page::list("The last record (B) against the first (A)", self.breaches());
        body += &page::list("Notes", &self.notes());
        let figures = String::from_iter(self.series.iter().map(|it| it.figure(self.records.len())));
        body += &format!(
            "<h2>By record</h2>\n<p class=\"key\">A pale bar spans the middle half of a record's \
             runs, and a dashed line marks a change.</p>\n<div class=\"halves\">\n{figures}</div>\n"
        );
        for (heading, rows) in self.tables() {
            body += &format!(
                "<h3>{}</h3>\n{}",
                page::escape(&heading),
                page::table(&rows)
            );
        }
        page::document(&title, &body)
    }
}

impl fmt::Display for Trend<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", table(&self.legend()))?;
        for (heading, rows) in self.tables() {
            writeln!(f, "{}\n{}", one_line(&heading), table(&rows))?;
        }
        let sentences = Vec::from_iter(self.sentences().iter().map(|it| one_line(it)));
        match sentences.is_empty() {
            true => f.write_str(&self.no_change())?,
            false => f.write_str(&sentences.join("\n"))?,
        }
        (self.notes().iter()).try_for_each(|note| write!(f, "\nnote: {}", one_line(note)))
    }
}
