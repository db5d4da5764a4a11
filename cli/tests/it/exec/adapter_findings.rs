//! What a report says of a verbs program's mistakes, and faults and search on the adapter.

use super::{PATIENT, Run, exec, isolated, marked_line, program, run};
use crate::command::{assert_holds, assert_refused, ended};

const LATE_RECEIVE: &str = "@verbs_late_receive server : @verbs_late_receive client";

fn kinds(run: &Run) -> Vec<&str> {
    let findings = run.report["findings"].as_array().unwrap().iter();
    findings.map(|it| it["kind"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn each_classic_mistake_gets_its_cause() {
    for (case, kind, words) in [
        (
            "no_receive",
            "no-receive",
            "had no receive posted, and the queue pair's rnr_retry is 1",
        ),
        (
            "nothing_signalled",
            "queue-full",
            "none of its 15 requests is signalled",
        ),
        ("short_receive", "short-receive", "100 bytes"),
        ("wrong_local_key", "bad-local-key", "lkey"),
        ("wrong_remote_key", "bad-remote-key", "rkey"),
        (
            "no_write_right",
            "bad-remote-key",
            "IBV_ACCESS_REMOTE_WRITE",
        ),
        (
            "queue_pair_lacks_right",
            "bad-remote-key",
            "qp_access_flags",
        ),
        ("deregistered_target", "released-memory", "had deregistered"),
        ("missing_attribute", "qp-attributes", "IBV_QP_MIN_RNR_TIMER"),
        ("post_too_early", "qp-state", "RTR"),
        ("psn_ahead", "qp-mismatch", "expects 0x3e8"),
        ("cq_overrun", "cq-overrun", "overflow"),
    ] {
        let run = run("--on nic:roce", &format!("@verbs_cases {case}"), 0);
        assert_eq!(kinds(&run), [kind], "{case}");
        assert_holds(
            &run.stderr,
            &[words, "(blame: program)", "verbs_harness.h:"],
        );
    }
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn correct_programs_get_no_finding() {
    let cases = "rc_send rc_read ud_reply atomics fence selective_signalling extended_post late_receive flush \
        peer_ready_in_time reset_and_reconnect shared_receives busy_objects cm_connection cm_rejection";
    for case in cases.split_whitespace() {
        let options = "--on nic:roce --fail-on-findings --seeds 0..3";
        run(options, &format!("@verbs_cases {case}"), 0);
    }
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn a_mistake_that_hardware_hides_is_named_with_its_line() {
    for (case, status, expected, words, mark) in [
        (
            "never_receives",
            1,
            &["no-receive", "hang"][..],
            "tried again for ever",
            Some("spin"),
        ),
        ("reuses", 0, &["buffer-reused"], "at offset 7", None),
        (
            "deregisters",
            0,
            &["released-memory"],
            "IBV_WC_LOC_PROT_ERR",
            Some("deregister"),
        ),
        ("unmaps", 0, &["released-memory"], "had unmapped", None),
        (
            "forgets_to_acknowledge",
            1,
            &["unacknowledged-events", "hang"],
            "waits for 1 event",
            Some("destroy"),
        ),
        (
            "forgets_to_arm",
            1,
            &["hang"],
            "holds 1 completion, and is not armed",
            Some("wait"),
        ),
        (
            "locks_too_much",
            1,
            &["locked-memory", "exit"],
            "the limit is 49152",
            None,
        ),
    ] {
        let run = run("--on nic:roce", &format!("@verbs_mistakes {case}"), status);
        assert_eq!(kinds(&run), expected, "{}", run.stderr);
        let line = mark.map_or_else(String::new, |mark| marked_line("verbs_mistakes", mark));
        assert_holds(&run.stderr, &[words, &line]);
    }
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn nonsense_gets_an_error_or_ends_only_the_program() {
    let refused = run("--on nic:roce", "@verbs_mistakes passes_nonsense", 0);
    assert_eq!(
        refused.stdout,
        " wraps=EINVAL negative=EINVAL opcode=EINVAL inline=EFAULT a=LOC_LEN\n"
    );
    let crashed = run("--on nic:roce", "@verbs_mistakes passes_a_wild_list", 1);
    assert_eq!(kinds(&crashed), ["exit"]);
    assert_holds(&crashed.stderr, &["SIGSEGV", "verbs_harness.h:"]);
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn a_race_is_found_shrunk_saved_drawn_and_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let [saved, trace] =
        ["bug.toml", "run.json"].map(|it| folder.path().join(it).display().to_string());
    run("--on nic:roce", LATE_RECEIVE, 0);
    let found = run(
        &format!("--on nic:roce --seeds 0..8 --save {saved} --trace {trace}"),
        LATE_RECEIVE,
        1,
    );
    assert_eq!(found.report["causes"].as_array().unwrap().len(), 1);
    assert_holds(&found.stderr, &["no-receive", "verbs_late_receive.c:"]);
    assert_holds(
        &std::fs::read_to_string(trace).unwrap(),
        &["IBV_WR_SEND", "no-receive"],
    );

    let path = program("verbs_late_receive");
    let mut replay = isolated(&[env!("CARGO_BIN_EXE_muslin"), "replay", &saved]);
    replay
        .args(PATIENT.split(' '))
        .args(["--", &path, "server", ":", &path, "client"]);
    assert_holds(&ended(&mut replay, 1).0, &["This is the saved run"]);

    let fixed = LATE_RECEIVE.replace("server", "server --fixed");
    run(
        "--on nic:roce --seeds 0..20 --fault pause --fault lost-message:limit=2",
        &fixed,
        0,
    );
}

#[test]
#[ignore = "needs libfabric: rdma-core's programs"]
fn a_connection_outlives_a_short_outage_and_not_a_long_one() {
    let pingpong = "ibv_rc_pingpong -g 0 -n 20 : ibv_rc_pingpong -g 0 -n 20 localhost";
    let outage = |length| format!("--on nic:roce --fault link-down:rank=1,nth=505,for={length}");
    assert_eq!(
        run(&outage("100ms"), pingpong, 0).report["observed"]["faults"],
        "1 link-down"
    );
    assert_holds(
        &run(&outage("5s"), pingpong, 1).stderr,
        &["IBV_WC_RETRY_EXC_ERR", "down"],
    );
    assert_refused(
        &mut exec("--on nic:roce --fault eagain", pingpong),
        &["eagain"],
    );
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn a_stale_registration_sends_the_old_pages() {
    let one = run("--on nic:roce", "@verbs_mistakes remaps", 0);
    assert_eq!(one.stdout, " status=0 old=4096 new=8192\n");
    assert_eq!(kinds(&one), ["released-memory"]);
    assert_holds(&one.stderr, &[&marked_line("verbs_mistakes", "unmap")]);
    let search = run("--on nic:roce --seeds 3..5", "@verbs_mistakes remaps", 0);
    assert_eq!(search.report["first_blamed_seed"], 3);
    assert_holds(&search.stderr, &["--fail-on-findings", "released-memory"]);
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn unequal_mtus_fail_a_message_of_several_packets() {
    let run = run("--on nic:roce", "@verbs_mistakes disagrees_on_mtu", 0);
    assert_eq!(run.stdout, " status=0 status=9\n");
    assert_holds(
        &run.stderr,
        &["path_mtu is 4096 bytes, and rank 0's is 1024"],
    );
}

#[test]
#[ignore = "needs libfabric: verbs' headers and a C compiler"]
fn seeds_find_a_lost_wake_up() {
    run("--on nic:roce", "@verbs_mistakes arms_too_late", 0);
    let found = run(
        "--on nic:roce --seeds 0..12",
        "@verbs_mistakes arms_too_late",
        1,
    );
    assert_holds(
        &found.stderr,
        &[
            "on entering ibv_req_notify_cq",
            "Poll the CQ empty after arming it",
        ],
    );
}
