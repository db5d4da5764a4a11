//! The models as their users meet them.

mod built_in;
mod files;
mod import;
mod mutation;
mod negotiation;

use proptest::test_runner::{Config, RngSeed};

const MODEL: &str = include_str!("../fixtures/model-format-1.toml");
const HINTS: &str = include_str!("../fixtures/hints-format-1.toml");
const SHM_INFO: &str = include_str!("../fixtures/fi_info-shm-2.6.txt");
const TCP_INFO: &str = include_str!("../fixtures/fi_info-tcp-1.17.txt");

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Wrapping does not matter.
#[track_caller]
fn assert_holds(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for word in words {
        assert!(unwrapped.contains(word), "no `{word}` in:\n{text}");
    }
}
