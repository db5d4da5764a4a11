//! The threads that talk to the launcher, and the processes that they belong to.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;

use muslin_provider::protocol::{FRAMES, Reply, Request};
use muslin_sim::fabric::Time;

use super::backoff::{Backoff, NANOSECOND};
use super::os::Pid;
use super::segment::Segment;

/// What orders processes that ask at the same moment. Process ids and wall time have no part in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    /// The started program that it descends from.
    pub program: usize,
    /// Its rank under mpirun.
    pub mpi_rank: Option<usize>,
    /// Whether its parent ended before the launcher saw it.
    pub is_orphan: bool,
    pub lineage: Vec<u64>,
}

/// A process that has loaded the provider. After an `exec` it is a new one.
pub struct Client {
    pub pid: Pid,
    pub name: String,
    pub identity: Identity,
    /// Its rank in the fabric, from its first call of libfabric.
    pub rank: Option<usize>,
    /// The thread that made that call.
    pub first_thread: Option<Pid>,
    /// Closing one of these kills the process.
    pub sockets: Vec<UnixStream>,
    /// Its `/proc/PID/mem`, which reads as empty once that address space is gone. Absent when the
    /// launcher has seen that.
    pub memory: Option<File>,
}

impl Client {
    pub fn is_present(&self) -> bool {
        self.memory
            .as_ref()
            .is_some_and(|memory| !matches!(memory.read_at(&mut [0], 0), Ok(0)))
    }
}

/// What happens when a park ends.
pub enum Resume {
    /// The poll is made again, and answered whatever it finds.
    Poll(Request),
    /// The call is made again, and parked again unless it succeeds or its time is up.
    Wait(Request),
    Reply(Reply),
    /// Nothing but time ends a sleep.
    Wake,
}

pub struct Park {
    pub resume: Resume,
    pub deadline: Option<Time>,
    pub is_woken: bool,
    /// Whether the thread sleeps between its polls, and so may be waiting for another thread.
    pub is_napping: bool,
}

pub enum State {
    /// In its own code, running or blocked.
    Away,
    Asking(Request),
    Parked(Park),
}

/// A thread with a mailbox.
pub struct Caller {
    pub thread: Pid,
    /// The index of its client.
    pub client: usize,
    pub mailbox: Segment,
    /// Kept open until the thread has mapped it.
    pub segment_file: Option<File>,
    pub state: State,
    pub backoff: Backoff,
    /// How many requests it has made.
    pub requests: u32,
    /// The value of `ThreadTable::activity` when this thread last ran.
    pub activity_seen: Option<u64>,
    /// The deadline of a park that ended early because another thread ran. The next park reuses it.
    pub kept_deadline: Option<Time>,
    pub epoch: u64,
}

/// The mailbox holds something that the provider did not write.
pub struct Damaged;

impl Caller {
    pub fn has_rung(&self) -> bool {
        matches!(self.state, State::Away) && self.mailbox.asked.count() != self.requests
    }

    /// Takes a new request out of the mailbox. The first is empty, and is answered at once.
    pub fn collect(&mut self, scratch: &mut Vec<u64>) -> Result<bool, Damaged> {
        if !self.has_rung() {
            return Ok(false);
        }
        self.requests = self.requests.wrapping_add(1);
        if self.mailbox.asked.count() != self.requests {
            return Err(Damaged);
        }
        if self.segment_file.take().is_some() {
            self.mailbox.answered.ring(self.requests);
            return Ok(false);
        }
        self.state = State::Asking(self.mailbox.read(scratch).ok_or(Damaged)?);
        self.backoff.add_sleep(
            self.mailbox
                .slept
                .swap(0, Relaxed)
                .saturating_mul(NANOSECOND),
        );
        Ok(true)
    }

    /// The return addresses of its last request.
    pub fn return_addresses(&self) -> [u64; FRAMES] {
        self.mailbox.callers.each_ref().map(|it| it.load(Relaxed))
    }

    pub fn show_time(&self, now: Time) {
        self.mailbox.now.store(now / NANOSECOND, Relaxed);
    }

    /// Invalidates the empty replies that the thread has cached.
    pub fn invalidate(&mut self) {
        self.epoch += 1;
        self.mailbox.epoch.store(self.epoch, Relaxed);
    }

    /// Tells the thread that the fabric has done something for its rank.
    pub fn wake(&mut self) {
        self.invalidate();
        self.mailbox.stirs.fetch_add(1, Relaxed);
    }

    pub fn hold(&self) {
        self.mailbox.held.store(self.requests, Relaxed);
    }

    pub fn reply(&mut self, reply: &Reply, repeats: u64, scratch: &mut Vec<u64>) {
        // A reply that does not fit reads as damaged, and the call fails.
        let _ = self.mailbox.write(reply, scratch);
        self.mailbox.repeats.store(repeats, Relaxed);
        self.state = State::Away;
        self.mailbox.answered.ring(self.requests);
    }

    /// Whether it can be served without virtual time moving.
    pub fn is_ready(&self, activity: u64) -> bool {
        match &self.state {
            State::Away => false,
            State::Asking(_) => true,
            State::Parked(park) => {
                park.is_woken || (park.is_napping && self.activity_seen != Some(activity))
            }
        }
    }

    /// Whether only the launcher can make it ready.
    pub fn is_dormant(&self) -> bool {
        matches!(&self.state, State::Parked(park) if !park.is_woken && !park.is_napping)
    }

    /// The deadline for a new park: that of a park that ended early, if it is still ahead, or else
    /// `new`.
    pub fn deadline_or(&mut self, now: Time, new: Time) -> Time {
        let kept = self.kept_deadline.take();
        kept.filter(|kept| *kept > now).unwrap_or(new)
    }

    pub fn deadline(&self) -> Option<Time> {
        match &self.state {
            State::Parked(park) => park.deadline,
            _ => None,
        }
    }
}
