//! `--on` with several targets.

use muslin::Model;

use super::launchers::Mpi;
use super::{exec, run};
use crate::command::{assert_holds, assert_refused, ended};

#[test]
#[ignore = "needs libfabric: MPICH"]
fn the_table_and_its_files_say_where_a_job_fails_and_why() {
    let folder = tempfile::tempdir().unwrap();
    let junit = folder.path().join("junit.xml");
    let options = format!(
        "--on sim:udp-rxd-2.6,verbs-rxm,open-mx --junit {}",
        junit.display()
    );
    let run = Mpi::Mpich.run(&options, 2, "all_send_first", 1);
    let (_, table) = run.stderr.split_once("TARGET").unwrap();
    assert_holds(
        table,
        &[
            "passes",
            "fails (hang)",
            "Deadlock",
            "fi_getinfo refuses it",
            "1 of 3 targets",
        ],
    );
    let runs = run.report["runs"].as_array().unwrap();
    let column = |key: &str| Vec::from_iter(runs.iter().map(|it| it[key].to_string())).join(" ");
    assert_eq!(column("passed"), "true false false");
    assert_eq!(column("outcome"), r#""ok" "hang" "error""#);
    assert_eq!(runs[0]["output"], "all_send_first passed\n");
    let xml = std::fs::read_to_string(junit).unwrap();
    assert_holds(
        &xml,
        &[
            r#"tests="3""#,
            r#"failures="2""#,
            r#"<testcase name="sim:verbs-rxm-2.6""#,
            "0 -&gt; 1",
        ],
    );
}

#[test]
#[ignore = "needs libfabric"]
fn all_is_every_bundled_model_and_each_gets_the_same_input() {
    let folder = tempfile::tempdir().unwrap();
    let [input, report] = ["input", "report.json"].map(|name| folder.path().join(name));
    std::fs::write(&input, "<a & \x1b[1mb\x01>\n").unwrap();
    let options = format!("--on all --report {0} --junit {0}.xml", report.display());
    ended(
        exec(&options, "cat").stdin(std::fs::File::open(input).unwrap()),
        1,
    );
    let xml = std::fs::read_to_string(report.with_extension("json.xml")).unwrap();
    let outputs = xml.matches("<system-out>&lt;a &amp; b&gt;");
    assert_eq!(outputs.count(), Model::built_in().count());
}

#[test]
#[ignore = "needs libfabric: MPICH"]
fn a_list_takes_a_search_and_real_providers() {
    let run = Mpi::Mpich.run("--on sim:cxi,ofi:tcp-rxm --seeds 0..2", 2, "collectives", 0);
    assert_eq!(run.report["runs"][1]["runs"], 2);
    assert_eq!(run.report["runs"][1]["target"], "ofi:tcp;ofi_rxm");
}

#[test]
#[ignore = "needs libfabric"]
fn a_list_is_checked_before_anything_runs() {
    for (options, words) in [
        ("--on sim:cxi,sim:efaa", "efa"),
        ("--on sim:cxi,", "empty item"),
        ("--on sim:cxi,ofi:verbs", "cannot replay"),
        (
            "--on sim:cxi,efa --trace x.html",
            "--trace takes one target",
        ),
    ] {
        assert_refused(&mut exec(options, "sleep 1000"), &[words]);
    }
    assert!(run("--on sim:cxi", "true", 1).report["runs"].is_null());
}
