//! What each of the job's descriptors refers to.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::call::{Caller, Failure, Handled, Verdict};
use crate::linux::procfs;
use crate::linux::units::ProcessId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A file on disk, or a device such as /dev/null. No thread of the job makes it ready.
    File,
    /// /dev/random or /dev/urandom.
    Random,
    /// The launcher's standard input.
    Input,
    /// Another pipe, socket or terminal that the launcher was started with.
    Inherited,
    /// A terminal that the job has opened.
    Terminal,
    /// With its inode.
    Pipe(u64),
    Socket(u64),
    /// An eventfd, an epoll instance and the like.
    Other,
}

struct Descriptor {
    kind: Kind,
    /// Its flags, and the value of `Descriptors::flag_changes` when they were read.
    flags: Option<(i32, u64)>,
    is_watched: bool,
}

pub struct Descriptors {
    known: FxHashMap<ProcessId, FxHashMap<i32, Descriptor>>,
    /// The flags belong to an open file, which any number of descriptors may share.
    flag_changes: u64,
    /// The names in /proc of the launcher's standard input, and of the other files that it inherited.
    input: Option<PathBuf>,
    inherited: Vec<PathBuf>,
    /// The number of the launcher's own descriptor in every process of the job.
    pub reserved: i32,
}

fn inode_in(link: &Path, prefix: &str) -> Option<u64> {
    link.to_str()?
        .strip_prefix(prefix)?
        .strip_suffix(']')?
        .parse()
        .ok()
}

impl Descriptors {
    pub fn new(reserved: i32) -> Self {
        Self {
            known: FxHashMap::default(),
            flag_changes: 0,
            input: None,
            inherited: procfs::inherited_files(),
            reserved,
        }
    }

    pub fn set_input(&mut self, name: Option<PathBuf>) {
        self.input = name;
    }

    fn classify(&self, path: &str) -> Option<Kind> {
        let link = fs::read_link(path).ok()?;
        let own = if let Some(inode) = inode_in(&link, "pipe:[") {
            Kind::Pipe(inode)
        } else if let Some(inode) = inode_in(&link, "socket:[") {
            Kind::Socket(inode)
        } else if !link.is_absolute() {
            return Some(Kind::Other);
        } else {
            let file = fs::metadata(path).ok()?;
            match (libc::major(file.rdev()), libc::minor(file.rdev())) {
                _ if file.file_type().is_fifo() => Kind::Pipe(file.ino()),
                _ if !file.file_type().is_char_device() => return Some(Kind::File),
                (1, 8 | 9) => return Some(Kind::Random),
                // /dev/tty is the user's own terminal.
                (5, 0) => return Some(Kind::Inherited),
                (4 | 5 | 136..=143, _) => Kind::Terminal,
                _ => return Some(Kind::File),
            }
        };
        Some(match () {
            () if self.input.as_ref() == Some(&link) => Kind::Input,
            () if self.inherited.contains(&link) => Kind::Inherited,
            () => own,
        })
    }

    fn get(&mut self, caller: &Caller, fd: i32) -> Handled<&mut Descriptor> {
        let is_known = self
            .known
            .get(&caller.process)
            .is_some_and(|it| it.contains_key(&fd));
        let path = || format!("/proc/{}/fd/{fd}", caller.tracee.id);
        let new = (!is_known).then(|| self.classify(&path())).flatten();
        let known = self.known.entry(caller.process).or_default();
        known.extend(new.map(|kind| {
            (
                fd,
                Descriptor {
                    kind,
                    flags: None,
                    is_watched: false,
                },
            )
        }));
        known.get_mut(&fd).ok_or(Failure::Errno(libc::EBADF))
    }

    pub fn kind(&mut self, caller: &Caller, fd: i32) -> Handled<Kind> {
        Ok(self.get(caller, fd)?.kind)
    }

    /// What `F_GETFL` gives.
    pub fn flags(&mut self, caller: &mut Caller, fd: i32) -> Handled<i32> {
        let changes = self.flag_changes;
        let descriptor = self.get(caller, fd)?;
        if let Some((flags, _)) = descriptor.flags.filter(|(_, seen)| *seen == changes) {
            return Ok(flags);
        }
        let flags = caller
            .tracee
            .call(libc::SYS_fcntl, &[fd as u64, libc::F_GETFL as u64])? as i32;
        descriptor.flags = Some((flags, changes));
        Ok(flags)
    }

    /// Returns whether the descriptor was already marked.
    pub fn mark_watched(&mut self, caller: &Caller, fd: i32, is_watched: bool) -> Handled<bool> {
        Ok(std::mem::replace(
            &mut self.get(caller, fd)?.is_watched,
            is_watched,
        ))
    }

    pub fn note_flag_change(&mut self) -> Verdict {
        self.flag_changes += 1;
        Verdict::Pass
    }

    pub fn forget(&mut self, process: ProcessId, fd: i32) {
        self.known.get_mut(&process).map(|known| known.remove(&fd));
    }

    pub fn forget_process(&mut self, process: ProcessId) {
        self.known.remove(&process);
    }

    /// `close`, `dup2` and `dup3`, which free or replace the descriptor in this argument.
    pub fn close(&mut self, caller: &Caller, argument: usize) -> Handled {
        let fd = caller.call.arguments[argument] as i32;
        if fd == self.reserved {
            return Err(Failure::Errno(libc::EBUSY));
        }
        self.forget(caller.process, fd);
        Ok(Verdict::Pass)
    }

    /// `close_range`, on each side of the launcher's own descriptor.
    pub fn close_range(&mut self, caller: &mut Caller) -> Handled {
        let [first, last, flags, ..] = caller.call.arguments.map(|it| u64::from(it as u32));
        let reserved = self.reserved as u64;
        self.forget_process(caller.process);
        if !(first..=last).contains(&reserved) {
            return Ok(Verdict::Pass);
        }
        for (first, last) in [(first, reserved - 1), (reserved + 1, last)] {
            if first <= last {
                super::call::checked(
                    caller
                        .tracee
                        .call(libc::SYS_close_range, &[first, last, flags])?,
                )?;
            }
        }
        Ok(Verdict::Done(0))
    }
}
