use std::fs;
use std::process::Stdio;

use muslin_cases::{Case, Group};

use crate::command::{assert_holds, assert_refused, ended, json, muslin, stdout};

fn bugs() -> impl Iterator<Item = &'static Case> {
    let cases = muslin_cases::all().iter();
    cases.filter(|case| case.group == Group::Bugs && case.faults.is_empty())
}

#[test]
fn every_bug_shows_and_its_fixed_form_passes() {
    for Case { name, target, .. } in bugs() {
        let report = json(&format!("repro {name}"), 0);
        assert_eq!(report["target"], *target);
        assert_ne!(report["outcome"], "ok", "{name}");
        assert_eq!(
            json(&format!("repro {name} --fixed"), 0)["outcome"],
            "ok",
            "{name}"
        );
    }
}

#[test]
fn every_mistake_shows_and_its_fixed_form_passes() {
    let cases = muslin_cases::all().iter();
    for Case { name, .. } in cases.filter(|case| case.group == Group::Mistakes) {
        let outcome = |form| json(&format!("repro {name} {form}"), 0)["outcome"].take();
        assert_eq!([outcome(""), outcome("--fixed")], ["error", "ok"], "{name}");
    }
}

#[test]
fn no_bug_shows_on_the_ideal_provider() {
    for Case { name, .. } in bugs() {
        let report = json(&format!("repro {name} --on sim:ideal"), 0);
        assert_eq!(report["outcome"], "ok", "{name}");
    }
}

#[test]
fn the_vanished_writes_are_explained() {
    let text = stdout("repro gni-remote-cq-data", 0);
    assert_holds(
        &text,
        &[
            "hang on sim:gni-1.11",
            "FI_WRITE",
            "600 unread FI_EOPNOTSUPP",
        ],
    );
    assert_holds(
        &text,
        &["posted = 600", "arrived = 0", "gni_remote_cq_data.rs:"],
    );
}

#[test]
fn gni_gives_no_source_buf_or_len() {
    let observed = &json("repro gni-dropped-source", 0)["observed"];
    let fields = ["data", "source", "buf", "len"].map(|key| observed[key].as_str().unwrap());
    assert_eq!(fields, ["0x7", "FI_ADDR_NOTAVAIL", "null", "0"]);
}

