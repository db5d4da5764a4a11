//! Results go to stdout and diagnostics to stderr. Unlike `println!`, nothing here panics.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use muslin_backend::command::Interrupts;
use muslin_text::files;
use muslin_text::printable;
use serde::Serialize;

use crate::exit::{Context, Result};

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// The `--json` flag.
#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `object` under `--json`, and otherwise `text`.
    pub fn print(self, object: &impl Serialize, text: impl Display) -> Result<()> {
        if self.json {
            print(serde_json::to_string_pretty(object)?);
        } else {
            print(text);
        }
        Ok(())
    }
}

/// Prints a result and ends its line. Control characters are escaped.
pub fn print(text: impl Display) {
    let (text, mut stdout) = (text.to_string(), io::stdout().lock());
    let result = writeln!(stdout, "{}", printable(&text).trim_end_matches('\n'));
    printed(result.and_then(|()| stdout.flush()));
}

/// Prints progress or a diagnostic.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure of stderr.
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Handles the result of printing. A closed pipe is no error: the command still writes its files
/// and returns its status.
pub fn printed(result: io::Result<()>) {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        result => _ = written(result.context("cannot write to stdout")),
    }
}

/// Writes a file atomically, and returns whether that succeeded.
pub fn save(path: &Path, text: &str) -> bool {
    uninterrupted(|| written(files::write(path, text)))
}

/// Defers the first Ctrl-C until `write` ends, so that neither the result is lost nor a temporary
/// file left.
pub fn uninterrupted<T>(write: impl FnOnce() -> T) -> T {
    let interrupts = Interrupts::catch();
    let result = write();
    interrupts.pass_on();
    result
}

/// Reports a write that failed. The command goes on, so that its other outputs keep the result,
/// and ends with status 2.
pub fn written(result: Result<(), impl Display>) -> bool {
    if let Err(error) = &result {
        HAS_FAILED.store(true, Ordering::Relaxed);
        note(format_args!("error: {error:#}"));
    }
    result.is_ok()
}

pub fn has_failed() -> bool {
    HAS_FAILED.load(Ordering::Relaxed)
}

/// Lines up rows of cells in columns.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths);
        let padded: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
