//! Reads the tables that other latency benchmarks print.

use std::collections::BTreeSet;

use crate::error::{Error, Result, refuse};
use crate::record::{Basis, MAX_RESULTS, Measurement, Record, Timed};
use crate::units::size_text;

/// A longer line is none of these tools'.
const LONGEST_LINE: usize = 1024;

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
enum Column {
    Size,
    Count,
    Min,
    Mean,
    P50,
    P90,
    P99,
    P999,
    Max,
    Other,
}

/// A table whose header has been seen. All of these tools print microseconds.
struct Table {
    tool: &'static str,
    op: &'static str,
    columns: Vec<Column>,
}

/// Lines before the header, and those that do not start with a number, are banners and logs.
pub(crate) fn read(text: &str) -> Result<Record> {
    let mut table: Option<Table> = None;
    let mut title = String::new();
    let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
    let (lines, mut tables_label) = ((1..).zip(text.lines().map(labelled)), "");
    for (number, (label, line)) in lines.filter(|(_, (_, line))| line.len() <= LONGEST_LINE) {
        let at_line = |error| Error::new(format_args!("line {number}: {error}"));
        let lower = line.to_ascii_lowercase();
        if lower.contains(" test") && (lower.contains("latency") || lower.contains("osu")) {
            title.clone_from(&lower);
        }
        if let Some(found) = Table::from_header(&lower, &title).map_err(at_line)? {
            if table.as_ref().is_some_and(|known| known.tool != found.tool) {
                refuse!("line {number}: a second tool's output starts; give each its own file");
            }
            (table, tables_label) = (Some(found), label);
        } else if let Some(table) = table
            .as_ref()
            .filter(|_| label == tables_label && is_row(line))
        {
            let result = table.row(line).map_err(at_line)?;
            if !seen.insert((table.op, result.size)) {
                let size = size_text(result.size);
                refuse!("line {number}: size {size} comes twice; keep one run's output per file");
            }
            if results.len() == MAX_RESULTS {
                refuse!("line {number}: more than the limit of {MAX_RESULTS} results");
            }
            results.push(result);
        }
    }
    match table {
        None if text.contains("\"muslin-record\"") => {
            refuse!("a record starts with `{{`; remove what stands before it")
        }
        None if text.contains('\0') => {
            refuse!("this looks like UTF-16 or a binary file; save it as UTF-8")
        }
        None => refuse!(
            "this is neither a record nor the output of osu_latency, ib_write_lat or fi_pingpong"
        ),
        Some(table) if results.is_empty() => refuse!("the {} table has no rows", table.tool),
        Some(table) => Ok(Record::new(table.tool, Basis::Imported, results)),
    }
}

/// The rank that `srun --label`, `mpirun --tag-output` or `mpiexec -l` put first, and the rest.
fn labelled(line: &str) -> (&str, &str) {
    let line = line.trim();
    let is_rank = |label: &str| !label.is_empty() && label.bytes().all(|c| c.is_ascii_digit());
    let by_srun = line.split_once(": ").filter(|(label, _)| is_rank(label));
    let by_mpirun = || line.strip_prefix('[')?.split_once("]<stdout>:");
    let by_mpiexec = || {
        line.strip_prefix('[')?
            .split_once("] ")
            .filter(|(label, _)| is_rank(label))
    };
    let labelled = by_srun.or_else(by_mpirun).or_else(by_mpiexec);
    labelled.map_or(("", line), |(label, rest)| (label, rest.trim_start()))
}

fn is_row(line: &str) -> bool {
    let first = line.split_whitespace().next().unwrap_or_default();
    let is_figure = |c: char| c.is_ascii_digit() || ".,kmgKMG".contains(c);
    first.starts_with(|c: char| c.is_ascii_digit()) && first.chars().all(is_figure)
}

impl Table {
    fn from_header(line: &str, title: &str) -> Result<Option<Self>> {
        let words: Vec<_> = line.trim_start_matches('#').split_whitespace().collect();
        let has = |word: &str| words.iter().any(|known| known.starts_with(word));
        match words.first() {
            Some(&"bytes") if has("usec/xfer") => Ok(Some(Self::fi_pingpong(&words))),
            Some(&"bytes") if has("t_min[usec]") => Ok(Some(Self::perftest(&words, title))),
            Some(&"size") if has("latency") && line.contains("(us)") => {
                Self::osu(&words, title).map(Some)
            }
            Some(&"size" | &"bytes") if has("bandwidth") || has("bw") || has("mb/s") => {
                refuse!("this table is of bandwidth, and only latency can be imported")
            }
            _ => Ok(None),
        }
    }

    fn fi_pingpong(words: &[&str]) -> Self {
        let column = |word: &&str| match *word {
            "bytes" => Column::Size,
            "#sent" => Column::Count,
            "usec/xfer" => Column::Mean,
            _ => Column::Other,
        };
        Self {
            tool: "fi_pingpong",
            op: "send",
            columns: words.iter().map(column).collect(),
        }
    }

