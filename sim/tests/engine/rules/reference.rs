//! `docs/reference/rules.md` against the schema.

use muslin_models::rules::Rule;

use super::effects::TRIALS;

const PAGE: &str = include_str!("../../../../docs/reference/rules.md");

/// The words that may stand where this line has `unknown`, as the parser lists them.
fn choices(line: &str) -> Vec<String> {
    let error = toml::from_str::<Rule>(&format!("name = 'any'\n{line}")).unwrap_err();
    let (_, listed) = error.message().split_once("expected").unwrap();
    let words: Vec<_> = listed
        .split('`')
        .skip(1)
        .step_by(2)
        .map(String::from)
        .collect();
    assert!(words.len() > 1, "{error}");
    words
}

/// Each key of a rule as `TABLE.KEY`, and each choice as `KEY = CHOICE`, with the bare word.
fn words() -> Vec<(String, String)> {
    let tables = ["", "when.", "then.", "then.edit.", "set."]
        .map(|table| (table.to_owned(), format!("{table}unknown = 1")));
    let keys = "at when.op when.is then.drop then.die then.kill then.count then.payload then.complete \
        then.protocol then.edit.queue set.connect set.after_break set.unaided set.progress_scope \
        set.cq_check set.multi_recv_release";
    let values = (keys.split(' ')).map(|key| (format!("{key} = "), format!("{key} = 'unknown'")));
    let mut words = Vec::new();
    for (place, line) in tables.into_iter().chain(values) {
        words.extend(
            choices(&line)
                .into_iter()
                .map(|word| (format!("{place}{word}"), word)),
        );
    }
    words
}

#[test]
fn the_page_names_every_key_and_choice() {
    let mut missing = words();
    missing.retain(|(_, word)| !PAGE.contains(&format!("`{word}`")));
    assert!(
        missing.is_empty(),
        "docs/reference/rules.md lacks {missing:?}"
    );
}

#[test]
fn every_word_of_format_1_is_still_read() {
    let stored = include_str!("../../fixtures/rule-words-format-1.txt");
    let known = words();
    let mut lost: Vec<_> = stored
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    assert!(lost.len() > 200);
    lost.retain(|line| known.iter().all(|(word, _)| word != line));
    assert!(lost.is_empty(), "stored models may use {lost:?}");
}

#[test]
fn every_effect_has_a_trial() {
    for key in choices("then.unknown = 1") {
        let forms = [format!("then.{key}"), format!(" {key} = ")];
        let is_tried = TRIALS
            .iter()
            .any(|(rule, ..)| forms.iter().any(|form| rule.contains(form)));
        assert!(is_tried, "no trial has `{key}`");
    }
}

#[test]
fn the_examples_on_the_page_load() {
    let blocks = PAGE
        .split("```toml")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    assert!(blocks.clone().count() > 0);
    for block in blocks {
        let head = if block.contains("extends") {
            ""
        } else {
            "format = 1\nextends = 'ideal'\n"
        };
        muslin_models::Model::from_toml(&format!("{head}{block}"), "rules.toml").unwrap();
    }
}
