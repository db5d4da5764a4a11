//! A comparison as one page.

use super::{Comparison, Row, Statistic};
use crate::page::{Axis, Chart, Line, document, escape, list, table, throughput};
use crate::record::Measurement;
use crate::units::{size_text, time_text};

const SIDES: [&str; 2] = ["a", "b"];
/// How many lines of a side's origin are shown. There is one for each host.
const MOST_LINES: usize = 12;
const KEY: &str = r#"<b class="a">A</b> against <b class="b">B</b>"#;

impl Comparison<'_> {
    /// The report: latency by size, a table of ratios, and the tail of each size.
    pub fn html(&self) -> String {
        let mut page = format!("<h1>Latency: {KEY}</h1>\n<div class=\"sides\">\n");
        for (class, (name, record)) in SIDES.iter().zip(self.sides) {
            let origin: Vec<_> = record.origin().iter().map(|line| escape(line)).collect();
            let (letter, name) = (class.to_uppercase(), escape(name));
            page += &format!(
                "<p class=\"{class}\"><b class=\"{class}\">{letter}: {name}</b><br>{}<br><small>{}</small></p>\n",
                origin[0],
                origin[1..origin.len().min(MOST_LINES)].join("<br>")
            );
        }
        page += "</div>\n";
        page += &format!("<p class=\"verdict\">{}</p>\n", escape(&self.conclusion()));
        page += &list("Beyond the threshold", &self.breaches);
        page += &list("Notes", &self.notes);
        for series in self.by_series() {
            page += &format!("<h2>{}</h2>\n", escape(&super::heading(&series)));
            if series.len() > 1 {
                page += &by_size(&series);
            }
            let (a, b) = series.iter().map(|row| (row.a, row.b)).unzip();
            page += &throughput(&[(SIDES[0], a), (SIDES[1], b)]);
            page.extend(self.tables(&series).iter().map(|rows| table(rows)));
            page += &tails(&series);
        }
        let [a, b] = self.sides.map(|(name, _)| name);
        document(&format!("Latency: {a} against {b}"), &page)
    }
}

fn by_size(series: &[&Row]) -> String {
    let typical = super::typical(series);
    let mut lines = Vec::new();
    for statistic in [Statistic::P99, typical] {
        for (side, class) in SIDES.iter().enumerate() {
            let point = |row: &&Row| Some((row.a.size as f64, statistic.of([row.a, row.b][side])?));
            lines.push(Line {
                class: format!("{class} {}", statistic.name()),
                points: series.iter().filter_map(point).collect(),
                is_marked: true,
            });
        }
    }
    let tick = |row: &&Row| (row.a.size as f64, size_text(row.a.size));
    let chart = Chart {
        size: (960.0, 360.0),
        x_axis: Axis::Logarithmic,
        unit: time_text,
        description: "Latency by message size",
        x_ticks: series.iter().map(tick).collect(),
        lines,
    };
    format!(
        "<h3>Latency by size in bytes</h3>\n<p class=\"key\">{KEY}. Solid lines are {}, and dashed \
         lines p99.</p>\n<div class=\"wide\">{}</div>\n",
        typical.name(),
        chart.svg()
    )
}

fn tails(series: &[&Row]) -> String {
    let figures: String = series.iter().filter_map(|row| tail_figure(row)).collect();
    if figures.is_empty() {
        return figures;
    }
    format!(
        "<h3>The tail at each size</h3>\n<p class=\"key\">{KEY}, by percentile. Each line goes as \
         far as its samples reach.</p>\n<div class=\"tails\">\n{figures}</div>\n"
    )
}

fn tail_figure(row: &Row) -> Option<String> {
    let line = |(class, result): (&str, &Measurement)| Line {
        class: class.to_owned(),
        points: tail(result),
        is_marked: result.histogram.is_none(),
    };
    let lines: Vec<_> = SIDES.into_iter().zip([row.a, row.b]).map(line).collect();
    let ends = lines.iter().filter_map(|line| line.points.last());
    let furthest = ends.map(|point| point.0).reduce(f64::max)?;
    let names = ["p90", "p99", "p99.9", "p99.99", "p99.999", "p99.9999"];
    let ticks = (1..).map(|nines| 10f64.powi(nines)).zip(names);
    let ticks = std::iter::once((2.0, "p50")).chain(ticks);
    let ticks = ticks.filter(|(at, _)| *at <= furthest);
    let chart = Chart {
        size: (320.0, 200.0),
        x_axis: Axis::Logarithmic,
        unit: time_text,
        description: "Latency by percentile",
        x_ticks: ticks.map(|(at, name)| (at, name.to_owned())).collect(),
        lines,
    };
    let (size, svg) = (size_text(row.a.size), chart.svg());
    Some(format!(
        "<figure><figcaption>{size}</figcaption>{svg}</figure>\n"
    ))
}

/// Points `(n, time)`, where one sample in `n` took longer.
fn tail(result: &Measurement) -> Vec<(f64, f64)> {
    if result.histogram.is_none() {
        let known = [
            (2.0, result.p50_ns),
            (10.0, result.p90_ns),
            (100.0, result.p99_ns),
            (1000.0, result.p999_ns),
        ];
        let point = |(rarity, ns): (f64, Option<u64>)| Some((rarity, ns? as f64));
        return known.into_iter().filter_map(point).collect();
    }
    let rarities = (0..).map(|step| 10f64.powf(f64::from(step) / 10.0));
    let point = |rarity: f64| Some((rarity, result.quantile_ns(1.0 - 1.0 / rarity)? as f64));
    let reached = rarities.take_while(|&rarity| rarity <= result.count as f64);
    reached.filter_map(point).collect()
}
