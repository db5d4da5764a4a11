//! The audit, places and traces, on C programs.

use std::process::Command;

use super::{program, run};
use crate::command::{assert_holds, ended};

const SOURCE: &str = include_str!("../../c/misuse.c");

#[test]
#[ignore = "needs libfabric"]
fn each_mistake_is_reported_at_its_line() {
    for (mistake, kind, marker) in [
        ("no-context", "bad-context", "first"),
        ("shared-context", "context-reused", "second"),
        ("changed-context", "context-reused", "second"),
        ("no-descriptor", "bad-descriptor", "first"),
        ("wrong-descriptor", "bad-descriptor", "first"),
        ("changed-buffer", "buffer-reused", "second"),
        ("freed-buffer", "buffer-reused", "receive"),
        ("closed-region", "released-memory", "second"),
    ] {
        let run = run("--on sim:strict", &format!("@misuse {mistake}"), 1);
        let is_marked = |line: &str| line.ends_with(&format!("/* {marker} */"));
        let site = format!(
            "misuse.c:{}",
            SOURCE.lines().position(is_marked).unwrap() + 1
        );
        let is_it = |it: &serde_json::Value| {
            it["kind"] == kind
                && it["blame"] == "program"
                && it["site"].as_str().unwrap().ends_with(&site)
        };
        let findings = run.report["findings"].as_array().unwrap();
        assert!(findings.iter().any(is_it), "{mistake}: {}", run.stderr);
    }
}

#[test]
#[ignore = "needs libfabric, and objcopy"]
fn lines_come_from_a_separate_debug_file_of_the_same_build() {
    let folder = tempfile::tempdir().unwrap();
    let objcopy = |arguments: &[&str]| {
        ended(
            Command::new("objcopy").args(arguments).current_dir(&folder),
            0,
        )
    };
    let command = format!("{}/stripped no-context", folder.path().display());
    let report = || run("--on sim:strict", &command, 1).stderr;
    objcopy(&["--only-keep-debug", &program("misuse"), "lines"]);
    objcopy(&[
        "--strip-all",
        "--add-gnu-debuglink=lines",
        &program("misuse"),
        "stripped",
    ]);
    let line = SOURCE
        .lines()
        .position(|it| it.ends_with("/* first */"))
        .unwrap()
        + 1;
    assert_holds(&report(), &[&format!("misuse.c:{line}")]);
    // The checksum in the link now tells of another file.
    objcopy(&["--remove-section=.comment", "lines"]);
    assert_holds(&report(), &["stripped+0x"]);
}

#[test]
#[ignore = "needs libfabric"]
fn the_modes_of_vectors_and_regions_are_enforced() {
    for (mistake, kind, words) in [
        ("changed-vector", "vector-reused", "modes.c:"),
        ("unallocated", "bad-region", "had no memory at byte"),
        ("endpoint-first", "bad-region", "pair.h:"),
        ("unbound", "bad-region", "came before fi_mr_bind"),
        ("disabled", "bad-region", "Rank 1 had not called fi_mr_bind"),
        ("other-endpoint", "bad-region", "to another endpoint"),
    ] {
        let command = format!("@modes {mistake}");
        let run = run("--on sim:strict", &command, 1);
        assert_holds(&run.stderr, &[&format!("{kind} (blame: program)"), words]);
    }
    run(
        "--on sim:strict --fail-on-findings --seeds 0..8",
        "@modes",
        0,
    );
}

#[test]
#[ignore = "needs libfabric: fi_pingpong"]
fn pingpong_gives_two_datagram_receives_one_context() {
    let one = "fi_pingpong -p muslin -e dgram -S 64";
    let options = "--on sim:strict --without eagain-at-any-time";
    let run = run(options, &format!("{one} : {one} 127.0.0.1"), 1);
    assert_holds(
        &run.stderr,
        &["fi_recv has the context of an unfinished fi_recv"],
    );
}

/// The man page allows FI_EAGAIN from any post, and does not oblige a program to retry.
#[test]
#[ignore = "needs libfabric: fi_pingpong"]
fn a_program_that_gives_up_at_eagain_is_told_and_not_blamed() {
    let one = "fi_pingpong -p muslin -e dgram -S 64";
    let options = "--on sim:ideal --fault eagain:rank=1,op=recv,nth=2";
    let run = run(options, &format!("{one} : {one} 127.0.0.1"), 1);
    assert!(run.has("not-retried"), "{}", run.stderr);
    assert!(!run.stderr.contains("blame: program"), "{}", run.stderr);
}

