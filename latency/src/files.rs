//! Bounded reads, and writes that are whole or do not happen.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use muslin_models::saved;

use crate::error::{Error, Result};

const MAX_MIB: usize = 64;

/// A job's log may hold anything around its table, so bytes that are not text are let through.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(|error| Error::in_file(path, error))?;
    let (text, _) = saved::read(file, MAX_MIB).map_err(|why| Error::in_file(path, why))?;
    Ok(text)
}

/// Says now whether [`write`] could succeed, so that a long run is not wasted.
pub fn check_writable(path: &Path) -> Result {
    if is_stream(path) {
        return Ok(());
    }
    // A file with no name cannot be left behind.
    let probe = Destination::of(path).and_then(|to| tempfile::tempfile_in(to.folder()));
    probe.map(drop).map_err(|error| cannot_write(path, &error))
}

/// Refuses an output that would replace one of the inputs.
pub fn check_distinct(output: &Path, inputs: &[impl AsRef<Path>]) -> Result {
    let is_input = |output: PathBuf| {
        let mut inputs = inputs.iter().flat_map(fs::canonicalize);
        inputs.any(|input| input == output)
    };
    if fs::canonicalize(output).is_ok_and(is_input) {
        return Err(Error::in_file(output, "it is an input, and would be lost"));
    }
    Ok(())
}

/// Replaces the file in one step. A device or a pipe is written in place.
pub fn write(path: &Path, text: &str) -> Result {
    let replace = || {
        let destination = Destination::of(path)?;
        let create = |draft: &Path| File::create_new(draft);
        let mut draft = tempfile::Builder::new().make_in(destination.folder(), create)?;
        if let Some(permissions) = destination.permissions {
            draft.as_file().set_permissions(permissions)?;
        }
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(destination.path)?;
        Ok(())
    };
    let written = if is_stream(path) {
        let stream = File::options().append(true).open(path);
        stream.and_then(|mut stream| stream.write_all(text.as_bytes()))
    } else {
        replace()
    };
    written.map_err(|error| cannot_write(path, &error))
}

/// `/dev/stdout` may lead to a file, which holds what was printed and must not be replaced.
fn is_stream(path: &Path) -> bool {
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|name| path.starts_with(name))
        || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// A file that may be made or replaced.
struct Destination {
    /// With links followed.
    path: PathBuf,
    /// Those of the file that is there.
    permissions: Option<Permissions>,
}

impl Destination {
    fn of(path: &Path) -> io::Result<Self> {
        let is_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        if is_folder || path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let permissions = fs::metadata(&path).ok().map(|found| found.permissions());
        if permissions.as_ref().is_some_and(Permissions::readonly) {
            return Err(io::Error::other("it is read-only"));
        }
        Ok(Self { path, permissions })
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::new(format_args!("cannot write {}: {error}", path.display()))
}
