use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use muslin_models::{Model, nics};
use muslin_transport::{Blame, Finding, Job, Outcome, Report, Result};

use crate::Trace;
use crate::driver::{self, Plan};
use crate::fabric::{Limits, Rulebook};
use crate::faults::{Fault, Journal, Schedule};
use crate::setting::{Program, Setting};

pub(crate) const MOST_RANKS: usize = 1 << 22;

/// Runs programs on a model.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sim {
    model: Model,
    ranks: usize,
    ranks_per_host: usize,
    nics: usize,
    seed: u64,
    faults: Arc<[Fault]>,
    has_delays: bool,
    is_checked: bool,
    is_watched: bool,
    limits: Limits,
}

impl Sim {
    /// Two ranks, on a host each, with seed 0.
    pub fn new(model: Model) -> Self {
        Self {
            model,
            ranks: 2,
            ranks_per_host: 1,
            nics: 1,
            seed: 0,
            faults: Arc::default(),
            has_delays: true,
            is_checked: false,
            is_watched: true,
            limits: Limits::default(),
        }
    }

    /// Sets how many ranks the job has.
    pub fn ranks(mut self, ranks: usize) -> Self {
        self.ranks = ranks;
        self
    }

    /// Places this many consecutive ranks on each host.
    pub fn ranks_per_host(mut self, ranks: usize) -> Self {
        self.ranks_per_host = ranks;
        self
    }

    /// Gives each host this many NICs, from 1 to 16. Each has its own domain and bandwidth, and
    /// [`Hints::nic`](muslin_transport::Hints::nic) chooses one.
    pub fn nics(mut self, nics: usize) -> Self {
        self.nics = nics;
        self
    }

    /// Sets the seed. Every seed but 0 adds legal delays, to reach orders that are otherwise rare.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Allows one more fault. By default none is allowed.
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults = self.faults.iter().cloned().chain([fault]).collect();
        self
    }

    /// Leaves out the seed's delays, so that times are the model's own. Use it to measure.
    pub fn plain_timing(mut self) -> Self {
        self.has_delays = false;
        self
    }

    /// Sets how many operations a run may post before it counts as hung. The default is 10 million,
    /// and 10,000 more for each rank. A run that delivers nothing ends after a hundredth of that.
    pub fn max_operations(mut self, operations: u64) -> Self {
        self.limits.operations = Some(operations);
        self
    }

    /// Sets for how much virtual time timers may keep a run going in which nothing is delivered.
    /// The default is an hour. Above 10 s, it is also the wall time for which a rank may block.
    pub fn hang_after(mut self, limit: Duration) -> Self {
        self.limits.hang_after = Some(limit);
        self
    }

    /// Runs `program` once on each rank, on this thread, until all end, one fails, or nothing can
    /// advance.
    pub fn run<F: Future<Output = Result>>(&self, program: impl Fn(Job) -> F) -> Report {
        let rulebook = Rulebook::new(self.model.clone());
        self.run_as(&rulebook, &self.schedule(), program).0
    }

    /// The same run as [`Self::run`], with a record of every operation.
    pub fn trace<F: Future<Output = Result>>(&self, program: impl Fn(Job) -> F) -> Trace {
        let rulebook = Rulebook::new(self.model.clone());
        let (report, journal) = self.run_as(&rulebook, &self.schedule().traced(), program);
        journal.trace.unwrap_or_else(|| Trace::empty(&report))
    }

    /// The model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Makes the engine check its invariants after each step, and panic if one is broken.
    #[doc(hidden)]
    pub fn checked(self) -> Self {
        Self {
            is_checked: true,
            ..self
        }
    }

    /// Lets a rank block the thread for as long as it likes, as a script does in a debugger.
    #[doc(hidden)]
    pub fn unwatched(self) -> Self {
        Self {
            is_watched: false,
            ..self
        }
    }

    /// The same job on another model.
    #[doc(hidden)]
    pub fn on(self, model: Model) -> Self {
        Self { model, ..self }
    }

    /// Says so if a fault names a rank that the job lacks.
    #[doc(hidden)]
    pub fn check_faults(&self) -> Result<(), crate::FaultError> {
        (self.faults.iter()).try_for_each(|fault| fault.check_ranks(self.ranks))
    }

    /// What a replay keeps of the job.
    #[doc(hidden)]
    pub fn setting(&self, program: Program) -> Setting {
        Setting {
            variables: Default::default(),
            device: None,
            program,
            model: self.model.clone(),
            ranks: self.ranks,
            ranks_per_host: self.ranks_per_host.min(MOST_RANKS),
            nics: self.nics.clamp(1, nics::MOST_NICS),
            limits: self.limits,
        }
    }

    /// The job that a replay kept.
    #[doc(hidden)]
    pub fn set_as(setting: &Setting) -> Self {
        let sim = Self::new(setting.model.clone()).ranks(setting.ranks);
        Self {
            limits: setting.limits,
            nics: setting.nics,
            ..sim.ranks_per_host(setting.ranks_per_host)
        }
    }

    /// What the seed and the faults make of a run.
    #[doc(hidden)]
    pub fn schedule(&self) -> Schedule {
        Schedule {
            is_checked: self.is_checked,
            ..Schedule::seeded(self.seed, self.faults.clone(), self.has_delays)
        }
    }

    fn flaw(&self) -> Option<String> {
        if !(1..=MOST_RANKS).contains(&self.ranks) || self.ranks_per_host == 0 {
            let why = format!("A job has 1 to {MOST_RANKS} ranks, and at least one on each host.");
            return Some(why);
        }
        if nics::check_count(self.nics).is_err() {
            return Some(format!("A host has 1 to {} NICs.", nics::MOST_NICS));
        }
        self.check_faults().err().map(|error| format!("{error}."))
    }

    pub(crate) fn run_as<F: Future<Output = Result>>(
        &self,
        rulebook: &Rc<Rulebook>,
        schedule: &Schedule,
        program: impl Fn(Job) -> F,
    ) -> (Report, Journal) {
        if let Some(message) = self.flaw() {
            let mut report = Report::new(
                format!("sim:{}", self.model.name()),
                schedule.seed,
                Outcome::Error,
            );
            report.evidence = Some(self.model.evidence());
            report
                .findings
                .push(Finding::new("error", Blame::Program, message));
            return (report, Journal::default());
        }
        driver::run(
            &Plan {
                rulebook: rulebook.clone(),
                ranks: self.ranks,
                ranks_per_host: self.ranks_per_host,
                nics: self.nics,
                limits: self.limits,
                schedule,
                is_watched: self.is_watched,
            },
            &|job| Box::pin(program(job)),
        )
    }
}