#[test]
#[ignore = "needs libfabric"]
fn a_trace_has_the_places_and_the_misuse() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.json");
    let options = format!("--on sim:strict --trace {}", path.display());
    assert!(run(&options, "@misuse changed-buffer", 1).has("buffer-reused"));
    let trace = std::fs::read_to_string(path).unwrap();
    assert!(trace.contains("misuse.c:") && trace.contains(r#""cat":"misuse""#));
}

#[test]
#[ignore = "needs libfabric: fi_pingpong and Open MPI"]
fn correct_programs_have_no_findings_on_strict() {
    let pingpong = |kind| {
        let one = format!("fi_pingpong -c -p muslin -e {kind} -S 4096 -I 30");
        format!("{one} : {one} 127.0.0.1")
    };
    let others = ["@misuse none", "mpirun -np 4 @any_source_race"].map(String::from);
    for command in ["rdm", "msg"].map(pingpong).iter().chain(&others) {
        let run = run("--on sim:strict --seed 1", command, 0);
        assert_eq!(run.report["findings"], serde_json::json!([]), "{command}");
    }
}

#[test]
#[ignore = "needs libfabric"]
fn a_lapse_is_explained_with_its_line_and_passes_where_the_provider_forgives_it() {
    const SOURCE: &str = include_str!("../../c/mistakes.c");
    let forking = "efa --with fork-aborts-without-kernel-support";
    for (mistake, model, forgiving, marker, words) in [
        (
            "offset_for_address",
            "efa",
            "tcp-rxm",
            "write",
            "FI_MR_VIRT_ADDR",
        ),
        ("unbound_region", "cxi", "efa", "write", "FI_KEY_NOTAVAIL"),
        (
            "constant_buffer",
            "verbs-rxm",
            "tcp-rxm",
            "register",
            "pinning-needs-writable-memory",
        ),
        (
            "blocking_read",
            "strict",
            "ideal",
            "wait",
            "waits-need-a-wait-object",
        ),
        (
            "region_for_descriptor",
            "strict",
            "verbs-rxm",
            "descriptor",
            "bad-descriptor",
        ),
        ("late_fork", forking, "efa", "fork", "FI_EFA_FORK_SAFE"),
    ] {
        let command = format!("@mistakes muslin {mistake}");
        let is_marked = |line: &str| line.ends_with(&format!("/* {marker} */"));
        let site = format!(
            "mistakes.c:{}",
            SOURCE.lines().position(is_marked).unwrap() + 1
        );
        assert_holds(
            &run(&format!("--on sim:{model}"), &command, 1).stderr,
            &[&site, words],
        );
        run(&format!("--on sim:{forgiving}"), &command, 0);
    }
}

#[test]
#[ignore = "needs libfabric"]
fn a_provider_that_demands_fi_context_writes_to_it() {
    for model in ["strict", "psm2"] {
        let run = run(
            &format!("--on sim:{model}"),
            "@mistakes muslin own_context",
            1,
        );
        assert_holds(
            &run.stderr,
            &["the request now reads: FI_CONTEXT", "context-overwritten"],
        );
    }
    run("--on sim:tcp-rxm", "@mistakes muslin own_context", 0);
}

#[test]
#[ignore = "needs libfabric"]
fn polling_a_remote_word_for_ever_ends_with_the_line() {
    let run = run(
        "--on sim:ideal --max-operations 50000",
        "@mistakes muslin endless_poll",
        1,
    );
    assert_eq!(run.report["outcome"], "hang");
    assert_holds(
        &run.stderr,
        &["livelock", "keeps starting fi_read", "mistakes.c:"],
    );
}

#[test]
#[ignore = "needs libfabric"]
fn resending_between_sleeps_for_ever_ends_with_the_line() {
    let run = run(
        "--on sim:ideal --max-operations 100000",
        "env --block-signal=ALRM @mistakes muslin endless_resend",
        1,
    );
    assert_eq!(run.report["outcome"], "hang");
    assert_holds(&run.stderr, &["keeps starting fi_tinject", "mistakes.c:"]);
}

#[test]
#[ignore = "needs libfabric"]
fn the_address_of_an_answer_is_accepted_as_a_hint() {
    for model in ["efa", "cxi", "psm2", "gni", "shm", "tcp"] {
        run(
            &format!("--on sim:{model}"),
            "@mistakes muslin answer_as_hints",
            0,
        );
    }
}

#[test]
#[ignore = "needs libfabric"]
fn calls_that_fail_outside_the_fabric_are_explained_too() {
    for (mistake, words) in [
        ("zeroed_name", "fi_av_insert returned FI_EINVAL"),
        ("short_wait", "counter stood at 0"),
    ] {
        let run = run("--on sim:ideal", &format!("@mistakes muslin {mistake}"), 1);
        assert_holds(&run.stderr, &["failed-call", words, "mistakes.c:"]);
    }
}
