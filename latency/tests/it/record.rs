use std::fs;

use muslin_latency::Record;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{fixture, ramp, refusal};

fn json(record: &Record) -> String {
    serde_json::to_string(record).unwrap()
}

#[test]
fn a_saved_record_comes_back_whole() {
    let record = ramp("tagged", &[(8, 1000), (4096, 5_000_000)]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.rec");
    record.save(&path).unwrap();
    let loaded = Record::from_file(&path).unwrap();
    assert_eq!(loaded, record);
    let one = &loaded.results[0];
    assert_eq!((one.count, one.mean_ns), (1000, Some(500.5)));
    let times = [one.min_ns, one.p50_ns, one.p99_ns, one.quantile_ns(0.25)];
    assert_eq!(times, [1, 500, 990, 250].map(Some));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_record_of_version_1_opens_whole() {
    let text = fixture("version-1.rec");
    let record: Record = text.parse().unwrap();
    let one = &record.results[0];
    assert_eq!((one.count, one.quantile_ns(0.5)), (400, Some(22_207)));
    let stored: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(serde_json::json!(record)["setup"], stored["setup"]);
    assert_eq!(
        serde_json::json!(one)["post_ns"],
        stored["results"][0]["post_ns"]
    );
    assert!(record.warnings()[0].contains("descheduled in 2 of 2 results"));
}

#[test]
fn a_record_of_version_2_opens_whole() {
    let text = fixture("version-2.rec");
    let record: Record = text.parse().unwrap();
    let stored: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(serde_json::json!(record), stored);
    assert_eq!(
        (record.label.as_deref(), record.results[0].count),
        (Some("fixture"), 60)
    );
}

#[test]
fn a_failed_save_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.hlog");
    fs::write(&path, "old").unwrap();
    let no_histograms: Record = fixture("osu_latency.txt").parse().unwrap();
    assert!(no_histograms.save(&path).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
}

#[cfg(unix)]
#[test]
fn saving_replaces_the_file_in_one_step_and_follows_links() {
    let folder = tempfile::tempdir().unwrap();
    let [path, link] = ["a.rec", "link.rec"].map(|name| folder.path().join(name));
    fs::write(&path, "old").unwrap();
    std::os::unix::fs::symlink(&path, &link).unwrap();
    let reader = fs::File::open(&path).unwrap();
    ramp("tagged", &[(8, 1000)]).save(&link).unwrap();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert!(link.is_symlink() && Record::from_file(&path).is_ok());
}

#[test]
fn broken_and_newer_records_are_refused() {
    let good = json(&ramp("tagged", &[(8, 1000)]));
    let cases = [
        (
            good.replace("\"version\":2", "\"version\":3"),
            "has version 3",
        ),
        (good[..good.len() / 2].to_owned(), "line 1 column"),
        (good.replace("HISTF", "HISTFAAAA"), "a histogram is damaged"),
        (
            good.replace("\"count\":1000", "\"count\":9"),
            "result 1 is broken",
        ),
        (
            good.replace("\"window\":1", "\"window\":0"),
            "result 1 is broken",
        ),
        ("{}".to_owned(), "not a record"),
    ];
    for (text, expected) in cases {
        assert!(refusal(&text).contains(expected), "{}", refusal(&text));
    }
}

#[test]
fn csv_keeps_text_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.csv");
    ramp("=cmd(\"a\",1)", &[(8, 1000)]).save(&path).unwrap();
    let text = fs::read_to_string(path).unwrap();
    let row =
        "ofi:test,measured,\"'=cmd(\"\"a\"\",1)\",8,1,1,,by-program,1000,1,500.5,500,900,990,";
    assert!(text.lines().nth(1).unwrap().starts_with(row), "{text}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_file_is_read_or_refused_but_never_panics(
        which in 0..4usize, at in any::<prop::sample::Index>(), byte in any::<u8>()
    ) {
        let names = ["osu_latency.txt", "ib_write_lat.txt", "fi_pingpong.txt"];
        let record = || json(&ramp("x", &[(8, 99)]));
        let mut bytes = names.get(which).map_or_else(record, |name| fixture(name)).into_bytes();
        *at.get_mut(&mut bytes) = byte;
        match String::from_utf8_lossy(&bytes).parse::<Record>() {
            Ok(record) => prop_assert!(!record.to_string().contains('\x1b')),
            Err(error) => prop_assert!(!error.to_string().contains('\x1b')),
        }
    }
}
