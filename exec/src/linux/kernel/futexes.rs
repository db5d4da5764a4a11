//! Futexes. The launcher keeps the queues of waiters itself, so that waking one takes no search.

use std::collections::VecDeque;

use muslin_provider::clock::origin;
use procfs_core::process::MMPermissions;
use rustc_hash::FxHashMap;

use super::call::{
    Block, Blocker, Caller, ERESTARTSYS, Effect, Failure, Handled, Precision, Verdict, errno,
    time_at,
};
use crate::linux::os::{self, Pid};
use crate::linux::procfs;
use crate::linux::units::{ProcessId, ThreadId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Private(ProcessId, u64),
    /// A file's device and inode, and an offset in it.
    Shared((i32, i32), u64, u64),
}

struct Waiter {
    key: Key,
    bitset: u32,
    /// The thread's own id, its address for the word, and the value that it saw there.
    tid: Pid,
    address: u64,
    value: i32,
}

#[derive(Default)]
pub struct Futexes {
    queues: FxHashMap<Key, VecDeque<ThreadId>>,
    waiters: FxHashMap<ThreadId, Waiter>,
}

fn key_of(caller: &Caller, address: u64) -> Key {
    let shared = || {
        let maps = procfs::maps(caller.tracee.id);
        let map = maps
            .iter()
            .find(|map| (map.address.0..map.address.1).contains(&address))?;
        let offset = map.offset + address - map.address.0;
        map.perms
            .contains(MMPermissions::SHARED)
            .then_some(Key::Shared(map.dev, map.inode, offset))
    };
    let is_private = caller.call.arguments[1] as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
    (!is_private)
        .then(shared)
        .flatten()
        .unwrap_or(Key::Private(caller.process, address))
}

impl Futexes {
    pub fn handle(&mut self, caller: &mut Caller) -> Handled {
        let [address, operation, count, _, other, bitset] = caller.call.arguments;
        let count = (count as i32).max(1) as usize;
        let woken = match operation as i32 & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAIT => return self.wait(caller, !0),
            libc::FUTEX_WAIT_BITSET => return self.wait(caller, bitset as u32),
            libc::FUTEX_WAKE => self.wake(caller, address, count, !0),
            libc::FUTEX_WAKE_BITSET => self.wake(caller, address, count, bitset as u32),
            // A waiter must allow for being woken in vain, so these may wake all of them.
            libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE | libc::FUTEX_WAKE_OP => {
                super::call::checked(caller.run()?)?;
                self.wake(caller, address, usize::MAX, !0)
                    + self.wake(caller, other, usize::MAX, !0)
            }
            // Locks with priority inheritance are left to the kernel.
            _ => return Ok(Verdict::Pass),
        };
        Ok(if woken > 0 {
            Verdict::Woke(woken)
        } else {
            Verdict::Done(0)
        })
    }

    fn wait(&mut self, caller: &mut Caller, bitset: u32) -> Handled {
        let [address, operation, value, timeout, ..] = caller.call.arguments;
        let (operation, value) = (operation as i32, value as i32);
        if caller.call.is_retry && !self.waiters.contains_key(&caller.thread) {
            return Ok(Verdict::Done(0));
        }
        if !caller.call.is_retry && caller.read_int(address)? != value {
            return Err(Failure::Errno(libc::EAGAIN));
        }
        let deadline =
            if timeout != 0 && operation & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET {
                let is_real_time = operation & libc::FUTEX_CLOCK_REALTIME != 0;
                let clock = if is_real_time {
                    libc::CLOCK_REALTIME
                } else {
                    libc::CLOCK_MONOTONIC
                };
                time_at(
                    origin(clock).unwrap_or(0),
                    caller.read_time(timeout, Precision::Nanoseconds)?,
                )
            } else {
                caller.deadline_of(timeout, Precision::Nanoseconds)?
            };
        if caller.has_passed(deadline) {
            self.forget(caller.thread);
            let result = errno(libc::ETIMEDOUT);
            return Ok(if caller.call.is_retry {
                Verdict::TimedOut(result)
            } else {
                Verdict::Empty(result, Vec::new())
            });
        }
        if !caller.call.is_retry {
            let (key, tid) = (key_of(caller, address), caller.tracee.id);
            self.queues.entry(key).or_default().push_back(caller.thread);
            self.waiters.insert(
                caller.thread,
                Waiter {
                    key,
                    bitset,
                    tid,
                    address,
                    value,
                },
            );
        }
        let on_signal = if timeout == 0 {
            ERESTARTSYS
        } else {
            libc::EINTR
        };
        Ok(Verdict::Block(Block::new(
            Blocker::Futex,
            deadline,
            on_signal,
        )))
    }

    fn wake(&mut self, caller: &mut Caller, address: u64, count: usize, bitset: u32) -> i64 {
        let queue = self
            .queues
            .get(&key_of(caller, address))
            .into_iter()
            .flatten();
        let matching = queue.filter(|thread| self.waiters[thread].bitset & bitset != 0);
        let woken: Vec<_> = matching.take(count).copied().collect();
        for thread in &woken {
            self.forget(*thread);
            caller.effects.push(Effect::Wake(*thread));
        }
        woken.len() as i64
    }

    pub fn forget(&mut self, thread: ThreadId) {
        if let Some(Waiter { key, .. }) = self.waiters.remove(&thread)
            && let Some(queue) = self.queues.get_mut(&key)
        {
            queue.retain(|waiter| *waiter != thread);
            if queue.is_empty() {
                self.queues.remove(&key);
            }
        }
    }

    /// As a thread ends, the kernel changes the words of its joiners and of its robust locks. This
    /// releases the waiters on those.
    pub fn release_changed(&mut self, process: ProcessId) -> Vec<ThreadId> {
        let has_changed = |waiter: &Waiter| {
            let mut word = [0; 4];
            !matches!(waiter.key, Key::Private(owner, _) if owner != process)
                && os::read_memory(waiter.tid, waiter.address, &mut word).is_ok()
                && i32::from_ne_bytes(word) != waiter.value
        };
        let changed = self
            .waiters
            .iter()
            .filter(|(_, waiter)| has_changed(waiter));
        let mut threads: Vec<_> = changed.map(|(thread, _)| *thread).collect();
        threads.sort_unstable();
        threads.iter().for_each(|thread| self.forget(*thread));
        threads
    }
}
