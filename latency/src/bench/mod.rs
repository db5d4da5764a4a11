//! The workloads of `muslin bench`: one ordinary program, which runs on any target.
//!
//! Rank 0 receives and all others send. Results leave the job as observations, after every block,
//! so [`collect`] finds what was measured even if the run was cut short.

mod block;
mod exchange;
mod links;
mod machine;
mod payload;
mod plan;
mod traffic;

use block::{Bench, Block, Samples};
use exchange::{RECEIVER, decode, gather};
use links::Links;
pub(crate) use machine::has_virtual_clock;
use muslin_models::Model;
use muslin_transport::{Caps, Error as JobError, Hints, Job, Order, Report, Result as JobResult};
use payload::Payload;
use plan::Point;
pub use plan::{Connection, Level, Operation, Plan};
use serde::Serialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::record::{Basis, Histogram, Machine, Measurement, Record, Setup};

/// Changes whenever ranks of two releases would no longer understand each other.
const PROTOCOL: u32 = 2;
const SETUP: &str = "bench.setup";
const RESULT: &str = "bench.result.";
/// Each point is measured in at least this many blocks, interleaved with those of the other points,
/// so that a noisy period affects all points alike.
const MIN_BLOCKS: u64 = 20;
const MIN_BLOCK: u64 = 50;
const MAX_BLOCK: u64 = 20_000;

/// The settings that may differ from rank to rank.
#[derive(Clone, Default)]
pub struct Local {
    /// In the simulator, how many ranks share a host. `None` stands for a real provider.
    pub simulated_ranks_per_host: Option<usize>,
    /// Rank `n` is pinned to entry `n`, modulo the list's length.
    pub cores: Vec<usize>,
    /// The rules that were added to the target.
    pub with: Vec<String>,
    /// Those that were switched off.
    pub without: Vec<String>,
    /// The version of libfabric.
    pub library: Option<String>,
    /// Called on rank 0 between blocks, with the iterations done and their total.
    pub progress: Option<std::sync::Arc<dyn Fn(u64, u64) + Send + Sync>>,
}

/// Whether a model's provider reaches other hosts, which shm does not.
pub fn spans_hosts(model: &Model) -> bool {
    let mut hints = Hints::new(Caps::empty());
    (hints.endpoint, hints.order, hints.av_type) = (None, Order::empty(), None);
    let caps = (model.get_info(&hints)).map_or(Caps::empty(), |info| info.caps);
    // In libfabric 1.17, shm advertises neither reach.
    let is_local = caps.contains(Caps::LOCAL_COMM) || model.provider() == "shm";
    caps.contains(Caps::REMOTE_COMM) || !is_local
}

/// One rank's part. The plan must have been [checked](Plan::checked).
pub async fn run(job: Job, plan: Plan, local: Local) -> JobResult {
    check_agreement(&job, &plan).await?;
    let ranks = gather(&job, &place_rank(&job, &local)?).await?;
    let links = Links::open(&job, &plan).await?;
    let points = &links.points;
    let mut bench = Bench {
        job: &job,
        plan: &plan,
        links: &links,
        payload: Payload::new(links.outboxes[0].len(), plan.check || !plan.op.is_message())?,
        has_real_clock: local.simulated_ranks_per_host.is_none() && !has_virtual_clock(),
    };
    let first_contact = bench.run(Block {
        point: Point {
            window: 1,
            ..points[0]
        },
        warm_up: 0,
        iterations: 1,
    });
    let first_contact = first_contact.await?.tally.longest_ns();
    let setup = Setup {
        provider: links.info.provider.clone(),
        fabric: links.info.fabric.clone(),
        domain: links.info.domain.clone(),
        api: links.info.api.to_string(),
        endpoint: plan.endpoint.to_string(),
        completion: plan.completion.to_string(),
        checked: plan.check,
        seed: job.seed(),
        with: local.with.clone(),
        without: local.without.clone(),
        first_contact_ns: Some(first_contact * if plan.op.is_fetch() { 1 } else { 2 }),
        ranks,
    };
    if job.rank() == RECEIVER {
        publish(&job, SETUP, &setup);
    }
    sweep(&mut bench, &local).await
}

/// Measures the points round-robin, a block at a time, until each has its iterations.
async fn sweep(bench: &mut Bench<'_>, local: &Local) -> JobResult {
    let (job, plan, points) = (bench.job, bench.plan, &bench.links.points);
    let mut left: Vec<_> = points.iter().map(|&point| plan.iterations(point)).collect();
    let total: u64 = left.iter().sum();
    let start = |_| Samples::new(Histogram::growing());
    let mut sums: Vec<_> = points.iter().map(start).collect();
    while left.iter().any(|&count| count > 0) {
        for (index, &point) in points.iter().enumerate() {
            let iterations = left[index].min(block_length(bench, point));
            if iterations == 0 {
                continue;
            }
            let warm_up = (iterations / 10).clamp(2, 200);
            let block = Block {
                point,
                warm_up,
                iterations,
            };
            let samples = bench.run(block).await?;
            left[index] -= iterations;
            if job.rank() != RECEIVER {
                continue;
            }
            sums[index].tally.add(&samples.tally);
            sums[index].posts.add(&samples.posts);
            sums[index].elapsed += samples.elapsed;
            publish(
                job,
                &format!("{RESULT}{index}"),
                &describe(plan, point, &sums[index]),
            );
            if let Some(progress) = &local.progress {
                progress(total - left.iter().sum::<u64>(), total);
            }
        }
    }
    Ok(())
}