    fn perftest(words: &[&str], title: &str) -> Self {
        let (tool, op) = [
            ("read", ("ib_read_lat", "read")),
            ("send", ("ib_send_lat", "send")),
            ("atomic", ("ib_atomic_lat", "atomic")),
        ]
        .into_iter()
        .find(|(word, _)| title.contains(word))
        .map_or(("ib_write_lat", "write"), |(_, names)| names);
        let column = |word: &&str| match word.trim_end_matches("[usec]") {
            "percentile" => None,
            "bytes" => Some(Column::Size),
            "#iterations" => Some(Column::Count),
            "t_min" => Some(Column::Min),
            "t_max" => Some(Column::Max),
            "t_typical" => Some(Column::P50),
            "t_avg" => Some(Column::Mean),
            "99%" => Some(Column::P99),
            "99.9%" => Some(Column::P999),
            _ => Some(Column::Other),
        };
        let columns = words.iter().filter_map(column).collect();
        Self { tool, op, columns }
    }

    /// Names of columns have spaces here, so each is known by its first word.
    fn osu(words: &[&str], title: &str) -> Result<Self> {
        let kind = title.split(" test").next().unwrap_or_default();
        let is_known = |word: &str| ["#", "osu", "latency"].contains(&word) || is_mpi(word);
        if !kind.split_whitespace().all(is_known) {
            refuse!("of the OSU benchmarks only osu_latency can be imported, and this is another");
        }
        let mut columns = Vec::new();
        for (index, word) in words.iter().enumerate() {
            let is_bare = index == 1 && word.starts_with("latency");
            columns.extend(match *word {
                "size" => Some(Column::Size),
                "avg" => Some(Column::Mean),
                "min" => Some(Column::Min),
                "max" => Some(Column::Max),
                "iterations" => Some(Column::Count),
                "p50" => Some(Column::P50),
                "p90" => Some(Column::P90),
                "p99" => Some(Column::P99),
                "validation" => Some(Column::Other),
                _ if word.starts_with('p') => Some(Column::Other),
                _ => is_bare.then_some(Column::Mean),
            });
        }
        Ok(Self {
            tool: "osu_latency",
            op: "tagged",
            columns,
        })
    }

    fn row(&self, line: &str) -> Result<Measurement> {
        let cells: Vec<_> = line.split_whitespace().collect();
        if cells.len() != self.columns.len() {
            let (found, expected) = (cells.len(), self.columns.len());
            refuse!("the row has {found} columns, and its header has {expected}");
        }
        let timed = match self.op {
            "read" | "atomic" => Timed::RoundTrip,
            _ => Timed::HalfRoundTrip,
        };
        let mut result = Measurement::new(self.op, 0, timed);
        for (column, cell) in self.columns.iter().zip(cells) {
            let whole = || nanoseconds(cell).map(|ns| Some(ns as u64));
            match column {
                Column::Size => result.size = number(cell, 1024)?,
                Column::Count => result.count = number(cell, 1000)?,
                Column::Mean => result.mean_ns = Some(nanoseconds(cell)?),
                Column::Min => result.min_ns = whole()?,
                Column::P50 => result.p50_ns = whole()?,
                Column::P90 => result.p90_ns = whole()?,
                Column::P99 => result.p99_ns = whole()?,
                Column::P999 => result.p999_ns = whole()?,
                Column::Max => result.max_ns = whole()?,
                Column::Other => {}
            }
        }
        Ok(result)
    }
}

/// `MPI`, or a form such as `MPI-CUDA`.
fn is_mpi(word: &str) -> bool {
    word == "mpi" || word.starts_with("mpi-")
}

fn nanoseconds(microseconds: &str) -> Result<f64> {
    match microseconds.parse::<f64>() {
        Ok(value) if (0.0..1e12).contains(&value) => Ok((value * 1e3).round()),
        _ => refuse!("`{microseconds}` is not a time in microseconds, such as 1.25"),
    }
}

/// `fi_pingpong` prints 1536 bytes as `1.5k`, with a `kilo` of 1024, and 2000 messages as `2k`.
fn number(cell: &str, kilo: u64) -> Result<u64> {
    let lower = cell.to_ascii_lowercase();
    let (digits, power) = [('k', 1), ('m', 2), ('g', 3), ('b', 3)]
        .into_iter()
        .find_map(|(letter, power)| Some((lower.strip_suffix(letter)?, power)))
        .unwrap_or((&lower, 0));
    match digits.parse::<f64>() {
        Ok(value) if (0.0..1e15).contains(&value) && (power > 0 || !digits.contains('.')) => {
            Ok((value * kilo.pow(power) as f64).ceil() as u64)
        }
        _ => refuse!("`{cell}` is not a whole number"),
    }
}
