//! `muslin bench`: records the latency of one operation.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use muslin::{Fault, FaultError, Libfabric, Record, Target};
use muslin_latency::bench::{Connection, Level, Local, Memory, Operation, Pattern, Plan};
use muslin_text::files;

use crate::args::{On, Variation, file_of, note_unused};
use crate::exit::{Result, Status, bail};
use crate::measuring::Measuring;
use crate::output::{Format, note, save, uninterrupted, written};
use crate::values::{Sizes, duration, size_range};

const LONGEST_LABEL: usize = 200;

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
    /// Measure each size for this long, in place of --iters
    #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with = "iters")]
    duration: Option<Duration>,
    /// Share the samples among so many separate runs, whose spread `compare` takes for the noise
    /// [default: 10 on a real provider, but 1 for a short or large job]
    #[arg(long, value_name = "N")]
    runs: Option<u32>,
    /// Which of the runs a child process is in.
    #[arg(long, hide = true, default_value_t = 0)]
    run: u32,
    /// Messages in flight, for bandwidth and message rate; a list measures each
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1")]
    window: Vec<u32>,
    /// Ranks that send to rank 0 [default: 1, or all others under mpirun or srun]
    #[arg(long, value_name = "N")]
    senders: Option<u32>,
    /// Measure pairs of ranks, and name the slow hosts and links: all, ring or bisection
    #[arg(long, value_name = "PATTERN", conflicts_with = "senders")]
    pairs: Option<Pattern>,
    /// The ranks of the whole job [default: 2, or all under mpirun or srun]
    #[arg(long, value_name = "N", conflicts_with = "senders", value_parser = clap::value_parser!(u32).range(2..))]
    ranks: Option<u32>,
    /// Both ranks send at once, and the messages of both count
    #[arg(long)]
    bidirectional: bool,
    /// Where the buffers are: host, cuda or rocr
    #[arg(long, value_name = "KIND", default_value = "host")]
    memory: Memory,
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
    /// Write a report with plots, as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Your own words on this run, such as a commit, to keep in the record
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// On a model, allow a fault, such as late-message:rank=3. By default its chance is 10%
    #[arg(long = "fault", value_name = "SPEC", value_parser = steady_fault)]
    faults: Vec<Fault>,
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

/// A search lets each seed decide how often a fault strikes, and that may be never.
fn steady_fault(text: &str) -> Result<Fault, FaultError> {
    match text.parse::<Fault>()? {
        fault if fault.is_left_to_seed() => {
            let separator = if text.contains([':', ',']) { ',' } else { ':' };
            format!("{}{separator}chance=10%", text.trim().trim_end_matches(',')).parse()
        }
        fault => Ok(fault),
    }
}

pub fn run(args: Args) -> Result<Status> {
    let Rendezvous {
        listen, connect, ..
    } = &args.rendezvous;
    let is_across_hosts = listen.is_some() || connect.is_some();
    let target = args.with_faults(args.variation.apply(args.on.target()?)?)?;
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
    let is_started = is_across_hosts || launched.is_some();
    let children = (!is_started).then(muslin_backend::command::arguments);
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
        faults: args.faults.iter().map(Fault::to_string).collect(),
        ..Local::default()
    };
    let [mut record] = Measuring::together([Measuring::new(target, plan, local, children)?])?;
    record.label = args.label;
    if is_printer {
        uninterrupted(|| {
            let printed = args.format.print(&record.summary_json(), &record);
            for path in &args.out {
                written(record.save(path));
            }
            if let Some(path) = &args.html {
                save(path, &record.html());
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
    fn with_faults(&self, target: Target) -> Result<Target> {
        let faults = self.faults.iter().cloned();
        match target.sim() {
            Some(sim) => Ok(faults.fold(sim.clone(), |sim, it| sim.fault(it)).into()),
            None if self.faults.is_empty() => Ok(target),
            None => bail!("--fault needs a sim: target"),
        }
    }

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
        if (self.label.as_ref()).is_some_and(|it| it.chars().count() > LONGEST_LABEL) {
            bail!("a --label has at most {LONGEST_LABEL} characters");
        }
        let outputs = self.out.iter().chain(&self.html).map(PathBuf::as_path);
        Ok(files::check_outputs(outputs, &[file_of(&self.on.on)])?)
    }

    fn plan(&self, target: &Target, launched_ranks: Option<usize>) -> Result<Plan> {
        let launched = launched_ranks.map(|size| u32::try_from(size).unwrap_or(u32::MAX));
        let ranks = self.ranks.or(launched).unwrap_or(2);
        let others = if self.pairs.is_some() { 1 } else { ranks - 1 };
        let mut plan = Plan {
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
            pairs: self.pairs.map(|pattern| (pattern, ranks)),
            bidirectional: self.bidirectional,
            duration: self.duration,
            memory: self.memory,
            runs: 1,
            run: if Libfabric::is_child() { self.run } else { 0 },
        };
        let usual = target.libfabric().map(|_| plan.usual_runs());
        plan.runs = self.runs.or(usual).unwrap_or(1);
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
            _ => target,
        }
    }
}

fn warn(record: &Record) {
    let warnings = record.warnings().into_iter();
    // If the run is incomplete, skip the first warning: it becomes the command's error.
    for warning in warnings.skip(usize::from(record.incomplete.is_some())) {
        note(format_args!("warning: {warning}"));
    }
}
