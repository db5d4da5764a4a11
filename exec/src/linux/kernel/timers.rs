//! `alarm`, interval timers, POSIX timers and timerfds, in virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use muslin_provider::clock::origin;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::call::{Caller, Effect, Failure, Handled, Precision, Verdict, checked, time_at};
use crate::linux::os::{self, Pid};
use crate::linux::units::{END_OF_TIME, ProcessId, SECOND, Time, from_nanoseconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// The one that `alarm` and `setitimer` share.
    Alarm(ProcessId),
    /// With the kernel's id for it.
    Posix(ProcessId, i32),
    /// A timerfd, by its place in the order of creation.
    Descriptor(usize),
}

enum Action {
    Signal {
        process: Pid,
        thread: Option<Pid>,
        signal: i32,
        value: Option<u64>,
    },
    /// A timerfd is a pipe, which holds a byte while expirations wait to be read.
    Raise(File),
    Nothing,
}

struct Timer {
    action: Action,
    origin: u64,
    next: Option<Time>,
    interval: Time,
}

impl Timer {
    /// Counts the expirations up to `now`, and moves on to the next.
    fn expire(&mut self, now: Time) -> u64 {
        let Some(next) = self.next.filter(|next| *next <= now) else {
            return 0;
        };
        let count = 1 + (now - next).checked_div(self.interval).unwrap_or(0);
        let later = next.saturating_add(count.saturating_mul(self.interval));
        self.next = (self.interval > 0 && later < END_OF_TIME).then_some(later);
        count
    }

    fn left(&self, now: Time) -> Time {
        match self.next {
            Some(next) if next > now => next - now,
            Some(next) if self.interval > 0 => self.interval - (now - next) % self.interval,
            _ => 0,
        }
    }
}

#[derive(Default)]
pub struct Timers {
    timers: BTreeMap<Key, Timer>,
    due: BTreeSet<(Time, Key)>,
    /// Each timerfd, by the inode of its pipe.
    by_inode: BTreeMap<u64, Key>,
    created: usize,
}

fn is_abandoned(pipe: &File) -> bool {
    let mut entry = [PollFd::new(pipe.as_fd(), PollFlags::empty())];
    poll(&mut entry, PollTimeout::ZERO).is_ok_and(|count| count > 0)
}

fn drain(pipe: &File) {
    let reader = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(os::path_of(pipe));
    let _ = reader.and_then(|mut reader| reader.read(&mut [0; 64]));
}

impl Timers {
    pub fn next_time(&self) -> Option<Time> {
        self.due.first().map(|(time, _)| *time)
    }

    /// Whether a process has an `alarm` set, or an interval timer that does not repeat.
    pub fn has_alarm(&self, process: ProcessId) -> bool {
        let alarm = self.timers.get(&Key::Alarm(process));
        alarm.is_some_and(|it| it.next.is_some() && it.interval == 0)
    }

    pub fn of_inode(&self, inode: u64) -> Option<Key> {
        self.by_inode.get(&inode).copied()
    }

    /// Sets off the timers that are due.
    pub fn fire(&mut self, now: Time, effects: &mut Vec<Effect>) {
        while self.next_time().is_some_and(|time| time <= now)
            && let Some((_, key)) = self.due.pop_first()
            && let Some(timer) = self.timers.get_mut(&key)
        {
            match timer.action {
                Action::Signal {
                    process,
                    thread,
                    signal,
                    value,
                } => {
                    os::send_signal(process, thread, signal, value);
                    effects.push(Effect::Signalled {
                        target: Some(process),
                        signal,
                    });
                    timer.expire(now);
                    self.due.extend(timer.next.map(|next| (next, key)));
                }
                // It stays raised, so it is not due again until it has been read.
                Action::Raise(ref mut pipe) => _ = pipe.write(&[1]),
                Action::Nothing => {}
            }
        }
    }

    fn remove_where(&mut self, is_over: impl Fn(&Key, &Timer) -> bool) {
        self.timers.retain(|key, timer| !is_over(key, timer));
        self.due.retain(|(_, key)| self.timers.contains_key(key));
        self.by_inode.retain(|_, key| self.timers.contains_key(key));
    }

