//! The rows under one header.

use super::benchmarks::{Benchmark, Method};
use super::fabtests::{is_ping_pong, number};
use super::header::{Column, Suite};
use crate::error::{Error, Result, refuse};
use crate::record::{Measurement, Timed};
use crate::units::size_text;

pub struct Row {
    pub line: usize,
    pub result: Measurement,
    /// How many digits follow the point in its last cell.
    decimals: usize,
    /// Whether its total, if it has one, fits a ping-pong.
    is_ping_pong: bool,
}

pub struct Table {
    /// The number of its header's line.
    pub line: usize,
    pub label: String,
    pub suite: Suite,
    pub benchmark: Benchmark,
    /// A note to the user on what was assumed about the table.
    pub note: Option<&'static str>,
    pub rows: Vec<Row>,
    /// The line of a last row that stops early.
    pub cut_row: Option<usize>,
    columns: Vec<Column>,
    /// A row with too few cells, which is an error unless it is the last.
    short_row: Option<Error>,
    /// Whether other text has come since the last row.
    is_interrupted: bool,
}

impl Table {
    pub fn new(
        line: usize,
        label: String,
        (suite, columns): (Suite, Vec<Column>),
        benchmark: Benchmark,
    ) -> Self {
        Self {
            line,
            label,
            suite,
            benchmark,
            note: None,
            rows: Vec::new(),
            cut_row: None,
            columns,
            short_row: None,
            is_interrupted: false,
        }
    }

    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        self.rows.iter().map(|row| row.result.size)
    }

    /// Takes a line that has this table's label. Returns whether it was a row.
    pub fn read(&mut self, line: usize, text: &str) -> Result<bool> {
        let cells: Vec<_> = text.split_whitespace().collect();
        if !self.is_row(&cells) {
            self.is_interrupted |= !cells.is_empty();
            return Ok(false);
        }
        if let Some(error) = self.short_row.take() {
            return Err(error);
        }
        let at_line = |error| Error::new(format_args!("line {line}: {error}"));
        match self.row(line, &cells).map_err(at_line) {
            Ok(row) => self.push(row)?,
            Err(error) if cells.len() < self.columns.len() => {
                (self.short_row, self.cut_row) = (Some(error), Some(line));
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// A log line may start with a number too, as `2 more processes have sent…` does.
    fn is_row(&self, cells: &[&str]) -> bool {
        let is_figure = |cell: &str| {
            let is_part = |c: char| c.is_ascii_digit() || ".,kmg".contains(c);
            cell.starts_with(|c: char| c.is_ascii_digit()) && cell.chars().all(is_part)
        };
        match cells {
            // perftest's -H and -U list samples as `1, 1.25`.
            [first, ..] if !is_figure(first) || first.ends_with(',') => false,
            [_, second, ..] => is_figure(second) || cells.len() == self.columns.len(),
            [_] => true,
            [] => false,
        }
    }

    fn push(&mut self, row: Row) -> Result {
        if let Some(last) = self.rows.last()
            && self.is_interrupted
            && row.result.size < last.result.size
        {
            let [size, last] = [&row, last].map(|row| size_text(row.result.size));
            refuse!(
                "line {}: size {size} follows {last} and other text, so it seems to be from \
                 another table; remove what is not the benchmark's output",
                row.line
            );
        }
        self.is_interrupted = false;
        self.rows.push(row);
        Ok(())
    }

    /// What stands before a row of this table at the end of a line, if there is such a row.
    pub fn before_row<'a>(&self, line: &'a str) -> Option<&'a str> {
        let cells = line.rsplitn(self.columns.len(), ' ');
        let mut cells: Vec<_> = cells.collect();
        cells.reverse();
        let is_part = |c: char| c.is_ascii_digit() || c == '.';
        let without_unit = cells[0].strip_suffix(['k', 'm', 'g']).unwrap_or(cells[0]);
        let prefix = without_unit.trim_end_matches(is_part);
        cells[0] = &cells[0][prefix.len()..];
        let row = self.row(0, &cells).ok()?;
        let is_next = self
            .sizes()
            .last()
            .is_none_or(|last| row.result.size > last);
        (is_next && (row.decimals >= 2 || cells.len() > 2)).then_some(prefix)
    }

    fn row(&self, line: usize, cells: &[&str]) -> Result<Row> {
        if cells.len() != self.columns.len() {
            let (found, expected) = (cells.len(), self.columns.len());
            refuse!("the row has {found} columns, and its header has {expected}");
        }
        let timed = match (self.benchmark.method, self.benchmark.op) {
            (Method::Stream { .. }, _) => Timed::PerMessage,
            (Method::Synchronized, _) => Timed::Synchronized,
            (_, "read" | "atomic") => Timed::RoundTrip,
            _ => Timed::HalfRoundTrip,
        };
        let mut result = Measurement::new(self.benchmark.op, 0, timed);
        let (mut size, mut count, mut total) = (0..1, 0..1, None);
        for (column, &cell) in self.columns.iter().zip(cells) {
            let whole = || nanoseconds(cell).map(|ns| Some(ns as u64));
            match column {
                Column::Size => size = number(cell, 1024)?,
                Column::Count => count = number(cell, 1000)?,
                Column::Total => total = Some(number(cell, 1024)?),
                Column::Acknowledged => {
                    let lost = cell.strip_prefix('+').unwrap_or("0");
                    result.unfinished = number(lost, 1000)?.start;
                }
                Column::Validation if cell == "fail" => {
                    refuse!("the benchmark found damaged data, so its times are of a failed run")
                }
                Column::Mean => result.mean_ns = Some(nanoseconds(cell)?),
                Column::Min => result.min_ns = whole()?,
                Column::P50 => result.p50_ns = whole()?,
                Column::P90 => result.p90_ns = whole()?,
                Column::P99 => result.p99_ns = whole()?,
                Column::P999 => result.p999_ns = whole()?,
                Column::Max => result.max_ns = whole()?,
                Column::MegabytesPerS => {
                    result.messages_per_s = Some(rate(cell)? * 1e6 / size.start as f64)
                }
                Column::MessagesPerS => result.messages_per_s = Some(rate(cell)?),
                Column::MillionsPerS => result.messages_per_s = Some(rate(cell)? * 1e6),
                Column::Validation | Column::Other => {}
            }
        }
        (result.size, result.count) = (size.start, count.start);
        if let Method::Stream {
            window,
            senders,
            is_bidirectional,
        } = self.benchmark.method
        {
            (result.window, result.senders, result.bidirectional) =
                (window, senders, is_bidirectional);
            // A bandwidth that was rounded to 0, or is of empty messages, gives no rate.
            result.messages_per_s = result.messages_per_s.filter(|it| (1e-6..1e15).contains(it));
            result.mean_ns = result.messages_per_s.map(|it| (1e11 / it).round() / 100.0);
            // perftest counts messages, and not samples.
            result.count = 0;
        }
        let fraction = cells.last().and_then(|cell| cell.split_once('.'));
        Ok(Row {
            line,
            result,
            decimals: fraction.map_or(0, |(_, digits)| digits.len()),
            is_ping_pong: total.is_none_or(|total| is_ping_pong(&size, &count, &total)),
        })
    }

    /// Checks what only all rows together show. An error is in words that follow "this table".
    pub fn finish(&mut self) -> Result<(), &'static str> {
        // These tools print a fixed number of decimals, so a last row with fewer was cut off.
        if let [earlier @ .., last] = &self.rows[..]
            && self.cut_row.is_none()
            && last.decimals < 2
            && !earlier.is_empty()
            && earlier.iter().all(|row| row.decimals >= 2)
        {
            self.cut_row = self.rows.pop().map(|row| row.line);
        }
        if self.rows.is_empty() {
            Err("has no rows")
        } else if self.suite == Suite::Fabtests && !self.rows.iter().all(|row| row.is_ping_pong) {
            Err(
                "is of a stream, such as fi_rma_bw's, whose time per message is no latency: a \
                 ping-pong's total would be twice its bytes times its iters",
            )
        } else if self.suite == Suite::Perftest && self.rows.iter().all(is_in_cycles) {
            Err("is in CPU cycles, though its header says usec; run perftest without -C")
        } else {
            Ok(())
        }
    }
}

/// With `-C`, perftest keeps its header, and each sample is a whole number of cycles or half of one.
fn is_in_cycles(row: &Row) -> bool {
    /// In a cell's own unit. No round trip takes fewer ticks of any processor's counter.
    const FEWEST_CYCLES: u64 = 20;
    let one = &row.result;
    let samples = [one.min_ns, one.max_ns, one.p50_ns, one.p99_ns, one.p999_ns];
    one.min_ns >= Some(FEWEST_CYCLES * 1000) && samples.iter().flatten().all(|ns| ns % 500 == 0)
}

fn rate(cell: &str) -> Result<f64> {
    match cell.parse::<f64>() {
        Ok(rate) if (0.0..1e15).contains(&rate) => Ok(rate),
        _ => refuse!("`{cell}` is not a rate"),
    }
}

fn nanoseconds(microseconds: &str) -> Result<f64> {
    match microseconds.parse::<f64>() {
        Ok(value) if (0.0..1e12).contains(&value) => Ok((value * 1e3).round()),
        _ => refuse!("`{microseconds}` is not a time in microseconds, such as 1.25"),
    }
}
