//! tests/c/objects.c prints on each model what it printed on the real provider.

use std::process::Command;

use super::{exec, isolated, program};
use crate::drift::on_its_libfabric;

const MODELS: [(&str, &str); 8] = [
    ("tcp-rxm-1.17", "tcp;ofi_rxm"),
    ("tcp-rxm-2.6", "tcp;ofi_rxm"),
    ("udp-rxd-1.17", "udp;ofi_rxd"),
    ("udp-rxd-2.6", "udp;ofi_rxd"),
    ("shm-1.17", "shm"),
    ("shm-2.6", "shm"),
    ("net-1.17", "net"),
    ("tcp-2.6", "tcp"),
];

/// Where a model is known to differ. docs/reference/conformance.md says how.
const MISMATCHES: [(&str, &str); 2] =
    [("shm-1.17", "counter_wait"), ("tcp-rxm-2.6", "shared_keys")];

/// Each case that was run on a model's provider, with its line.
fn recorded(model: &str) -> Vec<(String, String)> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../cases/recordings/c-objects");
    let text = std::fs::read_to_string(format!("{folder}/{model}.txt")).unwrap();
    let lines = text.lines().filter(|line| !line.contains("skip="));
    let case = |line: &str| Some((line.split_once(": ")?.0.to_owned(), line.to_owned()));
    let cases: Vec<_> = lines.filter_map(case).collect();
    assert!(cases.len() >= 11, "{model} has {} cases", cases.len());
    cases
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8_lossy(&output.stdout)
        .trim_end()
        .to_owned()
}

/// A run of `exec` ends with a report where the provider would crash, before the program can say so.
fn agrees_on_model(model: &str, case: &str, line: &str) -> bool {
    let command = format!("env --block-signal=ALRM @objects muslin {case}");
    let output = exec(&format!("--on sim:{model}"), &command)
        .output()
        .unwrap();
    match line.contains("died=crash") {
        true => String::from_utf8_lossy(&output.stderr).contains("crash"),
        false => String::from_utf8_lossy(&output.stdout).trim_end() == line,
    }
}

fn assert_models_agree(is_wanted: impl Fn(&str, &str) -> bool) {
    let mut wrong = Vec::new();
    for (model, _) in MODELS {
        for (case, line) in recorded(model).iter().filter(|it| is_wanted(model, &it.0)) {
            if agrees_on_model(model, case, line) == MISMATCHES.contains(&(model, case)) {
                wrong.push(format!("{model} {line}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn keys_peer_limits_cancels_and_restarts_are_as_on_real_providers() {
    assert_models_agree(|model, case| match case {
        "restart" => ["tcp-rxm-1.17", "tcp-2.6"].contains(&model),
        "shared_keys" | "av_sizes" => ["shm-1.17", "shm-2.6", "tcp-2.6"].contains(&model),
        "cancel_multi_recv" => model.starts_with("tcp"),
        _ => false,
    });
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn only_verbs_refuses_a_tagged_cq_for_connected_endpoints() {
    for (model, answer) in [("verbs-msg-1.17", "ENOSYS"), ("tcp-msg-1.17", "ok")] {
        let line = format!("connected_cq_formats: data=ok tagged={answer}");
        assert!(
            agrees_on_model(model, "connected_cq_formats", &line),
            "{model}"
        );
    }
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn slow_every_model_prints_every_recorded_line() {
    assert_models_agree(|_, _| true);
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn slow_real_providers_print_the_recorded_lines() {
    for (model, provider) in MODELS {
        for (case, line) in recorded(model) {
            let mut command = isolated(&[&program("objects"), provider, &case]);
            assert_eq!(
                printed(on_its_libfabric(&mut command, model)),
                line,
                "{model}"
            );
        }
    }
}
