//! `docs/rules.md` against the schema.

use muslin_models::rules::Rule;

use super::effects::TRIALS;

const PAGE: &str = include_str!("../../../../docs/rules.md");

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

#[test]
fn the_page_names_every_key_and_choice() {
    let tables =
        ["", "when.", "then.", "then.edit.", "set."].map(|table| format!("{table}unknown = 1"));
    let keys = "at when.op when.is then.drop then.die then.kill then.count then.payload then.complete \
        then.protocol then.edit.queue set.connect set.after_break set.unaided set.progress_scope \
        set.cq_check set.multi_recv_release";
    let values = keys.split(' ').map(|key| format!("{key} = 'unknown'"));
    let words = tables
        .into_iter()
        .chain(values)
        .flat_map(|line| choices(&line));
    let missing: Vec<_> = words
        .filter(|word| !PAGE.contains(&format!("`{word}`")))
        .collect();
    assert!(missing.is_empty(), "docs/rules.md lacks {missing:?}");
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
    for block in blocks {
        let head = if block.contains("extends") {
            ""
        } else {
            "format = 1\nextends = 'ideal'\n"
        };
        muslin_models::Model::from_toml(&format!("{head}{block}"), "rules.toml").unwrap();
    }
}
