//! Running out of a pool under `exec`, and `muslin headroom`.

use serde_json::Value;

use super::{isolated, program, run, run_with};
use crate::command::{assert_holds, assert_refused, ended, muslin};

fn headroom(options: &str, status: i32) -> String {
    let mut command = isolated(&[env!("CARGO_BIN_EXE_muslin"), "headroom"]);
    command
        .args(options.split(' '))
        .args(["--", "mpiexec", "-n", "{}", &program("flood")]);
    ended(&mut command, status).0
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn the_prediction_is_where_the_job_dies_and_the_advice_saves_it() {
    let options = "--on sim:cxi --limit list-entries=1400";
    let forecast: Value =
        serde_json::from_str(&headroom(&format!("{options} --ranks 2,3,4 --json"), 0)).unwrap();
    let first = &forecast["pools"][0];
    assert_eq!(
        (&first["name"], &first["runs_out_at"]),
        (&"list-entries".into(), &6.into())
    );
    let near = run(options, "mpiexec -n 5 @flood", 0);
    assert_holds(&near.stderr, &["headroom list-entries: 12", "of 1400 (8"]);
    let words = [
        "LE resources not recovered during flow control",
        "flood.c:16 (MPI_Irecv",
        "list-entries: 1400 of 1400",
    ];
    assert_holds(&run(options, "mpiexec -n 6 @flood", 1).stderr, &words);
    let hybrid = run_with(
        &[("FI_CXI_RX_MATCH_MODE", "hybrid")],
        options,
        "mpiexec -n 6 @flood",
        0,
    );
    assert_holds(&hybrid.stdout, &["1500 rows, with a sum of 4500"]);
}

#[test]
#[ignore = "needs libfabric: Open MPI"]
fn a_run_that_fails_ends_the_series() {
    let text = headroom("--on sim:cxi --limit list-entries=700 --ranks 2,3,4,8", 1);
    assert_holds(
        &text,
        &[
            "peak at 2, 3 ranks",
            "about 4 ranks",
            "FI_CXI_RX_MATCH_MODE=hybrid",
            "an extrapolation",
            "With 4 ranks the job failed",
        ],
    );
}

#[test]
fn it_needs_a_model_and_two_sizes() {
    assert_refused(
        &mut muslin("headroom --on sim:cxi --ranks 4,4 -- true"),
        &["at least two sizes"],
    );
    assert_refused(
        &mut muslin("headroom --on nic:efa --ranks 2,4 -- true"),
        &["needs a sim: target"],
    );
}

#[test]
#[ignore = "needs libfabric"]
fn cxi_gives_its_own_code_and_text_for_an_error() {
    let printed = run("--on sim:cxi", "@variables cxi bad_address", 0).stdout;
    assert_holds(&printed, &["err=EIO prov_errno=18 text=ENTRY_NOT_FOUND"]);
}
