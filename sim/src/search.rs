//! Runs many seeds in parallel. The result does not depend on the threads' number or speed.

use std::cell::Cell;
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use muslin_transport::{Job, Report, Result};
use serde::{Deserialize, Serialize};

use crate::Sim;
use crate::fabric::Rulebook;
use crate::faults::{Journal, Schedule};

/// The usual stack of a main thread, so that a program that runs alone also runs in a search.
const STACK_BYTES: usize = 8 << 20;
const MOST_THREADS: usize = 1024;
/// The most seeds that a thread takes at a time.
const LARGEST_BATCH: u64 = 64;

/// A program on a model, which can be run under any schedule.
#[doc(hidden)]
pub trait Subject {
    /// Why a run could not take place.
    type Error;

    /// Runs it once.
    fn run(&self, schedule: &Schedule) -> Result<(Report, Journal), Self::Error>;
}

/// What a search found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use = "some seeds may have failed; see `failures`"]
pub struct SearchSummary {
    /// How many seeds ran.
    pub runs: u64,
    /// How many of them did not end `ok`.
    pub failures: u64,
    /// The lowest of those.
    pub first_failing_seed: Option<u64>,
    /// The lowest seed that ended `ok` although a finding blames the program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_blamed_seed: Option<u64>,
}

impl SearchSummary {
    /// Adds what a search of other seeds found.
    #[doc(hidden)]
    pub fn add(&mut self, other: &Self) {
        self.runs = self.runs.saturating_add(other.runs);
        self.failures = self.failures.saturating_add(other.failures);
        let seeds = [self.first_failing_seed, other.first_failing_seed];
        self.first_failing_seed = seeds.into_iter().flatten().min();
        let seeds = [self.first_blamed_seed, other.first_blamed_seed];
        self.first_blamed_seed = seeds.into_iter().flatten().min();
    }
}

/// Which seeds to run, and how.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Search {
    pub seeds: Range<u64>,
    /// `(index, count)`: only the seeds with `seed % count == index`.
    pub shard: (u64, u64),
    /// By default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Whether to skip the seeds above one that failed. Only that seed is then repeatable.
    pub stops_at_failure: bool,
}

impl Search {
    pub fn new(seeds: Range<u64>) -> Self {
        Self {
            seeds,
            shard: (0, 1),
            threads: None,
            stops_at_failure: false,
        }
    }

    fn first_seed(&self) -> u128 {
        let (start, (index, of)) = (u128::from(self.seeds.start), self.shard);
        let (index, of) = (u128::from(index), u128::from(of));
        start + (index + of - start % of) % of
    }

    /// Its lowest seed.
    pub fn first(&self) -> Option<u64> {
        (self.count() > 0).then(|| self.first_seed() as u64)
    }

    /// How many seeds it has.
    pub fn count(&self) -> u64 {
        let span = u128::from(self.seeds.end).saturating_sub(self.first_seed());
        span.div_ceil(self.shard.1.into()) as u64
    }

    /// Runs `schedule` under each seed. Each thread calls `subject` once, and `progress` is called
    /// on this one.
    pub fn run<S: Subject<Error: Send>>(
        &self,
        schedule: &Schedule,
        subject: impl Fn() -> S + Sync,
        mut progress: impl FnMut(&SearchSummary),
    ) -> Result<SearchSummary, S::Error> {
        let threads = self.threads.or(thread::available_parallelism().ok());
        let threads =
            (threads.map_or(1, NonZeroUsize::get).min(MOST_THREADS) as u64).min(self.count());
        let queue = Queue {
            next: AtomicU64::new(0),
            end: AtomicU64::new(self.count()),
            batch: (self.count() / 256 / threads.max(1)).clamp(1, LARGEST_BATCH),
        };
        let (sender, receiver) = crossbeam_channel::unbounded();
        let work = |sender: crossbeam_channel::Sender<_>| {
            let (subject, mut schedule) = (subject(), schedule.clone());
            while let Some(batch) = queue.take() {
                let tally = quietly(|| self.run_batch(&subject, &mut schedule, batch, &queue));
                if sender.send(tally).is_err() {
                    return;
                }
            }
        };
        thread::scope(|scope| {
            let spawn = |_: &u64| {
                let (sender, builder) = (sender.clone(), thread::Builder::new());
                let builder = builder.stack_size(STACK_BYTES);
                builder.spawn_scoped(scope, || work(sender)).is_ok()
            };
            if (0..threads).take_while(spawn).count() == 0 {
                work(sender.clone());
            }
            drop(sender);
            let mut summary = SearchSummary::default();
            for tally in receiver {
                summary.add(&tally.inspect_err(|_| queue.end.store(0, Relaxed))?);
                progress(&summary);
            }
            Ok(summary)
        })
    }

