//! `--trace` and `--fail-on-findings` on `repro`, and that no correct case gets a finding.

use muslin::{Blame, Model, Sim};

use crate::command::{assert_refused, json, muslin, stdout};

#[test]
fn a_trace_shows_the_quirk_and_the_hang() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["run.html", "run.json"] {
        let path = folder.path().join(name);
        stdout(
            &format!("repro gni-remote-cq-data --trace {}", path.display()),
            0,
        );
        let text = std::fs::read_to_string(path).unwrap();
        assert_eq!(text.starts_with("<!doctype html>"), name == "run.html");
        assert!(text.matches(r#":"quirk""#).count() >= 600 && text.contains(r#""outcome":"hang""#));
    }
}

#[test]
fn a_trace_that_cannot_be_written_is_refused() {
    for (file, words) in [
        ("run.txt", ".html or .json"),
        ("no/such/run.html", "cannot write"),
    ] {
        assert_refused(
            &mut muslin(&format!("repro manual-progress --trace {file}")),
            &[words],
        );
    }
}

#[test]
fn a_false_success_fails_the_run_on_request() {
    let command = "repro two_process_bad_rkey --on sim:tcp-rxm-1.17";
    assert_eq!(json(command, 0)["outcome"], "ok");
    assert_eq!(
        json(&format!("{command} --fail-on-findings"), 1)["outcome"],
        "wrong"
    );
    let folder = tempfile::tempdir().unwrap();
    let saved = format!(
        "{command} --fail-on-findings --save {}",
        folder.path().join("x").display()
    );
    let report = json(&saved, 1);
    assert_eq!(report["observed"], json(command, 0)["observed"]);
}

#[test]
fn a_flag_of_a_run_needs_a_case() {
    for flag in [
        "--seeds 0..4",
        "--trace x.html",
        "--with x",
        "--seed 1",
        "--fixed",
    ] {
        assert_refused(&mut muslin(&format!("repro {flag}")), &["<CASE>"]);
    }
}

#[test]
fn no_corrected_case_is_accused() {
    const AUDITED: [&str; 5] = [
        "buffer-reused",
        "context-reused",
        "bad-context",
        "bad-descriptor",
        "released-memory",
    ];
    for name in Model::built_in() {
        let model = Model::named(name)
            .unwrap()
            .with("audit")
            .unwrap()
            .with("late-reads")
            .unwrap();
        for case in muslin_cases::all() {
            let Some(fixed) = &case.fixed else { continue };
            let sim = Sim::new(model.clone())
                .ranks(case.ranks)
                .ranks_per_host(case.ranks_per_host);
            for seed in 0..if name == "strict" { 10 } else { 1 } {
                let report = sim.clone().seed(seed).run(|job| fixed.run(job));
                // Another provider may lack what a case needs, or have a quirk that it does not avoid.
                let is_sound = match name {
                    "strict" | "ideal" => {
                        report.is_ok()
                            && report.findings.iter().all(|it| it.blame != Blame::Program)
                    }
                    _ => report
                        .findings
                        .iter()
                        .all(|it| !AUDITED.contains(&&*it.kind)),
                };
                assert!(is_sound, "{}: {report}", case.name);
            }
        }
    }
}
