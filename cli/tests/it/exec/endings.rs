//! Jobs that never end by themselves, and jobs that are ended from outside.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use super::{PATIENT, exec, program, run};
use crate::command::{assert_holds, ended};

/// The line of the program that has this word as its comment.
fn line_of(case: &str) -> String {
    let mut lines = include_str!("../../c/endless.c").lines();
    let index = lines.position(|line| line.ends_with(&format!("/* {case} */")));
    format!("endless.c:{}", index.unwrap() + 1)
}

fn assert_blames_nobody(report: &Value, kind: &str) {
    assert_eq!(report["outcome"], "stopped", "{report}");
    let findings = report["findings"].as_array().unwrap();
    let told: Vec<_> = findings
        .iter()
        .map(|it| [&it["kind"], &it["blame"]])
        .collect();
    assert_eq!(told, [[kind, "unspecified"]], "{report}");
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_rank_that_sleeps_or_blocks_for_ever_is_a_hang_at_its_line() {
    for case in [
        "long_sleeps",
        "short_sleeps",
        "one_sleep",
        "polls_and_sleeps",
        "blocks",
        "resends",
    ] {
        let run = run(
            "--on sim:ideal --seed 3 --hang-after 3s --timeout 2m",
            &format!("@endless {case}"),
            1,
        );
        assert_eq!(run.report["outcome"], "hang", "{case}: {}", run.stderr);
        assert!(!run.has("timeout"), "{case}");
        assert_holds(&run.stderr, &[&line_of(case), "seed 3"]);
    }
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_loop_of_sleeps_may_end_within_the_idle_limit() {
    let options = "--on sim:ideal --hang-after 500ms --timeout 2m";
    run(options, "@endless sleeps_and_goes_on", 0);
    let cut_short = run(
        &format!("{options} --idle-limit 100s"),
        "@endless sleeps_and_goes_on",
        1,
    );
    assert_holds(
        &cut_short.stderr,
        &["has gone to sleep", "raise --idle-limit"],
    );
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_loop_that_resends_lets_its_peers_sleep_end() {
    run(
        "--on sim:ideal --hang-after 1s --timeout 2m",
        "@endless resends_until_answered",
        0,
    );
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_computation_is_stopped_at_the_idle_limit() {
    let run = run("--on sim:ideal --idle-limit 2s", "@endless computes", 1);
    assert_blames_nobody(&run.report, "idle-limit");
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_timeout_blames_nobody_unless_the_job_is_stuck() {
    let options = "--on sim:udp-rxd-1.17 --hang-after 5m --timeout 4s";
    let going = run(&format!("{options} --verify"), "@endless ping_pong", 1);
    assert_blames_nobody(&going.report, "timeout");
    let stuck = run(options, "@endless polls_and_sleeps", 1);
    assert!(
        stuck.report["outcome"] == "hang" && stuck.has("timeout"),
        "{}",
        stuck.stderr
    );
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_signal_leaves_a_report_and_a_trace() {
    use std::os::unix::process::CommandExt;
    for (signal, number) in [("INT", 2), ("TERM", 15), ("HUP", 1)] {
        let folder = tempfile::tempdir().unwrap();
        let mut launcher = Command::new("env");
        launcher.args([
            "--default-signal",
            env!("CARGO_BIN_EXE_muslin"),
            "exec",
            "--on",
            "sim:tcp-rxm-1.17",
        ]);
        launcher.args(PATIENT.split(' ')).args([
            "--report",
            "report.json",
            "--trace",
            "trace.json",
            "--",
        ]);
        launcher
            .args([&program("endless"), "ping_pong"])
            .current_dir(&folder);
        launcher.env("IPATH_NO_BACKTRACE", "1").process_group(0);
        let mut launcher = launcher.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "going");
        // As from a terminal, the signal goes to the programs too.
        let kill = format!("kill -{signal} -{}", launcher.id());
        ended(Command::new("sh").args(["-c", &kill]), 0);
        assert_eq!(launcher.wait().unwrap().code(), Some(128 + number));
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        assert_blames_nobody(
            &serde_json::from_str(&read("report.json")).unwrap(),
            "interrupted",
        );
        assert_holds(&read("report.json"), &[&format!("SIG{signal}")]);
        assert_holds(&read("trace.json"), &["fi_send"]);
    }
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_killed_child_is_named_with_its_signal() {
    let run = run("--on sim:ideal --hang-after 3s", "@edge_cases crash", 1);
    assert_holds(
        &run.stderr,
        &["Rank 1 (`edge_cases`) was killed by signal 11 (SIGSEGV)"],
    );
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_child_that_was_reaped_at_once_is_named_with_its_signal() {
    let run = run("--on sim:ideal", "@endless child_is_killed", 1);
    assert_holds(
        &run.stderr,
        &[
            "Rank 1 (`endless`) was killed by signal 9 (SIGKILL)",
            "It was rank 0",
        ],
    );
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn late_input_gives_the_run_that_prompt_input_gives() {
    let run_with_delay = |delay| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut job = exec(
            "--on sim:ideal --verify --hang-after 2s",
            "@endless sends_input",
        );
        std::thread::spawn(move || {
            std::thread::sleep(delay);
            writer.write_all(b"77\n")
        });
        let (stdout, stderr) = ended(job.stdin(reader), 0);
        (
            stdout,
            stderr
                .lines()
                .find(|line| line.contains("digest"))
                .unwrap()
                .to_owned(),
        )
    };
    let prompt = run_with_delay(Duration::ZERO);
    assert_eq!(prompt.0, "77\n");
    assert_eq!(run_with_delay(Duration::from_secs(5)), prompt);
}
