//! The standard input of a job's first program.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::{fs, io};

use super::os;
use crate::error::cannot;
use crate::{Error, Input, Launch};

#[derive(Default)]
pub struct Stdin<'a> {
    /// The name in /proc of what the program reads, if a read of it may have to wait.
    name: Option<PathBuf>,
    feed: Option<Feed<'a>>,
}

/// A pipe that gets kept input as it arrives.
struct Feed<'a> {
    input: &'a Input,
    pipe: File,
    written: usize,
}

impl<'a> Stdin<'a> {
    /// Also gives the program's end of it, unless that is the launcher's own input.
    pub fn open(launch: &'a Launch) -> Result<(Self, Option<OwnedFd>), Error> {
        let Some(input) = &launch.input else {
            let name = fs::read_link("/proc/self/fd/0").ok();
            return Ok((Self { name, feed: None }, None));
        };
        let whole =
            input.so_far(|bytes, is_whole| is_whole.then(|| os::sealed_file("input", bytes)))?;
        let opened = match whole {
            Some(file) => file.map(|file| (Self::default(), Some(file.into()))),
            None => Self::piped(input),
        };
        opened.map_err(cannot("keep the standard input"))
    }

    pub fn name(&self) -> Option<PathBuf> {
        self.name.clone()
    }

    fn piped(input: &'a Input) -> io::Result<(Self, Option<OwnedFd>)> {
        let (reader, writer) = io::pipe()?;
        let pipe = File::from(OwnedFd::from(writer));
        os::set_nonblocking(&pipe)?;
        let name = Some(fs::read_link(os::path_of(&pipe))?);
        let feed = Some(Feed {
            input,
            pipe,
            written: 0,
        });
        Ok((Self { name, feed }, Some(reader.into())))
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
            self.feed = None;
        }
        Ok(())
    }
}
