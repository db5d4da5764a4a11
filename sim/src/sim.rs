use muslin_models::Model;
use muslin_transport::{Blame, Finding, Job, Outcome, Report, Result};

use crate::driver::{self, Plan};
use crate::fabric::Rulebook;

const MOST_RANKS: usize = 1 << 22;

/// Runs programs on a model.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sim {
    model: Model,
    ranks: usize,
    ranks_per_host: usize,
    seed: u64,
}

impl Sim {
    /// Two ranks, on a host each, with seed 0.
    pub fn new(model: Model) -> Self {
        Self {
            model,
            ranks: 2,
            ranks_per_host: 1,
            seed: 0,
        }
    }

    /// Sets how many ranks the job has.
    pub fn ranks(mut self, ranks: usize) -> Self {
        self.ranks = ranks;
        self
    }

    /// Places so many consecutive ranks on each host.
    pub fn ranks_per_host(mut self, ranks: usize) -> Self {
        self.ranks_per_host = ranks;
        self
    }

    /// Sets the seed.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Runs `program` once on each rank, on this thread, until all end, one fails, or nothing can
    /// advance.
    pub fn run<F: Future<Output = Result>>(&self, program: impl Fn(Job) -> F) -> Report {
        if !(1..=MOST_RANKS).contains(&self.ranks) || self.ranks_per_host == 0 {
            let mut report = Report::new(
                format!("sim:{}", self.model.name()),
                self.seed,
                Outcome::Error,
            );
            let message =
                format!("A job has 1 to {MOST_RANKS} ranks, and at least one on each host.");
            report.evidence = Some(self.model.evidence());
            report
                .findings
                .push(Finding::new("error", Blame::Program, message));
            return report;
        }
        let rulebook = Rulebook::new(self.model.clone());
        driver::run(
            &Plan {
                rulebook,
                ranks: self.ranks,
                ranks_per_host: self.ranks_per_host,
                seed: self.seed,
            },
            program,
        )
    }
}
