//! Atomic file writes.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::wording::printable;

/// Why a file cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct Error(String);

type Result = std::result::Result<(), Error>;

/// Checks before a long run that [`write()`] will succeed for each of `outputs`, and that none would
/// replace an input or another output.
pub fn check_outputs<'a>(outputs: impl IntoIterator<Item = &'a Path>, inputs: &[&Path]) -> Result {
    let inputs: Vec<_> = inputs.iter().flat_map(fs::canonicalize).collect();
    let mut earlier = Vec::new();
    for path in outputs.into_iter().filter(|path| !is_stream(path)) {
        let cannot = |error| cannot_write(path, &error);
        let refused = |why| Error(format!("{}: {why}", path.display()));
        let destination = Destination::of(path).map_err(cannot)?;
        if inputs.contains(&destination.path) {
            return Err(refused("it is an input, and would be lost"));
        }
        if earlier.contains(&destination.path) {
            return Err(refused(
                "it is named for two outputs, and one would be lost",
            ));
        }
        // An unnamed file tests the folder, and leaves nothing behind if we are killed.
        tempfile::tempfile_in(destination.folder()).map_err(cannot)?;
        earlier.push(destination.path);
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

/// `/dev/stdout` may be redirected to a regular file, which must be appended to, not replaced.
fn is_stream(path: &Path) -> bool {
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|name| path.starts_with(name))
        || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// A file that may be made or replaced.
struct Destination {
    /// With symbolic links resolved.
    path: PathBuf,
    /// The permissions of the existing file, if there is one.
    permissions: Option<Permissions>,
}

impl Destination {
    fn of(path: &Path) -> io::Result<Self> {
        let is_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        let path = fs::canonicalize(path).or_else(|_| canonical_new(path))?;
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

/// Like `fs::canonicalize`, for a file that does not exist yet.
fn canonical_new(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) => Ok(fs::canonicalize(folder)?.join(name)),
        None => Ok(path),
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error(format!("cannot write {}: {error}", path.display()))
}
