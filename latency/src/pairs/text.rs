//! Pairs in words, in JSON, and as a heat map in characters.

use std::fmt;

use serde_json::{Value, json};

use super::{Matrix, Outlier};
use crate::record::Pair;
use crate::scale::Scale;
use crate::units::{one_line, size_text, time_text};

/// From the fastest to the slowest.
const SHADES: [char; 5] = ['.', ':', '+', '#', '@'];
/// With more ranks, a cell stands for several and shows their median.
const WIDEST: usize = 64;

impl Matrix<'_> {
    pub fn heading(&self) -> String {
        let (series, size) = (self.result.series(), size_text(self.result.size));
        format!("{series} at {size}, by pair")
    }

    /// The times that a map spans: at least a factor of two, so that a uniform network looks so.
    pub fn scale(&self, figure: fn(&Pair) -> u64) -> Scale {
        let times = self.pairs.iter().map(|it| figure(it) as f64);
        let least = times.clone().fold(f64::MAX, f64::min).max(1.0);
        Scale::spanning(times.chain([least * 2.0]))
    }

    /// A sentence for each outlier.
    pub fn findings(&self) -> Vec<String> {
        let times = |ns: f64, usual_ns: f64| {
            let (ratio, own, usual) = (ns / usual_ns, time_text(ns), time_text(usual_ns));
            format!("{own}, {ratio:.1} times the other pairs' {usual}")
        };
        let sentence = |outlier: &Outlier| match *outlier {
            Outlier::Slow { rank, ns, usual_ns } => {
                format!(
                    "{} is slow: its pairs take {}",
                    self.name(rank),
                    times(ns, usual_ns)
                )
            }
            Outlier::Stalls { rank, own, others } => format!(
                "{} stalls: {} of its {} pairs have a very slow sample, and {} of the other {}",
                self.name(rank),
                own.0,
                own.1,
                others.0,
                others.1
            ),
            Outlier::Link {
                ranks,
                ns,
                usual_ns,
            } => {
                let [a, b] = ranks.map(|rank| self.name(rank));
                format!(
                    "the link between {a} and {b} is slow: {}",
                    times(ns, usual_ns)
                )
            }
        };
        self.outliers.iter().map(sentence).collect()
    }

    /// What to say if nothing stands out.
    pub fn all_clear(&self) -> &'static str {
        match self.pairs.len() {
            1 => "One pair has nothing to be compared with.",
            _ => "No host or link stands out.",
        }
    }

    pub fn json(&self) -> Vec<Value> {
        let describe = |(outlier, message): (&Outlier, String)| {
            let kind = match outlier {
                Outlier::Slow { .. } => "slow-host",
                Outlier::Stalls { .. } => "stalling-host",
                Outlier::Link { .. } => "slow-link",
            };
            let hosts = Vec::from_iter(outlier.ranks().iter().map(|rank| self.hosts[*rank]));
            json!({
                "kind": kind,
                "ranks": outlier.ranks(),
                "hosts": hosts,
                "size": self.result.size,
                "window": self.result.window,
                "message": message,
            })
        };
        self.outliers
            .iter()
            .zip(self.findings())
            .map(describe)
            .collect()
    }

    fn write_map(
        &self,
        f: &mut fmt::Formatter,
        name: &str,
        figure: fn(&Pair) -> u64,
    ) -> fmt::Result {
        let (scale, per_cell) = (self.scale(figure), self.hosts.len().div_ceil(WIDEST));
        let side = self.hosts.len().div_ceil(per_cell);
        let mut cells = vec![vec![Vec::new(); side]; side];
        for pair in &self.pairs {
            let [a, b] = pair.ranks.map(|rank| rank / per_cell);
            cells[a][b].push(figure(pair));
            cells[b][a].push(figure(pair));
        }
        let steps = SHADES.len() as f64;
        let key = (0..).zip(SHADES).map(|(step, shade)| {
            let from = scale.value(f64::from(step) / steps).round();
            format!("{shade} {}", time_text(from))
        });
        writeln!(f, "{name}, from: {}", Vec::from_iter(key).join("   "))?;
        let label = |row: usize| match per_cell {
            1 => one_line(&self.name(row)),
            _ => format!("ranks from {}", row * per_cell),
        };
        let labels = Vec::from_iter((0..side).map(label));
        let width = labels
            .iter()
            .map(|it| it.chars().count())
            .max()
            .unwrap_or(0)
            .min(80);
        for (label, row) in labels.iter().zip(cells) {
            let shade = |mut times: Vec<u64>| {
                times.sort_unstable();
                let step = |ns: &u64| (scale.position(*ns as f64) * steps) as usize;
                let step = times.get(times.len() / 2).map(step);
                let shade = step.map_or(' ', |it| SHADES[it.min(SHADES.len() - 1)]);
                if side <= WIDEST / 2 {
                    format!("{shade} ")
                } else {
                    shade.into()
                }
            };
            let row = String::from_iter(row.into_iter().map(shade));
            writeln!(f, "{}", format!("{label:>width$} | {row}").trim_end())?;
        }
        Ok(())
    }
}

impl fmt::Display for Matrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "{}; columns are in the order of the rows",
            one_line(&self.heading())
        )?;
        let is_stall = |it: &Outlier| matches!(it, Outlier::Stalls { .. });
        match self.outliers.first().is_some_and(is_stall) {
            true => self.write_map(f, "slowest sample", |it| it.max_ns)?,
            false => self.write_map(f, "median", |it| it.p50_ns)?,
        }
        let findings = Vec::from_iter(self.findings().iter().map(|it| one_line(it)));
        match findings.is_empty() {
            true => f.write_str(self.all_clear()),
            false => f.write_str(&findings.join("\n")),
        }
    }
}
