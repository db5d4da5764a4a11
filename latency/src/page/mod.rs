//! Pages with no scripts and nothing to fetch.

mod chart;
mod heat_map;
mod record;

pub(crate) use chart::{Axis, Chart, Line};
pub(crate) use record::page as of_record;

use crate::record::Measurement;
use crate::units::{one_line, rate_text, size_text};

const STYLE: &str = include_str!("report.css");

pub(crate) fn escape(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
    ];
    let replace = |text: String, (special, entity)| text.replace(special, entity);
    entities.into_iter().fold(one_line(text), replace)
}

/// A whole page. The title is plain text, and the body is HTML.
pub(crate) fn document(title: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{}</title>\n<style>\n{STYLE}</style>\n{body}</html>\n",
        escape(title)
    )
}

pub(crate) fn list(title: &str, items: &[String]) -> String {
    if items.is_empty() {
        return String::new();
    }
    let item = |text: &String| format!("<li>{}</li>", escape(text));
    let items: String = items.iter().map(item).collect();
    format!("<h3>{title}</h3>\n<ul>{items}</ul>\n")
}

/// The first row is the header.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let mut html = "<div class=\"wide\"><table>\n".to_owned();
    for (index, row) in rows.iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        let cell = |cell: &String| format!("<{tag}>{}</{tag}>", escape(cell));
        html += &format!("<tr>{}</tr>\n", row.iter().map(cell).collect::<String>());
    }
    html + "</table></div>\n"
}

/// Bandwidth and message rate by size, with a line of each CSS class. A ping-pong has neither.
pub(crate) fn throughput(sides: &[(&str, Vec<&Measurement>)]) -> String {
    let first = &sides[0].1;
    if first.len() < 2 || first[0].load().is_empty() {
        return String::new();
    }
    let figure = |description, of: fn(&Measurement) -> Option<f64>, unit: fn(f64) -> String| {
        let line = |(class, results): &(&str, Vec<&Measurement>)| {
            let point = |it: &&Measurement| Some((it.size as f64, of(it).filter(|it| *it > 0.0)?));
            Line::marked(class, results.iter().filter_map(point).collect())
        };
        let tick = |it: &&Measurement| (it.size as f64, size_text(it.size));
        let chart = Chart {
            size: (480.0, 280.0),
            description,
            x_axis: Axis::Logarithmic,
            x_ticks: first.iter().map(tick).collect(),
            unit,
            lines: sides.iter().map(line).collect(),
        };
        format!(
            "<figure><figcaption>{description}</figcaption>{}</figure>\n",
            chart.svg()
        )
    };
    format!(
        "<div class=\"halves\">\n{}{}</div>\n",
        figure(
            "Bandwidth by size in bytes",
            Measurement::bytes_per_s,
            |it| rate_text(it, "B/s")
        ),
        figure(
            "Messages a second by size in bytes",
            |it| it.messages_per_s,
            |it| rate_text(it, "")
        ),
    )
}
