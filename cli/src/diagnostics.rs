//! `--trace`, `--fail-on-findings` and `--headroom`.

use std::path::{Path, PathBuf};

use muslin::{Report, Target, Trace};

use crate::exit::{Result, bail};
use crate::output::{note, save};

/// The rule behind `--fail-on-findings`.
pub const FAIL_ON_FINDINGS: &str = "fail-on-findings";
/// The rule behind `--headroom`.
pub const HEADROOM: &str = "headroom";

#[derive(clap::Args)]
pub struct Diagnostics {
    /// Write the run's timeline: FILE.html for a browser, or FILE.json for Perfetto. With --seeds
    /// it is that of the first seed that fails
    #[arg(long, value_name = "FILE", value_parser = trace_file)]
    trace: Option<TraceFile>,
    /// Count a run that has any finding as a failure, with exit status 1
    #[arg(long)]
    pub fail_on_findings: bool,
    /// Say how full each of the model's pools became, and not only those near their limit
    #[arg(long)]
    pub headroom: bool,
}

#[derive(Clone)]
pub struct TraceFile {
    path: PathBuf,
    render: fn(&Trace) -> String,
}

pub fn trace_file(text: &str) -> Result<TraceFile, String> {
    let path = PathBuf::from(text);
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let render = match extension.to_str() {
        Some("html" | "htm") => Trace::to_html,
        Some("json") => Trace::to_perfetto,
        _ => return Err("the name must end in .html or .json".into()),
    };
    Ok(TraceFile { path, render })
}

impl Diagnostics {
    /// For a command that has only `--trace`.
    pub fn tracing(trace: Option<TraceFile>) -> Self {
        Self {
            trace,
            fail_on_findings: false,
            headroom: false,
        }
    }

    pub fn trace_path(&self) -> Option<&Path> {
        self.trace.as_ref().map(|file| file.path.as_path())
    }

    pub fn wants_trace(&self) -> bool {
        self.trace.is_some()
    }

    /// Checks that the target supports these flags, and applies them.
    pub fn apply(&self, target: Target) -> Result<Target> {
        if target.model().is_none() && (self.wants_trace() || self.fail_on_findings) {
            bail!(
                "--trace and --fail-on-findings need a sim: target; a real provider keeps no ledger"
            );
        }
        let target = match (self.headroom, target.model()) {
            (false, _) => target,
            (true, Some(_)) => target.with(HEADROOM)?,
            (true, None) => {
                bail!("--headroom needs a sim: target; a real provider hides its pools")
            }
        };
        // As a rule of the model, it holds in a search and in a replay too.
        Ok(if self.fail_on_findings {
            target.with(FAIL_ON_FINDINGS)?
        } else {
            target
        })
    }

    pub fn write(&self, trace: Option<Trace>, report: &Report) {
        if let Some((file, trace)) = self.trace.as_ref().zip(trace)
            && save(&file.path, &(file.render)(&trace.reported_as(report)))
        {
            note(format_args!("wrote {}", file.path.display()));
        }
    }
}
