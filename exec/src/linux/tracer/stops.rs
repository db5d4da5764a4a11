//! Waiting for traced threads to stop.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::linux::os::{self, Pid};

/// Why a thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It is about to make a system call that the filter traces.
    Syscall,
    /// It enters or leaves a system call that the launcher follows.
    SyscallEdge,
    /// It is about to get this signal.
    Signal(i32),
    /// It has started a thread or a process. After `vfork` it must wait for that one.
    Child {
        is_vfork: bool,
    },
    Exec,
    /// It is new, or the launcher has interrupted it.
    Interrupted,
    Ended(ExitStatus),
}

impl Stop {
    pub fn is_end(&self) -> bool {
        matches!(self, Self::Ended(_))
    }
}

fn decode(status: i32) -> Stop {
    if !libc::WIFSTOPPED(status) {
        return Stop::Ended(ExitStatus::from_raw(status));
    }
    match (status >> 16, libc::WSTOPSIG(status)) {
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Syscall,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Interrupted,
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::SyscallEdge,
        (0, signal) => Stop::Signal(signal),
        (event, _) => Stop::Child {
            is_vfork: event == libc::PTRACE_EVENT_VFORK,
        },
    }
}

fn wait(which: Pid, flags: i32) -> Option<(Pid, Stop)> {
    let mut status = 0;
    // Other threads of this process may each trace a job of their own.
    let flags = flags | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: `status` is writable.
    let thread = unsafe { libc::waitpid(which, &mut status, flags) };
    (thread > 0).then(|| (thread, decode(status)))
}

/// The stops that the kernel has reported and nobody has yet handled.
#[derive(Default)]
pub struct Stops(RefCell<VecDeque<(Pid, Stop)>>);

impl Stops {
    /// A thread's next stop, if it has stopped.
    pub fn poll(&self, thread: Pid) -> Option<Stop> {
        self.take(thread)
            .or_else(|| Some(wait(thread, libc::WNOHANG)?.1))
    }

    /// Waits for a thread's next stop, or until the next tick.
    pub fn wait(&self, thread: Pid) -> Option<Stop> {
        self.take(thread)
            .or_else(|| Some(wait(thread, 0)?.1))
            .or_else(|| {
                // The kernel reports the end of a main thread only once the others have been reaped.
                self.collect();
                self.take(thread)
            })
    }

    /// Fetches every stop that the kernel has. That takes time in proportion to the job's threads.
    pub fn collect(&self) {
        self.0
            .borrow_mut()
            .extend(std::iter::from_fn(|| wait(-1, libc::WNOHANG)));
    }

    pub fn put_back(&self, thread: Pid, stop: Stop) {
        self.0.borrow_mut().push_front((thread, stop));
    }

    /// Drops the stops of a thread that is ending, except its end.
    pub fn forget(&self, thread: Pid) {
        self.0
            .borrow_mut()
            .retain(|(id, stop)| *id != thread || stop.is_end());
    }

    /// A thread whose end has been collected.
    pub fn take_ended(&self) -> Option<(Pid, ExitStatus)> {
        let mut stops = self.0.borrow_mut();
        let place = stops
            .iter()
            .position(|(_, stop)| matches!(stop, Stop::Ended(_)))?;
        match stops.remove(place)? {
            (thread, Stop::Ended(status)) => Some((thread, status)),
            _ => None,
        }
    }

    /// An `exec` in any thread is reported under its process's id.
    pub fn take_exec(&self, process: Pid) -> Option<Stop> {
        let mut stops = self.0.borrow_mut();
        let place = stops.iter().position(|it| *it == (process, Stop::Exec))?;
        Some(stops.remove(place)?.1)
    }

    /// Kills and reaps each thread that has stopped, and that its tracer never got to know.
    pub fn kill_strays(&self) {
        self.collect();
        for (thread, _) in self.0.take().into_iter().filter(|(_, stop)| !stop.is_end()) {
            os::kill(thread);
            wait(thread, 0);
        }
    }

    fn take(&self, thread: Pid) -> Option<Stop> {
        let mut stops = self.0.borrow_mut();
        let place = stops.iter().position(|(id, _)| *id == thread)?;
        Some(stops.remove(place)?.1)
    }
}
