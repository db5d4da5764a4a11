//! Reads the tables that other benchmarks print, from a log that may hold much else.

mod banner;
mod benchmarks;
mod fabtests;
mod header;
mod pattern;
mod prefix;
mod scan;
mod table;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use benchmarks::Method;
use muslin_text::input;
use table::Table;

use crate::error::{Error, Result, refuse};
use crate::record::{Basis, Measurement, Record};
use crate::units::size_text;

/// The suffix for the name of an operation whose buffers were in a GPU or another device.
pub(crate) const ON_DEVICE: &str = "-device";
/// The most tables whose omission is reported one by one.
const MAX_NOTES: usize = 8;
const MAX_MIB: usize = 128;

/// As [`Record::from_file`], with notes on what was left out of another tool's output.
pub fn from_file(path: &Path) -> Result<(Record, Vec<String>)> {
    let in_file = |why| Error::in_file(path, why);
    let file = File::open(path).map_err(|error| in_file(error.to_string()))?;
    // Invalid UTF-8 is accepted, since a job's log may hold any bytes around its table.
    let (text, _) = input::read(file, MAX_MIB).map_err(in_file)?;
    parse(&text).map_err(|error| in_file(error.to_string()))
}

fn parse(text: &str) -> Result<(Record, Vec<String>)> {
    let text = input::normalize_output(text);
    let (record, notes) = match text.trim_start().chars().next() {
        None => refuse!("it is empty"),
        Some('{') => (Record::from_json(&text)?, Vec::new()),
        Some(_) => parse_tables(&text)?,
    };
    record.check()?;
    Ok((record, notes))
}

fn parse_tables(text: &str) -> Result<(Record, Vec<String>)> {
    let (mut tables, mut skipped) = scan::tables(text)?;
    if tables.is_empty() {
        return Err(no_table_error(text, &skipped));
    }
    drop_second_side(&mut tables, &mut skipped);
    if tables.iter().any(|table| !table.benchmark.is_on_device) {
        let on_device = tables.extract_if(.., |table| table.benchmark.is_on_device);
        skipped.extend(on_device.map(|table| (table.line, "is of device buffers".to_owned())));
    }
    drop_clashing(&mut tables, &mut skipped);
    skipped.sort();
    let note =
        |(line, why): &(usize, String)| format!("left out the table at line {line}: it {why}");
    let mut notes: Vec<_> = skipped.iter().take(MAX_NOTES).map(note).collect();
    if skipped.len() > MAX_NOTES {
        notes.push(format!(
            "left out {} more tables",
            skipped.len() - MAX_NOTES
        ));
    }
    if tables[0].benchmark.is_on_device {
        let op = tables[0].benchmark.op;
        notes.push(format!(
            "the benchmark ran with GPU or other device memory, so it is read as `{op}{ON_DEVICE}`"
        ));
    }
    notes.extend(tables.iter().find_map(|table| table.note.map(String::from)));
    Ok((merge(tables)?, notes))
}

fn no_table_error(text: &str, skipped: &[(usize, String)]) -> Error {
    Error::new(match skipped {
        [] if text.contains("\"muslin-record\"") => {
            "a record starts with `{`; remove what stands before it".to_owned()
        }
        [] if text.contains('\0') => {
            "this looks like UTF-16 or a binary file; save it as UTF-8".to_owned()
        }
        [] => {
            "this is neither a record nor the output of an OSU benchmark, perftest or fi_pingpong"
                .to_owned()
        }
        _ => {
            let reason = |(line, why): &(usize, String)| format!("line {line}: this table {why}");
            let reasons: Vec<_> = skipped.iter().take(MAX_NOTES).map(reason).collect();
            reasons.join("\n")
        }
    })
}

/// Server and client both print a table, except in the OSU benchmarks. The first one is kept.
fn drop_second_side(tables: &mut Vec<Table>, skipped: &mut Vec<(usize, String)>) {
    let labels: BTreeSet<_> = tables.iter().map(|table| table.label.clone()).collect();
    if labels.len() != 2 || tables[0].benchmark.suite() == "osu" {
        return;
    }
    let first_label = tables[0].label.clone();
    let mut index = 0;
    while index < tables.len() {
        let (earlier, rest) = tables.split_at_mut(index);
        let second = &rest[0];
        let is_first_side = |first: &&mut Table| {
            first.label == first_label
                && second.label != first_label
                && first.benchmark.tool == second.benchmark.tool
                && (first.sizes().zip(second.sizes())).all(|(a, b)| a == b)
                && first.rows.len() >= second.rows.len()
        };
        match earlier.iter_mut().rfind(is_first_side) {
            Some(first) => {
                first.benchmark.is_on_device |= second.benchmark.is_on_device;
                let why = format!("is the other side's of the run at line {}", first.line);
                skipped.push((tables.remove(index).line, why));
            }
            None => index += 1,
        }
    }
}

/// Puts the ping-pongs first, and leaves out any other table that is of another suite or repeats a
/// result. Two ping-pongs that clash are an error.
fn drop_clashing(tables: &mut Vec<Table>, skipped: &mut Vec<(usize, String)>) {
    tables.sort_by_key(|table| table.benchmark.method != Method::PingPong);
    let (suite, mut seen) = (tables[0].benchmark.suite(), BTreeSet::new());
    tables.retain(|table| {
        let keys = Vec::from_iter(table.rows.iter().map(|row| key(&row.result)));
        let why = match table.benchmark {
            it if it.method == Method::PingPong => None,
            it if it.suite() != suite => Some("is of a second tool; give it a file of its own"),
            _ if keys.iter().any(|it| seen.contains(it)) => {
                Some("repeats an earlier table's results")
            }
            _ => None,
        };
        seen.extend(keys.into_iter().filter(|_| why.is_none()));
        skipped.extend(why.map(|why| (table.line, why.to_owned())));
        why.is_none()
    });
}

fn key(result: &Measurement) -> (String, u64) {
    (result.series(), result.size)
}

/// One record of all tables, which must be of one suite and give no result twice.
fn merge(tables: Vec<Table>) -> Result<Record> {
    let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
    let (mut tools, mut incomplete) = (Vec::<&str>::new(), None);
    let suite = tables[0].benchmark.suite();
    let is_mixed = (tables.iter()).any(|it| it.benchmark.tool != tables[0].benchmark.tool);
    for table in tables {
        let (tool, line) = (table.benchmark.tool, table.line);
        if table.benchmark.suite() != suite {
            refuse!("line {line}: a second tool's output starts; give each its own file");
        }
        if !tools.contains(&tool) {
            tools.push(tool);
        }
        if let Some(line) = table.cut_row {
            incomplete = Some(format!("line {line} is cut short, and was left out"));
        }
        for row in table.rows {
            let mut result = row.result;
            result.benchmark = is_mixed.then(|| tool.to_owned());
            if table.benchmark.is_on_device {
                result.op += ON_DEVICE;
            }
            if !seen.insert(key(&result)) {
                let (line, size) = (row.line, size_text(result.size));
                refuse!(
                    "line {line}: size {size} comes twice; keep one side's output of one run per file"
                );
            }
            results.push(result);
        }
    }
    let mut record = Record::new(&tools.join(", "), Basis::Imported, results);
    record.incomplete = incomplete;
    Ok(record)
}

impl Record {
    /// Reads a record, or the saved output of an OSU benchmark, perftest or `fi_pingpong`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Ok(from_file(path.as_ref())?.0)
    }
}

impl std::str::FromStr for Record {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(parse(text)?.0)
    }
}
