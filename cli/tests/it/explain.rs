//! `muslin explain`, and the catalogue behind it.

use muslin_models::catalogue;
use muslin_models::symptoms::Symptoms;
use serde_json::Value;

use crate::command::{assert_holds, assert_refused, ended, json, muslin, stdout};

fn explain(log: impl AsRef<[u8]>, options: &str, status: i32) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    ended(
        muslin(&format!("explain {options} -")).stdin(file.reopen().unwrap()),
        status,
    )
    .0
}

fn errors_in(log: impl AsRef<[u8]>) -> Vec<Value> {
    let answer: Value = serde_json::from_str(&explain(log, "--json", 0)).unwrap();
    answer["errors"].as_array().unwrap().clone()
}

fn commands_for(log: &str) -> Vec<String> {
    let causes = errors_in(log)[0]["causes"].as_array().unwrap().clone();
    Vec::from_iter(
        causes
            .iter()
            .filter_map(|it| Some(it["reproduce"].as_str()?.to_owned())),
    )
}

#[test]
fn what_users_paste_leads_to_a_case() {
    for (log, case) in [
        (
            "OFI poll failed (ofi_events.c:1061:MPIDI_OFI_handle_cq_error:Input/output error - PTLTE_NOT_FOUND)",
            "closed-peer-is-ptlte-not-found",
        ),
        (
            "OFI poll failed (Input/output error - UNDELIVERABLE)",
            "unreachable-nic-is-undeliverable",
        ),
        (
            "MPICH ERROR [Rank 7]: OFI poll failed: Input/output error",
            "closed-peer-is-ptlte-not-found",
        ),
        (
            "LE resources not recovered during flow control",
            "match-list-exhaustion-aborts",
        ),
        (
            "Cassini Event Queue overflow detected",
            "full-event-queue-stops-senders",
        ),
        (
            "OFI is failing to make progress on posting a receive",
            "flow-control-refuses-receives",
        ),
        (
            "Libfabric call (fi_domain).\n  Location: mtl_ofi_component.c:936\n  Error: Function not implemented (38)",
            "domain-needs-a-service",
        ),
        (
            "OFI error: fi_enable(tcip->txCtx): Invalid resource domain",
            "nic-has-254-endpoints",
        ),
        (
            "fi_getinfo: provider efa output empty list",
            "hints-lack-mr-mode",
        ),
        (
            "NET/OFI Request completed with error. Error: Invalid address",
            "closed-peer-is-enotconn",
        ),
        (
            "Need core provider, skipping ofi_rxm\nprovider ofi_rxm returned -61",
            "hints-lack-mr-mode",
        ),
        ("fi_getinfo failed", "hints-lack-mr-mode"),
        (
            "cxil_map: write error",
            "cxi-maps-device-memory-only-with-hmem",
        ),
        (
            "Unable to register MR: Cannot allocate memory",
            "efa-needs-locked-memory",
        ),
        (
            "rdma_create_qp: Cannot allocate memory (12)",
            "connections-take-queue-pairs",
        ),
        ("fi_mr_reg(): ret=-129", "cxi-keys-have-32-bits"),
        ("cxi: fi_atomic: Operation not supported", "cassini-atomics"),
    ] {
        assert_eq!(
            commands_for(log)[0],
            format!("muslin repro {case}"),
            "{log}"
        );
    }
}

#[test]
fn every_command_fails_and_passes_with_its_setting() {
    let mut tried = Vec::new();
    for symptom in Symptoms::built_in().unwrap().all {
        if symptom.is_derived {
            continue;
        }
        let log = format!(
            "{} {}",
            symptom.texts[0],
            symptom.beside.first().map_or("", String::as_str)
        );
        let errors = errors_in(&log);
        assert_eq!(errors[0]["name"], symptom.name, "{log}");
        for cause in errors[0]["causes"].as_array().unwrap() {
            assert!(
                cause["summary"] != "" && cause["link"].is_string(),
                "{cause}"
            );
            let Some(command) = cause["reproduce"]
                .as_str()
                .and_then(|it| it.strip_prefix("muslin "))
            else {
                continue;
            };
            if tried.contains(&(command.to_owned(), cause["try"].clone())) {
                continue;
            }
            tried.push((command.to_owned(), cause["try"].clone()));
            let only_observes = command.contains("--on");
            assert!(
                json(command, 0)["outcome"] != "ok" || only_observes,
                "{command}"
            );
            if let Some(setting) = cause["try"].as_str() {
                assert_eq!(
                    json(&format!("{command} --set {setting}"), 0)["outcome"],
                    "ok",
                    "{command} {setting}"
                );
            }
        }
    }
    assert!(tried.len() > 15);
}

