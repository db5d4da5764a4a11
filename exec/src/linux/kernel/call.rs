//! A system call that the launcher handles, and what can come of it.

use std::collections::VecDeque;

use crate::linux::os::{self, Pid};
use crate::linux::tracer::{Gone, Traced, Tracee};
use crate::linux::units::{
    END_OF_TIME, NANOSECOND, ProcessId, SECOND, ThreadId, Time, from_nanoseconds,
};

/// The kernel's codes for a call that a signal interrupts. With the first, it restarts the call if
/// the handler has `SA_RESTART`, and with the second only if there is no handler.
pub const ERESTARTSYS: i32 = 512;
pub const ERESTARTNOHAND: i32 = 514;

/// A system call, which is tried again each time that its thread is woken.
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
    pub started: Time,
    pub is_retry: bool,
    /// For a call that overwrites its own timeout.
    pub deadline: Option<Time>,
    /// For a blocking transfer that went through in part: the bytes moved, and the buffers left.
    pub moved: i64,
    pub rest: VecDeque<(u64, u64)>,
}

impl Call {
    pub fn new((number, arguments): (i64, [u64; 6]), started: Time) -> Self {
        Self {
            number,
            arguments,
            started,
            is_retry: false,
            deadline: None,
            moved: 0,
            rest: VecDeque::new(),
        }
    }
}

/// A descriptor, and the events of `poll` that a thread awaits on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest {
    pub fd: i32,
    pub events: i16,
}

/// What a blocked thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    Sleep,
    Futex,
    Read,
    Write,
    Accept,
    Descriptors,
    Child,
    Signal,
    /// The launcher's standard input.
    Input,
    /// A process outside the job.
    Outside,
}

pub struct Block {
    pub blocker: Blocker,
    pub deadline: Option<Time>,
    pub interests: Vec<Interest>,
    /// The call's result if a signal handler runs.
    pub on_signal: i64,
    /// The address of the signal mask that holds during the call, or 0.
    pub mask: u64,
}

impl Block {
    pub fn new(blocker: Blocker, deadline: Option<Time>, on_signal: i32) -> Self {
        Self {
            blocker,
            deadline,
            interests: Vec::new(),
            on_signal: -i64::from(on_signal),
            mask: 0,
        }
    }
}

pub enum Verdict {
    /// The kernel is to make the call as it is.
    Pass,
    /// It has this result, and changed nothing for other threads.
    Done(i64),
    /// It has this result, and another thread may notice.
    Progress(i64),
    /// It woke a thread.
    Woke(i64),
    /// It read a clock.
    Clock(i64),
    /// Its deadline has come.
    TimedOut(i64),
    /// It was not to block, and found nothing on these descriptors.
    Empty(i64, Vec<Interest>),
    Block(Block),
}

/// Why a handler gives up.
pub enum Failure {
    /// The call fails with this code.
    Errno(i32),
    Gone,
}

impl From<Gone> for Failure {
    fn from(_: Gone) -> Self {
        Self::Gone
    }
}

pub type Handled<T = Verdict> = Result<T, Failure>;

pub fn errno(code: i32) -> i64 {
    -i64::from(code)
}

/// A result of the kernel's, with a negative one as an error.
pub fn checked(result: i64) -> Handled<i64> {
    if result < 0 {
        Err(Failure::Errno(-result as i32))
    } else {
        Ok(result)
    }
}

/// What the scheduler must do after a call.
pub enum Effect {
    /// This thread's call is worth trying again.
    Wake(ThreadId),
    /// A signal went to the process that has this thread, or else to any number of processes.
    Signalled { target: Option<Pid>, signal: i32 },
    /// Something outside the launcher's control takes part in the run.
    Uncontrolled(String),
    /// The thread has used a way of reaching other processes, and sent so many bytes by it.
    Used(Channel, u64),
    /// The process is about to lose its pages in this range, unless they are shared and `spares_shared`.
    Unmaps {
        range: std::ops::Range<u64>,
        spares_shared: bool,
    },
    /// It maps a file that stands for device memory.
    MapsDevice,
}

/// A way from one process to another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    /// The ports of a TCP connection, in order.
    Tcp([u16; 2]),
    /// A file or System V segment that is mapped for sharing.
    Memory { inode: u64, name: String },
    /// `process_vm_readv` or `process_vm_writev` on this process.
    Process(Pid),
}

