//! The C probe prints on each model what it printed on the real provider.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use muslin_cases::Recording;

use super::exec;
use crate::drift::is_known_mismatch;

const AT_ONCE: usize = 2;

pub fn recording_of(model: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../cases/recordings/c-probe/{model}.txt"))
}

fn recorded(model: &str) -> Vec<String> {
    let text = std::fs::read_to_string(recording_of(model)).unwrap();
    let is_compared =
        |line: &&str| line.contains(": ") && !line.starts_with('#') && !line.contains("died=");
    let is_modelled = |line: &&str| !is_known_mismatch(model, line.split(':').next().unwrap());
    let lines = text.lines().filter(is_compared).filter(is_modelled);
    lines.map(Into::into).collect()
}

/// What the probe prints, if that is not the recorded line.
fn mismatch(model: &str, line: &str) -> Option<String> {
    let (program, expected) = line
        .strip_prefix("two_process_")
        .map_or(("probe", line), |line| ("two_process", line));
    let case = expected.split(':').next().unwrap();
    let output = exec(
        &format!("--on sim:{model}"),
        &format!("@{program} muslin {case}"),
    )
    .output()
    .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    (printed.trim_end() != expected)
        .then(|| format!("{model}, {program}\n  real:  {expected}\n  model: {printed}"))
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_sample_of_lines_is_as_recorded() {
    for (model, case) in [
        ("udp-rxd-1.17", "first_send:"),
        ("shm-1.17", "two_process_bad_rkey:"),
        ("efa-2.6", "sender_only_polls:"),
        // It retries 10,000 times under an alarm, which must not go off.
        ("tcp-rxm-1.17", "closed_peer_cold:"),
    ] {
        let line = recorded(model)
            .into_iter()
            .find(|line| line.starts_with(case))
            .unwrap();
        assert_eq!(mismatch(model, &line), None);
    }
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn slow_every_measured_model_prints_every_recorded_line() {
    let cases: Vec<_> = Recording::names()
        .filter(|model| recording_of(model).exists())
        .flat_map(|model| recorded(model).into_iter().map(move |line| (model, line)))
        .collect();
    assert!(cases.len() >= 510, "only {} lines", cases.len());
    let cases = Mutex::new(cases);
    let mismatches = Mutex::new(Vec::new());
    let next = || cases.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some((model, line)) = next() {
                    let found = mismatch(model, &line);
                    mismatches.lock().unwrap().extend(found);
                }
            });
        }
    });
    let mismatches = mismatches.into_inner().unwrap();
    assert!(mismatches.is_empty(), "{}", mismatches.concat());
}
