//! Sizes, times and tables, as people read them.

use muslin_text::printable;

const SIZE_UNITS: [(char, u64); 3] = [('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];

/// `100` or `4K`, exactly.
pub fn size_text(size: u64) -> String {
    SIZE_UNITS
        .iter()
        .find(|(_, unit)| size >= *unit && size.is_multiple_of(*unit))
        .map_or(size.to_string(), |(letter, unit)| {
            format!("{}{letter}", size / unit)
        })
}

/// A time to three figures, such as `1.25 µs`.
pub fn time_text(ns: f64) -> String {
    let (value, unit) = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")]
        .into_iter()
        .find(|(scale, _)| ns >= scale * 0.9995)
        .map_or((ns, "ns"), |(scale, unit)| (ns / scale, unit));
    let decimals = match value {
        _ if unit == "ns" && value.fract() == 0.0 => 0,
        99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$} {unit}")
}

/// So many a second, to three figures, such as `12.5 GB/s`, or `1.20 M` with no unit.
pub(crate) fn rate_text(per_s: f64, unit: &str) -> String {
    let (value, prefix) = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(scale, _)| per_s >= scale * 0.9995)
        .map_or((per_s, ""), |(scale, prefix)| (per_s / scale, prefix));
    let decimals = match value {
        99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$} {prefix}{unit}")
        .trim_end()
        .to_owned()
}

/// A user's text, made safe for one line of a terminal.
pub(crate) fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

/// Rows of cells, with the first column aligned left and the others right.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let cells = |row: &Vec<String>| row.iter().map(|cell| one_line(cell)).collect::<Vec<_>>();
    let rows: Vec<_> = rows.iter().map(cells).collect();
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            let padding = " ".repeat(width - cell.chars().count());
            line += &match column {
                0 => format!("{cell}{padding}"),
                _ => format!("  {padding}{cell}"),
            };
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_are_written_briefly() {
        assert_eq!([0, 1025, 4096].map(size_text), ["0", "1025", "4K"]);
        let times = [8.0, 62.51, 999.7, 12_345.0, 4e9].map(time_text);
        assert_eq!(times, ["8 ns", "62.5 ns", "1.00 µs", "12.3 µs", "4.00 s"]);
    }
}
