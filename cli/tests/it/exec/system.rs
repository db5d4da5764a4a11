//! Waits, signals, clocks and chance, and the systems that the launcher must run on.

use super::{isolated, program, run};
use crate::command::{assert_refused, ended};

const SYSTEM: &str = "system+-fopenmp";
const CASES: [&str; 13] = [
    "big_writes",
    "signals_interrupt_calls",
    "signal_masks",
    "timers",
    "event_descriptors",
    "children",
    "between_processes",
    "tcp",
    "spins",
    "counting_spin",
    "bounded_spin",
    "open_mp",
    "chance",
];

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn each_part_of_the_system_works_and_repeats() {
    for case in CASES {
        for seed in [0, 1, 2] {
            let options = format!("--on sim:ideal --seed {seed}");
            let [one, other] = [(); 2].map(|()| run(&options, &format!("@{SYSTEM} {case}"), 0));
            if one.has("not-replayable") {
                assert_eq!(case, "counting_spin", "{}", one.stderr);
                continue;
            }
            assert_eq!(one.stdout, other.stdout, "{case}, seed {seed}");
            assert_eq!(one.report["digest"], other.report["digest"], "{case}");
        }
    }
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn slow_linux_itself_does_what_the_cases_assert() {
    for case in CASES {
        ended(&mut isolated(&[&program(SYSTEM), case]), 0);
    }
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn another_seed_draws_other_random_bytes() {
    let [one, other] = [1, 2].map(|seed| {
        let options = format!("--on sim:ideal --seed {seed}");
        run(&options, &format!("@{SYSTEM} chance"), 0).stdout
    });
    for (one, other) in one.split(' ').zip(other.split(' ')).take(4) {
        assert_ne!(one, other);
    }
}

fn confined(how: &str, target: &str) -> std::process::Command {
    let mut command = isolated(&[&program("confined"), how, env!("CARGO_BIN_EXE_muslin")]);
    let options = format!("exec --on {target} --seed 3 --verify --timeout 5m --");
    command.args(options.split(' '));
    command.args([&program("threads"), "with_mutex"]);
    command
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_job_is_the_same_in_a_container_and_under_a_listener() {
    for target in ["sim:ideal", "ofi:tcp-rxm"] {
        let free = run(&format!("--on {target} --seed 3"), "@threads with_mutex", 0);
        for how in ["container", "listener"] {
            assert_eq!(ended(&mut confined(how, target), 0).0, free.stdout, "{how}");
        }
    }
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_system_that_refuses_ptrace_is_named() {
    assert_refused(&mut confined("no-ptrace", "sim:ideal"), &["ptrace"]);
}