    /// An alarm outlasts `exec`, and POSIX timers do not.
    pub fn forget_process(&mut self, process: ProcessId, keeps_alarm: bool) {
        self.remove_where(|key, _| match *key {
            Key::Alarm(owner) => owner == process && !keeps_alarm,
            Key::Posix(owner, _) => owner == process,
            Key::Descriptor(_) => false,
        });
    }

    fn set(&mut self, key: Key, next: Option<Time>, interval: Time) {
        if let Some(timer) = self.timers.get_mut(&key) {
            timer.next.map(|old| self.due.remove(&(old, key)));
            (timer.next, timer.interval) = (next, interval);
            self.due.extend(next.map(|next| (next, key)));
            if let Action::Raise(pipe) = &timer.action {
                drain(pipe);
            }
        }
    }

    /// Writes a timer's interval and the time that it has left, unless the address is 0.
    pub fn show(&self, caller: &Caller, key: Key, address: u64, precision: Precision) -> Handled {
        let (interval, left) = self
            .timers
            .get(&key)
            .map_or((0, 0), |it| (it.interval, it.left(caller.now)));
        if address != 0 {
            caller.write_time(address, interval, precision)?;
            caller.write_time(address + 16, left, precision)?;
        }
        Ok(Verdict::Done(0))
    }

    /// `timer_settime` and `timerfd_settime`.
    pub fn set_time(&mut self, caller: &Caller, key: Key) -> Handled {
        let [_, flags, new, old, ..] = caller.call.arguments;
        let is_absolute = flags as i32 & libc::TIMER_ABSTIME != 0;
        self.replace(caller, key, [new, old], is_absolute, Precision::Nanoseconds)
    }

    fn replace(
        &mut self,
        caller: &Caller,
        key: Key,
        [new, old]: [u64; 2],
        is_absolute: bool,
        precision: Precision,
    ) -> Handled {
        let (interval, value) = (
            caller.read_time(new, precision)?,
            caller.read_time(new + 16, precision)?,
        );
        self.show(caller, key, old, precision)?;
        let next = match value {
            0 => None,
            _ if is_absolute => self
                .timers
                .get(&key)
                .and_then(|timer| time_at(timer.origin, value)),
            _ => caller.deadline_in(value),
        };
        self.set(key, next, from_nanoseconds(interval));
        Ok(Verdict::Done(0))
    }

    /// `alarm`, `setitimer` and `getitimer`.
    pub fn alarm(&mut self, caller: &mut Caller) -> Handled {
        let (key, [first, second, third, ..]) = (Key::Alarm(caller.process), caller.call.arguments);
        let timer = self.timers.entry(key).or_insert(Timer {
            action: Action::Signal {
                process: caller.pid,
                thread: None,
                signal: libc::SIGALRM,
                value: None,
            },
            origin: 0,
            next: None,
            interval: 0,
        });
        match caller.call.number {
            libc::SYS_alarm => {
                let (left, seconds) = (
                    Some(timer.left(caller.now))
                        .filter(|left| *left > 0)
                        .map_or(0, |left| ((left + SECOND / 2) / SECOND).max(1)),
                    u128::from(first as u32),
                );
                self.set(
                    key,
                    caller
                        .deadline_in(seconds * 1_000_000_000)
                        .filter(|_| seconds > 0),
                    0,
                );
                Ok(Verdict::Done(left as i64))
            }
            libc::SYS_getitimer if first as i32 != libc::ITIMER_REAL => Ok(Verdict::Pass),
            libc::SYS_getitimer => self.show(caller, key, second, Precision::Microseconds),
            _ if first as i32 != libc::ITIMER_REAL => Ok(leave_on_cpu_time(caller)),
            _ => self.replace(caller, key, [second, third], false, Precision::Microseconds),
        }
    }

