//! Checks the models against the recordings, and the recordings against the real providers.

use std::collections::BTreeSet;
use std::env;
use std::fmt::Write;
use std::process::Command;

use muslin_cases::{Group, Recording};
use serde_json::Value;

use crate::command::{assert_documented, ended, muslin};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const MISMATCHES: &str = include_str!("../../../cases/recordings/mismatches.txt");

/// The models, the cases and the reason of each line of known mismatches.
fn known_mismatches() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    let lines = MISMATCHES
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        let (subject, reason) = line.split_once(": ").expect("MODELS CASES: reason");
        let (models, cases) = subject.split_once(' ').expect("MODELS CASES: reason");
        (models, cases, reason)
    })
}

/// What `muslin conform --json` says of a model and its recording.
fn compare_model(name: &str) -> Value {
    let output = muslin(&format!("conform sim:{name} recorded:{name} --json"))
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{name}: {stderr}"))
}

fn rows(result: &Value) -> impl Iterator<Item = &Value> {
    result["cases"].as_array().unwrap().iter()
}

fn table_row(name: &str, result: &Value) -> String {
    let score = |group: Group| {
        let of_group = || rows(result).filter(|row| row["group"] == group.name());
        match (
            of_group().filter(|row| row["same"] == true).count(),
            of_group().count(),
        ) {
            (_, 0) => "-".to_owned(),
            (matched, compared) => format!("{matched}/{compared}"),
        }
    };
    let groups = [
        Group::Probe,
        Group::Rdm,
        Group::Connected,
        Group::Datagram,
        Group::Bugs,
    ];
    let count = |key: &str| result[key].as_array().unwrap().len();
    let scores = groups.map(score).join(" | ");
    format!(
        "| `{name}` | {scores} | {} | {} |\n",
        count("skipped"),
        count("died")
    )
}

pub fn is_known_mismatch(model: &str, case: &str) -> bool {
    let has = |list: &str, name: &str| list.split(',').any(|it| it == name);
    known_mismatches().any(|(models, cases, _)| has(models, model) && has(cases, case))
}

fn mismatch_table() -> String {
    let mut table = "| Models | Cases | What differs |\n|---|---|---|\n".to_owned();
    let code = |names: &str| format!("`{}`", names.replace(',', "`, `"));
    for (models, cases, reason) in known_mismatches() {
        writeln!(table, "| {} | {} | {reason} |", code(models), code(cases)).unwrap();
    }
    table
}

#[test]
fn models_match_their_recordings_as_documented() {
    let mut table =
        "| Model | probe | rdm | connected | datagram | bugs | Skips | Deaths |\n".to_owned();
    table += "|---|--:|--:|--:|--:|--:|--:|--:|\n";
    let mut found = BTreeSet::new();
    for name in Recording::names() {
        let result = compare_model(name);
        let differing = rows(&result).filter(|row| row["same"] == false);
        found.extend(differing.map(|row| format!("{name} {}", row["name"].as_str().unwrap())));
        let [compared, matched] =
            ["compared", "matched"].map(|key| result["probe"][key].as_u64().unwrap());
        assert!(
            100 * matched >= 95 * compared,
            "{name} matches {matched} of the probe's 45"
        );
        assert!(result["matched"].as_u64().unwrap() >= 8, "{name}: {result}");
        table += &table_row(name, &result);
    }
    let mut known = BTreeSet::new();
    for (models, cases, _) in known_mismatches() {
        for model in models.split(',') {
            known.extend(cases.split(',').map(|case| format!("{model} {case}")));
        }
    }
    let [new, gone] = [found.difference(&known), known.difference(&found)].map(Vec::from_iter);
    assert!(
        new.is_empty() && gone.is_empty(),
        "cases/recordings/mismatches.txt lacks {new:#?}\nand should lose {gone:#?}\n\
         `muslin conform sim:MODEL recorded:MODEL` shows how they differ"
    );
    assert_documented("conformance", "scores", &table);
    assert_documented("conformance", "mismatches", &mismatch_table());
}

