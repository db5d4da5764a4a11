//! The workloads of `muslin bench`: one ordinary program, which runs on any target.
//!
//! Rank 0 receives and all others send, or ranks meet in pairs. Results leave the job as
//! observations, after every block or round, so [`collect()`] finds what was measured even if the run
//! was cut short.

mod block;
mod choices;
mod collect;
mod exchange;
mod links;
mod machine;
mod payload;
mod plan;
mod schedule;
mod sweep;
mod sysfs;
mod traffic;

use std::time::SystemTime;

use block::{Bench, Block};
pub use choices::{Connection, Level, Memory, Operation, Pattern};
pub use collect::collect;
use exchange::{RECEIVER, decode, gather};
use links::{Links, Station};
pub(crate) use machine::has_virtual_clock;
use muslin_models::Model;
use muslin_transport::{Caps, Error as JobError, Hints, Info, Job, Order, Result as JobResult};
use payload::Payload;
pub use plan::Plan;
use plan::Point;
use schedule::Role;
use serde::Serialize;
use serde_json::Value;

use crate::record::{Machine, Setup};

/// Changes whenever ranks of two releases would no longer understand each other.
const PROTOCOL: u32 = 3;
const SETUP: &str = "bench.setup";
const DATE: &str = "bench.date";
const RESULT: &str = "bench.result.";
const PAIR: &str = "bench.pair.";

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
    /// The faults that were allowed.
    pub faults: Vec<String>,
    /// The version of libfabric.
    pub library: Option<String>,
    /// Called on rank 0 between blocks, with the share of the run that is done.
    pub progress: Option<std::sync::Arc<dyn Fn(f64) + Send + Sync>>,
}

impl Local {
    fn has_real_clock(&self) -> bool {
        self.simulated_ranks_per_host.is_none() && !has_virtual_clock()
    }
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
    let core = local.cores.iter().cycle().nth(job.rank()).copied();
    let core = core.filter(|_| local.simulated_ranks_per_host.is_none());
    core.map(machine::pin).transpose()?;
    let hosts = name_hosts(&job, &local).await?;
    let role = Role::around_receiver(job.rank(), plan.senders as usize);
    let station = Station::open(&job, &plan, role.peers.len())?;
    let info = station.domain.info();
    let own = match local.simulated_ranks_per_host {
        Some(_) => Machine::default(),
        None => Machine {
            core,
            library: local.library.clone(),
            ..machine::describe(&job, &info.domain)
        },
    };
    let host = hosts[job.rank()].clone();
    let ranks = gather(&job, &Machine { host, ..own }).await?;
    let mut setup = describe_setup(&job, &plan, &local, info, ranks);
    if job.rank() == RECEIVER && local.has_real_clock() {
        job.observe(DATE, humantime::format_rfc3339_seconds(SystemTime::now()));
    }
    let progress = |share| {
        let shown = local.progress.iter().filter(|_| job.rank() == RECEIVER);
        shown.for_each(|it| it(share));
    };
    let Some((pattern, _)) = plan.pairs else {
        let links = Links::open(&job, &plan, &station, role).await?;
        let (mut bench, first_contact_ns) = begin(&job, &plan, &local, &links).await?;
        if job.rank() == RECEIVER {
            setup.first_contact_ns = Some(first_contact_ns);
            publish(&job, SETUP, &setup);
        }
        return sweep::run(&mut bench, |index, sum, done| {
            if job.rank() == RECEIVER {
                let result = sweep::describe(&plan, links.points[index], sum);
                publish(&job, &format!("{RESULT}{index}"), &result);
                progress(done);
            }
        })
        .await
        .map(drop);
    };
    if job.rank() == RECEIVER {
        publish(&job, SETUP, &setup);
    }
    let roles = schedule::roles_of(job.rank(), pattern, &hosts);
    let rounds = roles.len() as f64;
    for (round, role) in roles.into_iter().enumerate() {
        let links = Links::open(&job, &plan, &station, role).await?;
        let (mut bench, _) = begin(&job, &plan, &local, &links).await?;
        let mut sums = sweep::run(&mut bench, |_, _, _| {}).await?;
        bench.add_receivers_share(&mut sums).await?;
        // Rank 0 handles observations, so none is made while it may be measuring.
        if let Some(peer) = links.role.peers.first().filter(|_| !links.role.is_receiver) {
            for (index, (point, sum)) in links.points.iter().zip(&sums).enumerate() {
                let result = ([*peer, job.rank()], sweep::describe(&plan, *point, sum));
                publish(
                    &job,
                    &format!("{PAIR}{peer}.{}.{index}", job.rank()),
                    &result,
                );
            }
        }
        progress((round + 1) as f64 / rounds);
    }
    Ok(())
}

