//! Real providers under the scheduler.

use super::{PATIENT, exec, isolated, program, run};
use crate::command::{assert_holds, assert_refused, ended};

#[test]
#[ignore = "needs libfabric: fi_pingpong"]
fn each_provider_repeats() {
    for (target, arguments) in [
        ("tcp", "tcp -e msg"),
        ("tcp-rxm", "tcp;ofi_rxm -e rdm"),
        ("udp-rxd", "udp;ofi_rxd -e rdm"),
        ("shm", "shm -e rdm"),
    ] {
        let side = format!("fi_pingpong -p {arguments} -S 64 -I 100");
        let options = format!("--on ofi:{target} --seed 2 --verify");
        let job = format!("{side} : {side} 127.0.0.1");
        let [one, other] = [(); 2].map(|()| run(&options, &job, 0));
        assert_eq!(one.report["observed"]["verified"], "yes");
        // The output holds the times that the program measured.
        assert_holds(&one.stdout, &["usec/xfer"]);
        assert_eq!(one.stdout, other.stdout);
    }
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_rank_pauses_and_dies() {
    for target in ["tcp-rxm", "udp-rxd"] {
        let on = |fault| format!("--on ofi:{target} --verify --fault {fault}");
        let paused = run(&on("pause:rank=0,nth=1,for=5ms"), "@threads unlocked", 0);
        assert_eq!(paused.report["observed"]["faults"], "1 pause");
        let killed = run(&on("death:rank=1,at=1s"), "@threads hang", 1);
        assert_eq!(killed.report["observed"]["faults"], "1 death");
    }
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_failure_is_saved_and_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bug.toml").display().to_string();
    let options = format!("--on ofi:tcp-rxm --fault death:rank=1,nth=2 --seeds 0..1 --save {path}");
    run(&options, "@locks-crossed fixed", 1);
    let mut replay = isolated(&[env!("CARGO_BIN_EXE_muslin"), "replay", &path]);
    replay.args(PATIENT.split(' '));
    let (told, _) = ended(replay.args(["--", &program("locks-crossed"), "fixed"]), 1);
    assert_holds(&told, &["ofi:tcp;ofi_rxm", "This is the saved run"]);
}

/// shm keeps a file for each endpoint, and `isolated` fails if one is left.
#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_killed_rank_leaves_no_shared_memory() {
    let killed = run(
        "--on ofi:shm --fault death:rank=1,nth=2",
        "@locks-crossed fixed",
        1,
    );
    assert_eq!(killed.report["observed"]["faults"], "1 death");
}

#[test]
fn what_cannot_replay_is_refused_by_name() {
    let refused = |options, words| assert_refused(&mut exec(options, "true"), words);
    refused("--on ofi:verbs", &["`verbs`", "hardware"]);
    refused(
        "--on ofi:shm --fault eagain",
        &["`eagain`", "pause and death"],
    );
}
