//! Packaged applications and benchmarks, unmodified.

use super::launchers::{Mpi, installed};
use super::{isolated, run};
use crate::command::{assert_holds, ended};

/// LAMMPS's table of temperatures, energies and pressures.
fn physics(output: &str) -> Vec<&str> {
    let rows = output.lines().skip_while(|line| !line.contains("Step"));
    rows.take_while(|line| !line.starts_with("Loop time"))
        .collect()
}

#[test]
#[ignore = "needs libfabric: LAMMPS"]
fn slow_lammps_gives_the_physics_of_a_real_run() {
    let job = "-n 4 lmp -log none -in /usr/share/lammps/examples/melt/in.melt";
    let native = format!(
        "mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader {job}"
    );
    let (real, _) = ended(&mut isolated(&Vec::from_iter(native.split(' '))), 0);
    assert!(physics(&real).len() > 5, "{real}");
    for model in ["tcp-rxm-1.17", "cxi"] {
        let run = run(
            &format!("--on sim:{model} --verify"),
            &format!("mpirun {job}"),
            0,
        );
        assert_eq!(physics(&run.stdout), physics(&real));
    }
}

#[test]
#[ignore = "needs libfabric: Intel MPI"]
fn slow_intels_benchmarks_finish() {
    for suite in ["MPI1", "NBC", "RMA", "P2P"] {
        let benchmark = installed(&format!("intel-mpi/bin/IMB-{suite}"));
        let command = format!(
            "{} -n 4 {benchmark} -msglog 15:16 -iter 3",
            Mpi::Intel.launcher()
        );
        let run = run("--on sim:efa,tcp-2.6,verbs-rxm", &command, 0);
        assert_holds(
            run.report["runs"][0]["output"].as_str().unwrap(),
            &["65536"],
        );
    }
}

#[test]
#[ignore = "needs libfabric: mpi4py"]
fn slow_mpi4py_runs_on_mpich_and_open_mpi_5() {
    for mpi in ["mpich", "openmpi-5"] {
        let bin = installed(&format!("mpi4py-{mpi}/bin"));
        let command =
            format!("{bin}/mpiexec -n 4 {bin}/python -m mpi4py.bench ringtest -n 100000 -l 20");
        let run = run("--on sim:cxi --verify", &command, 0);
        assert_holds(&run.stdout, &["time for 20 loops", "4 processes"]);
    }
}
