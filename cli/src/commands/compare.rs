//! `muslin compare`: two records side by side.

use std::path::PathBuf;

use muslin::Record;
use muslin_latency::bench::{Connection, Local, Operation, Plan, spans_hosts};
use muslin_latency::compare::{Comparison, Threshold};
use muslin_text::files;

use super::bench::measure;
use super::export;
use crate::args::{Device, file_of};
use crate::exit::{Result, Status, bail};
use crate::output::{Format, note, save};
use crate::values::{Sizes, size_range};

#[derive(clap::Args)]
pub struct Args {
    /// A record; the output of osu_latency, ib_write_lat or fi_pingpong; or a target to measure
    a: String,
    /// The same for the other side. Ratios are B over A
    b: String,
    /// Write a report with plots, as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Exit 1 if a ratio is above this: 1.1 or 10% for the median, or such as p99=1.5
    #[arg(long, value_name = "[FIGURE=]RATIO", value_delimiter = ',')]
    threshold: Vec<Threshold>,
    /// The operation to measure on a target [default: the record's, or tagged]
    #[arg(long)]
    op: Option<Operation>,
    /// Only these sizes [default: the record's, or a sweep]
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = size_range)]
    sizes: Vec<Sizes>,
    /// Samples for each size on a target
    #[arg(long, value_name = "N")]
    iters: Option<u64>,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status> {
    files::check_outputs(args.html.as_deref(), &[file_of(&args.a), file_of(&args.b)])?;
    let (a, b) = match (args.load(&args.a)?, args.load(&args.b)?) {
        (Some(_), Some(_)) if args.op.is_some() || args.iters.is_some() => {
            bail!("--op and --iters say how to measure a target, and both sides are records")
        }
        (Some(a), Some(b)) => (a, b),
        (None, Some(b)) => (args.measure(&args.a, Some(&b))?, b),
        (a, None) => {
            let a = a.map_or_else(|| args.measure(&args.a, None), Ok)?;
            let b = args.measure(&args.b, Some(&a))?;
            (a, b)
        }
    };
    let comparison = Comparison::new((&args.a, &a), (&args.b, &b))?;
    let breaches = comparison.breaches(&args.threshold)?;
    args.format
        .print(&comparison.json(&breaches), &comparison)?;
    if let Some(path) = &args.html {
        save(path, &comparison.html(&breaches));
    }
    for breach in &breaches {
        note(format_args!("failed: {breach}"));
    }
    Ok(Status::from_check(breaches.is_empty()))
}

impl Args {
    fn sizes(&self) -> Vec<u64> {
        self.sizes
            .iter()
            .flat_map(|sizes| sizes.0.clone())
            .collect()
    }

    /// The side's record, cut to the sizes that were asked for. A target has none yet.
    fn load(&self, side: &str) -> Result<Option<Record>> {
        if side.starts_with("sim:") || side.starts_with("ofi:") {
            return Ok(None);
        }
        let (mut record, sizes) = (export::load(side.as_ref())?, self.sizes());
        if !sizes.is_empty() {
            record.results.retain(|one| sizes.contains(&one.size));
            if record.results.is_empty() {
                bail!("{side} has none of the sizes of --sizes");
            }
        }
        Ok(Some(record))
    }

    /// Measures a target as the other side was measured.
    fn measure(&self, side: &str, other: Option<&Record>) -> Result<Record> {
        let target = self.device.target(side)?;
        let mut plan = other.map_or(Ok(Plan::new(Operation::Tagged)), Plan::repeating)?;
        let usual = Connection::usual(target.model());
        if usual != Connection::Rdm {
            plan.endpoint = usual;
        }
        if !self.sizes.is_empty() {
            plan.sizes = self.sizes();
        }
        (plan.op, plan.iters) = (self.op.unwrap_or(plan.op), self.iters.or(plan.iters));
        let plan = plan.checked()?;
        let target = target.processes(self.bench_arguments(side, &plan));
        // A real target that is still to be measured will have all its ranks on this host.
        let beside_real = self.b.starts_with("ofi:").then(|| plan.ranks());
        let ranks_per_host = other.map_or(beside_real, Record::ranks_per_host);
        let local = Local {
            simulated_ranks_per_host: ranks_per_host
                .filter(|_| target.model().is_some_and(spans_hosts)),
            ..Local::default()
        };
        let record = measure(target, &plan, local)?;
        if let Some(reason) = &record.incomplete {
            bail!("the run on {side} ended early: {reason}");
        }
        Ok(record)
    }

    /// The `muslin bench` that a real provider's ranks are started as.
    fn bench_arguments(&self, side: &str, plan: &Plan) -> Vec<String> {
        let mut words = vec![
            "bench".to_owned(),
            plan.op.to_string(),
            format!("--on={side}"),
        ];
        words.extend(plan.sizes.iter().map(|size| format!("--sizes={size}")));
        words.extend(
            plan.windows
                .iter()
                .map(|window| format!("--window={window}")),
        );
        words.push(format!("--senders={}", plan.senders));
        words.push(format!("--endpoint={}", plan.endpoint));
        words.push(format!("--completion={}", plan.completion));
        words.extend(plan.iters.map(|iters| format!("--iters={iters}")));
        words.extend(plan.rate.map(|rate| format!("--rate={rate}")));
        words.extend(plan.check.then(|| "--check".to_owned()));
        words
    }
}
