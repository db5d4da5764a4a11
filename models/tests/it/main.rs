//! The models as their users meet them.

mod built_in;
mod devices;
mod files;
mod import;
mod manual;
mod mutation;
mod negotiation;
mod parameters;
mod pools;

use muslin_models::{Model, ModelError};
use proptest::test_runner::{Config, RngSeed};

const MODEL: &str = include_str!("../fixtures/model-format-1.toml");
const MODEL_2: &str = include_str!("../fixtures/model-format-2.toml");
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

fn model(text: &str) -> Result<Model, ModelError> {
    Model::from_toml(text, "mine.toml")
}

/// Each has the lines after `extends`, the line and column of their mistake, and words of the error.
#[track_caller]
fn assert_mistakes(mistakes: &[(&str, (usize, usize), &str)]) {
    for &(rest, position, words) in mistakes {
        for newline in ["\n", "\r\n"] {
            let text = format!("extends = 'ideal'\n{rest}\n").replace('\n', newline);
            let error = model(&text).unwrap_err();
            assert_eq!(error.position(), Some(position), "{error}");
            assert_holds(error, &[words]);
        }
    }
}

/// Ignores how the text is wrapped.
#[track_caller]
fn assert_holds(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for word in words {
        assert!(unwrapped.contains(word), "no `{word}` in:\n{text}");
    }
}
