use muslin_latency::{Basis, Record, Timed};

use crate::{fixture, refusal};

fn means(text: &str) -> Vec<(u64, f64)> {
    let record: Record = text.parse().unwrap();
    assert_eq!(record.basis, Basis::Imported);
    let results = record.results.iter();
    results
        .map(|one| (one.size, one.mean_ns.unwrap()))
        .collect()
}

#[test]
fn osu_latency_gives_means_and_invents_no_percentiles() {
    let text = fixture("osu_latency.txt");
    let expected = [(0, 1500.0), (8, 1520.0), (4096, 3250.0), (65536, 12_000.0)];
    assert_eq!(means(&text), expected);
    assert_eq!(text.parse::<Record>().unwrap().results[0].p50_ns, None);
}

#[test]
fn osu_latency_may_have_tail_columns() {
    let text = "# OSU MPI Latency Test v7.4\n\
        # Size  Avg Latency(us)  P50 Tail Lat(us)  P90 Tail Lat(us)  P99 Tail Lat(us)\n\
        8  1.50  1.40  1.70  3.00\n";
    let one = &text.parse::<Record>().unwrap().results[0];
    let figures = (one.mean_ns, one.p50_ns, one.p90_ns, one.p99_ns);
    assert_eq!(figures, (Some(1500.0), Some(1400), Some(1700), Some(3000)));
}

#[test]
fn perftest_gives_percentiles_and_its_title_names_the_operation() {
    let text = fixture("ib_write_lat.txt");
    let one = &text.parse::<Record>().unwrap().results[1];
    assert_eq!((&*one.op, one.size, one.count), ("write", 4096, 1000));
    let times = [one.min_ns, one.p50_ns, one.p99_ns, one.p999_ns, one.max_ns];
    assert_eq!(times, [2500, 3000, 4500, 11_000, 12_000].map(Some));
    let reads: Record = text.replace("_Write", "_Read").parse().unwrap();
    let one = &reads.results[0];
    assert_eq!((&*one.op, one.timed), ("read", Timed::RoundTrip));
}

#[test]
fn fi_pingpong_has_binary_sizes_and_decimal_counts() {
    let text = fixture("fi_pingpong.txt");
    assert_eq!(means(&text), [(64, 1e3), (1536, 2e3), (1 << 20, 2e5)]);
    assert_eq!(text.parse::<Record>().unwrap().results[0].count, 10_000);
}

#[test]
fn a_jobs_other_output_is_passed_over() {
    let clean = fixture("osu_latency.txt");
    let noisy = format!("srun: job 7 queued\n2 nodes\n{clean}[n1:77] done\n2025-01-02 ended\n");
    assert_eq!(means(&noisy.replace('\n', "\r\n")), means(&clean));
}

#[test]
fn what_would_be_misread_is_refused_with_its_line() {
    let osu = fixture("osu_latency.txt");
    let cases = [
        (osu.replace("1.52", "1,52"), "line 6: `1,52` is not a time"),
        (osu.replace("1.52", "nan"), "line 6: `nan` is not a time"),
        (osu.replace("1.52", ""), "line 6: the row has 1 columns"),
        (
            osu.replace("4096", "4.096"),
            "line 7: `4.096` is not a whole number",
        ),
        (osu.repeat(2), "line 13: size 0 comes twice"),
        (
            osu.replace("Latency (us)", "Bandwidth (MB/s)"),
            "is of bandwidth",
        ),
        (
            osu.replace("MPI Latency", "MPI Allreduce Latency"),
            "only osu_latency",
        ),
        (osu.clone() + &fixture("fi_pingpong.txt"), "a second tool"),
        (String::new(), "it is empty"),
        ("hello".to_owned(), "neither a record nor"),
    ];
    for (text, expected) in cases {
        for text in [text.replace('\n', "\r\n"), text] {
            assert!(refusal(&text).contains(expected), "{}", refusal(&text));
        }
    }
}
