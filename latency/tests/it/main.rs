//! The latency crate, through its library API.

mod bench;
mod calibrate;
mod compare;
mod import;
mod noise;
mod pairs;
mod record;
mod recorder;
mod timing;

use std::time::Duration;

use muslin_latency::bench::{Local, Operation, Plan};
use muslin_latency::{Record, Recorder};
use muslin_models::Model;
use muslin_sim::Sim;
use muslin_transport::Job;

/// A record of `op` with, at each size, 1,000 samples that rise evenly to the time given.
fn ramp(op: &'static str, longest_ns: &[(usize, u64)]) -> Record {
    let recorder = Recorder::new();
    for &(size, ns) in longest_ns {
        for step in 1..=1000 {
            recorder.add(op, size, Duration::from_nanos(ns * step / 1000));
        }
    }
    recorder.record("ofi:test")
}

fn fixture(name: &str) -> String {
    let path = format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}

fn refusal(text: &str) -> String {
    text.parse::<Record>().unwrap_err().to_string()
}

/// A message of `n` bytes takes 1,000 + `n` ns, and the next may follow 200 + `n` ns behind it.
fn plain_model() -> Model {
    ideal_with(
        "[[timing.network]]\noverhead = '100ns'\nlatency = '900ns'\ngap = '200ns'\nper_kib = '1024ns'",
    )
}

fn ideal_with(toml: &str) -> Model {
    Model::from_toml(
        &format!("format = 1\nextends = 'ideal'\n{toml}"),
        "test.toml",
    )
    .unwrap()
}

fn plan(op: Operation, sizes: &[u64], iters: u64) -> Plan {
    Plan {
        sizes: sizes.to_vec(),
        iters: Some(iters),
        ..Plan::new(op)
    }
}

/// Runs a plan with every rank's job passed through `wrap`.
fn try_measure(model: &Model, plan: &Plan, wrap: impl Fn(Job) -> Job) -> Result<Record, String> {
    let per_host = if muslin_latency::bench::spans_hosts(model) {
        1
    } else {
        plan.ranks()
    };
    let local = Local {
        simulated_ranks_per_host: Some(per_host),
        ..Local::default()
    };
    let sim = Sim::new(model.clone())
        .ranks(plan.ranks())
        .ranks_per_host(per_host);
    let report = sim.run(|job| muslin_latency::bench::run(wrap(job), plan.clone(), local.clone()));
    muslin_latency::bench::collect(&report).map_err(|error| error.to_string())
}

fn measure(model: &Model, plan: &Plan) -> Record {
    let record =
        try_measure(model, plan, |job| job).unwrap_or_else(|why| panic!("{plan:?}: {why}"));
    assert_eq!(record.incomplete, None, "{plan:?}");
    record
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found / expected - 1.0).abs() <= tolerance,
        "{found} is not near {expected}"
    );
}
