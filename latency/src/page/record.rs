//! One record as a page.

use super::{Axis, Chart, Line, document, escape, heat_map, list, table, throughput};
use crate::record::{Measurement, Record};
use crate::units::{size_text, time_text};

pub fn page(record: &Record) -> String {
    let origin = Vec::from_iter(record.origin().iter().map(|line| escape(line)));
    let mut body = format!("<h1>Latency on {}</h1>\n", origin[0]);
    let details = origin[1..].join("<br>");
    body += &match origin.len() {
        ..12 => format!("<p><small>{details}</small></p>\n"),
        _ => format!(
            "<details><summary>How it ran, and on what</summary><small>{details}</small></details>\n"
        ),
    };
    body += &list("Warnings", &record.warnings());
    body.extend(record.matrices().iter().map(heat_map::section));
    for series in record.by_series() {
        let heading = format!("{}: {}", series[0].series(), series[0].timed);
        let scope = if record.pairs.is_empty() {
            ""
        } else {
            ", over all pairs"
        };
        body += &format!("<h2>{}{scope}</h2>\n", escape(&heading));
        if series.len() > 1 && record.pairs.is_empty() {
            body += &by_size(&series);
        }
        body += &throughput(&[("a", series.clone())]);
        body += &table(&Record::cells(&series));
    }
    document(&format!("Latency on {}", record.target), &body)
}

fn by_size(series: &[&Measurement]) -> String {
    let line = |class, of: fn(&Measurement) -> Option<f64>| {
        let point = |it: &&Measurement| Some((it.size as f64, of(it)?));
        Line::marked(class, series.iter().filter_map(point).collect())
    };
    let chart = Chart {
        size: (960.0, 320.0),
        description: "Time by message size",
        x_axis: Axis::Logarithmic,
        x_ticks: Vec::from_iter(series.iter().map(|it| (it.size as f64, size_text(it.size)))),
        unit: time_text,
        lines: vec![
            line("a p99", |it| Some(it.p99_ns? as f64)),
            line("a", Measurement::typical_ns),
        ],
    };
    let key = match series[0].p50_ns {
        Some(_) => "The solid line is p50, and the dashed one p99.",
        None => "The line is the mean.",
    };
    format!(
        "<h3>Time by size in bytes</h3>\n<p class=\"key\">{key}</p>\n<div class=\"wide\">{}</div>\n",
        chart.svg()
    )
}
