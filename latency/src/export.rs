//! Records in the forms that other tools read.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use indexmap::IndexSet;
use muslin_text::files;
use serde_json::{Value, json};

use crate::error::{Error, Result, refuse};
use crate::record::{Histogram, Machine, Measurement, Record};
use crate::units::one_line;

const OF_RESULT: &str = "op,size,window,senders,rate,timed,count,min_ns,mean_ns,p50_ns,p90_ns,\
    p99_ns,p999_ns,max_ns,post_ns,messages_per_s,retries,retry_ns,preemptions,errors,unfinished,\
    bidirectional,sender_cpu,receiver_cpu";
const OF_RANK: &str = "host,adapter,link_mbit_per_s,mtu,adapter_numa_node,numa_node,governor,env";

impl Record {
    /// Writes it whole, or leaves the file as it was. A name that ends in `.csv` gets a table,
    /// `.hlog` HdrHistogram's log format, and `.html` a page; [`Self::from_file`] reads none of those.
    pub fn save(&self, path: impl AsRef<Path>) -> Result {
        let path = path.as_ref();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let text = match extension.to_str() {
            Some("csv") => csv(self),
            Some("hlog") => hdr_log(self)?,
            Some("html") => self.html(),
            _ => serde_json::to_string_pretty(self).map_err(Error::new)? + "\n",
        };
        files::write(path, &text).map_err(Error::new)
    }

    /// A page with its plots and tables.
    #[doc(hidden)]
    pub fn html(&self) -> String {
        crate::page::of_record(self)
    }

    /// What `muslin bench --json` prints: all but the histograms, and the warnings.
    #[doc(hidden)]
    pub fn summary_json(&self) -> serde_json::Value {
        let mut brief = self.clone();
        for result in &mut brief.results {
            result.histogram = None;
        }
        brief
            .pairs
            .iter_mut()
            .for_each(|pair| pair.histogram.clear());
        let outliers = Vec::from_iter(self.matrices().iter().flat_map(|it| it.json()));
        serde_json::json!({
            "target": brief.target,
            "basis": brief.basis,
            "date": brief.date,
            "label": brief.label,
            "incomplete": brief.incomplete,
            "setup": brief.setup,
            "results": brief.results,
            "pairs": brief.pairs,
            "outliers": outliers,
            "warnings": self.warnings(),
        })
    }
}

/// A row for each result, or if there are pairs, for each pair.
fn csv(record: &Record) -> String {
    let of_side = |side| OF_RANK.split(',').map(move |name| format!("{side}_{name}"));
    let of_ranks = Vec::from_iter(of_side("receiver").chain(of_side("sender"))).join(",");
    let mut text = format!("target,basis,{OF_RESULT},date,label,{of_ranks}\n");
    let machines = record.setup.as_ref().map_or(&[][..], |it| &it.ranks);
    let mut add_row = |result: &Measurement, sides: [&[Machine]; 2]| {
        let mut fields = json!(result);
        fields["bidirectional"] = result.bidirectional.into();
        let target = result.benchmark.as_ref().unwrap_or(&record.target);
        let mut cells = vec![csv_text(target), record.basis.to_string()];
        cells.extend(OF_RESULT.split(',').map(|name| cell(&fields[name])));
        cells.extend([&record.date, &record.label].map(|it| cell(&json!(it))));
        cells.extend(sides.into_iter().flat_map(cells_of_ranks));
        text += &(cells.join(",") + "\n");
    };
    for result in record.results.iter().filter(|_| record.pairs.is_empty()) {
        add_row(result, machines.split_at(machines.len().min(1)).into());
    }
    for matrix in record.matrices() {
        for pair in matrix.pairs {
            let sides = pair.ranks.map(|rank| &machines[rank..=rank]);
            add_row(&pair.figures(matrix.result), sides);
        }
    }
    text
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => csv_text(text),
        number => number.to_string(),
    }
}

/// Where several ranks differ, a cell lists their values.
fn cells_of_ranks(ranks: &[Machine]) -> Vec<String> {
    let fields_of = |rank: &Machine| {
        let mut fields = json!(rank);
        fields["env"] = Vec::from_iter(rank.settings()).join(" ").into();
        fields
    };
    let all = Vec::from_iter(ranks.iter().map(fields_of));
    let column = |name: &str| {
        let known = all.iter().map(|it| &it[name]).filter(|it| !it.is_null());
        let texts = known.map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
        csv_text(&Vec::from_iter(IndexSet::<_>::from_iter(texts)).join("; "))
    };
    OF_RANK.split(',').map(column).collect()
}

/// Quotes as needed, and keeps a spreadsheet from taking the text for a formula.
fn csv_text(text: &str) -> String {
    let mut text = one_line(text);
    if text.starts_with(['=', '+', '-', '@']) {
        text.insert(0, '\'');
    }
    if text.contains([',', ';', '"']) {
        text = format!("\"{}\"", text.replace('"', "\"\""));
    }
    text
}

/// An HdrHistogram log with one interval per result, and one per pair. The results were measured at overlapping
/// times, so the intervals get made-up times, one second each.
fn hdr_log(record: &Record) -> Result<String> {
    if (record.results.iter()).all(|result| result.histogram.is_none()) {
        refuse!("{} has no histograms to export", record.target);
    }
    let mut bytes = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let (mut origin, mut builder) = (record.origin(), IntervalLogWriterBuilder::new());
    origin[0] += ", in nanoseconds";
    builder.add_comment("[Histogram log format version 1.3]");
    origin.iter().for_each(|line| _ = builder.add_comment(line));
    let mut log = builder
        .with_start_time(UNIX_EPOCH)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut bytes, &mut serializer)
        .map_err(Error::new)?;
    let mut start = Duration::ZERO;
    let mut write = |histogram: &Histogram, tag: String| {
        let length = Duration::from_secs(1);
        start += length;
        let written = log.write_histogram(&histogram.0, start - length, length, Tag::new(&tag));
        written.map_err(Error::new)
    };
    for result in &record.results {
        (result.histogram.iter()).try_for_each(|it| write(it, tag(result)))?;
    }
    for matrix in record.matrices() {
        for pair in matrix.pairs {
            let ([a, b], histogram) = (pair.ranks, pair.histogram.clone().try_into());
            let tag = format!("{}-ranks-{a}-{b}", tag(matrix.result));
            write(&histogram.map_err(Error::new)?, tag)?;
        }
    }
    String::from_utf8(bytes).map_err(Error::new)
}

/// Such as `tagged-4096` or `tagged-4096-window-16`.
fn tag(result: &Measurement) -> String {
    let name = format!("{} {}{}", result.op, result.size, result.load());
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("-")
}
