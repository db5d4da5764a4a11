//! `muslin bench`: records the latency of one operation.

use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use muslin::{Libfabric, Record, Target};
use muslin_backend::command::Interrupts;
use muslin_latency::bench::{self, Connection, Level, Local, Operation, Plan};
use muslin_text::files;

use crate::args::{On, Variation, file_of, note_unused};
use crate::exit::{Result, Status, bail};
use crate::output::{Format, note, uninterrupted, written};
use crate::values::{Sizes, duration, size_range};

#[derive(clap::Args)]
pub struct Args {
    /// send, tagged, inject, write or writedata (half a round trip); read or atomic (a whole one)
    op: Operation,
    #[command(flatten)]
    on: On,
    /// Message sizes, such as 8,4K, or 8..1M to double from one to the other [default: a sweep]
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = size_range)]
    sizes: Vec<Sizes>,
    /// Samples for each size [default: 10000 messages up to 8K, and 2000 above]
    #[arg(long, value_name = "N")]
    iters: Option<u64>,
    /// Messages in flight, for bandwidth and message rate; a list measures each
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1")]
    window: Vec<u32>,
    /// Ranks that send to rank 0 [default: 1, or all others under mpirun or srun]
    #[arg(long, value_name = "N")]
    senders: Option<u32>,
    /// Start this many iterations a second, and count any delay in starting
    #[arg(long, value_name = "N")]
    rate: Option<u64>,
    /// The type of endpoint: rdm, msg (connected) or dgram [default: rdm, if the model has one]
    #[arg(long, value_name = "TYPE")]
    endpoint: Option<Connection>,
    /// The completion level to ask for: default, inject, transmit or delivery
    #[arg(long, value_name = "LEVEL", default_value = "default")]
    completion: Level,
    /// Fill and check every payload, inside the timed loop
    #[arg(long)]
    check: bool,
    /// Pin rank 0 to the first of these cores, rank 1 to the second, and so on round the list
    #[arg(long, value_name = "CORES", value_delimiter = ',')]
    pin: Vec<usize>,
    /// How many ranks share a simulated host [default: 1, or all on shm]
    #[arg(long, value_name = "N")]
    ranks_per_host: Option<NonZeroUsize>,
    #[command(flatten)]
    rendezvous: Rendezvous,
    /// Write a record, or a table if FILE ends in .csv, or HdrHistogram's log if in .hlog
    #[arg(long, value_name = "FILE")]
    out: Vec<PathBuf>,
    #[command(flatten)]
    variation: Variation,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Rendezvous {
    /// Be the receiver, and wait at this HOST:PORT for the senders
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    listen: Option<String>,
    /// Be a sender to the receiver at this HOST:PORT
    #[arg(long, value_name = "ADDR")]
    connect: Option<String>,
    /// How long to wait for a real peer [default: 1m to come, and then 5s without progress]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    hang_after: Option<Duration>,
}

pub fn run(args: Args) -> Result<Status> {
    let Rendezvous {
        listen, connect, ..
    } = &args.rendezvous;
    let is_across_hosts = listen.is_some() || connect.is_some();
    let target = args.variation.apply(args.on.target()?)?;
    let size = Libfabric::launcher().map(|(_, size)| size);
    let launched = Libfabric::launched_rank().filter(|_| size != Some(1) && !is_across_hosts);
    if is_across_hosts && target.model().is_some() {
        bail!("--listen and --connect need a real provider; the simulator runs all hosts itself");
    }
    let plan = args.plan(
        &target,
        launched.and(size).filter(|_| target.model().is_none()),
    )?;
    // Under a launcher all ranks share a terminal and a folder, so only rank 0 prints and writes.
    let is_printer = launched.is_none_or(|rank| rank == 0) && !Libfabric::is_child();
    if is_printer {
        args.check_flags(&target)?;
    }
    let target = args.rendezvous.apply(target, launched.is_some());
    let local = Local {
        simulated_ranks_per_host: args.ranks_per_host.map(NonZeroUsize::get),
        cores: args.pin,
        with: (args
            .variation
            .with
            .iter()
            .cloned()
            .chain(args.variation.tuning.words()))
        .collect(),
        without: args.variation.without,
        ..Local::default()
    };
    let record = measure(target, &plan, local)?;
    if is_printer {
        uninterrupted(|| {
            let printed = args.format.print(&record.summary_json(), &record);
            for path in &args.out {
                written(record.save(path));
            }
            printed
        })?;
        warn(&record);
    }
    if let Some(reason) = &record.incomplete {
        bail!("the run ended early, and only what was measured until then is kept: {reason}");
    }
    Ok(Status::Done)
}

