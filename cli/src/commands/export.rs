//! `muslin export`: a record in another format.

use std::path::{Path, PathBuf};

use muslin::Record;
use muslin_latency::import;
use muslin_text::files;

use crate::exit::{Result, Status};
use crate::output::{Format, note, uninterrupted, written};

#[derive(clap::Args)]
pub struct Args {
    /// A record, or the output of an OSU benchmark, perftest or fi_pingpong
    record: PathBuf,
    /// A table if it ends in .csv, HdrHistogram's log if in .hlog, a page if in .html, and else a record
    /// [default: print the record]
    file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

/// Reads a record or another tool's output, and says what of the latter was left out.
pub fn load(path: &Path) -> Result<Record> {
    let (record, notes) = import::from_file(path)?;
    for text in notes {
        note(format_args!("note: {}: {text}", path.display()));
    }
    Ok(record)
}

pub fn run(args: Args) -> Result<Status> {
    let record = load(&args.record)?;
    for warning in record.warnings() {
        note(format_args!("warning: {warning}"));
    }
    if let Some(path) = &args.file {
        files::check_outputs([path.as_path()], &[&args.record])?;
        uninterrupted(|| written(record.save(path)));
    }
    if args.file.is_none() || args.format.json {
        args.format.print(&record.summary_json(), &record)?;
    }
    Ok(Status::Done)
}