/// The thread that makes a call.
pub struct Caller<'a> {
    pub tracee: &'a mut Tracee,
    pub thread: ThreadId,
    pub process: ProcessId,
    pub pid: Pid,
    /// Its host among those of its MPI launcher.
    pub host: Option<usize>,
    pub now: Time,
    pub call: &'a mut Call,
    pub effects: &'a mut Vec<Effect>,
    /// Whether a thread or process of this id belongs to the job.
    pub is_member: &'a dyn Fn(Pid) -> bool,
}

/// The unit of a time's second field.
#[derive(Clone, Copy)]
pub enum Precision {
    Nanoseconds = 1,
    Microseconds = 1000,
}

impl Caller<'_> {
    /// The first argument, as a descriptor.
    pub fn fd(&self) -> i32 {
        self.call.arguments[0] as i32
    }

    /// Makes the thread's own call, which must be unable to block.
    pub fn run(&mut self) -> Traced<i64> {
        self.tracee.call(self.call.number, &self.call.arguments)
    }

    /// The same, with one argument replaced.
    pub fn run_with(&mut self, index: usize, argument: u64) -> Traced<i64> {
        let mut arguments = self.call.arguments;
        arguments[index] = argument;
        self.tracee.call(self.call.number, &arguments)
    }

    pub fn read(&self, address: u64, len: usize) -> Handled<Vec<u8>> {
        let mut bytes = vec![0; len];
        os::read_memory(self.tracee.id, address, &mut bytes)
            .map_err(|_| Failure::Errno(libc::EFAULT))?;
        Ok(bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Handled<()> {
        os::write_memory(self.tracee.id, address, bytes).map_err(|_| Failure::Errno(libc::EFAULT))
    }

    pub fn read_words<const N: usize>(&self, address: u64) -> Handled<[u64; N]> {
        let bytes = self.read(address, 8 * N)?;
        Ok(std::array::from_fn(|index| {
            u64::from_ne_bytes(bytes.as_chunks().0[index])
        }))
    }

    pub fn read_int(&self, address: u64) -> Handled<i32> {
        Ok(i32::from_ne_bytes(self.read(address, 4)?.as_chunks().0[0]))
    }

    /// Does nothing at address 0.
    pub fn write_words(&self, address: u64, words: &[u64]) -> Handled<()> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        if address == 0 {
            Ok(())
        } else {
            self.write(address, &bytes)
        }
    }

    /// A `timespec` or `timeval`, in nanoseconds.
    pub fn read_time(&self, address: u64, precision: Precision) -> Handled<u128> {
        let [seconds, part] = self.read_words(address)?;
        let nanoseconds = u128::from(part) * precision as u128;
        if (seconds as i64) < 0 || nanoseconds >= 1_000_000_000 {
            return Err(Failure::Errno(libc::EINVAL));
        }
        Ok(u128::from(seconds) * 1_000_000_000 + nanoseconds)
    }

    pub fn write_time(&self, address: u64, time: Time, precision: Precision) -> Handled<()> {
        self.write_words(
            address,
            &[time / SECOND, time % SECOND / NANOSECOND / precision as u64],
        )
    }

    /// When a timeout of this length ends. As on any real system that is a little late, so that a
    /// program which measures it never finds it too short through rounding.
    pub fn deadline_in(&self, nanoseconds: u128) -> Option<Time> {
        let lateness = if nanoseconds > 0 { 100 } else { 0 };
        Some(
            self.call
                .started
                .saturating_add(from_nanoseconds(nanoseconds + lateness)),
        )
        .filter(|it| *it < END_OF_TIME)
    }

    /// The deadline of the timeout at an address. There is none at address 0.
    pub fn deadline_of(&self, address: u64, precision: Precision) -> Handled<Option<Time>> {
        Ok(if address == 0 {
            None
        } else {
            self.deadline_in(self.read_time(address, precision)?)
        })
    }

    pub fn has_passed(&self, deadline: Option<Time>) -> bool {
        deadline.is_some_and(|deadline| deadline <= self.now)
    }
}

/// The virtual time at which a clock with this origin shows so many nanoseconds.
pub fn time_at(origin: u64, nanoseconds: u128) -> Option<Time> {
    Some(from_nanoseconds(nanoseconds.saturating_sub(origin.into()))).filter(|it| *it < END_OF_TIME)
}
