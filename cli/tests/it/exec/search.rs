//! Faults, search and replay, on unmodified programs.

use std::collections::BTreeSet;

use super::{PATIENT, exec, isolated, program, run};
use crate::command::{assert_documented, assert_holds, assert_refused, ended, muslin};

/// The options for a program of cases/planted, whose first comment names its faults.
fn options(name: &str) -> String {
    let path = format!("{}/../cases/planted/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let source = std::fs::read_to_string(path).unwrap();
    let (_, rest) = source.split_once("faults:").unwrap();
    let faults = rest.split_once("*/").unwrap().0.split_whitespace();
    faults.fold("--on sim:ideal".into(), |all, fault| {
        format!("{all} --fault {fault}")
    })
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_failure_is_saved_and_replayed_and_a_fix_diverges() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bug.toml").display().to_string();
    let options = format!("--on sim:ideal --fault eagain:op=send,nth=2 --seeds 1..3 --save {path}");
    let found = run(&options, "@backlog-overtaken", 1).report;
    assert_eq!(found["failures"], 2);
    assert_eq!(found["causes"].as_array().unwrap().len(), 1);
    assert_holds(
        found["causes"][0].as_str().unwrap(),
        &["backlog-overtaken.c:10)"],
    );

    let replay = |form, status| {
        let mut replay = isolated(&[env!("CARGO_BIN_EXE_muslin"), "replay", &path]);
        replay.args(PATIENT.split(' '));
        ended(
            replay.args(["--", &program("backlog-overtaken"), form]),
            status,
        )
        .0
    };
    assert_holds(&replay("", 1), &["gets FI_EAGAIN", "This is the saved run"]);
    assert_holds(&replay("fixed", 0), &["Diverged: "]);
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_fault_on_a_rank_that_the_job_lacks_is_no_pass() {
    for options in ["", "--seeds 0..100"] {
        let options = format!("--on sim:ideal --fault death:rank=2 {options}");
        assert_refused(
            &mut exec(&options, "@backlog-overtaken"),
            &["names rank 2", "has only 2"],
        );
    }
    let failed = run(
        "--on sim:ideal --fault death:rank=2",
        "@edge_cases exit_early",
        1,
    );
    assert!(failed.has("fault-unused"));
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_process_pauses_and_dies() {
    let paused = "--on sim:ideal --verify --fault pause:rank=1,nth=1,for=5ms";
    let mixed = run(paused, "@phases-mixed", 1);
    assert_holds(
        &mixed.stderr,
        &["went into phase", "1 pause", "verified = yes"],
    );

    let killed = "--on sim:ideal --fault death:rank=1,nth=2";
    let report = run(killed, "@resent-after-break", 1).report;
    assert_eq!(report["outcome"], "hang");
    assert_eq!(report["observed"]["faults"], "1 death");
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_timed_fault_strikes_a_rank_that_nothing_has_reached() {
    run("--on sim:ideal", "@edge_cases start_late", 0);
    let killed = "--on sim:ideal --fault death:rank=1,at=1s";
    let report = run(killed, "@edge_cases start_late", 1).report;
    assert_eq!(report["outcome"], "hang");
    assert_eq!(report["observed"]["faults"], "1 death");
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn slow_planted_bugs_are_found_and_their_fixes_pass() {
    for name in [
        "backlog-overtaken",
        "phases-mixed",
        "reply-to-nobody",
        "resent-after-break",
        "wake-up-lost",
        "completion-stolen",
        "closed-under-progress",
        "locks-crossed",
        "timeout-races-reply",
    ] {
        let options = options(name);
        let found = run(&format!("{options} --seeds 0..200"), &format!("@{name}"), 1).report;
        assert!(
            (1..=3).contains(&found["causes"].as_array().unwrap().len()),
            "{found}"
        );
        run(
            &format!("{options} --seeds 0..1000"),
            &format!("@{name} fixed"),
            0,
        );
    }
}

/// The report of a search for a planted bug, in Rust or in C, whether or not it finds the bug.
fn search(bug: &str, timing: &str) -> serde_json::Value {
    let Some(name) = bug.strip_suffix(".c") else {
        let output = muslin(&format!("repro {bug} --seeds 0..150 --json{timing}")).output();
        return serde_json::from_slice(&output.unwrap().stdout).unwrap();
    };
    let report = tempfile::NamedTempFile::new().unwrap();
    let (options, path) = (options(name), report.path().display());
    let options = format!("{options} --seeds 0..150 --report {path}{timing}");
    exec(&options, &format!("@{name}")).output().unwrap();
    serde_json::from_slice(&std::fs::read(report.path()).unwrap()).unwrap()
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn slow_planted_bugs_are_found_as_documented() {
    let page = include_str!("../../../../docs/reference/cases.md");
    let table = page.split_once("<!-- planted -->\n").unwrap().1;
    let mut lines = table.lines().take_while(|line| line.starts_with('|'));
    let mut expected: String = lines.by_ref().take(2).flat_map(|it| [it, "\n"]).collect();
    for row in lines {
        let [_, bug, faults, ..] = row.split('|').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let [usual, plain] =
            ["", " --plain-timing"].map(|it| search(bug.trim_matches([' ', '`']), it));
        expected += &format!("|{bug}|{faults}|");
        for found in [&usual, &plain] {
            let first = found["first_failing_seed"].as_u64();
            let needed = first.map_or("not found".into(), |seed| (seed + 1).to_string());
            expected += &format!(" {needed} | {} of {} |", found["failures"], found["runs"]);
        }
        expected += &format!(" {} |\n", usual["causes"].as_array().unwrap().len());
    }
    assert_documented("cases", "planted", &expected);
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn slow_a_hundred_seeds_give_eighty_legal_orders() {
    let order = |seed| {
        let race = run(
            &format!("--on sim:strict --seed {seed}"),
            "mpirun -np 4 @any_source_race",
            0,
        );
        let order = race.stdout.lines().next().unwrap().to_owned();
        for sender in ["1.", "2.", "3."] {
            let own = order
                .split(' ')
                .filter_map(|word| word.strip_prefix(sender));
            assert_eq!(own.collect::<String>(), "012", "{order}");
        }
        order
    };
    let orders: BTreeSet<_> = std::thread::scope(|scope| {
        let share = |first| scope.spawn(move || Vec::from_iter((first..first + 25).map(order)));
        let shares = [0, 25, 50, 75].map(share).into_iter();
        shares.flat_map(|share| share.join().unwrap()).collect()
    });
    println!("{} orders", orders.len());
    assert!(orders.len() >= 80, "only {}", orders.len());
}
