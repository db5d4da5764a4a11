//! Ranks that misbehave, and launchers that are killed.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::{PATIENT, exec, program, run};
use crate::command::{assert_holds, ended, muslin};

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_rank_that_dies_is_named_and_its_peer_is_ended() {
    let crashed = run("--on sim:ideal --hang-after 3s", "@edge_cases crash", 1);
    assert_holds(
        &crashed.stderr,
        &[
            "Rank 1 (`edge_cases`) has ended",
            "Rank 0 waits for an entry",
        ],
    );
    let left = run("--on sim:ideal", "@edge_cases exit_early", 1);
    assert_eq!(left.report["outcome"], "error");
    assert_holds(&left.stderr, &["exited with status 3"]);
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn stray_pointers_end_the_job_and_not_the_launcher() {
    assert!(run("--on sim:ideal", "@edge_cases scribble", 1).has("memory-corruption"));
    assert!(run("--on sim:ideal", "@edge_cases bad_pointer", 1).has("bad-address"));
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn forks_long_computations_and_waits_that_end_are_no_trouble() {
    assert!(!run("--on sim:ideal", "@edge_cases forks", 0).has("not-replayable"));
    assert!(!run("--on sim:ideal", "@edge_cases give_up", 0).has("not-replayable"));
    assert!(!run("--on sim:ideal", "@edge_cases compute", 0).has("not-replayable"));
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_loop_that_polls_and_sleeps_gets_its_time_and_can_hang() {
    run("--on sim:ideal", "@edge_cases count_rounds", 0);
    let run = run(
        "--on sim:ideal --hang-after 3s --timeout 2m",
        "@edge_cases doze",
        1,
    );
    assert!(!run.has("timeout"));
    assert_holds(&run.stderr, &["Rank 0 waits for an entry"]);
}

#[test]
#[ignore = "needs libfabric, and valgrind"]
fn slow_valgrind_finds_no_invalid_access_by_the_provider() {
    // valgrind reports bytes that the launcher wrote from outside as undefined.
    let valgrind = "valgrind -q --error-exitcode=9 --undef-value-errors=no";
    for (model, program) in [
        ("ideal", "@calls"),
        ("ideal", "@edge_cases close_in_flight"),
        ("ideal --with late-reads", "@edge_cases close_in_flight"),
        ("ideal", "@edge_cases exit_in_flight"),
    ] {
        let run = run(
            &format!("--on sim:{model}"),
            &format!("{valgrind} {program}"),
            0,
        );
        assert!(!run.stderr.contains("Invalid"), "{}", run.stderr);
    }
    let caught = run(
        "--on sim:ideal",
        &format!("{valgrind} @edge_cases read_into_freed"),
        1,
    );
    assert_holds(&caught.stderr, &["Invalid write"]);
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_message_may_be_larger_than_dev_shm() {
    run("--on sim:ideal", "@edge_cases huge", 0);
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn blocking_reads_that_cannot_end_are_a_hang_at_once() {
    let run = run("--on sim:ideal", "@edge_cases deadlock", 1);
    assert!(run.has("hang") && !run.has("timeout"));
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_loop_that_watches_memory_gets_its_write() {
    assert!(!run("--on sim:ideal --verify", "@edge_cases spin", 0).has("not-replayable"));
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn two_jobs_at_once_do_not_meet() {
    let calls = program("calls");
    // Not isolated, and both listen on the same simulated port.
    let digest = || {
        ended(
            muslin(&format!("exec --on sim:ideal {PATIENT} --")).arg(&calls),
            0,
        )
        .1
    };
    let [one, other] = std::thread::scope(|scope| {
        [scope.spawn(digest), scope.spawn(digest)].map(|job| job.join().unwrap())
    });
    assert_eq!(one, other);
}

/// A launcher whose two ranks wait for ever, behind a shell, and their process ids.
fn lingering(scratch: &tempfile::TempDir) -> (Child, [String; 2]) {
    let mut launcher = muslin(&format!("exec --on sim:ideal {PATIENT} -- sh -c"));
    launcher
        .args([r#""$0" linger; true"#, &program("edge_cases")])
        .env("TMPDIR", scratch.path());
    let mut launcher = launcher
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
    (launcher, [(); 2].map(|()| lines.next().unwrap().unwrap()))
}

fn assert_soon(complaint: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "{complaint}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn assert_gone(ranks: &[String]) {
    for pid in ranks {
        let stat = || fs::read_to_string(format!("/proc/{pid}/stat")).ok();
        let is_gone = || stat().is_none_or(|stat| stat.contains(") Z "));
        assert_soon("a rank outlived its launcher", is_gone);
    }
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn an_interrupt_ends_the_ranks_and_cleans_up() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut launcher, ranks) = lingering(&scratch);
    ended(
        Command::new("sh").args(["-c", &format!("kill -INT {}", launcher.id())]),
        0,
    );
    let _input = launcher.stdin.take();
    assert_eq!(launcher.wait().unwrap().code(), Some(130));
    assert_gone(&ranks);
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_killed_launcher_leaves_no_rank_and_no_file() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut launcher, ranks) = lingering(&scratch);
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    assert_gone(&ranks);
    let is_swept = || fs::read_dir(&scratch).unwrap().count() == 0;
    assert_soon("the launcher's directory stays", is_swept);
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_process_outside_the_job_cannot_attach() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut launcher, ranks) = lingering(&scratch);
    let environment = fs::read_to_string(format!("/proc/{}/environ", ranks[0])).unwrap();
    let stage = fs::read_dir(&scratch)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .metadata()
        .unwrap();
    let mut outsider = Command::new(program("probe"));
    outsider.args(["muslin", "first_send"]).envs(
        environment
            .split('\0')
            .filter_map(|setting| setting.split_once('=')),
    );
    let output = outsider.output().unwrap();
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    assert_eq!(stage.permissions().mode() & 0o777, 0o700);
    assert_holds(
        &String::from_utf8_lossy(&output.stderr),
        &["not part of a job"],
    );
    assert_holds(&String::from_utf8_lossy(&output.stdout), &["skip=ENODATA"]);
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_program_that_gives_up_and_fails_is_told_what_it_waited_for() {
    let (_, stderr) = ended(&mut exec("--on sim:ideal", "@edge_cases time_out"), 1);
    assert_holds(
        &stderr,
        &["exited with status 4", "It has 1 receive posted"],
    );
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_sleeping_process_does_not_hold_the_job() {
    let mut job = exec("--on sim:ideal", "sh -c");
    ended(job.arg(format!("sleep 1000 & {}", program("calls"))), 0);
}
