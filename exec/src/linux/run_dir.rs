//! The private directory through which programs find the provider.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use muslin_models::device::Device;
use muslin_provider::protocol::REGISTRATIONS;
use tempfile::TempDir;

use super::{adapter_files, os};

pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libmuslin_provider.so"));
const LIBRARY_NAME: &str = "libmuslin";

/// Whether a mapped file is [`LIBRARY`].
pub fn is_own_library(path: &Path) -> bool {
    path.to_string_lossy()
        .strip_prefix("/memfd:")
        .is_some_and(|name| name.starts_with(LIBRARY_NAME))
}

/// Programs get paths through /proc. Those are short, have no space or colon in them, work on a
/// `noexec` mount, and are closed to other users.
pub struct RunDir {
    library: File,
    /// On a simulated adapter, the libraries that stand in for rdma-core's.
    stand_ins: Vec<File>,
    handle: File,
    directory: TempDir,
    // Last, so that it is dropped only after the directory has been removed.
    _cleaner: Option<Cleaner>,
}

/// A shell that removes the directory if the launcher is killed. It learns of that from the end of
/// its input, and tries again in case a dying program was still writing there.
struct Cleaner(Child);

impl Cleaner {
    fn start(directory: &Path) -> io::Result<Self> {
        let script = r#"read -r _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;
        Command::new("/bin/sh")
            .args(["-c", script, "muslin-sweeper"])
            .arg(directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of the way of a signal to the launcher's whole group.
            .process_group(0)
            .spawn()
            .map(Self)
    }
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl RunDir {
    pub fn new(device: Option<&Device>) -> io::Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("muslin-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let cleaner = Cleaner::start(directory.path()).ok();
        let handle = File::open(&directory)?;
        let library = os::sealed_file(LIBRARY_NAME, LIBRARY)?;
        // libfabric loads whatever ends in "fi.so".
        for number in (0..REGISTRATIONS).filter(|_| device.is_none()) {
            let name = format!("libmuslin{number}-fi.so");
            symlink(os::path_of(&library), directory.path().join(name))?;
        }
        let stand_ins = device
            .map(|it| adapter_files::lay_out(directory.path(), it))
            .transpose()?;
        Ok(Self {
            library,
            stand_ins: stand_ins.unwrap_or_default(),
            handle,
            directory,
            _cleaner: cleaner,
        })
    }

    /// What programs preload.
    pub fn libraries(&self) -> String {
        Vec::from_iter(
            self.stand_ins
                .iter()
                .chain([&self.library])
                .map(os::path_of),
        )
        .join(" ")
    }

    pub fn provider_path(&self) -> String {
        os::path_of(&self.handle)
    }

    /// A name that no other job on this machine has.
    pub fn name(&self) -> String {
        let folder = self.directory.path().file_name().unwrap_or_default();
        format!("{}-{}", folder.display(), os::own_pid())
    }

    /// A place for files that must go when the job does.
    pub fn scratch(&self) -> &Path {
        self.directory.path()
    }
}
