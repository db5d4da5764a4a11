//! `muslin export`: a record in another format.

use std::path::PathBuf;

use muslin::Record;
use muslin_latency::files;

use crate::exit::{Result, Status};
use crate::output::{Format, uninterrupted, written};

#[derive(clap::Args)]
pub struct Args {
    /// A record, or the output of osu_latency, ib_write_lat or fi_pingpong
    record: PathBuf,
    /// A table if it ends in .csv, HdrHistogram's log if in .hlog, and else a record
    /// [default: print the record]
    file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status> {
    let record = Record::from_file(&args.record)?;
    if let Some(path) = &args.file {
        files::check_outputs([path.as_path()], &[&args.record])?;
        uninterrupted(|| written(record.save(path)));
    }
    if args.file.is_none() || args.format.json {
        args.format.print(&record.summary_json(), &record)?;
    }
    Ok(Status::Done)
}
