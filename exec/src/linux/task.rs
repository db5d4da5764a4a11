//! One thread of the job, as /proc shows it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use super::os::{self, Pid};

/// A main thread's sleep that is shorter than this is part of its work. Loading libfabric takes a
/// thousand such.
const BRIEFEST_SLEEP_NS: u64 = 200_000;

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    /// Running, or waiting for a core or a disk.
    Working,
    /// In a sleep that will end by itself.
    Sleeping,
    /// Waiting for something else to happen, in the system call with this number.
    Blocked(i64),
    /// Stopped by a signal.
    Stopped,
    /// Stopped by a debugger.
    Debugged,
    Gone,
}

/// Why virtual time no longer waits for a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exemption {
    /// It spins without calling libfabric.
    Spins,
    /// It has computed for very long.
    Computes,
    /// It keeps sleeping.
    Sleeps,
}

/// A thread's use of the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub time: Duration,
    pub turns: u64,
}

pub struct Task {
    pub process: Pid,
    pub is_main: bool,
    pub activity: ThreadState,
    /// Whether it has a mailbox.
    pub is_caller: bool,
    /// Whether it waits for the launcher, so that there is no need to look.
    pub is_held: bool,
    pub exemption: Option<Exemption>,
    pub has_spun: bool,
    /// Since when it has kept the job from quiescence.
    pub busy_since: Option<Instant>,
    /// When it was first seen at its present rest.
    pub resting_since: Instant,
    /// Since when it has done nothing but sleep. A main thread's first sleep does not count.
    pub dozing_since: Option<Instant>,
    has_slept: bool,
    at_rest: Option<Usage>,
    stat: File,
    schedstat: File,
    syscall: String,
}

/// The present text of a small file in /proc.
pub fn reread<'a>(file: &File, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let len = file.read_at(buffer, 0)?;
    Ok(&buffer[..len])
}

pub fn numbers(text: &[u8]) -> impl DoubleEndedIterator<Item = i64> {
    text.split(u8::is_ascii_whitespace)
        .filter_map(|word| str::from_utf8(word).ok()?.parse().ok())
}

/// The state in a `stat` file. It follows the name, which may itself hold brackets.
fn state_in(stat: &[u8]) -> Option<u8> {
    stat.get(stat.iter().rposition(|byte| *byte == b')')? + 2)
        .copied()
}

impl Task {
    pub fn open(process: Pid, thread: Pid) -> io::Result<Self> {
        let path = |name| format!("/proc/{process}/task/{thread}/{name}");
        Ok(Self {
            process,
            is_main: thread == process,
            activity: ThreadState::Working,
            dozing_since: None,
            has_slept: false,
            is_caller: false,
            is_held: false,
            exemption: None,
            has_spun: false,
            busy_since: None,
            resting_since: Instant::now(),
            at_rest: None,
            stat: File::open(path("stat"))?,
            schedstat: File::open(path("schedstat"))?,
            syscall: path("syscall"),
        })
    }

    fn state(&self) -> u8 {
        reread(&self.stat, &mut [0; 128])
            .ok()
            .and_then(state_in)
            .unwrap_or(b'X')
    }

    pub fn is_running(&self) -> bool {
        self.state() == b'R'
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.state(), b'X' | b'Z')
    }

    /// False once it has been reaped, even if another process has its id by then.
    pub fn is_zombie(&self) -> bool {
        self.state() == b'Z'
    }

    pub fn usage(&self) -> Usage {
        let mut buffer = [0; 64];
        let mut fields = numbers(reread(&self.schedstat, &mut buffer).unwrap_or_default());
        let time = Duration::from_nanos(fields.next().unwrap_or(0) as u64);
        Usage {
            time,
            turns: fields.next_back().unwrap_or(0) as u64,
        }
    }

    /// Looks again, and returns whether the thread may have run since the last look.
    pub fn look(&mut self) -> io::Result<bool> {
        let state = self.state();
        let usage = matches!(state, b'S' | b'I' | b'T').then(|| self.usage());
        if usage.is_some() && usage == self.at_rest {
            return Ok(false);
        }
        self.activity = match state {
            b'X' | b'Z' => ThreadState::Gone,
            b'T' => ThreadState::Stopped,
            b't' => ThreadState::Debugged,
            b'S' | b'I' => self.wait()?,
            _ => ThreadState::Working,
        };
        self.at_rest = usage.filter(|_| self.activity != ThreadState::Working);
        self.resting_since = Instant::now();
        match self.activity {
            ThreadState::Sleeping
                if std::mem::replace(&mut self.has_slept, true) || !self.is_main =>
            {
                self.dozing_since.get_or_insert(self.resting_since);
            }
            ThreadState::Blocked(_) => (self.has_slept, self.dozing_since) = (false, None),
            _ => {}
        }
        Ok(true)
    }

    /// Fails if the thread hides its system call, as one that is not dumpable does.
    fn wait(&self) -> io::Result<ThreadState> {
        let mut buffer = [0; 128];
        let text = match File::open(&self.syscall).and_then(|file| reread(&file, &mut buffer)) {
            Ok(text) => str::from_utf8(text).unwrap_or_default(),
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied && self.state() == b'S' =>
            {
                return Err(error);
            }
            Err(_) => "",
        };
        let mut words = text.split(' ');
        let length = match words.next().and_then(|number| number.parse().ok()) {
            None | Some(..0) => return Ok(ThreadState::Working),
            Some(libc::SYS_nanosleep) => words.next(),
            Some(libc::SYS_clock_nanosleep) => words.nth(2),
            Some(number) => return Ok(ThreadState::Blocked(number)),
        };
        let is_brief = self.is_main && length.is_some_and(|pointer| self.is_brief(pointer));
        Ok(if is_brief {
            ThreadState::Working
        } else {
            ThreadState::Sleeping
        })
    }

    /// The descriptor that it is blocked reading.
    pub fn blocked_read(&self) -> Option<u64> {
        if !matches!(
            self.activity,
            ThreadState::Blocked(libc::SYS_read | libc::SYS_readv)
        ) {
            return None;
        }
        let text = std::fs::read_to_string(&self.syscall).ok()?;
        u64::from_str_radix(text.split(' ').nth(1)?.trim_start_matches("0x"), 16).ok()
    }

    /// Whether the `timespec` at this hexadecimal address is a very short one.
    fn is_brief(&self, pointer: &str) -> bool {
        let address = u64::from_str_radix(pointer.trim_start_matches("0x"), 16).unwrap_or(0);
        let mut fields = [[0; 8]; 2];
        os::read_memory(self.process, address, fields.as_flattened_mut()).is_ok()
            && matches!(fields.map(u64::from_ne_bytes), [0, ..BRIEFEST_SLEEP_NS])
    }

    /// Returns whether it had been exempt as a spinner.
    pub fn end_spin_exemption(&mut self) -> bool {
        self.exemption
            .take_if(|exemption| *exemption == Exemption::Spins)
            .is_some()
    }

    /// Whether virtual time has to wait for it.
    pub fn is_busy(&self) -> bool {
        matches!(
            self.activity,
            ThreadState::Working | ThreadState::Sleeping | ThreadState::Debugged
        ) && self.exemption.is_none()
            && !self.is_held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_state() {
        assert_eq!(state_in(b"7 (a) S (b) R 1 7 7"), Some(b'R'));
    }
}
