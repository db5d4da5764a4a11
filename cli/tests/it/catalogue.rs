use crate::command::{assert_holds, assert_refused, muslin, stdout};

#[test]
fn a_case_brings_its_rule_only_when_no_target_is_named() {
    const NAME: &str = "claim-source-is-zero";
    let repro = |flags: &str| stdout(&format!("repro {NAME} {flags}"), 0);
    let (verdict, rule) = (format!("--with {NAME}: wrong on"), format!("rule: {NAME}"));
    assert_holds(&repro(""), &[&verdict, &rule, "its source is 0"]);
    let passed = format!("{NAME}: ok on");
    assert_holds(&repro(&format!("--without {NAME}")), &[&passed]);
    assert_holds(&repro("--on sim:ideal"), &[&passed]);
}

#[test]
fn conform_adds_no_rule_to_a_target() {
    let text = stdout(
        "conform sim:ideal sim:strict --only claim-source-is-zero",
        0,
    );
    assert_holds(&text, &["1 of 1 match"]);
}

#[test]
fn conform_leaves_out_no_named_case_in_silence() {
    for name in ["stale-reply", "lost-completion"] {
        let mut command = muslin(&format!("conform sim:ideal sim:ideal --only cancel,{name}"));
        assert_refused(&mut command, &[name, "muslin repro"]);
    }
}
