//! The state of a running job, and the ways in which it can end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use muslin_sim::fabric::Place;
use muslin_sim::faults::SwitchPoint;

use super::cores::Cores;
use super::mailbox::SharedMailbox;
use super::ranks::Ranks;
use super::side_channels::SideChannels;
use super::table::Table;
use super::thread::Wait;
use super::watchdog::Watchdog;
use crate::error::cannot;
use crate::linux::debugger::{Debugger, Pause};
use crate::linux::kernel::Kernel;
use crate::linux::os::Pid;
use crate::linux::process_settings::{self, SettingsGuard};
use crate::linux::programs::Programs;
use crate::linux::run_dir::RunDir;
use crate::linux::service::Service;
use crate::linux::stacks::Stacks;
use crate::linux::tracer::{Gone, Stops, Ticker, Tracee};
use crate::linux::units::{ProcessId, ThreadId, Time};
use crate::transcript::Transcript;
use crate::{Error, Launch};

/// Why a job ends.
pub enum End {
    /// Its programs have ended.
    Finished,
    Hung,
    TimedOut,
    /// This signal asked the launcher to stop.
    Interrupted(i32),
    /// Nothing has advanced for the idle limit, in wall time.
    Idle,
    /// The job has slept for the idle limit, in virtual time. This thread would wake next.
    Overslept(Option<ThreadId>),
    /// The model's provider took a process with it, or the run reached its limit of operations.
    Died,
    /// This process overwrote the mailbox.
    MailboxCorrupted(ProcessId),
    Failed(Error),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// `Ok` while the job goes on.
pub type Flow<T = ()> = Result<T, End>;

/// Why a turn breaks off.
pub enum Halt {
    /// The running thread has ended.
    Gone,
    End(End),
}

impl From<Gone> for Halt {
    fn from(_: Gone) -> Self {
        Self::Gone
    }
}

impl From<End> for Halt {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}

/// The wait that ends the running thread's turn, or `None` if it runs on.
pub type Next = Result<Option<Wait>, Halt>;

/// What the report needs besides the state in which the job ends.
#[derive(Default)]
pub struct Notes {
    /// The reasons why this run may not be repeatable.
    pub uncontrolled: BTreeSet<String>,
    /// Where the seed held threads up.
    pub switches: BTreeMap<(u32, SwitchPoint), (String, Place)>,
    /// The processes that have ended, first to last.
    pub ended: Vec<ProcessId>,
    /// The thread that the job waits for input for.
    pub input_reader: Option<ThreadId>,
}

pub struct Job<'a> {
    pub launch: &'a Launch,
    pub table: Table,
    pub ranks: Ranks,
    pub side_channels: SideChannels,
    pub programs: Programs<'a>,
    pub kernel: Kernel,
    pub service: Service<'a>,
    pub watchdog: Watchdog,
    pub mailbox: SharedMailbox,
    /// The parked threads that have not trapped, and watch the mailbox for their answers.
    pub lingering: Vec<ThreadId>,
    /// How often a turn has gone to another thread than the last. The start counts as one.
    pub hand_overs: u64,
    /// Whether the mailbox holds an answer that the running thread is to get as it goes on.
    pub has_answer: bool,
    pub stops: Rc<Stops>,
    pub ticker: Ticker,
    pub stacks: Stacks,
    pub debugger: Option<Debugger>,
    pub notes: Notes,
    /// The files in /dev/shm that real providers have created, with their inodes.
    pub shared_files: Vec<(PathBuf, u64)>,
    /// Room for the words of one request or answer.
    pub words: Vec<u64>,
    pub run_dir: RunDir,
    pub settings: SettingsGuard,
    pub cores: Cores,
}

impl<'a> Job<'a> {
    pub fn new(launch: &'a Launch, transcript: Option<&'a mut Transcript>) -> Result<Self, Error> {
        let settings = SettingsGuard::acquire().map_err(cannot("become the parent of a job"))?;
        let run_dir = RunDir::new(launch.device.as_ref()).map_err(cannot(
            "lay out the provider in the temporary directory and /proc",
        ))?;
        let cores = Cores::new();
        let kernel = Kernel::new(
            launch.seed,
            run_dir.name(),
            settings.highest_fd(),
            &cores.allowed,
            launch.device.is_some(),
        );
        Ok(Self {
            launch,
            table: Table::default(),
            ranks: Ranks::default(),
            side_channels: SideChannels::default(),
            programs: Programs::new(launch, &run_dir),
            kernel: kernel.map_err(cannot("make an epoll instance"))?,
            service: Service::new(launch, transcript),
            watchdog: Watchdog::new(launch),
            mailbox: SharedMailbox::new().map_err(cannot("share memory through memfd_create"))?,
            lingering: Vec::new(),
            hand_overs: 1,
            has_answer: false,
            stops: Rc::default(),
            ticker: Ticker::start().map_err(cannot("start a timer"))?,
            stacks: Stacks::default(),
            debugger: None,
            notes: Notes::default(),
            shared_files: Vec::new(),
            words: Vec::new(),
            run_dir,
            settings,
            cores,
        })
    }

