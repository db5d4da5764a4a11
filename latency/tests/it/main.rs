//! The latency lab, through its library.

mod compare;
mod import;
mod record;

use std::time::Duration;

use muslin_latency::{Record, Recorder};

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