    /// The calls on POSIX timers. The kernel checks and numbers each timer, and never starts it.
    pub fn posix(&mut self, caller: &mut Caller) -> Handled {
        let [first, second, third, ..] = caller.call.arguments;
        let key = Key::Posix(caller.process, first as i32);
        match caller.call.number {
            libc::SYS_timer_create => {
                let Some(origin) = origin(first as i32) else {
                    return Ok(leave_on_cpu_time(caller));
                };
                checked(caller.run()?)?;
                let id = caller.read_int(third)?;
                let default = [id as u64, libc::SIGALRM as u64, 0];
                let [value, how, thread] = if second == 0 {
                    default
                } else {
                    caller.read_words(second)?
                };
                let action = match (how >> 32) as i32 {
                    libc::SIGEV_NONE => Action::Nothing,
                    notify => Action::Signal {
                        process: caller.pid,
                        thread: (notify == libc::SIGEV_THREAD_ID).then_some(thread as Pid),
                        signal: how as i32,
                        value: Some(value),
                    },
                };
                self.timers.insert(
                    Key::Posix(caller.process, id),
                    Timer {
                        action,
                        origin,
                        next: None,
                        interval: 0,
                    },
                );
                Ok(Verdict::Done(0))
            }
            _ if !self.timers.contains_key(&key) => Ok(Verdict::Pass),
            libc::SYS_timer_settime => self.set_time(caller, key),
            libc::SYS_timer_gettime => self.show(caller, key, second, Precision::Nanoseconds),
            libc::SYS_timer_delete => {
                self.remove_where(|known, _| *known == key);
                Ok(Verdict::Pass)
            }
            _ => Ok(Verdict::Pass),
        }
    }

    /// `timerfd_create`
    pub fn create_descriptor(&mut self, caller: &mut Caller) -> Handled {
        let [clock, flags, ..] = caller.call.arguments;
        let origin = origin(clock as i32).ok_or(Failure::Errno(libc::EINVAL))?;
        self.remove_where(
            |_, timer| matches!(&timer.action, Action::Raise(pipe) if is_abandoned(pipe)),
        );
        let failed =
            |error: io::Error| Failure::Errno(error.raw_os_error().unwrap_or(libc::EMFILE));
        let (reader, writer) = io::pipe().map_err(failed)?;
        let pipe = File::from(OwnedFd::from(writer));
        let path = caller
            .tracee
            .scratch(format!("{}\0", os::path_of(&reader)).as_bytes())?;
        let flags = flags & (libc::TFD_CLOEXEC | libc::TFD_NONBLOCK) as u64;
        let fd = checked(caller.tracee.call(libc::SYS_open, &[path, flags])?)?;
        let key = Key::Descriptor(self.created);
        self.created += 1;
        self.by_inode
            .insert(pipe.metadata().map_err(failed)?.ino(), key);
        self.timers.insert(
            key,
            Timer {
                action: Action::Raise(pipe),
                origin,
                next: None,
                interval: 0,
            },
        );
        Ok(Verdict::Done(fd))
    }

    /// The count for a read of a timerfd, which may be 0.
    pub fn take_expirations(&mut self, key: Key, now: Time) -> u64 {
        let Some(timer) = self.timers.get_mut(&key) else {
            return 0;
        };
        timer.next.map(|old| self.due.remove(&(old, key)));
        let count = timer.expire(now);
        let (next, interval) = (timer.next, timer.interval);
        self.set(key, next, interval);
        count
    }
}

fn leave_on_cpu_time(caller: &mut Caller) -> Verdict {
    caller.effects.push(Effect::Uncontrolled(
        "sets a timer on CPU time, which stays real".into(),
    ));
    Verdict::Pass
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_read_counts_every_period() {
        let mut timer = Timer {
            action: Action::Nothing,
            origin: 0,
            next: Some(100),
            interval: 30,
        };
        assert_eq!(
            (timer.expire(99), timer.left(99), timer.left(175)),
            (0, 1, 15)
        );
        assert_eq!((timer.expire(175), timer.next), (3, Some(190)));
        timer.interval = 0;
        assert_eq!((timer.expire(500), timer.next), (1, None));
    }
}
