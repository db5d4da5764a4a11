use muslin_latency::Record;
use muslin_latency::bench::{Connection, Operation, Pattern, Plan};
use muslin_models::Model;
use serde_json::{Value, json};

use crate::{ideal_with, measure, plan, refusal};

fn among(ranks: u32, pattern: Pattern, op: Operation) -> Plan {
    Plan {
        pairs: Some((pattern, ranks)),
        ..plan(op, &[8], 6)
    }
}

fn saved(record: &Record, name: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    record.save(folder.path().join(name)).unwrap();
    std::fs::read_to_string(folder.path().join(name)).unwrap()
}

#[test]
fn every_operation_and_endpoint_measures_each_pair_once() {
    let model = Model::named("ideal").unwrap();
    for (&op, endpoint) in Operation::ALL
        .iter()
        .flat_map(|op| [(op, Connection::Rdm), (op, Connection::Msg)])
    {
        for (pattern, pairs) in [
            (Pattern::All, 10),
            (Pattern::Ring, 5),
            (Pattern::Bisection, 3),
        ] {
            let plan = Plan {
                endpoint,
                check: true,
                ..among(5, pattern, op)
            };
            let summary = measure(&model, &plan).summary_json();
            assert_eq!(
                summary["pairs"].as_array().unwrap().len(),
                pairs,
                "{plan:?}"
            );
            assert_eq!(summary["results"][0]["count"], pairs * 6);
            assert_eq!(summary["outliers"], json!([]));
        }
    }
}

#[test]
fn a_slow_rank_and_a_slow_link_are_named() {
    let late = |when: &str| {
        let rule = format!(
            "[[rule]]\nname = 'late'\nat = 'post'\nwhen = {{ op = 'send', {when} }}\nthen.hold = '20us'"
        );
        let record = measure(&ideal_with(&rule), &among(8, Pattern::All, Operation::Send));
        let outliers = record.summary_json()["outliers"].take();
        let brief = |it: &Value| json!([it["kind"], it["hosts"]]);
        Value::from_iter(outliers.as_array().unwrap().iter().map(brief))
    };
    assert_eq!(late("rank = 3"), json!([["slow-host", ["host 3"]]]));
    assert_eq!(
        late("rank = 3, peer_rank = 6"),
        json!([["slow-link", ["host 3", "host 6"]]])
    );
}

#[test]
fn every_export_has_each_pair_and_keeps_names_as_text() {
    let record = measure(
        &Model::named("ideal").unwrap(),
        &among(3, Pattern::All, Operation::Send),
    );
    let text = saved(&record, "a.rec").replace("host 1", "=<b>,1");
    let record: Record = text.parse().unwrap();
    let table = saved(&record, "a.csv");
    assert_eq!(
        (table.lines().count(), table.matches("\"'=<b>,1\"").count()),
        (4, 2)
    );
    assert!(saved(&record, "a.hlog").contains("Tag=send-8-ranks-1-2,"));
    let page = saved(&record, "a.html");
    assert!(page.contains("host 0 and =&lt;b&gt;,1: ") && !page.contains("<b>"));
    let mut broken: Value = serde_json::from_str(&text).unwrap();
    broken["pairs"][1]["ranks"] = json!([0, 3]);
    assert!(refusal(&broken.to_string()).contains("pair 2 is broken"));
}

#[test]
fn further_runs_add_to_each_pair() {
    let model = Model::named("ideal").unwrap();
    let plan = among(3, Pattern::Ring, Operation::Send);
    let mut record = measure(&model, &plan);
    record.add_run(measure(&model, &plan));
    let summary = record.summary_json();
    assert_eq!(
        [
            &summary["pairs"][2]["count"],
            &summary["results"][0]["count"]
        ],
        [12, 36]
    );
}
