//! The launcher's loop.
//!
//! One rule makes a run repeat: a caller is served until it waits, the next is the first that is
//! ready when the job is quiescent, and time moves only if none is.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use muslin_provider::mailbox::Spinner;
use muslin_sim::faults::Journal;
use muslin_transport::Report;

use super::caller::{Caller, Client, Damaged, State};
use super::exits::Exits;
use super::os::Pid;
use super::process_settings::SettingsGuard;
use super::programs::Programs;
use super::report::Notes;
use super::retries::Retries;
use super::run_dir::RunDir;
use super::service::Service;
use super::sleepers::Sleepers;
use super::threads::ThreadTable;
use super::turn::Turn;
use super::watchdog::Watchdog;
use super::{os, process_settings};
use crate::error::cannot;
use crate::transcript::Transcript;
use crate::{Error, Launch};

const SHORTEST_WAIT: Duration = Duration::from_micros(100);
const LONGEST_WAIT: Duration = Duration::from_millis(10);

/// Why a job ends.
pub enum End {
    /// Its programs have ended.
    Finished,
    Hung,
    TimedOut,
    /// This signal asked the launcher to stop.
    Interrupted(i32),
    /// No data has moved for the idle limit, in wall time.
    Idle,
    /// This thread has slept for the idle limit, in virtual time, and no data has moved meanwhile.
    Overslept(Pid),
    /// This thread keeps posting between short sleeps, and no data moves.
    Retried(Pid),
    /// The model's provider took a process with it.
    Died,
    /// This client overwrote its mailbox.
    MailboxCorrupted(usize),
    Failed(Error),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// `Ok` while the job goes on.
pub type Flow<T = ()> = Result<T, End>;

pub struct Job<'a> {
    pub launch: &'a Launch,
    // First, so that on any way out the processes are killed before their files go.
    pub threads: ThreadTable,
    pub programs: Programs<'a>,
    pub clients: Vec<Client>,
    /// In the order of service.
    pub callers: Vec<Caller>,
    /// Each started program or MPI rank that has called, in order. Hosts follow from it.
    pub placements: Vec<(usize, Option<usize>)>,
    pub service: Service<'a>,
    pub watchdog: Watchdog,
    pub sleepers: Sleepers,
    pub retries: Retries,
    pub exits: Exits,
    pub notes: Notes,
    pub origins: [u64; 2],
    pub scratch: Vec<u64>,
    pub turn: Option<Turn>,
    /// The fabric's count of advances when a thread was last parked.
    pub advances_seen: u64,
    spinner: Spinner,
    pub run_dir: RunDir,
    settings: SettingsGuard,
}

pub fn run<'a>(
    launch: &'a Launch,
    transcript: Option<&'a mut Transcript>,
) -> Result<(Report, Journal), Error> {
    let settings = SettingsGuard::acquire().map_err(cannot("become the parent of a job"))?;
    let run_dir =
        RunDir::new().map_err(cannot("lay out the provider in the temporary directory"))?;
    let mut job = Job {
        launch,
        threads: ThreadTable::new(&run_dir.socket())
            .map_err(cannot("watch threads through /proc"))?,
        programs: Programs::new(launch, &run_dir),
        clients: Vec::new(),
        callers: Vec::new(),
        placements: Vec::new(),
        service: Service::new(launch, transcript),
        watchdog: Watchdog::new(),
        sleepers: Sleepers::default(),
        retries: Retries::default(),
        exits: Exits::default(),
        notes: Notes::default(),
        origins: os::clock_origins(),
        scratch: Vec::new(),
        turn: None,
        advances_seen: 0,
        spinner: Spinner::default(),
        run_dir,
        settings,
    };
    loop {
        if let Err(end) = job.step() {
            return job.conclude(end);
        }
    }
}