fn block_length(bench: &Bench, point: Point) -> u64 {
    /// Keeps a block of large messages short, since Ctrl-C loses it.
    const MAX_BLOCK_BYTES: u64 = 1 << 30;
    let iterations = bench.plan.iterations(point);
    if bench.plan.rate.is_some() {
        // With `--rate`, use one block: a pause would drain the backlog that the run is to show.
        return iterations;
    }
    let bytes = (point.size + 4096) * u64::from(point.window);
    let longest = (MAX_BLOCK_BYTES / bytes).clamp(1, MAX_BLOCK);
    let shortest = MIN_BLOCK.div_ceil(point.window.into()).max(5);
    (iterations.div_ceil(MIN_BLOCKS).max(shortest)).min(longest)
}

fn describe(plan: &Plan, point: Point, samples: &Samples) -> Measurement {
    let blank = Measurement::new(&plan.op.to_string(), point.size, plan.timed(point));
    let result = samples.tally.describe(blank);
    let messages = result.count as f64 * f64::from(point.window);
    let per_second = (messages / samples.elapsed.as_secs_f64() * 100.0).round() / 100.0;
    Measurement {
        window: point.window,
        senders: plan.senders,
        rate: plan.rate,
        post_ns: Some(samples.posts.0.value_at_quantile(0.5)),
        messages_per_s: per_second.is_finite().then_some(per_second),
        ..result
    }
}

/// Pins this rank, and says where it runs.
fn place_rank(job: &Job, local: &Local) -> JobResult<Machine> {
    if let Some(ranks_per_host) = local.simulated_ranks_per_host {
        return Ok(Machine {
            host: format!("host {}", job.rank() / ranks_per_host.max(1)),
            ..Machine::default()
        });
    }
    let core = local.cores.iter().cycle().nth(job.rank()).copied();
    core.map(machine::pin).transpose()?;
    Ok(Machine {
        core,
        library: local.library.clone(),
        ..machine::describe(job)
    })
}

/// Fails unless all ranks have the same protocol version and plan.
async fn check_agreement(job: &Job, plan: &Plan) -> JobResult {
    let mine = serde_json::json!({ "protocol": PROTOCOL, "plan": plan });
    let gathered = job.exchange(mine.to_string().as_bytes()).await?;
    // It is enough that each rank agrees with the receiver, which looks at all of them.
    let compared = if job.rank() == RECEIVER {
        job.size()
    } else {
        1
    };
    for (rank, bytes) in gathered.iter().enumerate().take(compared) {
        let theirs: Value = decode(rank, bytes)?;
        if theirs["protocol"] != mine["protocol"] {
            let message = format!("rank {rank} runs a release of Muslin with another protocol");
            return Err(JobError::Job(message));
        }
        for (name, value) in mine["plan"].as_object().into_iter().flatten() {
            let other = &theirs["plan"][name];
            if other != value {
                return Err(JobError::Job(format!(
                    "the ranks disagree on `{name}`: rank {} has {value}, and rank {rank} has {other}",
                    job.rank()
                )));
            }
        }
    }
    if job.size() != plan.ranks() {
        let (size, senders) = (job.size(), plan.senders);
        return Err(JobError::Job(format!(
            "the job has {size} ranks, which is not one receiver and --senders {senders}"
        )));
    }
    Ok(())
}

fn publish(job: &Job, name: &str, value: &impl Serialize) {
    job.observe(name, serde_json::json!(value));
}

/// The record of a run of [`run`]. If it failed before measuring anything, the reason.
pub fn collect(report: &Report) -> Result<Record> {
    let garbage = |error| Error::new(format_args!("a rank reported garbage: {error}"));
    let results = (report.observations())
        .filter(|(name, _)| name.starts_with(RESULT))
        .map(|(_, result)| serde_json::from_str(result).map_err(garbage))
        .collect::<Result<Vec<Measurement>>>()?;
    let Some(setup) = report.observed(SETUP).filter(|_| !results.is_empty()) else {
        let (target, why) = (&report.target, explain(report));
        return Err(Error::new(format_args!(
            "nothing was measured on {target}: {why}"
        )));
    };
    let basis = if report.digest.is_some() || has_virtual_clock() {
        Basis::Simulated
    } else {
        Basis::Measured
    };
    let mut record = Record::new(&report.target, basis, results);
    record.setup = Some(serde_json::from_str(setup).map_err(garbage)?);
    record.incomplete = (!report.is_ok()).then(|| explain(report));
    record.check()?;
    Ok(record)
}

/// The first finding, and the rules behind any.
fn explain(report: &Report) -> String {
    let Some(first) = report.findings.first() else {
        return format!("its outcome was `{}`", report.outcome);
    };
    let ruled = report
        .findings
        .iter()
        .find(|finding| finding.rule.is_some());
    match ruled {
        Some(finding) => format!("{}\n\n{finding}", first.message),
        None => first.message.clone(),
    }
}