/// Makes the first round trip, which may have to connect, and returns how long that took.
async fn begin<'a>(
    job: &'a Job,
    plan: &'a Plan,
    local: &Local,
    links: &'a Links,
) -> JobResult<(Bench<'a>, u64)> {
    let largest = links.outboxes.first().map_or(0, |it| it.len());
    let mut bench = Bench {
        job,
        plan,
        links,
        payload: Payload::new(largest, plan.check || !plan.op.is_message())?,
        has_real_clock: local.has_real_clock(),
    };
    let first = Block {
        point: Point {
            window: 1,
            ..links.points[0]
        },
        warm_up: 0,
        iterations: 1,
    };
    let sample_ns = bench.run(first).await?.tally.longest_ns();
    let is_whole = plan.op.is_fetch() && !plan.bidirectional;
    Ok((bench, sample_ns * if is_whole { 1 } else { 2 }))
}

fn describe_setup(
    job: &Job,
    plan: &Plan,
    local: &Local,
    info: &Info,
    ranks: Vec<Machine>,
) -> Setup {
    Setup {
        provider: info.provider.clone(),
        fabric: info.fabric.clone(),
        domain: info.domain.clone(),
        api: info.api.to_string(),
        endpoint: plan.endpoint.to_string(),
        completion: plan.completion.to_string(),
        checked: plan.check,
        memory: (plan.memory != Memory::Host).then(|| plan.memory.to_string()),
        pattern: plan.pairs.map(|(pattern, _)| pattern.to_string()),
        seed: job.seed(),
        with: local.with.clone(),
        without: local.without.clone(),
        faults: local.faults.clone(),
        first_contact_ns: None,
        ranks,
    }
}

/// Each rank's host. Network namespaces count as hosts, and those that share a name get a number.
async fn name_hosts(job: &Job, local: &Local) -> JobResult<Vec<String>> {
    if let Some(ranks_per_host) = local.simulated_ranks_per_host {
        let name = |rank| format!("host {}", rank / ranks_per_host.max(1));
        return Ok((0..job.size()).map(name).collect());
    }
    let mine = serde_json::json!(machine::host()).to_string();
    let gathered = job.exchange(mine.as_bytes()).await?;
    let places = (gathered.iter().enumerate()).map(|(rank, bytes)| decode(rank, bytes));
    let places: Vec<(String, String)> = places.collect::<JobResult<_>>()?;
    let mut namespaces = indexmap::IndexMap::<_, indexmap::IndexSet<_>>::new();
    let numbers: Vec<_> = (places.iter())
        .map(|(name, namespace)| namespaces.entry(name).or_default().insert_full(namespace).0)
        .collect();
    let name = |((name, _), number): (&(String, _), usize)| match namespaces[name].len() {
        1 => name.clone(),
        _ => format!("{name}/{number}"),
    };
    Ok(places.iter().zip(numbers).map(name).collect())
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
        let wanted = match plan.pairs {
            Some((_, ranks)) => format!("--ranks {ranks}"),
            None => format!("one receiver and --senders {}", plan.senders),
        };
        let message = format!("the job has {} ranks, which is not {wanted}", job.size());
        return Err(JobError::Job(message));
    }
    Ok(())
}

fn publish(job: &Job, name: &str, value: &impl Serialize) {
    job.observe(name, serde_json::json!(value));
}
