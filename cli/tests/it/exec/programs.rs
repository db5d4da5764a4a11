//! Programs that use libfabric directly.

use super::{isolated, program, run, run_with};
use crate::command::{assert_holds, ended};

fn pingpong(options: &str) -> String {
    format!("fi_pingpong -c {options} : fi_pingpong -c {options} 127.0.0.1")
}

#[test]
#[ignore = "needs libfabric: fi_pingpong"]
fn pingpong_runs_on_each_type_of_endpoint() {
    for kind in ["rdm", "msg", "dgram"] {
        let run = run(
            "--on sim:ideal",
            &pingpong(&format!("-p muslin -e {kind} -S 64")),
            0,
        );
        let row = run
            .stdout
            .lines()
            .find(|line| line.starts_with("64 "))
            .unwrap();
        // No real exchange between two processes through a launcher takes so little.
        let microseconds: f64 = row.split_whitespace().nth(6).unwrap().parse().unwrap();
        assert!((0.5..3.0).contains(&microseconds), "{row}");
    }
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn one_build_gives_one_run_under_both_libraries() {
    let folder = std::env::var("MUSLIN_LIBFABRIC_2").expect("MUSLIN_LIBFABRIC_2 is not set");
    let newer = [("LD_LIBRARY_PATH", folder.as_str())];
    assert_holds(
        &ended(isolated(&["fi_info", "--version"]).envs(newer), 0).0,
        &["libfabric: 2.6"],
    );
    let [old, new] =
        [&[][..], &newer].map(|variables| run_with(variables, "--on sim:ideal", "@calls", 0));
    assert_eq!(old.report["digest"], new.report["digest"]);
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn every_form_of_call_works_and_repeats() {
    let run = run("--on sim:ideal --verify", "@calls", 0);
    assert_holds(
        &run.stderr,
        &["verified = yes", "-FI_ENOSYS: fi_scalable_ep."],
    );
    assert!(!run.has("not-replayable"));
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_second_thread_is_served_and_replays() {
    assert!(!run("--on sim:ideal --seed 2 --verify", "@calls thread", 0).has("not-replayable"));
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn an_event_loop_wakes_under_either_progress_model() {
    assert_eq!(
        run("--on sim:ideal", "@epoll_echo muslin", 0).stdout,
        "100 echoes\n"
    );
    assert_eq!(
        run(
            "--on sim:tcp-rxm-1.17 --as tcp;ofi_rxm",
            "@epoll_echo tcp;ofi_rxm",
            0
        )
        .stdout,
        "100 echoes\n"
    );
}

#[test]
#[ignore = "needs libfabric: udp;ofi_rxd"]
fn the_gni_case_passes_on_rxd_and_hangs_on_gni() {
    let (stdout, _) = ended(
        &mut isolated(&["timeout", "120", &program("remote_cq_data"), "udp;ofi_rxd"]),
        0,
    );
    assert_eq!(stdout, "600 writes arrived\n");
    let hung = run(
        "--on sim:gni-1.11 --as gni --hang-after 3s",
        "@remote_cq_data gni",
        1,
    );
    assert_eq!(hung.report["outcome"], "hang");
    assert_holds(&hung.stderr, &["600 unread FI_EOPNOTSUPP", "Add FI_WRITE"]);
    assert_eq!(
        run(
            "--on sim:gni-1.11 --as gni",
            "@remote_cq_data gni --fixed",
            0
        )
        .stdout,
        stdout
    );
}

#[test]
#[ignore = "needs libfabric: fi_pingpong"]
fn real_utility_providers_run_on_a_simulated_core() {
    run(
        "--on sim:udp-1.17",
        &pingpong("-p muslin;ofi_rxd -e rdm -S 20000"),
        0,
    );
    run(
        "--on sim:tcp-msg-1.17",
        &pingpong("-p muslin;ofi_rxm -e rdm -S 20000"),
        0,
    );
}

#[test]
#[ignore = "needs libfabric: fi_info"]
fn each_refusal_has_its_reason() {
    let refused = run(
        "--on sim:udp-1.17",
        "fi_info -p muslin -t FI_EP_DGRAM -c FI_RMA",
        1,
    );
    assert_holds(
        &refused.stderr,
        &["opened no simulated endpoint", "lacks FI_RMA"],
    );
    let layered = run(
        "--on sim:verbs-rxm-1.17 --as verbs",
        "fi_info -p verbs;ofi_rxm",
        1,
    );
    assert_holds(&layered.stderr, &["use --as 'verbs;ofi_rxm'"]);
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn verify_shows_the_first_difference() {
    let run = run("--on sim:ideal --verify", "@edge_cases send_pid", 1);
    assert_eq!(run.report["outcome"], "wrong");
    assert_holds(
        &run.stderr,
        &[
            "first differ at step",
            "rank 1 sent differ from offset 0",
            "edge_cases.c:",
        ],
    );
}

#[test]
#[ignore = "needs libfabric: fi_pingpong"]
fn ranks_that_share_a_host_take_the_shorter_path() {
    let time = |options| {
        let stdout = run(options, &pingpong("-p muslin -e rdm -S 64"), 0).stdout;
        stdout
            .split_whitespace()
            .rev()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    assert!(time("--on sim:ideal --ranks-per-host 2") < time("--on sim:ideal"));
}

#[test]
#[ignore = "needs libfabric"]
fn slow_our_backend_does_every_operation_on_hardware_models() {
    // As on the real one, writedata has to be switched on.
    let cxi = "cxi-2.6 --without writedata-is-not-implemented";
    for (model, provider) in [("gni-1.11", "gni"), (cxi, "cxi"), ("strict", "muslin")] {
        for op in [
            "send",
            "tagged",
            "inject",
            "write",
            "writedata",
            "read",
            "atomic",
        ] {
            let bench = format!(
                "{} bench {op} --on ofi:{provider} --sizes 8 --iters 50 --json",
                env!("CARGO_BIN_EXE_muslin")
            );
            let run = run(&format!("--on sim:{model} --as {provider}"), &bench, 0);
            let record: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
            assert_eq!(record["results"][0]["count"], 50, "{op} on {model}");
            assert!(
                !run.stderr.contains("blame: program"),
                "{op} on {model}: {}",
                run.stderr
            );
        }
    }
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn a_rank_that_its_descriptor_wakes_sees_the_new_time_and_the_entry() {
    run(
        "--on sim:ideal --hang-after 30s",
        "@edge_cases wake_on_fd",
        0,
    );
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn an_address_vector_of_no_given_type_is_told_its_own() {
    run(
        "--on sim:ideal --hang-after 30s",
        "@edge_cases open_type",
        0,
    );
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn reads_that_time_out_take_their_timeouts() {
    run("--on sim:ideal", "@edge_cases tick", 0);
}
