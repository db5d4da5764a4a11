//! The pairs of one result, as heat maps in SVG.

use std::collections::BTreeSet;

use super::{escape, list};
use crate::pairs::Matrix;
use crate::record::Pair;
use crate::units::time_text;

/// The side of the square of cells, and the room beside and above it for names.
const SIDE: f64 = 384.0;
const MARGIN: f64 = 88.0;
const LINE: f64 = 13.0;
const LONGEST_NAME: usize = 13;
/// Above this, a tooltip for each cell would make the page slow.
const MOST_WITH_TOOLTIPS: usize = 128;

pub(super) fn section(matrix: &Matrix) -> String {
    let findings = match list("What stands out", &matrix.findings()) {
        none if none.is_empty() => format!("<p>{}</p>\n", matrix.all_clear()),
        some => some,
    };
    format!(
        "<h2>{}</h2>\n{findings}<div class=\"halves\">\n{}{}</div>\n",
        escape(&matrix.heading()),
        figure(matrix, "The median of each pair", |it| it.p50_ns),
        figure(matrix, "The slowest sample of each pair", |it| it.max_ns),
    )
}

/// From pale yellow to dark red, darker all the way, so that it reads without colour too.
fn colour(position: f64) -> String {
    let (hue, lightness) = (55.0 * (1.0 - position), 88.0 - 60.0 * position);
    format!("hsl({hue:.0} 85% {lightness:.0}%)")
}

fn figure(matrix: &Matrix, caption: &str, of: fn(&Pair) -> u64) -> String {
    let (ranks, scale) = (matrix.hosts.len(), matrix.scale(of));
    let (cell, end) = (SIDE / ranks as f64, MARGIN + SIDE);
    let names = Vec::from_iter((0..ranks).map(|rank| matrix.name(rank)));
    let mut svg = format!(
        "<svg class=\"map\" viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"{caption}\">\
         <g transform=\"translate({MARGIN} {MARGIN}) scale({cell})\">",
        end + 8.0,
        end + 44.0
    );
    for pair in &matrix.pairs {
        let ([a, b], ns) = (pair.ranks, of(pair) as f64);
        let fill = colour(scale.position(ns));
        svg += &format!("<path fill=\"{fill}\" d=\"M{a} {b}h1v1h-1zM{b} {a}h1v1h-1z\">");
        if ranks <= MOST_WITH_TOOLTIPS {
            let text = format!("{} and {}: {}", names[a], names[b], time_text(ns));
            svg += &format!("<title>{}</title>", escape(&text));
        }
        svg += "</path>";
    }
    svg += "</g>";
    svg += &labels(matrix, &names, cell);
    const STEPS: u32 = 32;
    for step in 0..STEPS {
        let (position, width) = (f64::from(step) / f64::from(STEPS), SIDE / f64::from(STEPS));
        let (x, y, fill) = (MARGIN + SIDE * position, end + 10.0, colour(position));
        svg += &format!("<path fill=\"{fill}\" d=\"M{x} {y}h{width}v10h-{width}z\"/>");
    }
    for (position, anchor) in [(0.0, "start"), (0.5, "middle"), (1.0, "end")] {
        let (x, y) = (MARGIN + SIDE * position, end + 35.0);
        let time = time_text(scale.value(position).round());
        svg += &format!("<text x=\"{x}\" y=\"{y}\" text-anchor=\"{anchor}\">{time}</text>");
    }
    format!("<figure><figcaption>{caption}</figcaption>{svg}</svg></figure>\n")
}

/// The names of the ranks that stand out, and of as many others as have room.
fn labels(matrix: &Matrix, names: &[String], cell: f64) -> String {
    let named = Vec::from_iter(matrix.outliers.iter().flat_map(|it| it.ranks()).copied());
    let (gap, mut shown) = ((LINE / cell).ceil() as usize, BTreeSet::new());
    for rank in named.iter().copied().chain((0..names.len()).step_by(gap)) {
        if shown
            .range(rank.saturating_sub(gap - 1)..rank + gap)
            .next()
            .is_none()
        {
            shown.insert(rank);
        }
    }
    let label = |rank: usize| {
        // Hosts of a cluster differ at the end of their first label.
        let name = Vec::from_iter(names[rank].split('.').next().unwrap_or_default().chars());
        let name = match name.len().checked_sub(LONGEST_NAME + 1) {
            Some(excess) => format!("…{}", String::from_iter(&name[excess + 2..])),
            None => String::from_iter(name),
        };
        let (name, edge) = (escape(&name), MARGIN - 5.0);
        let class = if named.contains(&rank) {
            "named"
        } else {
            "other"
        };
        let at = MARGIN + (rank as f64 + 0.5) * cell + 4.0;
        format!(
            "<text class=\"{class}\" x=\"{edge}\" y=\"{at:.1}\" text-anchor=\"end\">{name}</text>\
             <text class=\"{class}\" transform=\"translate({at:.1} {edge}) rotate(-90)\">{name}</text>"
        )
    };
    shown.into_iter().map(label).collect()
}
