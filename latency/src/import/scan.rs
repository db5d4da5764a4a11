//! Finds every table in a log, in which several processes' lines may be interleaved.

use std::collections::BTreeMap;

use super::banner::Banner;
use super::benchmarks::{Benchmark, Method};
use super::header::{Column, Header, Suite};
use super::table::Table;
use super::{fabtests, prefix};
use crate::error::{Result, refuse};
use crate::record::MAX_RESULTS;

/// None of these tools prints a longer line.
const LONGEST_LINE: usize = 1024;
const MAX_LABELS: usize = 64;

/// The line of a table that is not read, and why, in words that follow "this table".
type Skipped = (usize, String);

/// The tables that can be read, in the order of their headers, and the others.
pub fn tables(text: &str) -> Result<(Vec<Table>, Vec<Skipped>)> {
    let mut scan = Scan::default();
    for (number, line) in (1..).zip(text.lines()) {
        if !line.is_empty() && line.len() <= LONGEST_LINE {
            scan.read(number, &prefix::plain(line))?;
        }
    }
    let Scan {
        mut tables,
        mut skipped,
        ..
    } = scan;
    tables.retain_mut(|table| {
        let finished = table.finish();
        skipped.extend(finished.err().map(|why| (table.line, why.to_owned())));
        finished.is_ok()
    });
    skipped.sort();
    Ok((tables, skipped))
}

/// The parser's state for the lines with one label.
#[derive(Clone, Copy, PartialEq)]
enum Stream {
    /// In the table that has this index.
    Reading(usize),
    /// In a table that is not read, or below the title of one that has not begun.
    Skipping,
}

#[derive(Default)]
struct Scan {
    banner: Banner,
    streams: BTreeMap<String, Stream>,
    tables: Vec<Table>,
    skipped: Vec<Skipped>,
    rows: usize,
    /// Whether the next header repeats the last, as it does after perftest's list of samples.
    is_header_repeated: bool,
}

impl Scan {
    fn read(&mut self, number: usize, line: &str) -> Result {
        if let Some((header, cells)) = fabtests::machine_readable(line) {
            let label = header.label.clone();
            if !self.streams.contains_key(&label) {
                self.start(number, header)?;
            }
            self.row(number, &label, &cells)?;
        } else if let Some(header) = Header::find(line) {
            self.start(number, header)?;
        } else if !self.try_row(number, line)? {
            if let Some(label) = self.banner.read(line) {
                self.streams
                    .entry(label)
                    .and_modify(|stream| *stream = Stream::Skipping);
            } else if let Some(before) =
                line.strip_suffix("---").filter(|rest| !rest.ends_with('-'))
            {
                // `---` starts the machine-readable output of fabtests.
                let label = prefix::label(before);
                if self
                    .open(&label)
                    .is_none_or(|table| table.suite == Suite::Fabtests)
                {
                    self.streams.remove(&label);
                }
            }
            self.is_header_repeated |= line.ends_with("#, usec") || line.ends_with("#, cycles");
        }
        if self.tables.len() + self.skipped.len() > MAX_RESULTS || self.rows > MAX_RESULTS {
            refuse!("line {number}: more than the limit of {MAX_RESULTS} results");
        }
        Ok(())
    }

    fn open(&self, label: &str) -> Option<&Table> {
        match self.streams.get(label)? {
            Stream::Reading(index) => Some(&self.tables[*index]),
            Stream::Skipping => None,
        }
    }

    fn start(&mut self, number: usize, Header { label, layout }: Header) -> Result {
        let title = self.banner.take_title(&label);
        let is_repeated = std::mem::take(&mut self.is_header_repeated);
        // Server and client may both print a header to one terminal before either prints a row.
        let goes_on = |table: &Table| {
            let is_same = matches!(layout, Ok((suite, _)) if suite == table.suite);
            is_same && (is_repeated || table.rows.is_empty())
        };
        if title.is_none() && self.open(&label).is_some_and(goes_on) {
            return Ok(());
        }
        let table = layout.map_err(String::from).and_then(|layout| {
            let mut note = None;
            let benchmark = match layout.0 {
                Suite::Osu => self.banner.osu(title.as_deref())?,
                Suite::Perftest => self.banner.perftest(title.as_deref())?,
                Suite::Pingpong => Benchmark::new("fi_pingpong", "send"),
                Suite::Fabtests => self.banner.fabtests().unwrap_or_else(|| {
                    note = Some(
                        "fabtests does not print which ping-pong ran, so it is read as `send`; \
                         put the command line above the table to name another",
                    );
                    Ok(Benchmark::new("fabtests", "send"))
                })?,
            };
            if matches!(benchmark.method, Method::Stream { .. })
                != layout.1.iter().any(Column::is_rate)
            {
                return Err(format!("does not have the columns of {}", benchmark.tool));
            }
            let mut table = Table::new(number, label.clone(), layout, benchmark);
            table.note = note;
            Ok(table)
        });
        let stream = match table {
            Ok(table) => {
                self.tables.push(table);
                Stream::Reading(self.tables.len() - 1)
            }
            Err(why) => {
                self.skipped.push((number, why));
                self.banner.end();
                Stream::Skipping
            }
        };
        self.streams.insert(label, stream);
        if self.streams.len() > MAX_LABELS {
            refuse!("line {number}: tables of more than {MAX_LABELS} processes; keep one run's");
        }
        Ok(())
    }

    /// Gives a line to the table that has its label. Returns whether it was a row.
    fn try_row(&mut self, number: usize, line: &str) -> Result<bool> {
        let labelled = |label: &String| Some((label.clone(), prefix::strip(line, label)?));
        // Of labels that start alike, the longest sorts last.
        let found = self.streams.keys().rev().find_map(labelled);
        if let Some((label, rest)) = &found {
            let has_own_table = !label.is_empty() && self.open(label).is_none();
            if self.row(number, label, rest)? {
                return Ok(true);
            } else if has_own_table {
                return Ok(false);
            }
        }
        self.refuse_stray_row(number, line)?;
        Ok(false)
    }

    fn row(&mut self, number: usize, label: &str, cells: &str) -> Result<bool> {
        let Some(&Stream::Reading(index)) = self.streams.get(label) else {
            return Ok(false);
        };
        let is_row = self.tables[index].read(number, cells)?;
        if is_row {
            self.rows += 1;
            self.banner.end();
        }
        Ok(is_row)
    }

    /// Fails on a row that follows other text on its line, which would otherwise be silently lost.
    fn refuse_stray_row(&self, number: usize, line: &str) -> Result {
        let latest = self.tables.last().and_then(|table| self.open(&table.label));
        if let Some(table) = latest
            && let Some(before) = table.before_row(line)
        {
            let is_other_rank = prefix::is_rank(&prefix::label(before));
            if !(is_other_rank && prefix::is_rank(&table.label)) {
                refuse!(
                    "line {number}: this ends like a row of the table at line {}, but starts \
                     unlike its header; remove the line, or what stands before the row",
                    table.line
                );
            }
        }
        Ok(())
    }
}
