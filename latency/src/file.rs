//! Reads a record or a benchmark's log from disk.

use std::fs::File;
use std::path::Path;

use muslin_text::input;

use crate::error::{Error, Result};

const MAX_MIB: usize = 64;

/// Accepts invalid UTF-8, since a job's log may hold any bytes around its table.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(|error| Error::in_file(path, error))?;
    let (text, _) = input::read(file, MAX_MIB).map_err(|why| Error::in_file(path, why))?;
    Ok(text)
}
