//! Open MPI.

use std::collections::BTreeSet;

use super::{exec, run, under_load};
use crate::command::{assert_holds, ended};

const RACE: &str = "mpirun -np 4 @any_source_race";
const THREADS: &str = "mpirun -np 3 @mpi_workers";

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn a_seed_decides_a_race() {
    let [one, other] =
        [7, 8].map(|seed| run(&format!("--on sim:ideal --seed {seed} --verify"), RACE, 0));
    assert_ne!(one.stdout, other.stdout);
    assert_eq!(one.report["observed"]["ranks"], "4");
    assert_eq!(one.report["findings"], serde_json::json!([]));
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn a_new_provider_runs_under_rxd_and_is_told_why_not_under_rxm() {
    let hello = |layer| format!("mpirun -np 2 --mca mtl_ofi_provider_include lf;{layer} @hello");
    let refused = run("--on sim:bringup-1.8 --as lf", &hello("ofi_rxm"), 1);
    assert_holds(
        &refused.stderr,
        &[
            "no simulated endpoint",
            "by ofi_rxm got FI_ENODATA",
            "lacks FI_RMA",
        ],
    );
    assert_eq!(
        run("--on sim:bringup-1.8 --as lf", &hello("ofi_rxd"), 0).stdout,
        "hello from 2 ranks\n"
    );
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn a_job_that_falls_back_to_tcp_does_not_pass() {
    let run = run(
        "--on sim:ideal",
        "mpirun -np 2 --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo @hello",
        1,
    );
    assert_eq!(run.stdout, "hello from 2 ranks\n");
    assert!(run.has("no-endpoint"));
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn slow_sixteen_ranks_complete() {
    assert_eq!(
        run("--on sim:tcp-rxm-1.17", "mpirun -np 16 @hello", 0).stdout,
        "hello from 16 ranks\n"
    );
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn slow_a_race_of_threads_repeats_on_a_busy_machine() {
    for target in ["sim:tcp-rxm-1.17", "ofi:tcp-rxm"] {
        let options = format!("--on {target} --seed 7");
        let race = |_| ended(&mut exec(&options, THREADS), 0);
        let outputs = under_load(|| BTreeSet::from_iter((0..20).map(race)));
        assert_eq!(outputs.len(), 1, "{outputs:#?}");
    }
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn a_seed_decides_a_race_of_threads_on_a_real_provider() {
    let race = |seed| {
        let options = format!("--on ofi:tcp-rxm --seed {seed} --verify");
        run(&options, THREADS, 0).stdout
    };
    assert_ne!(race(1), race(2));
}
