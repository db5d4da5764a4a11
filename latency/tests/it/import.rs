use muslin_latency::{Basis, Record, Timed, import};

use crate::{fixture, refusal};

fn means(text: &str) -> Vec<(u64, f64)> {
    let record: Record = text.parse().unwrap();
    assert_eq!(record.basis, Basis::Imported);
    let results = record.results.iter();
    results
        .map(|one| (one.size, one.mean_ns.unwrap()))
        .collect()
}

const OSU_TITLE: &str = "# OSU MPI Latency Test v7.4\n";

fn parsed(text: &str) -> Record {
    text.parse()
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn notes(text: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    import::from_file(file.path()).unwrap().1.join("\n")
}

/// Each line under each of the prefixes, in which `{}` stands for a number that rises.
fn prefixed(text: &str, prefixes: &[&str]) -> String {
    let lines = (10..).zip(text.lines()).flat_map(|(second, line)| {
        let stamped = move |prefix: &&str| prefix.replace("{}", &second.to_string()) + line + "\n";
        prefixes.iter().map(stamped)
    });
    lines.collect()
}

/// 20,000 iterations of 64 bytes are 1.2m in a stream, and 2.4m in a ping-pong.
fn fabtests(total: &str) -> String {
    format!(
        "bytes   iters   total       time     MB/sec    usec/xfer   Mxfers/sec\n\
         64      20k     {total}        0.04s     57.14       1.12       0.89\n"
    )
}

fn machine_readable(total: u64) -> String {
    format!(
        "---\n/opt/bin/fi_rdm_tagged_pingpong -m :\n- {{ xfer_size: 64, iterations: 1000, total: \
         {total}, time: 0.002240, MB/sec: 57.142857, usec/xfer: 1.120000, Mxfers/sec: 0.892857 }}\n"
    )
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
    let perftest = fixture("ib_write_lat.txt");
    let header: String = perftest.split_inclusive('\n').take(5).collect();
    let cycles = header + "8 1000 2310.50 9012.00 2466.00 2481.37 90.12 2890.50 9012.00\n";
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
            "does not have the columns",
        ),
        (
            osu.replace("MPI Latency", "MPI Allreduce Latency"),
            "only those of two MPI ranks",
        ),
        (
            osu.replace("MPI Latency", "OpenSHMEM Put Latency"),
            "only those of two MPI ranks",
        ),
        (
            osu.replace("MPI Latency", "MPI Multi Latency"),
            "only those of two MPI ranks",
        ),
        (
            osu.replace("MPI Latency", "NCCL Latency"),
            "only those of two MPI ranks",
        ),
        (
            osu.replace("Latency Test", "Latency Persistent Test"),
            "only those of two MPI ranks",
        ),
        (
            osu.replace("# OSU MPI Latency Test v7.2", ""),
            "has no title",
        ),
        (
            osu.replace("(us)", "(us) Transmit Size"),
            "derived datatypes",
        ),
        (osu.replace("(us)", "(ns)"), "not in a layout"),
        (
            osu.replace("Latency (us)", "MB/s Messages/s"),
            "does not have the columns",
        ),
        (
            osu.replace("4096", "[n1:7] retrying4096"),
            "line 7: this ends like a row",
        ),
        (
            osu.clone() + "# Threads Time\n2 0.25\n",
            "from another table",
        ),
        (
            format!("{OSU_TITLE}# Size Latency (us) Validation\n8 1.50 Fail\n"),
            "damaged data",
        ),
        (
            perftest.replace("RDMA_Write Latency Test", ""),
            "has no title",
        ),
        (
            perftest.replace("Write Latency", "Write Latency Multicast"),
            "no ping-pong",
        ),
        (cycles, "CPU cycles"),
        (fabtests("1.2m"), "is of a stream"),
        (
            format!("$ fi_rdm_bw_mt\n{}", fabtests("2.4m")),
            "not one of fabtests' ping-pongs",
        ),
        (format!("name {}", fabtests("2.4m")), "functional tests"),
        (machine_readable(64_000), "is of a stream"),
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

#[test]
fn prefixes_and_timestamps_change_nothing() {
    let prefixes = [
        "> > ",
        "[rank 1] ",
        "12: ",
        "nid000017: ",
        "[prterun-login1-77@1,0]<stdout>: ",
        "2025-03-01T09:59:{}.1234567Z ",
        "[09:59:{}] 0: ",
        "Mar  1 09:59:{} node7 job[41]: ",
        "Sat Mar  1 09:59:{} 2025[1,0]<stdout>:",
        "[  {}.500000] ",
        "17408231{}.25 ",
        "# ",
    ];
    for name in ["osu_latency.txt", "ib_write_lat.txt", "fi_pingpong.txt"] {
        let text = fixture(name);
        for prefix in prefixes {
            let pasted = format!("Hi,\n```\n{}```\nThanks", prefixed(&text, &[prefix]));
            assert_eq!(parsed(&pasted), parsed(&text), "{prefix}");
        }
    }
    let by_minutes = prefixed(&fixture("osu_latency.txt"), &["09:{} "]);
    assert!(refusal(&by_minutes).contains("has no title"));
}

#[test]
fn the_latency_table_is_found_among_others_in_either_order() {
    let (osu, perftest) = (fixture("osu_latency.txt"), fixture("ib_write_lat.txt"));
    let others = [
        "# OSU OpenSHMEM Put Bandwidth Test\n# Size Bandwidth (MB/s)\n1 1.87\n131072 2.25\n",
        "# OSU MPI Allreduce Latency Test\n# Size Avg Latency(us)\n131072 9.25\n",
        "# OSU MPI-CUDA Latency Test v7.4\n# Size Avg Latency(us)\n8 12.25\n",
        "Send BW Test\n#bytes #iterations BW peak[MB/sec] BW average[MB/sec]\n8 5 1.25 1.25\n",
        "#bytes #repetitions t[usec] Mbytes/sec\n0 1000 1.25 0.00\n",
        &fabtests("1.2m"),
    ];
    for (wanted, other) in others
        .iter()
        .flat_map(|other| [(&osu, other), (&perftest, other)])
    {
        for log in [format!("{wanted}{other}"), format!("{other}{wanted}")] {
            assert_eq!(parsed(&log), parsed(wanted), "{log}");
            assert!(notes(&log).contains("left out the table at line"), "{log}");
        }
    }
    let both = parsed(&format!(
        "{perftest}{}",
        perftest.replace("_Write", "_Read")
    ));
    assert_eq!(
        (&*both.target, both.results.len()),
        ("ib_write_lat, ib_read_lat", 4)
    );
}

#[test]
fn of_server_and_client_one_is_read() {
    for text in ["ib_write_lat.txt", "fi_pingpong.txt"].map(fixture) {
        let both = prefixed(&text, &["0: ", "1: "]);
        assert_eq!(parsed(&both), parsed(&text));
        assert!(notes(&both).contains("the other side's"));
        assert!(refusal(&prefixed(&text, &["", ""])).contains("comes twice"));
    }
}

#[test]
fn warnings_between_rows_are_passed_over() {
    let clean = fixture("osu_latency.txt");
    let warning = "---\n[n1:7] WARNING: slow\n2 more processes have sent help messages\n4096";
    assert_eq!(parsed(&clean.replace("4096", warning)), parsed(&clean));
}

#[test]
fn a_last_row_that_is_cut_anywhere_is_left_out_or_right() {
    for text in ["osu_latency.txt", "ib_write_lat.txt", "fi_pingpong.txt"].map(fixture) {
        let (text, whole) = (
            text.trim_end_matches(['-', ' ', '\n']),
            parsed(&text).results,
        );
        let last_row = text.rfind('\n').unwrap() + 3;
        for cut in (last_row..text.len()).map(|end| parsed(&text[..end])) {
            assert_eq!(cut.results, whole[..whole.len() - 1]);
            assert!(cut.warnings()[0].contains("is cut short"));
        }
    }
}

#[test]
fn device_buffers_give_another_operation() {
    let op = |text: &str| parsed(text).results[0].op.clone();
    let osu = |banner: &str| op(&format!("{banner}\n# Size Latency (us)\n8 1.50\n"));
    let buffers = |place| {
        format!(
            "# OSU MPI-CUDA Latency Test\n# Send Buffer on HOST (H) and Receive Buffer on {place}"
        )
    };
    assert_eq!(osu(&buffers("HOST (H)")), "tagged");
    assert_eq!(osu("$ srun -n 2 ./osu_latency -m 8"), "tagged");
    for banner in [
        &buffers("DEVICE (D)"),
        &buffers("MANAGED (MH)"),
        "# OSU MPI-ROCM Latency Test v7.4",
        "$ srun ./osu_latency D D",
    ] {
        assert_eq!(osu(banner), "tagged-device", "{banner}");
    }
    let perftest = fixture("ib_write_lat.txt");
    for line in [
        "initializing CUDA",
        " Use ROCm memory : ON",
        "$ ib_write_lat --use_cuda=0",
    ] {
        assert_eq!(op(&format!("{line}\n{perftest}")), "write-device", "{line}");
    }
    assert_eq!(
        op(&format!("deallocating GPU buffer 0x1\n{perftest}")),
        "write"
    );
}

#[test]
fn perftests_other_forms_are_read() {
    let text = fixture("ib_write_lat.txt");
    let header = text.lines().nth(4).unwrap();
    let with_samples = text.replace(" 4096", &format!("#, usec\n1, 2.5\n2, 3\n{header}\n 4096"));
    assert_eq!(parsed(&with_samples), parsed(&text));
    let named = text.replace("RDMA_Write Latency Test", "$ ib_read_lat -a node2");
    assert_eq!(parsed(&named).results[0].timed, Timed::RoundTrip);
    assert_eq!(
        parsed(&text.replace("_Write", "_Write_imm")).results[0].op,
        "writedata"
    );
    let by_duration = "Atomic FETCH_AND_ADD Latency Test\n\
        #bytes #iterations t_avg[usec] tps average CPU_Util[%]\n8 912345 2.19 456172.50 99.10\n";
    let one = &parsed(by_duration).results[0];
    assert_eq!(
        (&*one.op, one.mean_ns, one.count),
        ("atomic", Some(2190.0), 912_345)
    );
}

#[test]
fn fabtests_ping_pongs_are_read() {
    let table = fabtests("2.4m");
    assert!(notes(&table).contains("read as `send`"));
    for (text, op) in [
        (table.clone(), "send"),
        (
            format!("$ fi_rma_pingpong -o writedata\n{table}"),
            "writedata",
        ),
        (machine_readable(128_000), "tagged"),
    ] {
        let one = &parsed(&text).results[0];
        assert_eq!((&*one.op, one.size, one.mean_ns), (op, 64, Some(1120.0)));
    }
}

/// The operation, load, method and messages a second of each result.
fn kinds(text: &str) -> Vec<(String, u32, bool, Timed, Option<f64>)> {
    let results = parsed(text).results.into_iter();
    Vec::from_iter(results.map(|it| {
        (
            it.op,
            it.window,
            it.bidirectional,
            it.timed,
            it.messages_per_s,
        )
    }))
}

#[test]
fn a_table_of_bandwidth_is_read_with_its_window() {
    let stream = |op: &str, window, is_both, rate| {
        vec![(
            op.to_owned(),
            window,
            is_both,
            Timed::PerMessage,
            Some(rate),
        )]
    };
    let osu = "# Size      Bandwidth (MB/s)\n1000  2500.00\n";
    let perftest = " #bytes  #iterations  BW peak[MB/sec]  BW average[MB/sec]  MsgRate[Mpps]\n \
                    65536  5000  11000.10  10937.50  0.175000\n";
    for (banner, table, expected) in [
        (
            "# OSU MPI Bandwidth Test v7.4",
            osu,
            stream("tagged", 64, false, 2.5e6),
        ),
        (
            "$ mpirun -n 2 ./osu_bw -W 16",
            osu,
            stream("tagged", 16, false, 2.5e6),
        ),
        (
            "# OSU MPI Bi-Directional Bandwidth Test",
            osu,
            stream("tagged", 64, true, 2.5e6),
        ),
        (
            "# OSU MPI_Get-CUDA Bandwidth Test v5.6",
            osu,
            stream("read-device", 64, false, 2.5e6),
        ),
        (
            "# OSU MPI_Put Bi-directional Bandwidth Test",
            osu,
            stream("write", 64, true, 2.5e6),
        ),
        (
            "# OSU MPI Multiple Bandwidth / Message Rate Test\n# [ pairs: 4 ] [ window size: 32 ]",
            "# Size   MB/s   Messages/s\n1  9.12  9123456.00\n",
            stream("tagged-pairs", 32, false, 9_123_456.0),
        ),
        (
            "RDMA_Write BW Test\n TX depth : 100",
            perftest,
            stream("write", 100, false, 175e3),
        ),
        (
            "Send Bidirectional BW Test\n Number of qps : 2",
            perftest,
            stream("send", 256, true, 175e3),
        ),
        (
            "Atomic FETCH_AND_ADD BW Test",
            perftest,
            stream("atomic", 128, false, 175e3),
        ),
    ] {
        assert_eq!(kinds(&format!("{banner}\n{table}")), expected, "{banner}");
    }
    assert!(
        refusal(&format!("{OSU_TITLE}{osu}")).contains("does not have the columns of osu_latency")
    );
}

#[test]
fn one_sided_latency_is_not_taken_for_half_a_round_trip() {
    let put = "# OSU MPI_Put Latency Test v7.4\n# Synchronization: MPI_Win_flush\n# Size Latency (us)\n8 2.10\n";
    assert_eq!(
        kinds(put),
        [("write".to_owned(), 1, false, Timed::Synchronized, None)]
    );
    let log = format!("{put}{}{put}", fixture("osu_latency.txt"));
    let record = parsed(&log);
    assert_eq!(
        (&*record.target, &*record.results[0].op),
        ("osu_latency, osu_put_latency", "tagged")
    );
    assert!(notes(&log).contains("repeats an earlier table's results"));
}

#[test]
fn a_row_is_exported_the_same_whatever_else_its_log_holds() {
    let folder = tempfile::tempdir().unwrap();
    let rows = |log: &str| {
        let (record, table) = (folder.path().join("a.rec"), folder.path().join("a.csv"));
        parsed(log).save(&record).unwrap();
        Record::from_file(&record).unwrap().save(&table).unwrap();
        let text = std::fs::read_to_string(&table).unwrap();
        text.split_once('\n').unwrap().1.to_owned()
    };
    let latency = fixture("osu_latency.txt");
    let bandwidth = "# OSU MPI Bandwidth Test v7.4\n# Size Bandwidth (MB/s)\n8 15.02\n";
    assert!(rows(bandwidth).starts_with("osu_bw,"));
    assert_eq!(
        rows(&format!("{latency}{bandwidth}")),
        rows(&latency) + &rows(bandwidth)
    );
}
