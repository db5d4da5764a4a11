//! `bench` across hosts, and its faults. Each test has a network namespace of its own.

use std::path::Path;
use std::process::Command;

use muslin::Record;
use tempfile::{TempDir, tempdir};

use crate::command::{assert_holds, ended};

/// `$bench` is a short run. `listening` waits until `$address` is, and `busy` until 10 MB have
/// crossed the loopback.
const PRELUDE: &str = r#"
    set -e
    ip link set lo up
    trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
    address=127.0.0.1:4700
    bench="$MUSLIN bench tagged --on ofi:tcp-rxm --sizes 8,4K --hang-after 30s"
    listening() { until ss -ltn | grep -qF $address; do sleep 0.05; done; }
    busy() { until awk '/lo:/ { exit $2 < 1e7 }' /proc/net/dev; do sleep 0.05; done; }
    status() { "$@" && echo "status 0" >&2 || echo "status $?" >&2; }
"#;

/// Runs a script in a new folder, and returns that and its stderr.
#[track_caller]
fn isolated(script: &str) -> (TempDir, String) {
    let folder = tempdir().unwrap();
    let mut command = Command::new("timeout");
    command.args([
        "120",
        "unshare",
        "-rn",
        "bash",
        "-c",
        &format!("{PRELUDE}{script}"),
    ]);
    command.env("MUSLIN", env!("CARGO_BIN_EXE_muslin"));
    let (_, stderr) = ended(command.current_dir(folder.path()), 0);
    (folder, stderr)
}

fn counts(folder: &TempDir, name: &str) -> Vec<u64> {
    let record = Record::from_file(folder.path().join(name)).unwrap();
    record.results.iter().map(|one| one.count).collect()
}

#[test]
#[ignore = "needs libfabric and iproute2"]
fn two_namespaces_measure_together_and_outlive_a_stranger() {
    let (folder, _) = isolated(
        r#"
        unshare -n sleep 120 >/dev/null 2>&1 & far=$!
        until [ "$(readlink /proc/$far/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
        ip link add near type veth peer name far netns $far
        # A dormant interface carries traffic, but libfabric does not list it, as when it has just come up.
        ip link set near mode dormant
        ip address add 192.0.2.1/24 dev near; ip link set near up
        there="nsenter -t $far -n"
        $there sh -c 'ip address add 192.0.2.2/24 dev far; ip link set far up; ip link set lo up'
        address=192.0.2.1:4700
        $bench --iters 20 --listen $address --out near.rec & near=$!
        listening
        [ "$(ss -ltnH | awk '{print $4}')" = $address ]
        head -c 3000 /dev/zero | tr '\0' '\377' > /dev/tcp/192.0.2.1/4700 || true
        $there $bench --iters 20 --connect $address --out far.rec
        wait $near
        cmp near.rec far.rec
        "#,
    );
    assert_eq!(counts(&folder, "near.rec"), [20, 20]);
}

#[test]
#[ignore = "needs libfabric and iproute2"]
fn sides_that_disagree_or_never_meet_give_errors() {
    let (_, stderr) = isolated(
        r#"
        status $bench --iters 20 --listen $address & near=$!
        listening
        status $bench --iters 21 --connect $address
        wait $near
        status ${bench/30s/300ms} --listen $address
        status ${bench/30s/300ms} --connect $address
        "#,
    );
    assert_holds(&stderr, &["disagree on `iters`"]);
    assert_eq!(stderr.matches("status 2").count(), 4, "{stderr}");
}

#[test]
#[ignore = "needs libfabric and iproute2"]
fn an_interrupt_or_a_dead_peer_keeps_what_was_measured() {
    for ending in ["kill -INT $near", "kill -KILL $far"] {
        // With `--rate`, each size is one block. The first ends quickly, and the second takes far
        // longer.
        let (folder, stderr) = isolated(&format!(
            r#"
            set -m
            long="${{bench/4K/32M}} --rate 100000 --iters 300"
            $long --listen $address --out kept.rec & near=$!
            $long --connect $address & far=$!
            busy
            {ending}
            status wait $near
            "#
        ));
        assert_holds(&stderr, &["the run ended early", "status 2"]);
        assert_eq!(counts(&folder, "kept.rec"), [300]);
    }
}

#[test]
#[ignore = "needs libfabric and iproute2"]
fn runs_are_made_by_new_processes_or_by_the_same_two() {
    let (folder, _) = isolated(
        r#"
        $bench --iters 23 --runs 5 --label 'a, b' --out local.rec --out local.csv
        grep -q '"a, b",[^,]*,lo,' local.csv
        $bench --iters 23 --runs 5 --listen $address --out near.rec &
        $bench --iters 23 --runs 5 --connect $address
        wait $!
        $MUSLIN compare local.rec near.rec | grep -q '99% interval'
        "#,
    );
    assert_eq!(
        [counts(&folder, "local.rec"), counts(&folder, "near.rec")],
        [[23; 2]; 2]
    );
}

#[test]
#[ignore = "needs libfabric and Open MPI"]
fn under_mpirun_there_is_no_address_to_type() {
    let (folder, _) = isolated(
        "mpirun --allow-run-as-root --oversubscribe -n 3 $bench --iters 10 --out a.rec > printed
        [ $(grep -c 'tagged, 2 senders' printed) = 1 ]",
    );
    assert_eq!(counts(&folder, "a.rec"), [20, 20]);
}

#[test]
#[ignore = "needs libfabric and iproute2"]
fn the_variables_of_other_launchers_are_understood() {
    let (folder, stderr) = isolated(
        r#"
        SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=3 SLURM_PTY_PORT=1 $bench --iters 5 --out shell.rec
        apart="$bench --iters 5 --bind 127.0.0.1 --senders 2"
        for rank in 1 2; do ALPS_APP_PE=$rank $apart --out other.rec & done
        ALPS_APP_PE=0 $apart --out aprun.rec
        wait
        [ ! -e other.rec ]
        ALPS_APP_PE=3 status $apart
        PMI_RANK=1 PMI_SIZE=2 status $bench --bind no..host
        "#,
    );
    assert_eq!(counts(&folder, "shell.rec"), [5, 5]);
    assert_eq!(counts(&folder, "aprun.rec"), [10, 10]);
    assert_holds(
        &stderr,
        &["must start exactly 3 ranks", "cannot bind `no..host`"],
    );
}

#[test]
#[ignore = "needs libfabric and QEMU"]
fn slow_bench_runs_on_verbs() {
    let script = r#"
        for what in tagged write 'writedata --endpoint msg' 'read --endpoint msg'; do
            $0 bench $what --on ofi:verbs --bind $VERBS_VM_ADDR --hang-after 90s \
                --sizes 8,64K --window 1,4 --iters 3 --check || exit
        done"#;
    let mut guest = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.ci/verbs-vm"));
    guest.args(["sh", "-c", script, env!("CARGO_BIN_EXE_muslin")]);
    let (stdout, _) = ended(&mut guest, 0);
    assert_eq!(stdout.matches("provider verbs").count(), 4, "{stdout}");
}
