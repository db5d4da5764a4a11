//! `muslin compare`: two records side by side, or the trend of many.

use std::path::PathBuf;

use muslin::Record;
use muslin_latency::bench::{Connection, Local, Operation, Plan, spans_hosts};
use muslin_latency::compare::{Comparison, Threshold, Trend};
use muslin_text::files;

use super::export;
use crate::args::{Device, file_of};
use crate::exit::{Result, Status, bail};
use crate::measuring::Measuring;
use crate::output::{Format, note, save};
use crate::values::{Sizes, size_range};

#[derive(clap::Args)]
pub struct Args {
    /// A record; the output of an OSU benchmark, perftest or fi_pingpong; or a target to measure
    a: String,
    /// The same for the other side. Ratios are B over A
    b: String,
    /// Later records, to draw the trend of all and mark where it changes
    more: Vec<String>,
    /// Write a report with plots, as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Exit 1 if B is surely slower than this: 1.1 or 10% for the median, or such as p99=1.5 or bandwidth=10%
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
    /// Separate runs on a target [default: as for `bench`]
    #[arg(long, value_name = "N")]
    runs: Option<u32>,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status> {
    let names = Vec::from_iter(
        [&args.a, &args.b]
            .into_iter()
            .chain(&args.more)
            .map(String::as_str),
    );
    files::check_outputs(
        args.html.as_deref(),
        &Vec::from_iter(names.iter().map(|it| file_of(it))),
    )?;
    let loaded = names
        .iter()
        .map(|it| args.load(it))
        .collect::<Result<Vec<_>>>()?;
    let has_target = loaded.iter().any(Option::is_none);
    if !has_target && (args.op.is_some() || args.iters.is_some() || args.runs.is_some()) {
        bail!("--op, --iters and --runs say how to measure a target, and both sides are records")
    }
    let breaches = match <[_; 2]>::try_from(loaded) {
        Ok(sides) => {
            let [a, b] = args.measure(sides)?;
            let comparison =
                Comparison::new((&args.a, &a), (&args.b, &b))?.held_to(&args.threshold)?;
            args.format.print(&comparison.json(), &comparison)?;
            args.html
                .iter()
                .for_each(|path| _ = save(path, &comparison.html()));
            comparison.breaches().to_vec()
        }
        Err(_) if has_target => {
            bail!("a trend is of records; save each target's with `muslin bench --out`")
        }
        Err(records) => {
            let named = names.into_iter().zip(records.iter().flatten());
            let trend = Trend::new(named.collect(), &args.threshold)?;
            args.format.print(&trend.json(), &trend)?;
            args.html
                .iter()
                .for_each(|path| _ = save(path, &trend.html()));
            trend.breaches().to_vec()
        }
    };
    for breach in &breaches {
        note(format_args!("failed: {breach}"));
    }
    Ok(Status::from_check(breaches.is_empty()))
}

fn is_target(side: &str) -> bool {
    side.starts_with("sim:") || side.starts_with("ofi:")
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
        if is_target(side) {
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

    /// Measures the sides that are targets: one as the other side was measured, and two in turns.
    fn measure(&self, sides: [Option<Record>; 2]) -> Result<[Record; 2]> {
        let names = [&self.a, &self.b];
        let records = match sides {
            [Some(a), Some(b)] => return Ok([a, b]),
            [None, None] => {
                let [a, b] = names.map(|side| self.prepare(side, None));
                Measuring::together([a?, b?])?
            }
            [Some(a), None] => self.measure_like((&self.a, a), &self.b)?,
            [None, Some(b)] => {
                let [b, a] = self.measure_like((&self.b, b), &self.a)?;
                [a, b]
            }
        };
        for (side, record) in names.into_iter().zip(&records) {
            if let Some(reason) = record.incomplete.as_ref().filter(|_| is_target(side)) {
                bail!("the run on {side} ended early: {reason}");
            }
        }
        Ok(records)
    }

    /// The record, and then the target's.
    fn measure_like(&self, (name, mut record): (&str, Record), side: &str) -> Result<[Record; 2]> {
        if Plan::narrow(&mut record) > 0 {
            note(format_args!(
                "note: {name}: only its first benchmark is measured again"
            ));
        }
        let [measured] = Measuring::together([self.prepare(side, Some(&record))?])?;
        Ok([record, measured])
    }

    fn prepare(&self, side: &str, other: Option<&Record>) -> Result<Measuring> {
        let target = self.device.target(side)?;
        let mut plan = other.map_or(Ok(Plan::new(Operation::Tagged)), Plan::repeating)?;
        // A model may lack RDM endpoints. B then follows A, unless it lacks them itself.
        for side in [&self.a, side]
            .into_iter()
            .filter(|it| it.starts_with("sim:"))
        {
            let usual = Connection::usual(self.device.target(side)?.model());
            if usual != Connection::Rdm {
                plan.endpoint = usual;
            }
        }
        if !self.sizes.is_empty() {
            plan.sizes = self.sizes();
        }
        (plan.op, plan.iters) = (self.op.unwrap_or(plan.op), self.iters.or(plan.iters));
        let usual = target.libfabric().map(|_| plan.usual_runs());
        plan.runs = self.runs.or(usual).unwrap_or(1);
        let plan = plan.checked()?;
        // A real target will have all its ranks on this host.
        let has_real = [&self.a, &self.b].iter().any(|it| it.starts_with("ofi:"));
        let ranks_per_host = other.map_or(has_real.then(|| plan.ranks()), Record::ranks_per_host);
        let local = Local {
            simulated_ranks_per_host: ranks_per_host
                .filter(|_| target.model().is_some_and(spans_hosts)),
            ..Local::default()
        };
        let arguments = self
            .bench_arguments(side, &plan)
            .into_iter()
            .map(Into::into);
        Measuring::new(target, plan, local, Some(arguments.collect()))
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
        words.push(format!("--memory={}", plan.memory));
        words.push(format!("--runs={}", plan.runs));
        words.extend(plan.bidirectional.then(|| "--bidirectional".to_owned()));
        words.extend(plan.iters.map(|iters| format!("--iters={iters}")));
        words.extend(plan.rate.map(|rate| format!("--rate={rate}")));
        words.extend(plan.check.then(|| "--check".to_owned()));
        words
    }
}
