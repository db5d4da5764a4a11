//! Which blocked threads are worth trying again.
//!
//! Every process of the job holds the launcher's epoll instance. A thread that is about to wait on a
//! descriptor is made to add it there, so one `epoll_wait` of the launcher's finds all that have
//! changed, however many threads are idle. An event is only a hint: the thread's own call decides.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollTimeout};
use rustc_hash::FxHashMap;

use super::call::{Caller, Handled, Interest, errno};
use super::descriptors::{Descriptors, Kind};
use crate::linux::units::{ProcessId, ThreadId};

/// What a waiter is filed under. Most are a process and a descriptor.
type Token = u64;

/// A terminal passes data on in the background, so its event may come late.
const TERMINALS: Token = u64::MAX;
/// The descriptor could not be added, so any progress of the job may concern it.
const UNWATCHED: Token = u64::MAX - 1;

fn token_of(process: ProcessId, fd: i32) -> Token {
    (process.0 as u64 + 1) << 32 | fd as u64
}

pub struct Readiness {
    epoll: Epoll,
    waiters: FxHashMap<Token, Vec<(ThreadId, i16)>>,
    tokens: FxHashMap<ThreadId, Vec<Token>>,
    /// Tokens with an event that no epoll instance reports.
    raised: Vec<Token>,
    /// Waiters whose events were collected ahead of the next harvest.
    early: Vec<ThreadId>,
}

impl Readiness {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            waiters: FxHashMap::default(),
            tokens: FxHashMap::default(),
            raised: Vec::new(),
            early: Vec::new(),
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    /// Files the caller as a waiter on one descriptor.
    pub fn watch(
        &mut self,
        descriptors: &mut Descriptors,
        caller: &mut Caller,
        interest: Interest,
    ) -> Handled<()> {
        let Interest { fd, events } = interest;
        let mut token = token_of(caller.process, fd);
        match descriptors.kind(caller, fd)? {
            Kind::File | Kind::Random => return Ok(()),
            Kind::Terminal => self.file(TERMINALS, caller.thread, events),
            _ => {}
        }
        if !descriptors.mark_watched(caller, fd, true)? {
            let mut result =
                register(caller, descriptors.reserved, libc::EPOLL_CTL_ADD, fd, token)?;
            // A relative has added the same file under the same number. The bare number stands for both.
            if result == errno(libc::EEXIST) {
                result = register(
                    caller,
                    descriptors.reserved,
                    libc::EPOLL_CTL_MOD,
                    fd,
                    fd as Token,
                )?;
            }
            if result < 0 {
                descriptors.mark_watched(caller, fd, false)?;
                token = UNWATCHED;
            }
        }
        self.file(token, caller.thread, events);
        Ok(())
    }

    fn file(&mut self, token: Token, thread: ThreadId, events: i16) {
        self.waiters
            .entry(token)
            .or_default()
            .push((thread, events | libc::POLLERR | libc::POLLHUP));
        self.tokens.entry(thread).or_default().push(token);
    }

    pub fn forget(&mut self, thread: ThreadId) {
        self.early.retain(|it| *it != thread);
        for token in self.tokens.remove(&thread).into_iter().flatten() {
            if let Some(waiters) = self.waiters.get_mut(&token) {
                waiters.retain(|(waiter, _)| *waiter != thread);
                if waiters.is_empty() {
                    self.waiters.remove(&token);
                }
            }
        }
    }

    /// A descriptor is about to be closed, which would drop an event that a waiter has yet to get.
    pub fn note_close(&mut self, process: ProcessId, fd: i32) {
        if self.waiters.contains_key(&token_of(process, fd)) {
            self.early = self.harvest(Duration::ZERO);
        }
    }

    /// Data has moved through a descriptor of this kind.
    pub fn note_transfer(&mut self, kind: Kind) {
        let tokens = [
            Some(UNWATCHED),
            (kind == Kind::Terminal).then_some(TERMINALS),
        ];
        for token in tokens.into_iter().flatten() {
            if self.waiters.contains_key(&token) && !self.raised.contains(&token) {
                self.raised.push(token);
            }
        }
    }

    /// The waiters whose descriptors have changed, oldest thread first. It waits up to `limit` of
    /// wall time for one, or until the next tick.
    pub fn harvest(&mut self, limit: Duration) -> Vec<ThreadId> {
        let mut threads = std::mem::take(&mut self.early);
        if self.waiters.is_empty() {
            return threads;
        }
        let mut changes: Vec<_> = self.raised.drain(..).map(|token| (token, !0)).collect();
        let limit = if threads.is_empty() {
            limit
        } else {
            Duration::ZERO
        };
        let mut timeout = EpollTimeout::try_from(limit).unwrap_or(EpollTimeout::MAX);
        let mut events = [EpollEvent::empty(); 64];
        while let Ok(count) = self.epoll.wait(&mut events, timeout) {
            changes.extend(
                events[..count]
                    .iter()
                    .map(|it| (it.data(), it.events().bits() as i16)),
            );
            timeout = EpollTimeout::ZERO;
            if count < events.len() {
                break;
            }
        }
        for (token, ready) in changes {
            let mut add = |waiters: &Vec<(ThreadId, i16)>| {
                threads.extend(
                    waiters
                        .iter()
                        .filter(|(_, wanted)| wanted & ready != 0)
                        .map(|it| it.0),
                );
            };
            if token >> 32 == 0 {
                let alike = self
                    .waiters
                    .iter()
                    .filter(|(known, _)| **known as u32 == token as u32);
                alike.for_each(|(_, waiters)| add(waiters));
            } else {
                self.waiters.get(&token).into_iter().for_each(add);
            }
        }
        threads.sort_unstable();
        threads.dedup();
        threads
    }
}

fn register(
    caller: &mut Caller,
    epoll: i32,
    operation: i32,
    fd: i32,
    token: Token,
) -> Handled<i64> {
    let events = libc::EPOLLIN | libc::EPOLLOUT | libc::EPOLLPRI | libc::EPOLLRDHUP | libc::EPOLLET;
    let event = caller
        .tracee
        .scratch(&[&events.to_ne_bytes()[..], &token.to_ne_bytes()].concat())?;
    Ok(caller.tracee.call(
        libc::SYS_epoll_ctl,
        &[epoll as u64, operation as u64, fd as u64, event],
    )?)
}