    pub fn rank_of(&self, id: ThreadId) -> Option<usize> {
        self.table.process_of(id).rank
    }

    /// The time on a thread's clock. The threads of a rank share one.
    pub fn now(&self, id: ThreadId) -> Time {
        self.service.clock(self.rank_of(id))
    }

    /// The live process that is this rank.
    pub fn process_of_rank(&self, rank: usize) -> Option<ProcessId> {
        let is_it =
            |it: &ProcessId| self.table[*it].rank == Some(rank) && self.table[*it].status.is_none();
        self.ranks.all[rank].process.filter(is_it)
    }

    /// The ids of a stopped thread's process and its own, and its return addresses.
    pub fn stack_of(&mut self, id: ThreadId) -> ((Pid, Pid), Vec<u64>) {
        self.stop_lingering();
        let tracee = &self.table[id].tracee;
        (
            (self.table.process_of(id).pid, tracee.id),
            self.stacks.of(tracee),
        )
    }

    /// Where in the program a stopped thread is.
    pub fn place_of(&mut self, id: ThreadId) -> Place {
        let (ids, stack) = self.stack_of(id);
        self.service.fabric.memory().places.of_stack(ids, &stack)
    }

    /// Has each lingering thread trap, so that ptrace can reach every parked thread.
    pub fn stop_lingering(&mut self) {
        self.mailbox.linger_from.store(u64::MAX, Relaxed);
        self.mailbox.dismiss();
        for id in std::mem::take(&mut self.lingering) {
            if let Some(thread) = self.table.get_mut(id)
                && let Ok([_, _, room, ..]) = thread.tracee.await_syscall()
                && let Some(pending) = &mut thread.request
            {
                pending.room = Some(room);
            }
        }
    }

    pub fn note_uncontrolled(&mut self, id: ThreadId, what: &str) {
        self.notes
            .uncontrolled
            .insert(format!("`{}` {what}", self.table.process_of(id).name));
    }

    /// The debugger, if it is attached to this thread's process.
    pub fn debugger_of(&self, id: ThreadId) -> Option<&Debugger> {
        self.debugger
            .as_ref()
            .filter(|it| it.is_attached_to(self.table.process_of(id).pid))
    }

    /// Hands a stopped thread's process to gdb, until that lets it go on.
    pub fn pause_for_debugger(&mut self, id: ThreadId, why: Pause) -> Flow {
        let (process, start) = (self.table.process_of(id), Instant::now());
        let others = process.threads.iter().copied().filter(|other| *other != id);
        let threads = [id]
            .into_iter()
            .chain(others)
            .map(|it| Tracee::new(self.table[it].tracee.id, &self.stops))
            .collect();
        let debugger = match &mut self.debugger {
            Some(debugger) => debugger,
            none => {
                let tracee = &self.table[id].tracee;
                let (ids, stack) = ((process.pid, tracee.id), self.stacks.of(tracee));
                let frames = self
                    .service
                    .fabric
                    .memory()
                    .places
                    .frames_in_libraries(ids, &stack);
                none.insert(
                    Debugger::start(process.pid, self.run_dir.provider_path().as_ref(), frames)
                        .map_err(cannot("start gdb"))?,
                )
            }
        };
        debugger.pause(why, threads);
        self.watchdog.excuse(start.elapsed());
        process_settings::dismiss(libc::SIGINT);
        if debugger.wants_end {
            Err(End::Interrupted(libc::SIGINT))
        } else {
            Ok(())
        }
    }

    /// Ends the job if a signal or a limit on wall time says so. Under gdb, Ctrl-C is for gdb.
    pub fn check_limits(&mut self) -> Flow {
        let is_debugged = self.debugger.as_ref().is_some_and(Debugger::is_attached);
        if let Some(signal) =
            process_settings::interruption().filter(|it| !is_debugged || *it != libc::SIGINT)
        {
            return Err(End::Interrupted(signal));
        }
        let (total, idle) = self.watchdog.wall_times();
        if self.launch.timeout.is_some_and(|timeout| total > timeout) {
            Err(End::TimedOut)
        } else if idle > self.launch.idle_limit {
            Err(End::Idle)
        } else {
            Ok(())
        }
    }
}
