//! A report on an MPI job speaks of the user's own code.

use std::process::Command;

use super::launchers::{EVERY_MPI, Mpi};
use super::{marked_line, run};
use crate::command::{assert_holds, ended};

fn line(mark: &str) -> String {
    marked_line("mpi_jobs", mark)
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn a_wrong_tag_is_decoded_and_idle_ranks_share_a_paragraph() {
    assert_a_wrong_tag_is_decoded(&["gni"]);
}

/// An MPI lays out its tags by what the provider offers.
#[test]
#[ignore = "needs libfabric: every MPI"]
fn slow_a_wrong_tag_is_decoded_in_other_layouts() {
    assert_a_wrong_tag_is_decoded(&["efa", "verbs-rxm"]);
}

fn assert_a_wrong_tag_is_decoded(models: &[&str]) {
    let awaits = format!(
        "{} (MPI_Recv in wrong_tag) for a message from rank 0 with tag 71 on MPI_COMM_WORLD",
        line("awaits 71")
    );
    for mpi in EVERY_MPI {
        for model in models {
            let run = mpi.run(&format!("--on sim:{model}"), 6, "wrong_tag", 1);
            let (sent, barrier) = (line("sends 70"), line("last barrier"));
            let words = [
                "hang (blame: program)",
                &awaits,
                "with tag 70",
                &sent,
                "Ranks 0, 2 to 5 wait at",
                &barrier,
            ];
            assert_holds(&run.stderr, &words);
        }
    }
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn a_deadlock_is_shown_as_its_cycle() {
    for mpi in EVERY_MPI {
        let run = mpi.run("--on sim:verbs-rxm", 3, "all_send_first", 1);
        let place = line("sends first");
        assert_holds(
            &run.stderr,
            &["blame: program", "0 -> 1 -> 2 -> 0", &place, "MPI_Sendrecv"],
        );
    }
}

#[test]
#[ignore = "needs libfabric: MPICH"]
fn a_providers_bug_is_not_blamed_on_the_program() {
    let run = Mpi::Mpich.run("--on sim:shm-1.17", 2, "probe", 1);
    assert_holds(&run.stderr, &["peek-is-a-plain-receive"]);
    assert!(!run.stderr.contains("blame: program"), "{}", run.stderr);
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn an_abort_keeps_its_message_and_names_its_rank() {
    for mpi in EVERY_MPI {
        let run = mpi.run("--on sim:efa", 3, "last_aborts", 1);
        assert_holds(
            &run.stderr,
            &["untrue: me < ranks - 1", "Rank 2 (", &line("aborts")],
        );
    }
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn functions_of_cpp_and_fortran_are_demangled() {
    for (compiler, source, place) in [
        (
            "mpicxx",
            "halo.cpp",
            "halo.cpp:10 (MPI_Recv in solver::Halo::exchange(int))",
        ),
        (
            "mpif90",
            "halo.f90",
            "halo.f90:7 (MPI_Recv in halo::exchange)",
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let source = format!("{}/tests/c/{source}", env!("CARGO_MANIFEST_DIR"));
        ended(
            Command::new(compiler)
                .args(["-g", &source])
                .current_dir(&folder),
            0,
        );
        let command = format!("mpirun -n 2 {}/a.out", folder.path().display());
        assert_holds(
            &run("--on sim:cxi", &command, 1).stderr,
            &[place, "0 -> 1 -> 0"],
        );
    }
}
