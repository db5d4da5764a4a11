//! The tables of `docs/reference/rules.md` are generated from the doc comments of the rule language.

use std::{env, fs};

use muslin_models::rules::*;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/rules.md");
const REGENERATE: &str = "MUSLIN_BLESS=1 cargo test -p muslin-models --test it manual";

/// The values that a key may have, if they are words.
fn choices(key: &str) -> Vec<Word> {
    match key {
        "drop" => Loss::words(),
        "die" => Death::words(),
        "kill" => Kill::words(),
        "hold" => Hold::words(),
        "count" => Counted::words(),
        "payload" => Payload::words(),
        "complete" => Level::words(),
        "protocol" => Protocol::words(),
        "per" => Per::words(),
        "held" => Held::words(),
        "unit" => Unit::words(),
        "taken_by" => TakenBy::words(),
        "when_empty" => WhenEmpty::words(),
        "connect" => Connect::words(),
        "after_break" => AfterBreak::words(),
        "channel" => Channel::words(),
        "break_keeps" => BreakKeeps::words(),
        "after_remove" => AfterRemove::words(),
        "fail_on" => FailOn::words(),
        "unaided" => Traffic::words(),
        "progress_scope" => Scope::words(),
        "rx_limit_scope" => RxScope::words(),
        "cq_check" => CqCheck::words(),
        "multi_recv_release" => Release::words(),
        _ => Vec::new(),
    }
}

fn table(name: &str) -> String {
    let (words, head) = match name {
        "at" => (Point::words(), "When |"),
        "when" => (When::words(), "Holds if | Points |"),
        "is" => (Fact::words(), "Holds if | Points |"),
        "then" => (Then::words(), "Effect | Points |"),
        "edit" => (Edit::words(), "Effect | Points |"),
        "pool" => (PoolPatch::words(), "Meaning |"),
        "set" => (Settings::words(), "Meaning | Default |"),
        _ => panic!("the page asks for an unknown table `{name}`"),
    };
    let columns = head.matches('|').count() + 1;
    let row = |key: String, word: &Word| {
        let detail = word.detail.replace('"', "");
        let cells = [&key, word.meaning.trim_end_matches('.'), &detail];
        format!("| {} |\n", cells[..columns].join(" | "))
    };
    let key = if name == "pool" {
        "Key".into()
    } else {
        format!("`{name}`")
    };
    let mut text = format!("| {key} | {head}\n|{}\n", "---|".repeat(columns));
    for word in &words {
        text += &row(format!("`{}`", word.name), word);
        // A colon at the end of a key's comment introduces its choices.
        let choices = if name == "is" {
            Vec::new()
        } else {
            choices(&word.name)
        };
        assert_eq!(word.meaning.ends_with(':'), !choices.is_empty(), "{word:?}");
        text.extend(
            choices
                .iter()
                .map(|it| row(format!("&emsp;= `{}`", it.name), it)),
        );
    }
    text
}

#[test]
fn the_tables_are_up_to_date() {
    let stored = fs::read_to_string(PATH).unwrap().replace("\r\n", "\n");
    let parts: Vec<_> = stored.split("<!-- generated: ").collect();
    assert_eq!(parts.len(), 8, "the page has seven generated tables");
    let mut page = parts[0].to_owned();
    for part in &parts[1..] {
        let (name, rest) = part.split_once(" -->").unwrap();
        let (_, prose) = rest.split_once("<!-- end -->").unwrap();
        page += &format!(
            "<!-- generated: {name} -->\n\n{}\n<!-- end -->{prose}",
            table(name)
        );
    }
    if env::var_os("MUSLIN_BLESS").is_some() {
        fs::write(PATH, page).unwrap();
    } else {
        assert!(
            stored == page,
            "docs/reference/rules.md is stale; run: {REGENERATE}"
        );
    }
}