impl Job<'_> {
    fn step(&mut self) -> Flow {
        self.watch()?;
        if let Some(index) = self.follow_turn()? {
            return self.take_turn(index);
        }
        self.await_quiescence()?;
        if let Some(index) = self.turn_holder()
            && matches!(self.callers[index].state, State::Asking(_))
        {
            return self.take_turn(index);
        }
        if self.end_turn() {
            return Ok(());
        }
        if let Some(index) = self.callers.iter().position(|caller| {
            caller.is_ready(self.threads.activity) && !self.is_paused_or_killed(caller)
        }) {
            return self.take_turn(index);
        }
        // Only here, where it cannot race with a call, does the fabric learn that a process ended.
        if self.service.end_detached_ranks() || self.deliver_wakeups()? {
            return Ok(());
        }
        if self.programs.has_more() && !self.is_starting_up() {
            self.watchdog.note_progress();
            return Ok(self
                .programs
                .start_next(&self.settings, &mut self.threads)?);
        }
        self.reap();
        if self.programs.have_ended() && self.callers.is_empty() {
            return Err(End::Finished);
        }
        if !self.advance_time()? {
            self.check_deadlock()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn take_turn(&mut self, index: usize) -> Flow {
        let rank = self.clients[self.callers[index].client].rank;
        if self.turn.is_none() && rank.is_some_and(|rank| !self.service.fabric.may_run(rank)) {
            return Ok(());
        }
        self.account_for_sleep(index)?;
        if self.account_for_retry(index)? {
            return Ok(());
        }
        self.begin_turn(index);
        let before = self.watchdog.advances;
        self.serve(index)?;
        if self.watchdog.advances != before {
            self.sleepers
                .note_progress(self.service.clock(None), self.service.fabric.deliveries());
        }
        Ok(())
    }

    fn turn_holder(&self) -> Option<usize> {
        let thread = self.turn?.thread;
        self.callers.iter().position(|it| it.thread == thread)
    }

    /// Fast path: the caller whose turn it is, if it asks again soon. That saves scanning the whole
    /// job for each call.
    fn follow_turn(&mut self) -> Flow<Option<usize>> {
        let Some(index) = self.turn_holder() else {
            return Ok(None);
        };
        let caller = &self.callers[index];
        self.spinner.spin(|| caller.has_rung());
        if !caller.has_rung() {
            caller
                .mailbox
                .asked
                .wait(caller.requests, 2 * SHORTEST_WAIT);
        }
        Ok(self.collect(index)?.then_some(index))
    }

    fn collect(&mut self, index: usize) -> Flow<bool> {
        let caller = &mut self.callers[index];
        if !caller.has_rung() {
            return Ok(false);
        }
        self.retries
            .note_short_sleep(caller.thread, caller.mailbox.slept.load(Relaxed));
        let is_asking = caller
            .collect(&mut self.scratch)
            .map_err(|Damaged| End::MailboxCorrupted(caller.client))?;
        if let Some(task) = self
            .threads
            .tasks
            .get_mut(&caller.thread)
            .filter(|_| is_asking)
        {
            (task.is_held, task.exemption, task.busy_since) = (true, None, None);
        }
        Ok(is_asking)
    }

    /// Returns when no thread of the job can do anything until the launcher does.
    fn await_quiescence(&mut self) -> Flow {
        let mut wait = SHORTEST_WAIT;
        loop {
            (0..self.callers.len()).try_for_each(|index| self.collect(index).map(drop))?;
            self.programs.stdin.feed()?;
            let mut pass = self
                .threads
                .pass()
                .map_err(cannot("watch the job's threads"))?;
            pass.is_busy |= pass.is_still && self.programs.stdin.holds_job(&self.threads);
            if pass.is_still && !pass.is_busy && !self.callers.iter().any(Caller::has_rung) {
                return Ok(());
            }
            if !pass.is_still {
                self.accept_callers()?;
            }
            if pass.has_lost_thread {
                self.drop_exited();
            }
            for thread in pass.changed {
                if let Some(caller) = self.callers.iter().find(|caller| caller.thread == thread) {
                    self.check_client(caller.client);
                }
            }
            self.watch()?;
            if pass.is_busy {
                self.exempt_endless_threads();
                self.wait_for_a_request(wait);
                wait = LONGEST_WAIT.min(wait + wait / 4);
            }
        }
    }

    fn wait_for_a_request(&self, limit: Duration) {
        let is_busy = |caller: &&Caller| {
            matches!(caller.state, State::Away)
                && self
                    .threads
                    .tasks
                    .get(&caller.thread)
                    .is_some_and(|task| task.is_busy())
        };
        match self.callers.iter().find(is_busy) {
            Some(caller) => caller.mailbox.asked.wait(caller.requests, limit),
            None => std::thread::sleep(limit),
        }
    }

    /// Whether a program is in a sleep that is no part of a wait, and so may not be listening yet.
    fn is_starting_up(&self) -> bool {
        let is_asleep =
            |caller: &Caller| caller.deadline().is_some() && !caller.backoff.has_begun();
        self.callers.iter().any(is_asleep) && self.watchdog.stalled < self.launch.hang_after / 2
    }

    fn watch(&mut self) -> Flow {
        if let Some(signal) = process_settings::interruption() {
            return Err(End::Interrupted(signal));
        }
        self.check_progress(Instant::now())
    }
}
