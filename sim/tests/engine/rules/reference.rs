//! The manual and the released words, against today's rule language.

use muslin_models::Model;
use muslin_models::rules::Then;

use super::effects::TRIALS;

pub const RULES: &str = include_str!("../../../../docs/reference/rules.md");
const MODELS: &str = include_str!("../../../../docs/reference/models.md");

/// The TOML examples on a page, as models. One with no `extends` is a part of a model.
pub fn examples(page: &str) -> Vec<Model> {
    let blocks = page.split("```toml").skip(1);
    let load = |block: &str| {
        let text = block.split("```").next().unwrap();
        let head = if text.contains("extends") {
            ""
        } else {
            "extends = 'ideal'\n[[offer]]"
        };
        Model::from_toml(&format!("{head}{text}"), "example.toml").unwrap()
    };
    blocks.map(load).collect()
}

#[test]
fn the_examples_in_the_manual_load() {
    assert_eq!([examples(RULES).len(), examples(MODELS).len()], [2, 4]);
}

#[test]
fn every_word_of_format_1_is_still_read() {
    // A line is a key, or `KEY = CHOICE`. Any other mistake in the rule does not matter here.
    let is_unknown = |line: &&str| {
        let (key, choice) = line.split_once(" = ").unwrap_or((line, ""));
        let value = if choice.is_empty() {
            "1".into()
        } else {
            format!("'{choice}'")
        };
        let text = format!("format = 1\nextends = 'ideal'\n[[rule]]\n{key} = {value}");
        let error = Model::from_toml(&text, "old.toml").unwrap_err().to_string();
        error.contains("unknown key") || error.contains("unknown word")
    };
    assert!(
        ["set.no_such_key", "then.drop = no-such-word"]
            .iter()
            .all(is_unknown)
    );
    let stored = include_str!("../../fixtures/rule-words-format-1.txt");
    let words: Vec<_> = stored
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    assert!(words.len() > 200);
    let lost: Vec<_> = words.into_iter().filter(is_unknown).collect();
    assert!(lost.is_empty(), "stored models may use {lost:?}");
}

#[test]
fn every_effect_has_a_trial() {
    // A transcript cannot show these. The catalogue's cases and the tests of `exec` do.
    const ELSEWHERE: [&str; 4] = ["relax", "onload", "log", "prov_errno"];
    for word in Then::words()
        .iter()
        .filter(|it| !ELSEWHERE.contains(&&*it.name))
    {
        let forms = [format!("then.{}", word.name), format!(" {} = ", word.name)];
        let is_tried = TRIALS
            .iter()
            .any(|(rule, ..)| forms.iter().any(|form| rule.contains(form)));
        assert!(is_tried, "no trial has `{}`", word.name);
    }
}