    /// Runs `schedule` under each seed, on this thread alone.
    pub fn run_here<S: Subject>(
        &self,
        schedule: &Schedule,
        subject: &S,
    ) -> Result<SearchSummary, S::Error> {
        let queue = Queue {
            next: AtomicU64::new(0),
            end: AtomicU64::new(self.count()),
            batch: self.count(),
        };
        self.run_batch(subject, &mut schedule.clone(), 0..self.count(), &queue)
    }

    fn run_batch<S: Subject>(
        &self,
        subject: &S,
        schedule: &mut Schedule,
        batch: Range<u64>,
        queue: &Queue,
    ) -> Result<SearchSummary, S::Error> {
        let mut tally = SearchSummary::default();
        for index in batch.take_while(|index| *index < queue.end.load(Relaxed)) {
            schedule.seed = self.first_seed() as u64 + index * self.shard.1;
            tally.runs += 1;
            let (report, _) = subject.run(schedule)?;
            if !report.is_ok() {
                tally.failures += 1;
                tally.first_failing_seed.get_or_insert(schedule.seed);
                if self.stops_at_failure {
                    queue.end.fetch_min(index, Relaxed);
                }
            } else if report
                .findings
                .iter()
                .any(|it| it.blame == muslin_transport::Blame::Program)
            {
                tally.first_blamed_seed.get_or_insert(schedule.seed);
            }
        }
        Ok(tally)
    }
}

/// The indices of the seeds that no thread has taken yet.
struct Queue {
    next: AtomicU64,
    end: AtomicU64,
    batch: u64,
}

impl Queue {
    fn take(&self) -> Option<Range<u64>> {
        let after = |start: u64| start.saturating_add(self.batch);
        let advance = |start| (start < self.end.load(Relaxed)).then(|| after(start));
        let start = self.next.fetch_update(Relaxed, Relaxed, advance).ok()?;
        Some(start..after(start))
    }
}

/// Keeps this thread's panics from being printed meanwhile. A rank's panic is in its report, and
/// thousands of failing runs would bury the one that matters.
pub(crate) fn quietly<T>(work: impl FnOnce() -> T) -> T {
    thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !IS_QUIET.get() {
                print(panic);
            }
        }));
    });
    let was_quiet = IS_QUIET.replace(true);
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    IS_QUIET.set(was_quiet);
    // A panic outside the ranks is in no report, so raise it again with its message.
    result.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        panic!("{}", text.unwrap_or("a run panicked outside its ranks"))
    })
}

/// A Rust program in the simulator. Its runs share what has been worked out from the model.
struct InProcess<'a, P> {
    sim: &'a Sim,
    rulebook: std::rc::Rc<Rulebook>,
    program: P,
}

impl<P: Fn(Job) -> F, F: Future<Output = Result>> Subject for InProcess<'_, P> {
    type Error = Infallible;

    fn run(&self, schedule: &Schedule) -> Result<(Report, Journal), Infallible> {
        Ok(self.sim.run_as(&self.rulebook, schedule, &self.program))
    }
}

impl Sim {
    /// Runs `program` under each of these seeds, on all cores. Each run is the one that
    /// [`Self::seed`] and [`Self::run`] would give.
    pub fn search<F: Future<Output = Result>>(
        &self,
        seeds: Range<u64>,
        program: impl Fn(Job) -> F + Sync,
    ) -> SearchSummary {
        let subject = || self.subject(&program);
        let Ok(summary) = Search::new(seeds).run(&self.schedule(), subject, |_| ());
        summary
    }

    #[doc(hidden)]
    pub fn subject<F: Future<Output = Result>>(
        &self,
        program: impl Fn(Job) -> F,
    ) -> impl Subject<Error = Infallible> {
        InProcess {
            sim: self,
            rulebook: Rulebook::new(self.model().clone()),
            program,
        }
    }
}
