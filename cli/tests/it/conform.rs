use std::fs;

use serde_json::json as object;

use crate::command::{assert_holds, assert_refused, ended, json, muslin, stdout};

#[test]
fn differences_are_shown_and_exit_1() {
    let arguments = "conform sim:ideal recorded:udp-rxd-1.17 --only truncation,tag_ignore,read";
    let text = stdout(arguments, 1);
    assert_holds(
        &text,
        &[
            "truncation differs sim:ideal rx=ETRUNC",
            "udp-rxd-1.17 rx=ok",
        ],
    );
    assert_holds(&text, &["probe 1 of 2 match", "rdm 1 of 1 match"]);

    let result = json(arguments, 1);
    assert_eq!([&result["compared"], &result["matched"]], [3, 2]);
    assert_eq!(result["probe"], object!({ "compared": 2, "matched": 1 }));
    let row = &result["cases"][1];
    assert_eq!(
        [&row["name"], &row["left"]["rx"], &row["right"]["rx"]],
        ["truncation", "ETRUNC", "ok"]
    );
    assert_eq!(row["same"], false);
}

#[test]
fn skips_deaths_and_missing_endpoints_are_listed_apart() {
    let only = "source_err,tx_only_enable,zero_length,datagram";
    let result = json(
        &format!("conform sim:shm-1.17 recorded:shm-1.17 --only {only}"),
        0,
    );
    assert_eq!(result["compared"], 3);
    assert_eq!(result["skipped"], object!(["source_err"]));
    assert_eq!(result["died"], object!(["tx_only_enable"]));
    assert_eq!(
        result["left_out"],
        object!(["datagram: sim:shm-1.17 has no FI_EP_DGRAM"])
    );
}

#[test]
fn a_recording_stands_in_for_its_target() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str, status| ended(muslin(arguments).current_dir(&folder), status).0;
    run(
        "conform sim:ideal sim:udp-rxd --only first_send,zero_length --record rxd.txt",
        1,
    );
    let same = run(
        "conform sim:udp-rxd recorded:rxd.txt --only probe --except zero_length",
        0,
    );
    assert_holds(
        &same,
        &[
            "probe 1 of 1 match",
            "43 cases that recorded:rxd.txt does not hold",
        ],
    );
    assert_holds(
        &run("conform sim:ideal recorded:rxd.txt", 1),
        &["first_send differs"],
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn bad_input_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("bad.txt"),
        "muslin-answers 1\ncancel: oops\n",
    )
    .unwrap();
    let refusals = [
        (
            "sim:ideal sim:ideal --only truncaton",
            "did you mean `truncation`",
        ),
        ("sim:ideal sim:ideal --only probes", "did you mean `probe`"),
        ("sim:ideal sim:nothing", "nothing"),
        ("sim:ideal recorded:shm-1.71", "did you mean `shm-1.17`"),
        ("sim:ideal recorded:bad.txt", "bad.txt: line 2"),
        (
            "sim:ideal sim:ideal --record absent/out.txt",
            "cannot write absent/out.txt",
        ),
        ("sim:udp-1.17 sim:tcp-msg-1.17", "no case to compare"),
    ];
    for (arguments, words) in refusals {
        let mut command = muslin(&format!("conform {arguments}"));
        assert_refused(command.current_dir(&folder), &[words]);
    }
}

#[test]
#[ignore = "needs libfabric: udp;ofi_rxd"]
fn real_rxd_differs_from_the_ideal() {
    let text = stdout(
        "conform sim:ideal ofi:udp-rxd --only first_send,truncation,zero_length",
        1,
    );
    assert_holds(
        &text,
        &["first_send differs", "src=A", "src=B", "probe 1 of 3 match"],
    );
}
