//! `--verify` says where two runs part.

use super::launchers::EVERY_MPI;
use super::marked_line;
use crate::command::assert_holds;

#[test]
#[ignore = "needs libfabric: every MPI"]
fn a_difference_in_a_payload_has_a_sender_an_offset_and_a_place() {
    for mpi in EVERY_MPI {
        let run = mpi.run("--on sim:efa --verify", 2, "sends_its_pid", 1);
        let place = marked_line("mpi_jobs", "sends its pid") + " (MPI_Send in sends_its_pid)";
        assert_holds(&run.stderr, &["rank 1 sent differ from offset 12", &place]);
    }
}
