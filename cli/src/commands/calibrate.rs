//! `muslin calibrate`: fits a model's timing to records.

use std::path::PathBuf;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use muslin::Model;
use muslin_latency::calibrate::{Calibration, HoldOut};
use muslin_text::files;

use super::export::load;
use crate::args::file_of;
use crate::exit::{Result, Status};
use crate::output::{Format, save};
use crate::values::{Sizes, size_range};

#[derive(clap::Args)]
pub struct Args {
    /// Records, or the output of osu_latency, ib_write_lat or fi_pingpong
    #[arg(required = true, value_name = "RECORD")]
    records: Vec<PathBuf>,
    /// The model whose behaviour to keep: a name, or a file
    #[arg(long, value_name = "MODEL")]
    base: String,
    /// Sizes to keep from the fit, and test it on
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = size_range)]
    hold_out: Vec<Sizes>,
    /// Windows to keep from the fit, and test it on
    #[arg(long, value_name = "WINDOWS", value_delimiter = ',')]
    hold_out_windows: Vec<u32>,
    /// The model to write, for use as sim:FILE
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Write only the timing, as models/data/timing/ has it
    #[arg(long, hide = true)]
    timing_only: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status> {
    let records = (args.records.iter().map(|path| load(path))).collect::<Result<Vec<_>>>()?;
    let base = Model::load(&args.base)?;
    let mut inputs: Vec<_> = args.records.iter().map(PathBuf::as_path).collect();
    inputs.push(file_of(&args.base));
    files::check_outputs([args.out.as_path()], &inputs)?;
    let hold_out = HoldOut {
        sizes: args
            .hold_out
            .into_iter()
            .flat_map(|sizes| sizes.0)
            .collect(),
        windows: args.hold_out_windows,
    };
    let style = ProgressStyle::with_template("fitting {wide_bar} {percent}%")?;
    let bar = ProgressBar::new(100).with_style(style);
    let shown = bar.clone();
    let progress = Arc::new(move |share: f64| shown.set_position((share * 100.0) as u64));
    let calibration = Calibration::with_progress(&records, &base, &hold_out, progress);
    bar.finish_and_clear();
    let calibration = calibration?;
    let text = if args.timing_only {
        calibration.timing_toml()?
    } else {
        calibration.model_toml(&args.out.file_stem().unwrap_or_default().to_string_lossy())?
    };
    save(&args.out, &text);
    args.format.print(&calibration.json(), &calibration)?;
    Ok(Status::Done)
}