#[test]
fn recordings_are_whole_and_agree_with_the_c_probe() {
    let mut probed = 0;
    for name in Recording::names() {
        let answers = Recording::load(name).unwrap().answers;
        let cases = muslin_cases::select(&[], &[]).unwrap();
        let is_recorded = |group: Group| {
            let mut of_group = cases.iter().filter(|case| case.group == group);
            of_group.any(|case| {
                answers
                    .get(&case.name)
                    .is_some_and(|answer| !answer.is_skip())
            })
        };
        assert!(Group::ALL.into_iter().any(is_recorded), "{name} is empty");
        for case in cases.iter().filter(|case| is_recorded(case.group)) {
            assert!(
                answers.contains_key(&case.name),
                "{name} lacks {}",
                case.name
            );
        }
        if is_recorded(Group::Probe) {
            let path = format!("{ROOT}/cases/recordings/c-probe/{name}.txt");
            for (case, in_c) in Recording::load(&path).unwrap().answers {
                assert!(in_c.agrees_with(&answers[&case]), "{name} {case}: {in_c}");
                probed += usize::from(muslin_cases::find(&case).unwrap().group == Group::Probe);
            }
        }
    }
    assert_eq!(probed, 11 * 45);
}

#[test]
fn a_failure_on_verbs_gives_both_sides_an_event_since_libfabric_2() {
    let differences = |model: &str, status| {
        let arguments = format!("conform sim:{model} recorded:verbs-msg-2.6 --only msg_truncation");
        ended(&mut muslin(&arguments), status).0
    };
    assert!(differences("verbs-msg-1.17", 1).contains("server_events=SHUTDOWN"));
    assert!(differences("verbs-msg-2.6", 0).contains("1 of 1 match"));
}

/// Each recording of a software provider, and its target.
pub const SOFTWARE: [(&str, &str); 10] = [
    ("tcp-rxm-1.17", "ofi:tcp-rxm"),
    ("udp-rxd-1.17", "ofi:udp-rxd"),
    ("shm-1.17", "ofi:shm"),
    ("net-1.17", "ofi:net"),
    ("tcp-msg-1.17", "ofi:tcp"),
    ("udp-1.17", "ofi:udp"),
    ("tcp-rxm-2.6", "ofi:tcp-rxm"),
    ("udp-rxd-2.6", "ofi:udp-rxd"),
    ("shm-2.6", "ofi:shm"),
    ("tcp-2.6", "ofi:tcp"),
];

/// Makes a command load the release of libfabric that a model was measured on.
pub fn on_its_libfabric<'a>(command: &'a mut Command, model: &str) -> &'a mut Command {
    if model.ends_with("-2.6") {
        let folder = env::var_os("MUSLIN_LIBFABRIC_2").expect("the folder of libfabric 2.6");
        command.env("LD_LIBRARY_PATH", folder);
    }
    command
}

fn assert_software_has_not_drifted(options: &str) {
    for (name, target) in SOFTWARE {
        let mut command = muslin(&format!("conform recorded:{name} {target} {options}"));
        ended(on_its_libfabric(&mut command, name), 0);
    }
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn a_sample_of_real_answers_is_as_recorded() {
    let rdm = "attributes,first_send,truncation_unexpected,write_cq_data,two_process_bad_rkey";
    assert_software_has_not_drifted(&format!(
        "--only {rdm},msg_reject,msg_shutdown,dgram_truncation"
    ));
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn slow_all_real_answers_are_as_recorded() {
    assert_software_has_not_drifted("");
}

fn assert_verbs_has_not_drifted(rdm_options: &str, connected_options: &str) {
    let script = format!(
        "\"$0\" conform recorded:verbs-rxm-1.17 ofi:verbs-rxm --hang-after 60s {rdm_options} &&
         \"$0\" conform recorded:verbs-msg-1.17 ofi:verbs --hang-after 60s {connected_options}"
    );
    let mut guest = Command::new(format!("{ROOT}/.ci/verbs-vm"));
    guest.args(["sh", "-c", &script, env!("CARGO_BIN_EXE_muslin")]);
    guest
        .env("VERBS_VM_TIMEOUT", "3600")
        .env("VERBS_VM_CPUS", "1");
    ended(guest.env("FI_PROVIDER", "verbs,ofi_rxm"), 0);
}

#[test]
#[ignore = "needs QEMU: verbs on Soft-RoCE"]
fn a_sample_of_verbs_answers_is_as_recorded() {
    assert_verbs_has_not_drifted("--only bad_rkey", "--only msg_reject");
}

#[test]
#[ignore = "needs QEMU: verbs on Soft-RoCE"]
fn slow_all_verbs_answers_are_as_recorded() {
    assert_verbs_has_not_drifted("", "");
}
