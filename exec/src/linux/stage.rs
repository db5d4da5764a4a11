//! The private directory through which programs find the provider and the launcher.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;

use tempfile::TempDir;

use super::os;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libmuslin_provider.so"));

/// Programs get paths through /proc. Those are short, have no space or colon in them, work on a
/// `noexec` mount, and are closed to other users.
pub struct Stage {
    pub listener: UnixListener,
    library: File,
    handle: File,
    directory: TempDir,
}

impl Stage {
    pub fn new() -> io::Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("muslin-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let handle = File::open(&directory)?;
        let library = os::sealed_file(LIBRARY)?;
        // libfabric loads whatever ends in "fi.so".
        symlink(
            os::path_of(&library),
            directory.path().join("libmuslin-fi.so"),
        )?;
        let listener = UnixListener::bind(format!("{}/socket", os::path_of(&handle)))?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            library,
            handle,
            directory,
        })
    }

    pub fn library(&self) -> String {
        os::path_of(&self.library)
    }

    pub fn provider_path(&self) -> String {
        os::path_of(&self.handle)
    }

    pub fn socket(&self) -> String {
        format!("{}/socket", self.provider_path())
    }

    /// A place for files that must go when the job does.
    pub fn scratch(&self) -> &Path {
        self.directory.path()
    }
}
