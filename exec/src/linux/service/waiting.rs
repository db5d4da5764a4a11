//! What a rank waits for, and its wait descriptors.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

use muslin_provider::protocol::{Fid, Reply, Request};
use muslin_sim::fabric::Place;
use muslin_transport::{Awaited, Code, CqId, EqId};
use muslin_verbs::Call;

use super::answer::{Answer, Result, Yield, failed};
use super::memory::Fabric;
use super::objects::{Held, Objects};
use crate::linux::os::Pid;

/// A pipe of the rank's, which holds a byte for as long as its object needs attention.
pub struct WaitFd {
    pub fid: Fid,
    pipe: File,
    is_raised: bool,
}

/// Whether a read of the object could find or do anything.
pub fn needs_attention(fabric: &Fabric, objects: &Objects, fid: Fid) -> Option<bool> {
    let Some(object) = objects.by_fid.get(&fid) else {
        return fabric.has_verbs_event(fid.try_into().ok()?);
    };
    Some(match object {
        Held::Cq(cq) => fabric.cq_is_ready(cq.id),
        Held::Counter(counter) => fabric.counter_is_ready(counter.id),
        Held::Eq(eq) => !eq.written.is_empty() || fabric.eq_is_ready(eq.id),
        Held::WaitSet(members) => {
            (members.iter()).any(|it| needs_attention(fabric, objects, *it) == Some(true))
        }
        _ => return None,
    })
}

/// One try of `fi_wait`.
pub fn wait(fabric: &Fabric, objects: &mut Objects, fid: Fid) -> Result<(Reply, Yield)> {
    objects.wait_set(fid)?;
    Ok(match needs_attention(fabric, objects, fid) {
        Some(true) => (Reply::Done, Yield::Futile),
        _ => (failed(Code::ETIMEDOUT), Yield::Empty(fid)),
    })
}

impl WaitFd {
    pub fn adopt(fid: Fid, pid: Pid, fd: i32) -> Result<Self> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK);
        let pipe = (options.open(format!("/proc/{pid}/fd/{fd}")).ok())
            .filter(|pipe| pipe.metadata().is_ok_and(|file| file.file_type().is_fifo()))
            .ok_or(Code::EIO)?;
        Ok(Self {
            fid,
            pipe,
            is_raised: false,
        })
    }

    /// Takes the byte away, unless the program has, as it does when it waits for an event of verbs.
    pub fn lower(&mut self) {
        if std::mem::take(&mut self.is_raised) {
            drop(self.pipe.read(&mut [0; 64]));
        }
    }

    /// Returns whether the descriptor has become readable.
    pub fn refresh(&mut self, fabric: &Fabric, objects: &Objects) -> bool {
        let is_due = needs_attention(fabric, objects, self.fid) == Some(true);
        let was_raised = std::mem::replace(&mut self.is_raised, is_due);
        // Neither can block, and a program that reads or fills the pipe only upsets itself.
        match (was_raised, is_due) {
            (false, true) => drop(self.pipe.write(&[1])),
            (true, false) => drop(self.pipe.read(&mut [0; 64])),
            _ => {}
        }
        is_due && !was_raised
    }
}

/// What a rank has looked for in vain since it last got anywhere, and where.
#[derive(Default)]
pub struct Waits(Vec<(Awaited, Place)>);

impl Waits {
    pub fn note(&mut self, objects: &Objects, request: &Request, answer: &Answer, place: Place) {
        if answer.has_advanced {
            self.0.clear();
        }
        let fid = match (request, &answer.reply, answer.yielded) {
            (Request::GetInfo { .. }, ..) => return,
            (_, _, Yield::Empty(fid)) | (&Request::TryWait { fid }, _, _) => fid,
            (Request::Post { post }, Reply::Failed { code }, _) if *code == Code::EAGAIN.0 => {
                post.endpoint
            }
            _ => return,
        };
        let awaited = match (objects.by_fid.get(&fid), request) {
            (
                _,
                Request::Verbs {
                    call: Call::Poll { .. },
                },
            ) => Awaited::Entry(CqId(fid as _)),
            (_, Request::Verbs { .. }) => Awaited::Event(EqId(fid as _)),
            (Some(Held::Cq(cq)), _) => Awaited::Entry(cq.id),
            (Some(Held::Eq(eq)), _) => Awaited::Event(eq.id),
            (Some(Held::Endpoint(endpoint)), _) => Awaited::Acceptance(endpoint.id),
            (Some(Held::Counter(counter)), Request::CounterWait { threshold, .. }) => {
                Awaited::Count(counter.id, *threshold)
            }
            (Some(Held::Counter(counter)), _) => Awaited::Count(counter.id, u64::MAX),
            _ => Awaited::Change,
        };
        match self.0.iter_mut().find(|(known, _)| *known == awaited) {
            Some(_) if place == Place::Unknown => {}
            Some(known) => known.1 = place,
            None => self.0.push((awaited, place)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&self) -> &[(Awaited, Place)] {
        &self.0
    }

    /// The one wait to name in the account of a hang.
    pub fn foremost(&self) -> (Awaited, Place) {
        let retry = self
            .0
            .iter()
            .find(|(it, _)| matches!(it, Awaited::Acceptance(_)));
        let only = self.0.first().filter(|_| self.0.len() == 1);
        let last_place = self.0.last().map_or(Place::Unknown, |(_, place)| *place);
        *retry.or(only).unwrap_or(&(Awaited::Change, last_place))
    }
}
