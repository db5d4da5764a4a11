//! Ranks that misbehave, and launchers that are killed.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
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
    assert_holds(
        &run("--on sim:ideal", "@edge_cases spin", 0).stderr,
        &["spins without calling libfabric"],
    );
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
    let mut launcher = launcher.stdout(Stdio::piped()).spawn().unwrap();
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
    assert_eq!(launcher.wait().unwrap().code(), Some(130));
    assert_gone(&ranks);
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_killed_launcher_leaves_no_rank_no_mailbox_and_no_file() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut launcher, ranks) = lingering(&scratch);
    let maps = fs::read_to_string(format!("/proc/{}/maps", launcher.id())).unwrap();
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    assert_gone(&ranks);
    let is_swept = || fs::read_dir(&scratch).unwrap().count() == 0;
    assert_soon("the launcher's directory stays", is_swept);
    let mailboxes: Vec<_> = maps
        .lines()
        .filter(|line| line.contains("/dev/shm/"))
        .collect();
    assert!(
        mailboxes.len() == 2 && mailboxes.iter().all(|line| line.ends_with("(deleted)")),
        "{maps}"
    );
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
        &["not part of its job"],
    );
    assert_holds(&String::from_utf8_lossy(&output.stdout), &["skip=ENODATA"]);
}

#[test]
#[ignore = "needs libfabric, and root to become another user"]
fn another_user_cannot_attach() {
    const NOBODY: u32 = 65534;
    let [scratch, public] = [(); 2].map(|()| tempfile::tempdir_in("/tmp").unwrap());
    let (mut launcher, ranks) = lingering(&scratch);
    let environment = fs::read_to_string(format!("/proc/{}/environ", ranks[0])).unwrap();
    let mut settings = environment.split('\0');
    let socket = settings.find_map(|setting| setting.strip_prefix("MUSLIN_SOCKET="));
    let socket = Path::new(socket.unwrap());
    let stage = socket.parent().unwrap().canonicalize().unwrap();
    // The other user has a program and a provider of their own, and is given the launcher's socket.
    let [probe, provider] = ["probe", "libmuslin-fi.so"].map(|name| public.path().join(name));
    ended(Command::new("cp").arg(program("probe")).arg(&probe), 0);
    fs::copy(stage.join("libmuslin-fi.so"), &provider).unwrap();
    let open_up = |path: &Path, mode| {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    };
    for path in [scratch.path(), public.path(), &probe, &provider] {
        open_up(path, 0o755);
    }
    let knock = |socket: &Path| {
        let mut outsider = Command::new(&probe);
        outsider
            .args(["muslin", "first_send"])
            .uid(NOBODY)
            .gid(NOBODY);
        outsider
            .env("MUSLIN_SOCKET", socket)
            .envs([("FI_PROVIDER", "muslin"), ("MUSLIN_PROVIDER", "muslin")]);
        outsider.env("FI_PROVIDER_PATH", public.path()).output()
    };
    let [through_proc, by_name] = [socket, &stage.join("socket")].map(knock);
    // Even with the permissions out of the way, the launcher rejects that user.
    open_up(&stage, 0o755);
    open_up(&stage.join("socket"), 0o777);
    let at_the_door = knock(&stage.join("socket"));
    let has_survived = launcher.try_wait().unwrap().is_none();
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    assert!(has_survived);
    for (output, reason) in [
        (through_proc, "Permission denied"),
        (by_name, "Permission denied"),
        (at_the_door, "not part of its job"),
    ] {
        let output = output.unwrap();
        assert_holds(&String::from_utf8_lossy(&output.stderr), &[reason]);
        assert_holds(&String::from_utf8_lossy(&output.stdout), &["skip=ENODATA"]);
    }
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
#[ignore = "needs libfabric: fi_info"]
fn a_sleeping_process_holds_the_job_and_is_named() {
    let mut job = exec("--on sim:ideal --hang-after 5m --timeout 10s", "sh -c");
    let (_, stderr) = ended(job.arg("sleep 1000 & fi_info"), 1);
    assert_holds(&stderr, &["`sleep` sleeps", "`fi_info` waits for its turn"]);
}
