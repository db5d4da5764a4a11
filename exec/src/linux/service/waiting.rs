//! What ranks wait for: their wait descriptors, and the account of a hang.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

use muslin_provider::protocol::{FRAMES, Fid, Reply, Request};
use muslin_sim::fabric::Place;
use muslin_transport::{Awaited, Code, Finding};

use super::objects::Held;
use super::{Result, Service, Yield};

/// A pipe of the rank's, which holds a byte for as long as its object needs attention.
pub struct WaitFd {
    pub fid: Fid,
    pipe: File,
    is_raised: bool,
}

impl Service<'_> {
    pub(super) fn adopt_wait_fd(&mut self, rank: usize, fid: Fid, fd: i32) -> Result {
        self.held(rank, fid)?;
        let path = format!(
            "/proc/{}/fd/{fd}",
            self.fabric.memory().pids[rank].ok_or(Code::EIO)?
        );
        let pipe = OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
            .ok();
        let pipe = pipe
            .filter(|pipe| pipe.metadata().is_ok_and(|file| file.file_type().is_fifo()))
            .ok_or(Code::EIO)?;
        self.ranks[rank].wait_fds.push(WaitFd {
            fid,
            pipe,
            is_raised: false,
        });
        Ok(Reply::Done)
    }

    /// Whether a read of the object could find or do anything.
    fn needs_attention(&self, rank: usize, fid: Fid) -> Option<bool> {
        Some(match self.ranks[rank].objects.get(&fid)? {
            Held::Cq(cq) => self.fabric.cq_is_ready(cq.id),
            Held::Counter(counter) => self.fabric.counter_is_ready(counter.id),
            Held::Eq(eq) => !eq.written.is_empty() || self.fabric.eq_is_ready(eq.id),
            _ => return None,
        })
    }

    pub(super) fn try_wait(&mut self, rank: usize, fid: Fid) -> Result {
        match self.needs_attention(rank, fid).ok_or(Code::EINVAL)? {
            true => Err(Code::EAGAIN.into()),
            false => Ok(Reply::Done),
        }
    }

    /// Returns whether a descriptor has become readable.
    pub fn refresh_wait_fds(&mut self, rank: usize) -> bool {
        let mut has_raised = false;
        for index in 0..self.ranks[rank].wait_fds.len() {
            let is_due =
                self.needs_attention(rank, self.ranks[rank].wait_fds[index].fid) == Some(true);
            let wait = &mut self.ranks[rank].wait_fds[index];
            if std::mem::replace(&mut wait.is_raised, is_due) != is_due {
                // Neither can block, and a program that reads or fills the pipe only upsets itself.
                let _ = if is_due {
                    wait.pipe.write(&[1])
                } else {
                    wait.pipe.read(&mut [0; 64])
                };
                has_raised |= is_due;
            }
        }
        has_raised
    }

    /// Keeps track of what a rank has looked for in vain since it last got anywhere.
    pub(super) fn note_wait(
        &mut self,
        rank: usize,
        request: &Request,
        reply: &Reply,
        yielded: Yield,
        has_advanced: bool,
    ) {
        let state = &mut self.ranks[rank];
        if has_advanced {
            state.waits.clear();
        }
        let fid = match (request, reply, yielded) {
            (Request::GetInfo { .. }, ..) => return,
            (_, _, Yield::Empty(fid)) | (&Request::TryWait { fid }, _, _) => fid,
            (Request::Post { post }, Reply::Failed { code }, _) if *code == Code::EAGAIN.0 => {
                post.endpoint
            }
            _ => return,
        };
        let awaited = match (state.objects.get(&fid), request) {
            (Some(Held::Cq(cq)), _) => Awaited::Entry(cq.id),
            (Some(Held::Eq(eq)), _) => Awaited::Event(eq.id),
            (Some(Held::Endpoint(endpoint)), _) => Awaited::Acceptance(endpoint.id),
            (Some(Held::Counter(counter)), Request::CounterWait { threshold, .. }) => {
                Awaited::Count(counter.id, *threshold)
            }
            (Some(Held::Counter(counter)), _) => Awaited::Count(counter.id, u64::MAX),
            _ => Awaited::Change,
        };
        match state.waits.iter_mut().find(|(known, _)| *known == awaited) {
            Some(_) if self.place == Place::Unknown => {}
            Some((_, place)) => *place = self.place,
            None => state.waits.push((awaited, self.place)),
        }
    }

    /// Whether a rank has looked for something in vain since it last got anywhere.
    pub fn is_waiting(&self, rank: usize) -> bool {
        !self.ranks[rank].waits.is_empty()
    }

    /// The file and line of a call that a rank has made.
    pub fn name_call(&self, rank: usize, return_addresses: [u64; FRAMES]) -> Option<String> {
        let place = self.fabric.memory_ref().place_of(rank, return_addresses);
        self.fabric.name_place(rank, place)
    }

    /// What each of these ranks waits for, and why it does not come.
    pub fn explain_hang(&self, ranks: impl Iterator<Item = usize>) -> Vec<Finding> {
        let wait_of = |rank: usize| {
            let waits = &self.ranks[rank].waits;
            let retry = waits
                .iter()
                .find(|(it, _)| matches!(it, Awaited::Acceptance(_)));
            let only = waits.first().filter(|_| waits.len() == 1);
            let last_place = waits.last().map_or(Place::Unknown, |(_, place)| *place);
            let (awaited, place) = *retry.or(only).unwrap_or(&(Awaited::Change, last_place));
            (rank, awaited, place)
        };
        self.fabric
            .explain_hang(&ranks.map(wait_of).collect::<Vec<_>>())
    }
}
