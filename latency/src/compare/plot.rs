//! A plot in characters.

use super::Row;
use crate::scale::Scale;
use crate::units::{size_text, time_text};

const WIDTH: usize = 64;
const HEIGHT: usize = 13;
const MARGIN: usize = 9;

/// Both sides' typical times by size, on logarithmic axes. One size makes no plot.
pub(super) fn by_size(series: &[&Row]) -> Option<String> {
    let statistic = super::typical(series);
    let times = |row: &&Row| Some((row.a.size, [statistic.of(row.a)?, statistic.of(row.b)?]));
    let points: Vec<_> = series.iter().filter_map(times).collect();
    if points.len() < 2 {
        return None;
    }
    let x = Scale::spanning(points.iter().map(|(size, _)| *size as f64));
    let y = Scale::spanning(points.iter().flat_map(|(_, times)| *times));
    let mut grid = [[' '; WIDTH]; HEIGHT];
    let mut labels = String::new();
    for (size, times) in points {
        let column = (x.position(size as f64) * (WIDTH - 1) as f64).round() as usize;
        for (letter, ns) in ['A', 'B'].into_iter().zip(times) {
            let line = ((1.0 - y.position(ns)) * (HEIGHT - 1) as f64).round() as usize;
            let cell = &mut grid[line][column];
            *cell = if [' ', letter].contains(cell) {
                letter
            } else {
                '*'
            };
        }
        if labels.is_empty() || column > labels.len() {
            labels = format!("{labels:column$}{}", size_text(size));
        }
    }
    let name = statistic.name();
    let mut text = format!(
        "{:MARGIN$}  {name} by size, both on log scales (* is A and B)\n",
        ""
    );
    for (line, cells) in grid.iter().enumerate() {
        let ns = y.value(1.0 - line as f64 / (HEIGHT - 1) as f64);
        let label = if line % 3 == 0 {
            time_text(ns.round())
        } else {
            String::new()
        };
        text += format!("{label:>MARGIN$} |{}", String::from_iter(cells)).trim_end();
        text.push('\n');
    }
    let axis = "-".repeat(WIDTH);
    Some(format!(
        "{text}{0:MARGIN$} +{axis}\n{0:MARGIN$}  {labels}\n",
        ""
    ))
}
