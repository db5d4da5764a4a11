//! A comparison in tables and words.

use std::fmt;

use super::{Comparison, Row, Statistic, Verdict, heading, plot, typical};
use crate::units::{one_line, size_text, table, time_text};

/// A name, and a cell for each row.
type Column = (String, Vec<Option<String>>);

fn rows(columns: &[Column]) -> Vec<Vec<String>> {
    let cell = |it: &Column, row: usize| it.1[row].clone().unwrap_or("-".into());
    let line = |row| columns.iter().map(|it| cell(it, row)).collect();
    let header = columns.iter().map(|it| it.0.clone()).collect();
    [header]
        .into_iter()
        .chain((0..columns[0].1.len()).map(line))
        .collect()
}

impl Comparison<'_> {
    /// Both sides' times, every ratio that is known, and the verdicts. Ratios with intervals are
    /// wide, and get a table of their own.
    pub(super) fn tables(&self, series: &[&Row]) -> Vec<Vec<Vec<String>>> {
        let column = |name: String, cell: &dyn Fn(&Row) -> Option<String>| -> Column {
            (name, series.iter().map(|row| cell(row)).collect())
        };
        let has_bandwidth = series[0].a.window > 1 || series[0].a.bidirectional;
        let is_shown = |statistic: &Statistic| {
            let is_known = series.iter().any(|row| row.ratio(*statistic).is_some());
            is_known && (has_bandwidth || *statistic != Statistic::Bandwidth)
        };
        let sizes = column("size".into(), &|row| Some(size_text(row.a.size)));
        let mut figures = vec![sizes.clone()];
        let shown = [typical(series), Statistic::P99, Statistic::Bandwidth];
        for statistic in shown.into_iter().filter(is_shown) {
            for (side, letter) in ["A", "B"].into_iter().enumerate() {
                figures.push(match statistic {
                    Statistic::Bandwidth => column(format!("{letter} MB/s"), &|row| {
                        Some(format!("{:.1}", [row.a, row.b][side].bytes_per_s()? / 1e6))
                    }),
                    _ => column(format!("{letter} {}", statistic.name()), &|row| {
                        statistic.of([row.a, row.b][side]).map(time_text)
                    }),
                });
            }
        }
        let ratios = Statistic::ALL
            .into_iter()
            .filter(is_shown)
            .map(|statistic| {
                column(format!("B/A {}", statistic.name()), &|row| {
                    let ratio = row.ratio(statistic)?;
                    Some(match row.interval(statistic) {
                        Some([low, high]) => format!("{ratio:.2} ({low:.2}–{high:.2})"),
                        None => format!("{ratio:.2}"),
                    })
                })
            });
        let verdicts = column("verdict".into(), &|row| {
            Some(self.verdict_of(row).to_string())
        });
        if series
            .iter()
            .any(|row| row.interval(row.typical()).is_some())
        {
            figures.push(verdicts);
            vec![
                rows(&figures),
                rows(&Vec::from_iter([sizes].into_iter().chain(ratios))),
            ]
        } else {
            figures.extend(ratios.chain([verdicts]));
            vec![rows(&figures)]
        }
    }

    /// Such as `the median at 1.1, and p99 at 1.5`.
    pub(super) fn criteria(&self) -> String {
        let typical = typical(&Vec::from_iter(&self.rows));
        Vec::from_iter(self.thresholds.iter().map(|it| it.describe(typical))).join(", and ")
    }

    pub(super) fn conclusion(&self) -> String {
        let verdict = self.verdict();
        let count = self
            .rows
            .iter()
            .filter(|row| self.verdict_of(row) == verdict)
            .count();
        let mut text = format!(
            "Verdict: {verdict}, in {count} of {} results, judging {}.",
            self.rows.len(),
            self.criteria()
        );
        if self
            .rows
            .iter()
            .any(|row| row.interval(row.typical()).is_some())
        {
            text += " Each ratio has its 99% interval beside it.";
        }
        if verdict == Verdict::CannotTell {
            text += " More --runs or a quieter machine would narrow that.";
        }
        text
    }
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
            let tables = Vec::from_iter(self.tables(&series).iter().map(|rows| table(rows)));
            write!(
                f,
                "\n{}\n{}",
                one_line(&heading(&series)),
                tables.join("\n")
            )?;
            if let Some(plot) = plot::by_size(&series) {
                write!(f, "\n{plot}")?;
            }
        }
        write!(f, "\n{}", muslin_text::paragraph("", &self.conclusion()))?;
        (self.notes.iter()).try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
