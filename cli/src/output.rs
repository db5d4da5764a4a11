//! Results go to stdout and diagnostics to stderr. Unlike `println!`, nothing here panics.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use muslin_transport::text::printable;
use serde::Serialize;

use crate::exit::{Context, Result};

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
            print_json(object)
        } else {
            print(text)
        }
    }
}

/// Prints a result and ends its line. Control characters are escaped.
pub fn print(text: impl Display) -> Result<()> {
    write_line(printable(&text.to_string()).trim_end_matches('\n'))
}

pub fn print_json(object: &impl Serialize) -> Result<()> {
    write_line(&serde_json::to_string_pretty(object)?)
}

/// Prints progress or a diagnostic.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure of stderr.
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// A reader that has gone is no error: the command still writes its files and gives its status.
fn write_line(line: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{line}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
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
