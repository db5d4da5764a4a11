//! Makes the runs of a plan on a target, for `bench` and `compare`.

use std::ffi::OsString;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use indicatif::{ProgressBar, ProgressStyle};
use muslin::{Model, Record, Target};
use muslin_backend::command::{Interrupts, has_gpu};
use muslin_latency::bench::{self, Local, Memory, Plan};
use muslin_text::paragraph;

use crate::exit::{Result, bail};
use crate::output::note;

/// A plan on a target, and what has been measured so far.
pub struct Measuring {
    target: Target,
    plan: Plan,
    local: Local,
    /// The `muslin bench` that a real provider's ranks are started as, unless they already run.
    children: Option<Vec<OsString>>,
    record: Option<Record>,
}

impl Measuring {
    pub fn new(
        target: Target,
        plan: Plan,
        mut local: Local,
        children: Option<Vec<OsString>>,
    ) -> Result<Self> {
        let mut target = target.ranks(plan.ranks());
        if let Some(real) = target.libfabric().cloned() {
            if plan.memory != Memory::Host && !has_gpu(plan.memory.iface()) {
                bail!(
                    "--memory {} needs a GPU and its runtime library, and this host has none",
                    plan.memory
                );
            }
            local.library = Some(real.version().to_string());
            local.simulated_ranks_per_host = None;
            target = real.stop_on_interrupt().into();
        }
        if let Some(model) = target.model() {
            timing_warnings(model).for_each(note);
            let usual = if bench::spans_hosts(model) {
                1
            } else {
                plan.ranks()
            };
            let ranks_per_host = *local.simulated_ranks_per_host.get_or_insert(usual);
            target = target.ranks_per_host(ranks_per_host);
        }
        // The delays that seeds add in search of bugs are no part of a fabric's latency.
        let target = target.plain_timing().max_operations(u64::MAX);
        if let Some(sim) = target.sim() {
            sim.check_faults()?;
        }
        Ok(Self {
            target,
            plan,
            local,
            children,
            record: None,
        })
    }

    /// Makes all the runs of these. They take turns, in the order ABBA, so that a drift of the
    /// machine favours none.
    pub fn together<const N: usize>(mut all: [Self; N]) -> Result<[Record; N]> {
        // Held between runs too, where Ctrl-C would otherwise lose the finished ones.
        let interrupts = Interrupts::catch();
        for round in 0..all.iter().map(|it| it.plan.runs).max().unwrap_or(0) {
            for turn in 0..N {
                let next = &mut all[if round % 2 == 0 { turn } else { N - 1 - turn }];
                let has_ended = next
                    .record
                    .as_ref()
                    .is_some_and(|it| it.incomplete.is_some());
                if next.plan.run < next.plan.runs && !has_ended {
                    next.make_run(&interrupts)?;
                }
            }
        }
        Ok(all.map(|it| it.record.expect("a plan has a run")))
    }

    fn make_run(&mut self, interrupts: &Interrupts) -> Result<()> {
        let measured = match interrupts.is_pending() {
            true => Err(anyhow::anyhow!("the run was interrupted")),
            false => self.measure(interrupts),
        };
        match (&mut self.record, measured) {
            (Some(record), Ok(next)) => record.add_run(next),
            (Some(record), Err(error)) => record.incomplete = Some(error.to_string()),
            (None, first) => self.record = Some(first?),
        }
        self.plan.run += 1;
        Ok(())
    }

    fn measure(&self, interrupts: &Interrupts) -> Result<Record> {
        const STEPS: f64 = 1000.0;
        let (plan, mut target) = (&self.plan, self.target.clone());
        if let Some(mut arguments) = self.children.clone() {
            // It goes before the others, which may have a `--`.
            arguments.insert(1, format!("--run={}", plan.run).into());
            target = target.processes(arguments);
        }
        if let Some(sim) = target.sim() {
            let seed = sim.schedule().seed.wrapping_add(plan.run.into());
            target = target.seed(seed);
        }
        // The bar is redrawn only between blocks. A timer thread would disturb the measurement.
        let style = ProgressStyle::with_template("{wide_bar} {percent}%")?;
        let bar = ProgressBar::new(STEPS as u64).with_style(style);
        let (shown, run, runs) = (bar.clone(), f64::from(plan.run), f64::from(plan.runs));
        let mut local = self.local.clone();
        local.progress = Some(Arc::new(move |share| {
            shown.set_position(((run + share) / runs * STEPS) as u64);
            if share > 0.9999 {
                shown.finish_and_clear();
            }
        }));
        let program = |job| bench::run(job, plan.clone(), local.clone());
        let report = match target.sim() {
            Some(sim) => sim.run(|job| until_interrupted(interrupts, program(job))),
            None => target.run(program),
        };
        bar.finish_and_clear();
        Ok(bench::collect(&report)?)
    }
}

/// The reasons that a model gives to distrust its timing, each as a paragraph.
pub fn timing_warnings(model: &Model) -> impl Iterator<Item = String> {
    let worded = |text| {
        paragraph(
            "warning: ",
            &format!("the timing of {}: {text}", model.name()),
        )
    };
    model.timing().warnings.iter().map(worded)
}

/// Ends a simulated rank at Ctrl-C, as `stop_on_interrupt` does a real one.
async fn until_interrupted(
    interrupts: &Interrupts,
    program: impl Future<Output = muslin::Result>,
) -> muslin::Result {
    let mut program = pin!(program);
    poll_fn(|context| match interrupts.is_pending() {
        true => Poll::Ready(Err(muslin::Error::Job("the run was interrupted".into()))),
        false => program.as_mut().poll(context),
    })
    .await
}