#[test]
fn every_line_that_a_model_logs_is_explained_by_its_rule() {
    for rule in catalogue::all().unwrap() {
        for line in rule.clauses().filter_map(|it| it.then.log) {
            let errors = errors_in(&line);
            let mut causes = errors[0]["causes"].as_array().unwrap().iter();
            assert!(causes.any(|it| it["rule"] == rule.name), "{line}");
        }
    }
}

#[test]
fn the_logs_provider_narrows_the_causes() {
    let general = "fi_cq_read: Input/output error";
    assert!(commands_for(general).len() > 4);
    assert_eq!(
        commands_for(&format!("using :efa:\n{general}")),
        ["muslin repro closed-peer-is-enotconn"]
    );
}

#[test]
fn another_providers_rule_does_not_explain_a_bare_code() {
    let log = "fi_mr_reg: Key was rejected by service";
    assert_eq!(commands_for(log), ["muslin repro cxi-keys-have-32-bits"]);
    assert_holds(&explain(format!("verbs {log}"), "", 1), &["knows none"]);
}

#[test]
fn a_log_may_be_wrapped_coloured_repeated_or_in_utf_16() {
    let log = "start\r\n3: \x1b[31mle resources NOT\r\n   recovered during flow control\x1b[0m\r\n4: LE resources not recovered\r\n";
    let wide = "\u{feff}".encode_utf16().chain(log.encode_utf16());
    let damaged = [b"\xff\0".as_slice(), log.as_bytes()].concat();
    for bytes in [
        log.into(),
        wide.flat_map(u16::to_le_bytes).collect(),
        damaged,
    ] {
        let errors = errors_in(bytes);
        assert_eq!(
            (errors.len(), &errors[0]["line"], &errors[0]["count"]),
            (1, &2.into(), &2.into())
        );
    }
}

#[test]
fn it_says_when_it_knows_nothing_and_quotes_only_plain_text() {
    let answer = explain(
        format!(
            "ok\nfi_frob failed \x07{}\nread: Input/output\n",
            "é".repeat(100_000)
        ),
        "",
        1,
    );
    assert_holds(&answer, &["knows none", "line 2: fi_frob failed"]);
    assert!(answer.len() < 1000 && !answer.contains('\x07'));
    assert_holds(&explain("", "", 1), &["knows none"]);
    assert_holds(&explain("cp: Input/output error", "", 1), &["knows none"]);
    assert_holds(&explain(b"\x1f\x8b\x08\xff", "", 1), &["zcat"]);
    assert_refused(
        &mut muslin("explain no-such.log"),
        &["cannot read no-such.log"],
    );
    assert_refused(&mut muslin("explain /"), &["cannot read /"]);
}

#[test]
fn settings_and_limits_are_checked() {
    let case = "repro match-list-exhaustion-aborts";
    for (options, words) in [
        (
            "--set FI_CXI_RX_MATCHMODE=hybrid",
            "did you mean `FI_CXI_RX_MATCH_MODE`?",
        ),
        (
            "--set FI_CXI_RX_MATCH_MODE=soft",
            "none of hardware, hybrid, software",
        ),
        (
            "--set FI_CXI_DEFAULT_CQ_SIZE=128K",
            "libfabric reads that as 128",
        ),
        (
            "--set FI_CXI_LLRING_MODE=never",
            "does not honour FI_CXI_LLRING_MODE",
        ),
        ("--set FI_CXI_OPTIMIZED_MRS=maybe", "it takes 1, true"),
        ("--set hybrid", "needs a `=`"),
        ("--limit list-entry=5", "did you mean `list-entries`?"),
        ("--limit list-entries=0", "at least 1"),
    ] {
        assert_refused(&mut muslin(&format!("{case} {options}")), &[words]);
    }
    let small = stdout(&format!("{case} --limit list-entries=1K"), 0);
    assert_holds(
        &small,
        &[
            "list-entries: 1024 of 1024 (100%) on rank 0's host",
            "matching.rs:",
            "the process aborts",
        ],
    );
    assert_holds(
        &stdout("models variables cxi", 0),
        &[
            "FI_CXI_RX_MATCH_MODE=hardware (hardware, hybrid, software)",
            "event-queue",
        ],
    );
}
