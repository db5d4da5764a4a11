//! The simulated runs of a calibration.

use std::cell::Cell;
use std::sync::Arc;

use muslin_models::Model;
use muslin_sim::Sim;

use crate::bench::{self, Local, Plan};
use crate::error::{Result, refuse};
use crate::record::Record;

/// A callback that gets the share of the work that is done, from 0 to 1.
pub type Progress = Arc<dyn Fn(f64) + Send + Sync>;

pub(super) struct Runs {
    progress: Progress,
    done: Cell<usize>,
    expected: usize,
}

impl Runs {
    pub fn new(expected: usize, progress: Progress) -> Self {
        Self {
            progress,
            done: Cell::new(0),
            expected,
        }
    }

    pub fn simulate(&self, model: &Model, plan: Plan, ranks_per_host: usize) -> Result<Record> {
        let (before, expected) = (self.done.replace(self.done.get() + 1), self.expected);
        let (plan, progress) = (plan.checked()?, self.progress.clone());
        let local = Local {
            simulated_ranks_per_host: Some(ranks_per_host),
            progress: Some(Arc::new(move |share| {
                progress(((before as f64 + share) / expected as f64).min(1.0));
            })),
            ..Local::default()
        };
        let sim = Sim::new(model.clone())
            .max_operations(u64::MAX)
            .ranks(plan.ranks())
            .ranks_per_host(ranks_per_host);
        let record = bench::collect(&sim.run(|job| bench::run(job, plan.clone(), local.clone())))?;
        match &record.incomplete {
            Some(reason) => refuse!("the run on {} ended early: {reason}", record.target),
            None => Ok(record),
        }
    }
}

/// At most `most` of the items, evenly spaced, with the first and the last among them.
pub(super) fn thinned<T: Clone>(items: &[T], most: usize) -> Vec<T> {
    if items.len() <= most {
        return items.to_vec();
    }
    let pick = |step: usize| items[step * (items.len() - 1) / (most - 1)].clone();
    (0..most).map(pick).collect()
}
