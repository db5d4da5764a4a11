//! Simulated 64-byte messages per CPU-second: `pingpong N` or `ring HOSTS N`.
//!
//! The arguments and the line printed are those of the peers in `benches/peers`. A further argument
//! names another model.

use std::process::ExitCode;

use cpu_time::ProcessTime;
use muslin::{Addr, Caps, Job, Model, Op, Result, Sim, ensure};

const TAG: u64 = 1;

#[derive(Clone, Copy)]
struct Workload {
    hosts: usize,
    rounds: u64,
    /// Hosts below this one send first, and the others receive first.
    starters: usize,
}

fn payload(round: u64) -> [u8; 64] {
    let mut bytes = [0xa5; 64];
    bytes[..8].copy_from_slice(&round.to_le_bytes());
    bytes
}

async fn host(job: Job, work: Workload) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let (inbox, mut received) = (endpoint.buffer(64)?, [0; 64]);
    let next = Addr::rank((job.rank() + 1) % work.hosts);
    let sends_first = job.rank() < work.starters;
    for round in 0..work.rounds {
        let receive = endpoint.trecv(&inbox, TAG);
        if sends_first {
            endpoint
                .submit(Op::inject(&payload(round), next).tag(TAG))
                .await?;
        }
        let len = receive.await?.len;
        inbox.read(0, &mut received)?;
        ensure!(
            len == 64 && received == payload(round),
            "round {round} is damaged"
        );
        if !sends_first {
            endpoint
                .submit(Op::inject(&received, next).tag(TAG))
                .await?;
        }
    }
    endpoint.barrier().await?;
    if job.rank() == 0 {
        job.observe("seconds", format_args!("{:.6}", job.now().as_secs_f64()));
    }
    Ok(())
}

fn parse<'a>(arguments: &[&'a str]) -> Option<(Workload, &'a str)> {
    let (hosts, starters, rounds, rest) = match arguments {
        ["pingpong", rounds, rest @ ..] => (2, 1, rounds, rest),
        ["ring", hosts, rounds, rest @ ..] => (hosts.parse().ok()?, usize::MAX, rounds, rest),
        _ => return None,
    };
    let work = Workload {
        hosts,
        rounds: rounds.parse().ok()?,
        starters,
    };
    (hosts >= 2 && rest.len() <= 1).then_some((work, rest.first().unwrap_or(&"verbs-rxm-1.17")))
}

fn peak_rss_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    line.split_whitespace().next()?.parse().ok()
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let Some((work, model)) = parse(&arguments) else {
        eprintln!("usage: throughput (pingpong N | ring HOSTS N) [MODEL]");
        return ExitCode::from(2);
    };
    let Ok(model) = Model::load(model).inspect_err(|error| eprintln!("error: {error}")) else {
        return ExitCode::from(2);
    };
    let report = Sim::new(model).ranks(work.hosts).run(|job| host(job, work));
    if !report.is_ok() {
        eprintln!("{report}");
        return ExitCode::FAILURE;
    }
    // The whole process, with its set-up, as the peers count it.
    let (cpu, messages) = (
        ProcessTime::now().as_duration().as_secs_f64(),
        work.hosts as u64 * work.rounds,
    );
    println!(
        "messages_per_second={:.0} messages={messages} cpu_seconds={cpu:.3} peak_rss_kib={} simulated_seconds={}",
        messages as f64 / cpu,
        peak_rss_kib().unwrap_or(0),
        report.observed("seconds").unwrap_or_default(),
    );
    ExitCode::SUCCESS
}
