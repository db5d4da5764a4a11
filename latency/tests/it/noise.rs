//! Verdicts and trends, on records of several runs.

use muslin_latency::Record;
use muslin_latency::compare::{Comparison, Trend, Verdict};
use serde_json::json;

use crate::ramp;

/// Ten runs, which take from `level` to `level + spread` percent of a microsecond.
fn runs(level: u64, spread: u64) -> Record {
    let run = |index: u64| {
        let mut run = ramp("tagged", &[(8, 20 * level + 20 * spread * index / 9)]);
        run.results[0].messages_per_s = run.results[0].mean_ns.map(|ns| 1e9 / ns);
        run
    };
    let mut record = run(0);
    (1..10).for_each(|index| record.add_run(run(index)));
    record
}

fn judged(a: &Record, b: &Record, threshold: &str) -> (Verdict, usize) {
    let comparison = Comparison::new(("a", a), ("b", b)).unwrap();
    let held = comparison.held_to(&[threshold.parse().unwrap()]).unwrap();
    (held.verdict(), held.breaches().len())
}

#[test]
fn only_a_difference_beyond_the_noise_fails() {
    let (quiet, noisy) = (runs(100, 2), runs(100, 80));
    assert_eq!(judged(&quiet, &runs(103, 2), "10%"), (Verdict::Same, 0));
    assert_eq!(judged(&quiet, &runs(120, 2), "10%"), (Verdict::Slower, 1));
    assert_eq!(judged(&runs(120, 2), &quiet, "10%"), (Verdict::Faster, 0));
    assert_eq!(
        judged(&noisy, &runs(120, 80), "10%"),
        (Verdict::CannotTell, 0)
    );
    assert_eq!(judged(&noisy, &runs(200, 160), "10%"), (Verdict::Slower, 1));
}

#[test]
fn one_disturbed_run_hides_nothing() {
    let mut disturbed = runs(100, 2);
    disturbed.add_run(ramp("tagged", &[(8, 200_000)]));
    assert_eq!(judged(&disturbed, &runs(150, 2), "10%").0, Verdict::Slower);
}

#[test]
fn a_side_with_one_run_is_held_to_its_plain_ratio_and_says_so() {
    let (a, b) = (runs(100, 80), ramp("tagged", &[(8, 3400)]));
    assert_eq!(judged(&a, &b, "10%"), (Verdict::Slower, 1));
    let json = Comparison::new(("a", &a), ("b", &b)).unwrap().json();
    assert_eq!(json["rows"][0]["p50_interval"], json!(null));
    assert!(
        json["notes"][0]
            .as_str()
            .unwrap()
            .starts_with("B has no measure of noise")
    );
}

#[test]
fn bandwidth_fails_when_it_is_lower() {
    let (fast, slow) = (runs(100, 2), runs(125, 2));
    for threshold in ["bandwidth=10%", "bandwidth=0.9"] {
        assert_eq!(judged(&fast, &slow, threshold), (Verdict::Slower, 1));
        assert_eq!(judged(&slow, &fast, threshold), (Verdict::Faster, 0));
    }
    assert_eq!(judged(&fast, &slow, "bandwidth=25%"), (Verdict::Same, 0));
}

#[test]
fn a_trend_marks_each_step_once_and_a_drift_in_the_end() {
    let changes = |levels: &[u64]| {
        let records = Vec::from_iter(levels.iter().map(|it| runs(*it, 3)));
        let names = Vec::from_iter((0..levels.len()).map(|it| format!("<{it}>")));
        let named = names.iter().map(String::as_str).zip(&records);
        let trend = Trend::new(named.collect(), &[]).unwrap();
        assert!(!trend.html().contains("<1>"));
        let all = trend.json()["changes"].take();
        let brief =
            |it: &serde_json::Value| format!("{} {}", it["record"], it["verdict"]).replace('"', "");
        Vec::from_iter(all.as_array().unwrap().iter().map(brief))
    };
    assert!(changes(&[100, 102, 99, 101]).is_empty());
    assert_eq!(
        changes(&[100, 101, 150, 151, 100]),
        ["<2> slower", "<4> faster"]
    );
    assert_eq!(changes(&[100, 104, 108, 112, 116, 120, 124]).len(), 1);
}
