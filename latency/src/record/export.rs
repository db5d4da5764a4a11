//! Records in the forms that other tools read.

use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde_json::Value;

use super::{Measurement, Record};
use crate::error::{Error, Result, refuse};
use crate::units::one_line;

const COLUMNS: &str = "op,size,window,senders,rate,timed,count,min_ns,mean_ns,p50_ns,p90_ns,\
    p99_ns,p999_ns,max_ns,post_ns,messages_per_s,retries,retry_ns,preemptions,errors,unfinished";

pub(super) fn csv(record: &Record) -> String {
    let mut text = format!("target,basis,{COLUMNS}\n");
    for result in &record.results {
        let fields = serde_json::json!(result);
        let figures = COLUMNS.split(',').map(|column| match &fields[column] {
            Value::Null => String::new(),
            Value::String(text) => csv_text(text),
            number => number.to_string(),
        });
        let origin = [csv_text(&record.target), record.basis.to_string()];
        let cells: Vec<_> = origin.into_iter().chain(figures).collect();
        text += &(cells.join(",") + "\n");
    }
    text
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

/// An HdrHistogram log with one interval per result. The results were measured at overlapping
/// times, so the intervals get made-up times, one second each.
pub(super) fn hdr_log(record: &Record) -> Result<String> {
    if (record.results.iter()).all(|result| result.histogram.is_none()) {
        refuse!("{} has no histograms to export", record.target);
    }
    let mut bytes = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let origin = format!("{} ({})", one_line(&record.target), record.basis);
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment(&format!("{origin}, in nanoseconds"))
        .with_start_time(UNIX_EPOCH)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut bytes, &mut serializer)
        .map_err(Error::new)?;
    for (second, result) in (0..).zip(&record.results) {
        if let Some(histogram) = &result.histogram {
            let (start, length) = (Duration::from_secs(second), Duration::from_secs(1));
            log.write_histogram(&histogram.0, start, length, Tag::new(&tag(result)))
                .map_err(Error::new)?;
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
