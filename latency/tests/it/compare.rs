use muslin_latency::Record;
use muslin_latency::compare::Comparison;
use serde_json::json;

use crate::{fixture, ramp};

fn breaches(a: &Record, b: &Record, threshold: &str) -> Vec<String> {
    let comparison = Comparison::new(("a", a), ("b", b)).unwrap();
    let held = comparison.held_to(&[threshold.parse().unwrap()]);
    held.unwrap().breaches().to_vec()
}

#[test]
fn ratios_are_b_over_a_for_the_sizes_in_both() {
    let a = ramp("tagged", &[(8, 1000), (64, 1000), (512, 1000)]);
    let b = ramp("tagged", &[(8, 2000), (512, 1000)]);
    let comparison = Comparison::new(("a", &a), ("b", &b)).unwrap();
    let rows = &comparison.json()["rows"];
    let figures = |row: usize| ["size", "p50_ratio", "p99_ratio"].map(|key| rows[row][key].clone());
    assert_eq!(figures(0), [json!(8), json!(2.0), json!(2.0)]);
    assert_eq!(figures(1), [json!(512), json!(1.0), json!(1.0)]);
    let text = comparison.to_string();
    assert!(text.contains("A: 1 of its 3 results have no counterpart"));
    let top = text.lines().find(|line| line.contains('|')).unwrap();
    assert_eq!(top.trim(), "1.00 µs |B");
}

#[test]
fn a_threshold_fails_only_what_is_slower_or_missing() {
    let a = ramp("tagged", &[(8, 1000), (64, 1000)]);
    let b = ramp("tagged", &[(8, 1000), (64, 2000)]);
    let over = "tagged at 64: B's p99 is 2.000 times A's, over the limit of 1.500";
    assert_eq!(breaches(&a, &b, "p99=50%"), [over]);
    assert!(breaches(&a, &b, "2").is_empty() && breaches(&b, &a, "1").is_empty());
    let short = ramp("tagged", &[(8, 1000)]);
    assert_eq!(breaches(&a, &short, "2"), ["B lacks 1 of A's results"]);
}

#[test]
fn a_threshold_holds_at_its_edges() {
    let lasting = |ns| ramp("fi_recv", &[(8, ns), (64, 1000)]);
    assert!(breaches(&lasting(1000), &lasting(1360), "max=36%").is_empty());
    assert_eq!(breaches(&lasting(0), &lasting(1000), "2").len(), 1);
    let mut unfinished = lasting(1000);
    (unfinished.results[0].p50_ns, unfinished.results[0].mean_ns) = (None, None);
    assert!(breaches(&unfinished, &unfinished, "2").is_empty());
    assert_eq!(
        breaches(&lasting(1000), &unfinished, "2"),
        ["fi_recv at 8: B has no samples"]
    );
    let comparison = Comparison::new(("a", &unfinished), ("b", &unfinished)).unwrap();
    assert!(!comparison.to_string().contains("only means"));
}

#[test]
fn a_mean_is_never_passed_off_as_a_median() {
    let osu: Record = fixture("osu_latency.txt").parse().unwrap();
    let ours = ramp("send", &[(8, 1000)]);
    let comparison = Comparison::new(("a", &osu), ("b", &ours)).unwrap();
    let row = &comparison.json()["rows"][0];
    assert_eq!(row["p50_ratio"], json!(null));
    assert_eq!(row["mean_ratio"], json!(500.5 / 1520.0));
    assert!(comparison.held_to(&["p99=2".parse().unwrap()]).is_err());
}

#[test]
fn records_with_nothing_in_common_are_refused() {
    let (a, b) = (ramp("send", &[(8, 10)]), ramp("send", &[(4096, 10)]));
    let error = Comparison::new(("a", &a), ("b", &b)).err().unwrap();
    assert!(
        error
            .to_string()
            .ends_with("a has send at 8, and b has send at 4K")
    );
}

#[test]
fn the_page_fetches_nothing_and_keeps_text_as_text() {
    let a = ramp("<script>", &[(0, 1000), (64, 9000)]);
    let page = Comparison::new(("<img src=x>", &a), ("b", &a))
        .unwrap()
        .html();
    assert_eq!(page.matches("<svg").count(), 3);
    for forbidden in ["<script", "<img", "http", "NaN"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
}
