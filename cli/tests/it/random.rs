//! `muslin conform --random`

use std::process::Command;

use serde_json::Value;

use crate::command::{assert_holds, assert_refused, json, muslin, stdout};
use crate::drift::{SOFTWARE, on_its_libfabric};

fn result_of(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{command:?}: {stderr}"))
}

/// How many programs differ in what they do, and not only in what `fi_getinfo` granted.
fn behave_differently(result: &Value) -> usize {
    let differing = result["differing"].as_array().unwrap().iter();
    differing.filter(|it| it["at"] != "fi_getinfo").count()
}

#[test]
fn compared_counts_programs_of_tens_of_calls() {
    let result = json(
        "conform sim:tcp-rxm-1.17 sim:tcp-rxm-1.17 --random 5..25",
        0,
    );
    assert_eq!([&result["compared"], &result["matched"]], [20, 20]);
    let calls = result["calls"].as_object().unwrap();
    let total: u64 = calls.values().map(|it| it.as_u64().unwrap()).sum();
    assert!((20 * 25..20 * 70).contains(&total), "{total}");
    for call in [
        "fi_mr_reg",
        "fi_cancel",
        "fi_close",
        "fi_setopt",
        "fi_read",
        "fi_tinject",
    ] {
        assert!(calls.contains_key(call), "no {call} in {calls:?}");
    }
}

#[test]
fn a_difference_is_shrunk_to_the_calls_that_make_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.toml");
    let rule = "[[rule]]\nname = 'mine'\nwhen = { op = 'recv', status = 'FI_ECANCELED' }\nthen.edit.status = 'EIO'";
    std::fs::write(&path, format!("format = 1\nextends = 'ideal'\n{rule}")).unwrap();
    let arguments = format!("conform sim:ideal sim:{} --random 0..3", path.display());
    let result = json(&arguments, 1);
    let first = &result["differing"][0];
    let program = first["program"].as_array().unwrap();
    assert!(first["shrunk"] == true && program.len() <= 5, "{first:#}");
    assert_holds(
        &stdout(&arguments, 1),
        &["fi_cancel", "ECANCELED", "EIO", "again: muslin conform"],
    );
}

#[test]
fn a_recording_stands_in_for_its_target_on_its_own_seeds() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("answers.txt");
    let path = path.display();
    json(
        &format!("conform sim:shm-1.17 sim:shm-1.17 --random 0..6 --record {path}"),
        0,
    );
    json(
        &format!("conform sim:shm-1.17 recorded:{path} --random 0..6"),
        0,
    );
    let other = json(
        &format!("conform sim:shm-2.6 recorded:{path} --random 0..6"),
        1,
    );
    assert!(behave_differently(&other) > 0);
    let mut beyond = muslin(&format!(
        "conform sim:shm-1.17 recorded:{path} --random 0..7"
    ));
    assert_refused(&mut beyond, &["no answer for seed 6"]);
}

#[test]
fn targets_with_no_endpoint_in_common_are_refused() {
    let mut command = muslin("conform sim:udp-1.17 sim:shm-1.17 --random 0..1");
    assert_refused(&mut command, &["no type of endpoint in common"]);
}

/// The measured models that have RDM endpoints of their own.
fn rdm_models() -> Vec<(&'static str, &'static str)> {
    let is_rdm = |(name, _): &(&str, &str)| !["tcp-msg-1.17", "udp-1.17"].contains(name);
    SOFTWARE.into_iter().filter(is_rdm).collect()
}

#[test]
fn posts_that_are_retried_in_vain_are_no_hang() {
    let result = json(
        "conform sim:tcp-rxm-1.17 sim:tcp-rxm-1.17 --random 858..859",
        0,
    );
    assert_eq!(result["died"].as_array().unwrap().len(), 0, "{result}");
}

#[test]
fn models_of_different_providers_behave_differently() {
    let models = [
        "tcp-rxm-1.17",
        "tcp-rxm-2.6",
        "net-1.17",
        "tcp-2.6",
        "shm-1.17",
        "udp-rxd-2.6",
    ];
    for pair in models.windows(2) {
        let arguments = format!(
            "conform sim:{} sim:{} --random 0..20 --shrink 0",
            pair[0], pair[1]
        );
        assert!(behave_differently(&json(&arguments, 1)) > 0, "{pair:?}");
    }
}

fn compare_with_provider(model: &str, target: &str, seeds: &str) -> Value {
    let mut command = muslin(&format!(
        "conform sim:{model} {target} --random {seeds} --shrink 0"
    ));
    result_of(on_its_libfabric(&mut command, model))
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn a_sample_of_programs_agrees_with_each_real_provider() {
    for (model, target) in SOFTWARE {
        let result = compare_with_provider(model, target, "2..6");
        // One may vary between the provider's own runs.
        assert!(
            result["matched"].as_u64().unwrap() >= 3,
            "{model}: {result:#}"
        );
    }
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn slow_hundreds_of_programs_agree_with_each_real_provider() {
    for (model, target) in SOFTWARE {
        let result = compare_with_provider(model, target, "0..300");
        assert!(
            result["matched"].as_u64().unwrap() >= 285,
            "{model}: {result:#}"
        );
    }
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn slow_each_real_provider_differs_from_the_models_of_the_others() {
    for (own, target) in rdm_models() {
        for (other, _) in rdm_models().into_iter().filter(|it| it.0 < own) {
            let mut command = muslin(&format!(
                "conform sim:{other} {target} --random 0..30 --shrink 0"
            ));
            let result = result_of(on_its_libfabric(&mut command, own));
            assert!(behave_differently(&result) > 0, "{other} passes for {own}");
        }
    }
}