#[test]
fn a_bug_goes_away_with_its_rule() {
    let causes = [
        ("gni-remote-cq-data", "write-needs-fi-write"),
        ("gni-dropped-source", "cq-data-entry-is-bare"),
        ("rxd-dropped-source", "source-is-always-zero"),
        ("tx-only-endpoint", "enable-needs-rx-cq"),
        ("same-host-connect", "same-host-connect-garbles-match-bits"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, rule) in causes {
        let findings = json(&format!("repro {name}"), 0)["findings"].take();
        let is_named = |finding: &serde_json::Value| finding["rule"] == rule;
        assert!(
            findings.as_array().unwrap().iter().any(is_named),
            "{findings}"
        );
        assert_eq!(
            json(&format!("repro {name} --without {rule}"), 0)["outcome"],
            "ok"
        );

        let target: muslin::Target = muslin_cases::find(name).unwrap().target.parse().unwrap();
        let copy = target.model().unwrap().to_toml();
        let marked = copy
            .replace("[[rule]]", "\0[[rule]]")
            .replace("[[mechanism]]", "\0[[mechanism]]");
        let is_other = |table: &&str| !table.contains(&format!("name = \"{rule}\""));
        let without: String = marked.split('\0').filter(is_other).collect();
        for (text, is_ok) in [(copy, false), (without, true)] {
            fs::write(folder.path().join("copy.toml"), text).unwrap();
            let mut command = muslin(&format!("repro {name} --on sim:copy.toml"));
            let (text, _) = ended(command.current_dir(&folder), 0);
            assert_eq!(text.starts_with(&format!("{name}: ok")), is_ok, "{text}");
        }
    }
}

#[test]
fn the_handshake_works_between_two_hosts() {
    assert_eq!(
        json("repro same-host-connect --ranks-per-host 1", 0)["outcome"],
        "ok"
    );
}

#[test]
fn a_seed_gives_the_same_bytes() {
    for Case { name, .. } in bugs() {
        let arguments = format!("repro {name} --seed 7");
        let first = stdout(&arguments, 0);
        assert_holds(&first, &["seed 7, digest"]);
        assert_eq!(stdout(&arguments, 0), first);
    }
}

#[test]
fn the_list_has_every_case_once() {
    let listed = json("repro", 0)["cases"].take();
    let text = stdout("repro", 0);
    for case in muslin_cases::all() {
        let mut entries = listed.as_array().unwrap().iter();
        let entry = entries.find(|entry| entry["name"] == case.name).unwrap();
        assert_eq!(
            [&entry["name"], &entry["summary"]],
            [&case.name, &case.summary]
        );
        assert_eq!(entry["target"], case.target);
        assert!(
            std::ptr::eq(muslin_cases::find(&case.name).unwrap(), case),
            "{}",
            case.name
        );
        assert!(text.contains(&format!("  {} ", case.name)), "{}", case.name);
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let (_, stderr) = ended(muslin("repro").stdout(Stdio::from(writer)), 0);
    assert_eq!(stderr, "");
}

#[test]
fn bad_names_are_refused_with_a_suggestion() {
    let refusals = [
        (
            "repro gni-remote-cq-dta",
            "did you mean `gni-remote-cq-data`",
        ),
        ("repro cancel --on sim:idael", "did you mean `ideal`"),
        ("repro cancel --on ideal", "did you mean `sim:ideal`"),
        ("repro cancel --on sim:", "write sim:MODEL"),
        ("repro cancel --on sim:absent.toml", "absent.toml"),
        ("repro cancel --fixed", "no --fixed form"),
        (
            "repro gni-remote-cq-data --without write-needs-fi-writ",
            "`write-needs-fi-write`",
        ),
        (
            "repro cancel --with write-needs-fi-writ",
            "`write-needs-fi-write`",
        ),
        ("repro cancel --hang-after 5", "with a unit"),
    ];
    for (arguments, words) in refusals {
        assert_refused(&mut muslin(arguments), &[words]);
    }
}

#[test]
fn a_broken_model_is_refused_with_line_and_column() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("broken.toml"),
        "extends = \"ideal\"\nname = oops\n",
    )
    .unwrap();
    let mut command = muslin("repro cancel --on sim:broken.toml");
    assert_refused(command.current_dir(&folder), &["broken.toml:2:8"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_missing_libfabric_is_refused_with_how_to_install_it() {
    // The loader stops at the first file of this name, and cannot load an empty one.
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libfabric.so.1"), "").unwrap();
    let mut command = muslin("repro cancel --on ofi:tcp-rxm");
    assert_refused(
        command.env("LD_LIBRARY_PATH", folder.path()),
        &["apt install libfabric"],
    );
}

#[test]
#[ignore = "needs libfabric: any provider"]
fn an_unknown_provider_is_refused() {
    assert_refused(
        &mut muslin("repro cancel --on ofi:udp-rdx"),
        &["udp-rdx", "did you mean"],
    );
}

#[test]
#[ignore = "needs libfabric: udp;ofi_rxd"]
fn the_writes_arrive_on_real_rxd() {
    let report = json(
        "repro gni-remote-cq-data --on ofi:udp-rxd --hang-after 30s",
        0,
    );
    assert_eq!(report["outcome"], "ok");
    assert_eq!(report["observed"]["arrived"], "600");
    assert!(report["digest"].is_null());
}

#[test]
#[ignore = "needs libfabric: udp;ofi_rxd and tcp;ofi_rxm"]
fn real_providers_show_the_same_bugs() {
    let shown = [
        ("rxd-dropped-source", "udp-rxd"),
        ("tx-only-endpoint", "tcp-rxm"),
        ("manual-progress", "tcp-rxm"),
    ];
    for (name, provider) in shown {
        let simulated = json(&format!("repro {name} --on sim:{provider}-1.17"), 0);
        let real = json(&format!("repro {name} --on ofi:{provider}"), 0);
        assert_ne!(real["outcome"], "ok");
        assert_eq!(real["outcome"], simulated["outcome"]);
        assert_eq!(real["observed"], simulated["observed"]);
        let fixed = json(
            &format!("repro {name} --fixed --on ofi:{provider} --hang-after 30s"),
            0,
        );
        assert_eq!(fixed["outcome"], "ok", "{fixed}");
    }
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_providers_crash_is_a_result() {
    let report = json("repro tx_only_enable --on ofi:shm", 0);
    assert_eq!(report["outcome"], "error");
    assert_eq!(report["observed"]["died"], "crash@enable");
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_rule_can_be_laid_over_a_real_provider() {
    let arguments = "repro send_to_self --on ofi:tcp-rxm";
    assert_eq!(json(arguments, 0)["observed"]["tag"], "0xc000000100000100");
    let laid_over = json(&format!("{arguments} --with top-tag-bit-is-reserved"), 0);
    assert_eq!(laid_over["observed"]["tag"], "0x4000000100000100");
    let mut command = muslin(&format!("{arguments} --without lazy-connection"));
    assert_refused(&mut command, &["`lazy-connection` cannot be switched off"]);
}