impl Args {
    fn check_flags(&self, target: &Target) -> Result<()> {
        let for_real = [
            ("--fabric", self.on.device.fabric.is_some()),
            ("--domain", self.on.device.domain.is_some()),
            ("--bind", self.on.device.bind.is_some()),
            ("--hang-after", self.rendezvous.hang_after.is_some()),
            ("--pin", !self.pin.is_empty()),
        ];
        let for_model = [("--ranks-per-host", self.ranks_per_host.is_some())];
        note_unused(target, &for_real, &for_model);
        let outputs = self.out.iter().map(PathBuf::as_path);
        Ok(files::check_outputs(outputs, &[file_of(&self.on.on)])?)
    }

    fn plan(&self, target: &Target, launched_ranks: Option<usize>) -> Result<Plan> {
        let others = launched_ranks.map_or(1, |size| u32::try_from(size - 1).unwrap_or(u32::MAX));
        let plan = Plan {
            op: self.op,
            sizes: self
                .sizes
                .iter()
                .flat_map(|sizes| sizes.0.clone())
                .collect(),
            windows: self.window.clone(),
            senders: self.senders.unwrap_or(others),
            iters: self.iters,
            rate: self.rate,
            endpoint: self.endpoint.unwrap_or(Connection::usual(target.model())),
            completion: self.completion,
            check: self.check,
        };
        Ok(plan.checked()?)
    }
}

impl Rendezvous {
    fn apply(&self, mut target: Target, is_launched: bool) -> Target {
        if let (Some(limit), None) = (self.hang_after, target.model()) {
            target = target.hang_after(limit);
        }
        match (target.libfabric().cloned(), &self.listen, &self.connect) {
            (Some(real), Some(address), _) => real.listen(address).into(),
            (Some(real), _, Some(address)) => real.connect(address).into(),
            (Some(real), ..) if is_launched => real.launched().into(),
            _ => target.processes(std::env::args_os().skip(1)),
        }
    }
}

/// Runs a plan on a target. A real provider's ranks must have been told how to start.
pub fn measure(target: Target, plan: &Plan, mut local: Local) -> Result<Record> {
    let mut target = target.ranks(plan.ranks());
    if let Some(real) = target.libfabric().cloned() {
        local.library = Some(real.version().to_string());
        local.simulated_ranks_per_host = None;
        target = real.stop_on_interrupt().into();
    }
    if let Some(model) = target.model() {
        super::models::timing_warnings(model).for_each(note);
        let usual = if bench::spans_hosts(model) {
            1
        } else {
            plan.ranks()
        };
        let ranks_per_host = *local.simulated_ranks_per_host.get_or_insert(usual);
        target = target.ranks_per_host(ranks_per_host);
    }
    // The bar is redrawn only between blocks. A timer thread would disturb the measurement.
    let bar =
        ProgressBar::no_length().with_style(ProgressStyle::with_template("{wide_bar} {percent}%")?);
    let shown = bar.clone();
    local.progress = Some(Arc::new(move |done, total| {
        shown.set_length(total);
        shown.set_position(done);
        if done == total {
            shown.finish_and_clear();
        }
    }));
    // The delays that seeds add in search of bugs are no part of a fabric's latency.
    let target = target.plain_timing().max_operations(u64::MAX);
    let program = |job| bench::run(job, plan.clone(), local.clone());
    let report = match target.sim() {
        Some(sim) => {
            let interrupts = Interrupts::catch();
            sim.run(|job| until_interrupted(&interrupts, program(job)))
        }
        None => target.run(program),
    };
    bar.finish_and_clear();
    Ok(bench::collect(&report)?)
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

fn warn(record: &Record) {
    let warnings = record.warnings().into_iter();
    // If the run is incomplete, skip the first warning: it becomes the command's error.
    for warning in warnings.skip(usize::from(record.incomplete.is_some())) {
        note(format_args!("warning: {warning}"));
    }
}
