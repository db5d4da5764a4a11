//! The simulated adapter, against what Soft-RoCE does.

use std::process::Command;

use super::{isolated, program, run};
use crate::command::{assert_holds, ended};

const RECORDED: &str = include_str!("../../../../cases/recordings/verbs/soft-roce.txt");

/// Where no device follows Soft-RoCE. docs/reference/adapter.md has the reasons.
const ALWAYS_DIFFERENT: [&str; 7] = [
    "wrong_local_key: a=LOC_PROT a_state=6 b_state=3 moved=0",
    "misaligned_atomic: a=REM_INV_REQ a_state=6 b_state=6 moved=0",
    "receive_after_error: post=ok b=FLUSH",
    "too_many_reads: rtr=EINVAL",
    "empty_region: region=EINVAL",
    "last_receive_event: event16=1",
    "access_error_event: a=REM_ACCESS a_state=6 b_state=6 moved=0 event3=1",
];

/// Where only `nic:soft-roce` does.
const DIFFERENT_BY_RULE: [&str; 5] = [
    "nothing_signalled: posted=15 stop=ENOMEM",
    "short_receive: a=REM_INV_REQ b=LOC_LEN a_state=6 b_state=6",
    "ud_no_room_for_header: a=op0/id1 b=LOC_LEN a_state=3 b_state=6",
    "ud_too_long: a=LOC_LEN b=none a_state=6 b_state=3",
    "wrong_receive_key: a=REM_OP b=LOC_PROT a_state=6 b_state=6",
];

fn differences(options: &str) -> Vec<String> {
    let printed = run(options, "@verbs_cases", 0).stdout;
    assert_eq!(printed.lines().count(), RECORDED.lines().count());
    let lines = printed.lines().zip(RECORDED.lines());
    lines
        .filter(|(ours, real)| ours != real)
        .map(|it| it.0.to_owned())
        .collect()
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn the_cases_end_as_they_do_on_soft_roce() {
    assert_eq!(differences("--on nic:soft-roce"), ALWAYS_DIFFERENT);
    assert_eq!(
        differences("--on nic:roce"),
        [&DIFFERENT_BY_RULE[..], &ALWAYS_DIFFERENT].concat()
    );
}

#[test]
#[ignore = "needs QEMU"]
fn slow_all_verbs_cases_on_soft_roce_are_as_recorded() {
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/verbs-vm"));
    assert_eq!(ended(guest.arg(program("verbs_cases")), 0).0, RECORDED);
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn a_host_may_have_several_adapters() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("two.toml");
    for base in ["roce", "ib"] {
        std::fs::write(&path, format!("extends = 'nic:{base}'\ncount = 2")).unwrap();
        let run = run(
            &format!("--on nic:{}", path.display()),
            "@verbs_mistakes crosses_adapters",
            0,
        );
        assert_eq!(run.stdout, " a=op1/id1 moved=100\n");
    }
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn a_hosts_address_works_inside_the_job_alone() {
    let script = r#"ip route add 198.18.0.0/15 dev lo && "$0" exec --on nic:roce --timeout 5m -- "$1" uses_its_address"#;
    let command = [
        "sh",
        "-c",
        script,
        env!("CARGO_BIN_EXE_muslin"),
        &program("verbs_mistakes"),
    ];
    assert_holds(
        &ended(&mut isolated(&command), 0).0,
        &["198.18.0.1 bind=ok connect=ok datagram=ENETUNREACH"],
    );
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn a_loop_that_scans_registered_memory_gets_its_write() {
    // With a later limit on computing, only the rule for such loops can let the write land.
    let options = "--on nic:roce --hang-after 10m --timeout 2m";
    assert!(run(options, "@verbs_mistakes scans_mailboxes", 0).has("not-replayable"));
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn a_path_to_the_real_library_gives_the_stand_in() {
    assert_eq!(
        run("--on nic:roce", "@verbs_mistakes loads_by_path", 0).stdout,
        " roce0\n"
    );
}
