//! Notices a rank that has blocked the thread on which all ranks run.
//!
//! This is the only part of the simulator that wall time affects, and it acts only on a rank that has
//! not yielded for a second. Such a rank is one of two kinds:
//!
//! - It runs an executor of its own, such as `block_on`, on one of Muslin's futures. Waking that
//!   future brings the rank back into the simulator, which can then unwind it and report.
//! - It waits for something else, such as a lock or a channel. Nothing can take the thread back, so
//!   the report is printed and the process exits.

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::task::Waker;
use std::time::Duration;
use std::{fs, io, process, thread};

use muslin_models::Model;
use muslin_transport::{Blame, Finding, Outcome, Report};

/// The watchdog counts its own ticks, so time for which the process was stopped does not count.
const TICK: Duration = Duration::from_millis(100);
const WAKE_AFTER: Duration = Duration::from_secs(1);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);
/// A rank that computes, or whose thread's state is unknown, gets this many times as long.
const COMPUTING_FACTOR: u32 = 60;
/// What a process exits with when its main thread panics, or a test fails.
const EXIT_STATUS: i32 = 101;
const RANK_BITS: u32 = 24;

static THREADS: Mutex<Vec<Watched>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The run that a thread is in.
pub(super) struct Run {
    pub model: Model,
    pub seed: u64,
    pub hang_after: Option<Duration>,
}

/// What a thread that runs simulations shows to the watchdog.
#[derive(Default)]
pub(super) struct Heartbeat {
    /// A count of turns, above the rank whose turn it is.
    turn: AtomicU64,
    run: Mutex<Option<Run>>,
    /// The last waker of another executor's that a future left, with the turn in which it did.
    waker: Mutex<Option<(u64, Waker)>>,
    was_woken: AtomicBool,
}

impl Heartbeat {
    /// This thread's heartbeat.
    pub fn current() -> Arc<Self> {
        thread_local!(static OWN: Arc<Heartbeat> = watch_this_thread());
        // A thread that is ending has lost its own, and goes unwatched.
        OWN.try_with(Arc::clone).unwrap_or_default()
    }

    /// Starts or ends a run, and returns the one that it replaces: a rank may run a simulation.
    pub fn replace_run(&self, run: Option<Run>) -> Option<Run> {
        self.begin_turn(0);
        *lock(&self.waker) = None;
        std::mem::replace(&mut lock(&self.run), run)
    }

    #[inline]
    pub fn begin_turn(&self, rank: usize) {
        let count = (self.turn.load(Relaxed) >> RANK_BITS) + 1;
        self.turn.store(count << RANK_BITS | rank as u64, Relaxed);
    }

    /// Keeps a foreign waker. Returns whether the watchdog has woken one earlier in this turn.
    #[cold]
    pub fn note_waker(&self, waker: &Waker) -> bool {
        let turn = self.turn.load(Relaxed);
        let last = lock(&self.waker).replace((turn, waker.clone()));
        let is_same_turn = last.is_some_and(|(last, _)| last == turn);
        self.was_woken.fetch_and(is_same_turn, Relaxed) && is_same_turn
    }
}

/// The watchdog's own record of a thread.
struct Watched {
    heartbeat: Weak<Heartbeat>,
    /// The thread's `stat` file, on Linux.
    stat: Option<PathBuf>,
    turn: u64,
    /// How long that turn has lasted, and for how much of that the thread was asleep.
    lasted: Duration,
    asleep: Duration,
}

fn watch_this_thread() -> Arc<Heartbeat> {
    static START: Once = Once::new();
    START.call_once(|| {
        let watch = || {
            loop {
                thread::sleep(TICK);
                lock(&THREADS).retain_mut(Watched::look);
            }
        };
        // Without threads there is no watchdog, and runs work as they otherwise would.
        let _ = thread::Builder::new()
            .name("muslin-watchdog".into())
            .spawn(watch);
    });
    let heartbeat = Arc::<Heartbeat>::default();
    lock(&THREADS).push(Watched {
        heartbeat: Arc::downgrade(&heartbeat),
        stat: fs::canonicalize("/proc/thread-self/stat").ok(),
        turn: 0,
        lasted: Duration::ZERO,
        asleep: Duration::ZERO,
    });
    heartbeat
}

impl Watched {
    /// Returns whether the thread still exists.
    fn look(&mut self) -> bool {
        let Some(heartbeat) = self.heartbeat.upgrade() else {
            return false;
        };
        let (turn, run) = (heartbeat.turn.load(Relaxed), lock(&heartbeat.run));
        let has_moved = std::mem::replace(&mut self.turn, turn) != turn;
        let Some(run) = run.as_ref().filter(|_| !has_moved) else {
            (self.lasted, self.asleep) = Default::default();
            return true;
        };
        let is_asleep = self.is_asleep();
        self.lasted += TICK;
        self.asleep = if is_asleep == Some(true) {
            self.asleep + TICK
        } else {
            Duration::ZERO
        };
        if self.lasted >= WAKE_AFTER && is_asleep != Some(false) {
            let waker = lock(&heartbeat.waker)
                .clone()
                .filter(|(left_in, _)| *left_in == turn);
            if let Some((_, waker)) = waker {
                heartbeat.was_woken.store(true, Relaxed);
                waker.wake();
            }
        }
        let patience = run.hang_after.unwrap_or_default().max(DEFAULT_PATIENCE);
        if self.asleep >= patience || self.lasted >= patience.saturating_mul(COMPUTING_FACTOR) {
            // `eprintln` would go to the test harness's capture, which an exit discards.
            let _ = writeln!(io::stderr(), "\n{}", self.report(run));
            process::exit(EXIT_STATUS);
        }
        true
    }

    fn is_asleep(&self) -> Option<bool> {
        let stat = fs::read_to_string(self.stat.as_ref()?).ok()?;
        Some(stat.rsplit_once(") ")?.1.starts_with('S'))
    }

    fn report(&self, run: &Run) -> Report {
        let rank = (self.turn % (1 << RANK_BITS)) as usize;
        let message = format!(
            "Under seed {}, rank {rank} has kept its thread for {} s without awaiting. All ranks share that thread, \
             so none can run, and the process must exit.",
            run.seed,
            self.lasted.as_secs()
        );
        let mut finding = Finding::new("blocked", Blame::Program, message);
        finding.rank = Some(rank);
        finding.advice = Some(
            "Wait only with `.await`, on Muslin's futures: not on a lock, a channel or another runtime. \
             If the rank is only slow, raise `hang_after`."
                .into(),
        );
        let mut report = Report::new(format!("sim:{}", run.model.name()), run.seed, Outcome::Hang);
        report.evidence = Some(run.model.evidence());
        report.findings.push(finding);
        report
    }
}
