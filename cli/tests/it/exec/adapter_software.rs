//! Packaged programs and the real providers on the simulated adapter.

use std::collections::BTreeSet;

use super::launchers::{Mpi, installed};
use super::{run, run_with, under_load};
use crate::command::assert_holds;

const OVER_UCX: (&str, &str) = ("OMPI_MCA_pml", "ucx");

/// A server, and then the same program as its client.
fn pair(command: &str) -> String {
    format!("{command} : {command} localhost")
}

#[test]
#[ignore = "needs libfabric: rdma-core's programs"]
fn rdma_cores_programs_pass_and_repeat() {
    assert_holds(
        &run("--on nic:roce", "ibv_devinfo", 0).stdout,
        &["roce0", "PORT_ACTIVE", "Ethernet"],
    );
    let pingpongs = ["rc", "uc", "ud", "srq"].map(|it| {
        ["", "-e"].map(|events| pair(&format!("ibv_{it}_pingpong -g 0 -c -n 50 {events}")))
    });
    let rping = "rping -s -V -C 10 : rping -c -V -C 10 -a 127.0.0.1".to_owned();
    for command in pingpongs.iter().flatten().chain([&rping]) {
        let run = run("--on nic:roce --verify --fail-on-findings", command, 0);
        assert!(!run.stdout.contains("invalid data"), "{}", run.stdout);
    }
}

#[test]
#[ignore = "needs libfabric: perftest"]
fn perftest_prints_the_devices_timing() {
    let figure = |program: &str, column: usize| -> f64 {
        let printed = run("--on nic:ib", &pair(&format!("{program} -n 200")), 0).stdout;
        let mut rows = printed
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace()));
        rows.rfind(|it| it.get(1) == Some(&"200")).expect(&printed)[column]
            .parse()
            .unwrap()
    };
    for (operation, microseconds) in [
        ("send", 1.0..1.5),
        ("write", 1.0..1.5),
        ("read", 2.0..3.0),
        ("atomic", 2.0..3.0),
    ] {
        let latency = figure(&format!("ib_{operation}_lat"), 4);
        assert!(microseconds.contains(&latency), "{operation}: {latency}");
        let rate = figure(&format!("ib_{operation}_bw"), 3);
        assert!(
            operation == "atomic" || (20_000.0..24_000.0).contains(&rate),
            "{operation}: {rate}"
        );
    }
}

#[test]
#[ignore = "needs libfabric: 1.17 and 2.6"]
fn the_real_providers_run_in_both_releases() {
    for libraries in [String::new(), installed("libfabric-2.6/lib")] {
        for (device, options) in [
            ("efa", "-p efa -e rdm"),
            ("roce", "-p verbs -e rdm"),
            ("ib", "-p verbs -e msg"),
        ] {
            let command = pair(&format!("fi_pingpong {options} -c -I 3 -S 70000"));
            run_with(
                &[("LD_LIBRARY_PATH", &libraries)],
                &format!("--on nic:{device} --verify"),
                &command,
                0,
            );
        }
    }
}

#[test]
#[ignore = "needs libfabric: 1.17 and 2.6"]
fn efas_own_bugs_show_and_their_fixed_forms_pass() {
    let (old, new) = (String::new(), installed("libfabric-2.6/lib"));
    for (example, libraries, uses_rdma, words) in [
        ("efa_bad_key", &old, "0", "crash (blame: provider)"),
        ("efa_bad_key", &new, "0", "crash (blame: provider)"),
        ("efa_no_receive_cq", &new, "0", "crash (blame: provider)"),
        ("efa_short_receive", &old, "1", "crash (blame: provider)"),
        ("efa_short_receive", &new, "1", "hang on nic:efa"),
        ("efa_uncounted_inject", &new, "1", "hang on nic:efa"),
    ] {
        let variables = [
            ("LD_LIBRARY_PATH", libraries.as_str()),
            ("FI_EFA_USE_DEVICE_RDMA", uses_rdma),
        ];
        let failed = run_with(
            &variables,
            "--on nic:efa --hang-after 3s",
            &format!("@{example}"),
            1,
        );
        assert_holds(&failed.stderr, &[words, "examples/c/"]);
        run_with(
            &variables,
            "--on nic:efa",
            &format!("@{example} --fixed"),
            0,
        );
    }
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn mpi_runs_over_the_verbs_provider_and_over_ucx() {
    let command = Mpi::OpenMpi4.command(4, "everything");
    for variables in [&[][..], &[OVER_UCX]] {
        let run = run_with(variables, "--on nic:ib --verify", &command, 0);
        assert_eq!(run.stdout, "1 on a host\neverything passed\n");
        assert!(!run.has("bypass"), "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn slow_other_mpis_run_and_16_ranks_do_on_efa() {
    for mpi in [Mpi::Mpich, Mpi::OpenMpi5] {
        mpi.run("--on nic:ib --verify", 4, "everything", 0);
    }
    run_with(
        &[OVER_UCX],
        "--on nic:roce --verify",
        &Mpi::OpenMpi5.command(4, "collectives"),
        0,
    );
    assert_eq!(
        Mpi::OpenMpi4
            .run("--on nic:efa", 16, "collectives", 0)
            .stdout,
        "collectives passed\n"
    );
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn slow_an_mpi_job_has_one_digest_in_100_runs_under_load() {
    let digest = |_| {
        Mpi::OpenMpi4
            .run("--on nic:ib --seed 7", 4, "collectives", 0)
            .report["digest"]
            .to_string()
    };
    let digests: BTreeSet<_> = under_load(|| (0..100).map(digest).collect());
    assert_eq!(digests.len(), 1, "{digests:?}");
}
