//! The standard input of a job's first program.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::{fs, io};

use super::os::Pid;
use super::threads::ThreadTable;
use super::{attach, os};
use crate::error::cannot;
use crate::{Error, Input, Launch};

/// A file's device and inode.
type FileId = (u64, u64);

#[derive(Default)]
pub struct Stdin<'a> {
    /// What the program reads, for as long as a read of it may have to wait.
    file: Option<FileId>,
    feed: Option<Feed<'a>>,
}

/// A pipe that gets kept input as it arrives.
struct Feed<'a> {
    input: &'a Input,
    pipe: File,
    written: usize,
}

fn id_of(file: fs::Metadata) -> FileId {
    (file.dev(), file.ino())
}

impl<'a> Stdin<'a> {
    /// Also gives the program's end of it.
    pub fn open(launch: &'a Launch) -> Result<(Self, Stdio), Error> {
        let Some(input) = &launch.input else {
            let file = fs::metadata("/proc/self/fd/0").ok().map(id_of);
            return Ok((Self { file, feed: None }, Stdio::inherit()));
        };
        let whole = input.so_far(|bytes, is_whole| is_whole.then(|| os::sealed_file(bytes)))?;
        let opened = match whole {
            Some(file) => file.map(|file| (Self::default(), file.into())),
            None => Self::piped(input),
        };
        opened.map_err(cannot("keep the standard input"))
    }

    fn piped(input: &'a Input) -> io::Result<(Self, Stdio)> {
        let (reader, writer) = io::pipe()?;
        let pipe = File::from(OwnedFd::from(writer));
        os::set_nonblocking(&pipe)?;
        let file = Some(id_of(pipe.metadata()?));
        let feed = Some(Feed {
            input,
            pipe,
            written: 0,
        });
        Ok((Self { file, feed }, reader.into()))
    }

    /// Passes on as much kept input as the pipe takes, and closes the pipe after the last.
    pub fn feed(&mut self) -> Result<(), Error> {
        let Some(Feed {
            input,
            pipe,
            written,
        }) = &mut self.feed
        else {
            return Ok(());
        };
        let is_over = input.so_far(|bytes, is_whole| match pipe.write(&bytes[*written..]) {
            Ok(len) => {
                *written += len;
                is_whole && *written == bytes.len()
            }
            Err(error) => error.kind() == io::ErrorKind::BrokenPipe,
        })?;
        if is_over {
            *self = Self::default();
        }
        Ok(())
    }

    /// A process whose main thread is blocked in a read of the input. mpirun passes its own input
    /// on to rank 0.
    pub fn reader(&self, threads: &ThreadTable) -> Option<Pid> {
        let file = self.file?;
        let is_input = |process: Pid, fd: u64| {
            fs::metadata(format!("/proc/{process}/fd/{fd}")).is_ok_and(|it| id_of(it) == file)
                || fd == 0 && attach::mpi_rank_of(process) == Some(0)
        };
        let mains = threads
            .tasks
            .values()
            .filter(|task| task.is_main && !task.is_held);
        mains
            .filter(|task| {
                task.blocked_read()
                    .is_some_and(|fd| is_input(task.process, fd))
            })
            .map(|task| task.process)
            .next()
    }

    /// Whether the job must stand still, so that late input gives the same run as prompt input.
    pub fn holds_job(&self, threads: &ThreadTable) -> bool {
        self.feed.is_some() && self.reader(threads).is_some()
    }
}
