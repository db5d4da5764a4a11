//! A thread and a process of the job, and what a thread can wait for.

use std::process::ExitStatus;

use muslin_provider::protocol::{Reply, Request};
use muslin_sim::fabric::Place;

use super::backoff::Backoff;
use super::points::Points;
use crate::linux::kernel::{Blocker, Call};
use crate::linux::os::{self, Pid};
use crate::linux::tracer::Tracee;
use crate::linux::units::{NANOSECOND, ProcessId, ThreadId, Time};

/// Up to eight bytes of a thread's memory, and what they held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    pub address: u64,
    pub len: usize,
    pub value: u64,
}

impl Word {
    pub fn read(thread: Pid, address: u64, len: usize) -> Option<Self> {
        let mut bytes = [0; 8];
        os::read_memory(thread, address, &mut bytes[..len]).ok()?;
        Some(Self {
            address,
            len,
            value: u64::from_ne_bytes(bytes),
        })
    }

    pub fn reread(&self, thread: Pid) -> Option<Self> {
        Self::read(thread, self.address, self.len)
    }

    pub fn has_changed(&self, thread: Pid) -> bool {
        self.reread(thread) != Some(*self)
    }
}

/// A loop in which a thread has spun, and which took many steps to recognise.
pub struct KnownLoop {
    /// An instruction that it passes in each lap.
    pub anchor: u64,
    /// What it looked at, apart from its locals. It spun while the first had this value.
    pub words: Vec<Word>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It only lets the other ready threads go first.
    Turn,
    /// No wait at all: the launcher has stopped it for a look, and it goes on with its turn.
    Resume,
    /// A system call that the launcher handles.
    Kernel(Blocker),
    /// A system call with this number, in which it is really blocked.
    Native(i64),
    /// A blocking call of the model's.
    Fabric,
    /// It polls. Its deadline is the launcher's own, and any news ends the wait.
    Poll,
    /// It loops until a word of memory changes.
    Spin,
    /// The seed holds it up, or it has run for long without virtual time moving.
    Delay,
    /// Its process is about to become a rank.
    Joining,
    /// Its `vfork` child has yet to call `exec`.
    Vfork,
}

pub struct Wait {
    pub reason: Reason,
    pub deadline: Option<Time>,
    /// A change of any of these ends the wait.
    pub words: Vec<Word>,
}

impl Wait {
    pub fn new(reason: Reason, deadline: Option<Time>) -> Self {
        Self {
            reason,
            deadline,
            words: Vec::new(),
        }
    }
}

/// What a thread does at its next turn.
pub enum Task {
    /// It runs its own code, and gets this signal unless that is 0.
    Run(i32),
    Syscall(Call),
    /// Its request is served.
    Request,
    /// Its process becomes a rank.
    Join,
}

/// How far a request has got.
pub enum Stage {
    New,
    /// It has passed its switch point.
    Admitted,
    /// It blocks, until this time at most.
    Waiting(Option<Time>),
    /// Its reply is held back, with how often the thread may repeat that.
    Answered(u64, Reply),
}

/// A call of the model's that has not returned.
pub struct Pending {
    pub request: Request,
    pub place: Place,
    pub stage: Stage,
    /// Where the answer goes, once the thread has trapped. Until then it watches the mailbox.
    pub room: Option<u64>,
    /// Its number, if it came through the mailbox.
    pub ticket: u64,
    /// The wait that begins when the thread has trapped.
    pub deferred: Option<Wait>,
}

