//! The tests of `exec` that need no libfabric.

use std::fs::File;
use std::io::Write;

use crate::command::{assert_holds, assert_refused, ended, muslin};

#[test]
fn bad_usage_is_refused() {
    for (arguments, words) in [
        ("--on ofi:verbs -- true", "hardware runs outside"),
        (
            "--on ofi:tcp --fault lost-message -- true",
            "`lost-message` needs a sim: target",
        ),
        (
            "--on ofi:tcp --with late-reads -- true",
            "--with needs a sim: target",
        ),
        (
            "--on sim:ideal --gdb 0 --seeds 0..2 -- true",
            "--gdb takes one run",
        ),
        ("--on sim:idael -- true", "did you mean `ideal`"),
        ("--on sim:ideal -- true :", "a program is missing"),
        ("--on sim:ideal -n 0 -- true", "from 1 to 1024"),
        (
            "--on sim:ideal --ranks-per-host 0 -- true",
            "at least one rank",
        ),
        ("--on sim:ideal --as a;b -- true", "not a provider's name"),
        (
            "--on sim:ideal -- ./no-such-program",
            "cannot start `./no-such-program`",
        ),
        (
            "--on sim:ideal --report no/such/folder.json -- echo ran",
            "no/such/folder.json",
        ),
    ] {
        assert_refused(&mut muslin(&format!("exec {arguments}")), &[words]);
    }
}

#[test]
fn a_job_that_opens_no_endpoint_fails() {
    let (stdout, stderr) = ended(
        &mut muslin("exec --on sim:ideal -n 2 -- printenv MUSLIN_RANK MUSLIN_SIZE"),
        1,
    );
    let mut lines: Vec<_> = stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["0", "1", "2", "2"]);
    assert_holds(
        &stderr,
        &["opened no simulated endpoint", "No call of fi_getinfo"],
    );
}

#[test]
fn a_timeout_ends_a_job_that_is_not_hung() {
    let (_, stderr) = ended(
        &mut muslin("exec --on sim:ideal --timeout 300ms -- sha1sum /dev/zero"),
        1,
    );
    assert_holds(&stderr, &["--timeout ran out"]);
}

#[test]
fn a_search_leaves_no_zombies() {
    let folder = tempfile::tempdir().unwrap();
    // Each run looks for the children of the earlier ones, and never waits for its own.
    let script = "for pid in $(cat pids); do cat /proc/$pid/stat >> left; done
        sleep 0.1 & echo $! >> pids; exec sleep 0.3";
    let mut search = muslin("exec --on sim:ideal --seeds 0..2 --jobs 1 -- sh -c");
    ended(search.arg(script).current_dir(&folder), 1);
    let left = std::fs::read_to_string(folder.path().join("left")).unwrap();
    assert!(!left.contains("(sleep) Z"), "{left}");
}

#[test]
fn every_run_of_a_job_reads_the_same_input() {
    let options = ["--verify", "--seeds 0..2 --jobs 1", "--save bug.toml"];
    for (options, delay) in options.into_iter().flat_map(|it| [(it, 0), (it, 3)]) {
        let folder = tempfile::tempdir().unwrap();
        let (reader, mut writer) = std::io::pipe().unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_secs(delay));
            writer.write_all(b"seven")
        });
        let mut exec = muslin(&format!("exec --on sim:ideal {options} -- sh -c"));
        exec.arg(r#"echo "$(cat)" >> seen"#).current_dir(&folder);
        ended(exec.stdin(reader), 1);
        let seen = std::fs::read_to_string(folder.path().join("seen")).unwrap();
        assert_eq!(seen, "seven\n".repeat(seen.lines().count().max(2)));
    }
}

#[test]
fn input_that_never_ends_is_no_hang() {
    let verify = || muslin("exec --on sim:ideal --verify -- cat");
    assert_refused(
        verify().stdin(File::open("/dev/zero").unwrap()),
        &["64 MiB"],
    );
    for (command, words) in [
        ("true", "verified = yes"),
        ("cat", "`cat` waits for standard input"),
    ] {
        let (reader, _writer) = std::io::pipe().unwrap();
        let mut job = muslin(&format!(
            "exec --on sim:ideal --verify --idle-limit 3s -- {command}"
        ));
        assert_holds(&ended(job.stdin(reader), 1).1, &["still open", words]);
    }
}
