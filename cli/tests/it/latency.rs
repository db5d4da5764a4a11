//! `bench`, `compare`, `calibrate` and `export`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::tempdir;

use crate::command::{assert_holds, assert_refused, ended, json, muslin};

pub fn muslin_in(folder: &Path, arguments: &str) -> Command {
    let mut command = muslin(arguments);
    command.current_dir(folder);
    command
}

pub fn json_in(folder: &Path, arguments: &str, status: i32) -> Value {
    let (stdout, _) = ended(muslin_in(folder, arguments).arg("--json"), status);
    serde_json::from_str(&stdout).unwrap()
}

#[test]
fn a_simulated_run_repeats_exactly_and_has_the_promised_keys() {
    let folder = tempdir().unwrap();
    let bench = "bench tagged --on sim:gni --sizes 8,2K..4K --iters 40 --seed 3 --out";
    let printed = json_in(folder.path(), &format!("{bench} a.rec"), 0);
    json_in(folder.path(), &format!("{bench} b.rec"), 0);
    let [a, b] = ["a.rec", "b.rec"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert_eq!(a, b);
    assert_eq!(printed["target"], "sim:gni-1.11");
    let last = &printed["results"][2];
    assert!(last["op"] == "tagged" && last["size"] == 4096 && last["count"] == 40);
    let times =
        ["min_ns", "p50_ns", "p99_ns", "p999_ns", "max_ns"].map(|key| last[key].as_u64().unwrap());
    assert!(
        times.is_sorted() && times[4] < 5000 && last["mean_ns"].is_number(),
        "{last}"
    );
    let rows = json_in(folder.path(), "compare a.rec b.rec --threshold 1", 0)["rows"].take();
    assert!(rows[2]["p50_ratio"] == 1.0 && rows[2]["p99_ratio"] == 1.0);
    assert_eq!(json_in(folder.path(), "export a.rec", 0), printed);
}

#[test]
fn a_calibrated_model_passes_a_threshold_that_its_base_fails() {
    let folder = tempdir().unwrap();
    let run = |arguments, status| ended(&mut muslin_in(folder.path(), arguments), status);
    run(
        "bench send --on sim:gni --sizes 8,4K --iters 50 --out gni.rec",
        0,
    );
    let (_, stderr) = run("compare gni.rec sim:efa --threshold 5% --html a.html", 1);
    assert_holds(&stderr, &["failed: send at 8: B's p50"]);
    assert!(
        fs::read_to_string(folder.path().join("a.html"))
            .unwrap()
            .contains("Beyond the threshold")
    );
    run("calibrate gni.rec --base efa --out mine.toml", 0);
    run("compare gni.rec sim:mine.toml --threshold 5%", 0);
    run("compare sim:mine.toml gni.rec --threshold 5%", 0);
    let overwrite = "calibrate gni.rec --base efa --out ./gni.rec";
    assert_refused(&mut muslin_in(folder.path(), overwrite), &["would be lost"]);
}

#[test]
fn a_run_is_repeated_with_its_ranks_placed_as_they_were() {
    let folder = tempdir().unwrap();
    let run = |arguments| ended(&mut muslin_in(folder.path(), arguments), 0).0;
    let bench =
        "bench send --on sim:gni --sizes 8 --iters 30 --senders 3 --ranks-per-host 2 --out a.rec";
    assert_holds(&run(bench), &["4 ranks on 2 hosts"]);
    run("compare a.rec sim:gni --html a.html");
    let page = fs::read_to_string(folder.path().join("a.html")).unwrap();
    assert_eq!(page.matches("4 ranks on 2 hosts").count(), 2);
}

#[test]
fn a_record_names_its_changed_rules_and_a_flag_with_no_effect_is_noted() {
    let folder = tempdir().unwrap();
    let run = |arguments| ended(&mut muslin_in(folder.path(), arguments), 0);
    let (_, notes) = run(
        "bench send --on sim:verbs-rxm --sizes 8 --iters 3 --out a.rec --pin 0 \
        --without rxm-rendezvous-above-128k",
    );
    assert_eq!(notes, "note: --pin has no effect on a model\n");
    let (record, _) = run("export a.rec");
    assert_holds(&record, &["without rxm-rendezvous-above-128k"]);
}

#[test]
fn the_sizes_of_a_comparison_narrow_a_record_too() {
    let folder = tempdir().unwrap();
    let path = folder.path();
    json_in(
        path,
        "bench send --on sim:ideal --sizes 8,64 --iters 30 --out a.rec",
        0,
    );
    for b in ["a.rec", "sim:ideal"] {
        let printed = json_in(
            path,
            &format!("compare a.rec {b} --sizes 64 --threshold 2"),
            0,
        );
        assert_eq!(printed["rows"].as_array().unwrap().len(), 1);
    }
    for (flag, words) in [
        ("--sizes 9", "none of the sizes"),
        ("--op read", "both sides are records"),
    ] {
        assert_refused(
            &mut muslin_in(path, &format!("compare a.rec a.rec {flag}")),
            &[words],
        );
    }
}

#[test]
fn bad_input_gives_one_message() {
    let cases = [
        ("bench taged --on sim:ideal", "did you mean `tagged`"),
        (
            "bench send --on sim:ideal --sizes 8..4",
            "ends before it starts",
        ),
        ("bench send --on sim:ideal --iters 0", "from 1 to"),
        (
            "bench send --on sim:ideal --out no/such/a.rec",
            "cannot write no/such/a.rec",
        ),
        (
            "bench send --on sim:ideal --listen 127.0.0.1:1",
            "need a real provider",
        ),
        (
            "bench send --on sim:ideal --sizes 8 --iters 1 --out absent/",
            "is a directory",
        ),
        ("bench inject --on sim:gni --sizes 1K", "at most 64 bytes"),
        ("compare missing.rec sim:ideal", "missing.rec"),
        ("compare Cargo.toml sim:ideal", "neither a record"),
        (
            "compare sim:ideal sim:ideal --threshold p98=2",
            "unknown figure",
        ),
    ];
    for (arguments, words) in cases {
        assert_refused(&mut muslin(arguments), &[words]);
    }
}

#[test]
#[ignore = "needs libfabric: shm, tcp and ofi_rxm"]
fn every_operation_runs_on_real_providers() {
    let folder = tempdir().unwrap();
    let connected = ["send", "inject", "write", "writedata", "read"];
    let unconnected = [&connected[..], &["tagged", "atomic"]].concat();
    let targets = [
        ("shm", &unconnected[..]),
        ("tcp-rxm", &unconnected),
        ("tcp --endpoint msg", &connected),
    ];
    for (target, ops) in targets {
        for op in ops {
            let load = "--sizes 64 --window 1,3 --senders 2 --iters 3 --check --hang-after 60s";
            let printed = json_in(
                folder.path(),
                &format!("bench {op} --on ofi:{target} {load}"),
                0,
            );
            assert!(
                printed["basis"] == "measured" && printed["results"][1]["count"] == 6,
                "{printed}"
            );
        }
    }
}

#[test]
#[ignore = "needs libfabric: shm"]
fn compare_measures_a_real_target_on_the_spot() {
    let folder = tempdir().unwrap();
    let printed = json_in(
        folder.path(),
        "compare sim:shm ofi:shm --sizes 8,8K --iters 30",
        0,
    );
    assert!(printed["b"]["basis"] == "measured" && printed["rows"][1]["size"] == 8192);
}

#[test]
fn the_host_with_late_messages_is_found_among_64() {
    let named = |fault: &str| {
        let run = format!(
            "bench tagged --on sim:cxi --ranks 64 --pairs all --sizes 8 --iters 20 {fault}"
        );
        let outliers = json(&run, 0)["outliers"].take();
        Vec::from_iter(
            outliers
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["hosts"].to_string()),
        )
    };
    assert_eq!(named("--fault late-message:rank=41"), ["[\"host 41\"]"]);
    assert!(named("").is_empty());
}