pub struct Thread {
    pub process: ProcessId,
    /// Its place among the threads that its process has started, from 0.
    pub number: u32,
    pub tracee: Tracee,
    pub task: Task,
    pub request: Option<Pending>,
    pub backoff: Backoff,
    pub points: Points,
    /// See `Mailbox::epoch`.
    pub epoch: u64,
    /// How many times it may repeat its last empty answer.
    pub free_polls: u64,
    /// Its clock reads that took a trap, since it last waited or called libfabric.
    pub clock_reads: u32,
    /// Its system calls since virtual time last moved, and that time.
    pub busy_calls: (u32, Time),
    /// Its waits that have timed out since the job last advanced, and the job's count of advances.
    pub timeouts: (u32, u64),
    /// The job's count of hand-overs at its last turn, and how many came between that and its turn before.
    pub last_turn: (u64, u64),
    pub may_have_signal: bool,
    /// For how many more entries and exits of system calls it stops, in case one is a `bind`.
    pub edges_left: u32,
    /// Whether it was left running in a system call, so that its next turn begins with its stop.
    pub is_in_native_call: bool,
    /// The steps that it takes to recognise the last loop in which it spun.
    pub spin_length: Option<usize>,
    pub spins: usize,
    /// How many of its turns have begun at the end of a poller's park.
    pub poll_turns: u32,
    /// Whether it has been preempted at a place that wall time chose.
    pub was_preempted: bool,
}

impl Thread {
    pub fn new(process: ProcessId, number: u32, tracee: Tracee) -> Self {
        Self {
            process,
            number,
            tracee,
            task: Task::Run(0),
            request: None,
            backoff: Backoff::default(),
            points: Points::new(number),
            epoch: 0,
            free_polls: 0,
            clock_reads: 0,
            busy_calls: (0, 0),
            timeouts: (0, 0),
            last_turn: (0, u64::MAX),
            may_have_signal: false,
            edges_left: 0,
            is_in_native_call: false,
            spin_length: None,
            spins: 0,
            poll_turns: 0,
            was_preempted: false,
        }
    }

    /// Its timeouts since the job made this number of advances.
    pub fn timeouts_since(&self, advances: u64) -> u32 {
        if self.timeouts.1 == advances {
            self.timeouts.0
        } else {
            0
        }
    }
}

/// A process's time-stamp counter, which runs at 2 GHz.
#[derive(Clone, Copy, Default)]
pub struct Tsc {
    /// How far it is ahead of virtual time.
    pub lead_ns: u64,
    last: u64,
}

impl Tsc {
    /// No two reads are equal.
    pub fn read(&mut self, now: Time) -> u64 {
        const ORIGIN: u64 = 1 << 41;
        const CYCLES_PER_READ: u64 = 20;
        let cycles = (now / NANOSECOND)
            .wrapping_add(self.lead_ns)
            .wrapping_mul(2)
            .wrapping_add(ORIGIN);
        self.last = cycles.max(self.last.wrapping_add(CYCLES_PER_READ));
        self.last
    }
}

#[derive(Default)]
pub struct Process {
    pub pid: Pid,
    pub name: String,
    pub parent: Option<ProcessId>,
    /// The started program that it is, or descends from.
    pub program: usize,
    pub threads: Vec<ThreadId>,
    pub births: u32,
    /// From its first call of libfabric until it calls `exec`.
    pub rank: Option<usize>,
    /// Its place under an MPI launcher that is part of the job.
    pub mpi: Option<crate::software::Membership>,
    /// Its threads that were ready while a fault or SIGSTOP held it.
    pub held: Vec<ThreadId>,
    pub is_stopped: bool,
    /// Whether a fault has killed it, so that its status is no failure.
    pub is_killed: bool,
    /// The thread that waits in `vfork` for it.
    pub holds: Option<ThreadId>,
    /// Where it has mapped the mailbox.
    pub mailbox: Option<u64>,
    pub tsc: Tsc,
    /// Oldest first.
    pub known_loops: Vec<KnownLoop>,
    /// Where it last got a signal such as SIGSEGV.
    pub crash: Option<Place>,
    /// If that was inside libfabric, its stack there.
    pub provider_stack: Option<crate::linux::service::ProviderStack>,
    /// Where, as a rank of MPI, it lately began to write to standard error, and how many of its calls
    /// have got somewhere since.
    pub complaint: Option<(Place, u32)>,
    pub status: Option<ExitStatus>,
}
