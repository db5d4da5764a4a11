//! The launcher's end of a mailbox.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Deref;

use muslin_provider::mailbox::Mailbox;
use shared_memory::{Shmem, ShmemConf};

use super::os;

/// Shared memory that has no name, so it goes with its last user however that ends.
pub struct Segment {
    memory: Shmem,
}

impl Segment {
    /// Also returns the file through which the rank is to open it.
    pub fn new() -> io::Result<(Self, File)> {
        let len = size_of::<Mailbox>();
        let mut memory = ShmemConf::new()
            .size(len)
            .create()
            .map_err(io::Error::other)?;
        let path = format!("/dev/shm{}", memory.get_os_id());
        let file = OpenOptions::new().read(true).write(true).open(&path)?;
        fs::remove_file(&path)?;
        // An owner would unlink the name again on drop, when it may be someone else's.
        memory.set_owner(false);
        os::reserve(&file, len)?;
        Ok((Self { memory }, file))
    }
}

impl Deref for Segment {
    type Target = Mailbox;

    fn deref(&self) -> &Mailbox {
        // SAFETY: the mapping is page-aligned, as large as a mailbox and lives as long as `self`.
        // A mailbox is all atomics, so whatever the rank writes to it is valid.
        unsafe { &*self.memory.as_ptr().cast() }
    }
}
