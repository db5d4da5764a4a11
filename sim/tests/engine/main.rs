//! The correct core, the futures above it, and what a run reports.

mod adapter;
mod blame;
mod causes;
mod device_memory;
mod endless;
mod faults;
mod floods;
mod freedoms;
mod futures;
mod matching;
mod nics;
mod registration;
mod reports;
mod rules;
mod scale;
mod search;
mod strict;
mod traces;
mod traffic;

use muslin_models::Model;
use muslin_sim::Sim;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

fn sim(model: &str) -> Sim {
    Sim::new(Model::named(model).unwrap())
}

/// A runner that tries the same cases every time.
fn seeded_runner(cases: u32) -> TestRunner {
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}
