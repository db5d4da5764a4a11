use crate::command::{assert_holds, stdout};

#[test]
fn a_case_brings_its_rule_to_its_own_model_only() {
    const NAME: &str = "claim-source-is-zero";
    let repro = |flags: &str| stdout(&format!("repro {NAME} {flags}"), 0);
    let (verdict, rule) = (format!("--with {NAME}: wrong on"), format!("rule: {NAME}"));
    assert_holds(&repro(""), &[&verdict, &rule, "its source is 0"]);
    let passed = format!("{NAME}: ok on");
    assert_holds(&repro(&format!("--without {NAME}")), &[&passed]);
    assert_holds(&repro("--on sim:tcp-2.6"), &[&passed]);
}
