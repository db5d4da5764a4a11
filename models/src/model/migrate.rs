//! Rewrites a rule of format 1 in the words of format 2, before it is deserialized. A moved value
//! keeps its position in the file, so errors still point at it.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::files::reader::Node;

/// Each setting that became the size of a pool: its key, the pool's name, and the pool's other keys.
const LIMITS: [(&str, &str, &str); 3] = [
    ("peer_limit", "peer-queue", "{ per = 'peer' }"),
    (
        "inbox_limit",
        "inbox",
        "{ per = 'target', held = 'until-processed' }",
    ),
    (
        "stream_buffer",
        "stream-buffer",
        "{ per = 'peer', held = 'until-processed', unit = 'bytes', when_empty = 'complete-late' }",
    ),
];
/// The pool that the effect `exclusive` now takes from.
const EXCLUSIVE: &str = "{ size = 1, per = 'peer', taken_by = 'rules' }";

/// Anything of the wrong type is left as it is, for the deserializer to refuse.
pub fn rule_of_format_1(rule: &mut Node) {
    let Some(rule) = table(rule) else { return };
    let mut is_exclusive = migrate_clause(rule);
    if let Some(DeValue::Array(more)) = rule.get_mut("also").map(Node::get_mut) {
        for more in more.iter_mut().filter_map(table) {
            is_exclusive |= migrate_clause(more);
        }
    }
    if let Some(set) = rule.get_mut("set").and_then(table) {
        migrate_settings(set);
    }
    if is_exclusive {
        insert(rule, &["set", "pools", "exclusive"], constant(EXCLUSIVE));
    }
}

/// Finds a key that only format 1 has, in a rule or in a part of one.
pub fn key_of_format_1<'a, 'i>(node: &'a Node<'i>) -> Option<&'a Spanned<DeString<'i>>> {
    let is_old = |key: &str| {
        LIMITS.iter().any(|it| it.0 == key) || ["exclusive", "fail_on_findings"].contains(&key)
    };
    match node.get_ref() {
        DeValue::Array(clauses) => clauses.iter().find_map(key_of_format_1),
        DeValue::Table(table) => {
            table
                .iter()
                .find_map(|(key, value)| match key.get_ref().as_ref() {
                    "also" | "then" | "set" => key_of_format_1(value),
                    other => is_old(other).then_some(key),
                })
        }
        _ => None,
    }
}

/// Returns whether the clause had `exclusive`.
fn migrate_clause(clause: &mut DeTable) -> bool {
    let Some(then) = clause.get_mut("then").and_then(table) else {
        return false;
    };
    if let Some(set) = then.get_mut("set").and_then(table) {
        migrate_settings(set);
    }
    let Some(is_exclusive) = then.remove("exclusive") else {
        return false;
    };
    insert(then, &["take", "exclusive"], is_exclusive);
    true
}

fn migrate_settings(set: &mut DeTable) {
    for (key, pool, rest) in LIMITS {
        let Some(mut size) = set.remove(key) else {
            continue;
        };
        // No offer advertises these limits, so in format 1 `advertised` meant no limit.
        if size.get_ref().as_str().map(str::trim) == Some("advertised") {
            size = constant("'none'");
        }
        insert(set, &["pools", pool], constant(rest));
        insert(set, &["pools", pool, "size"], size);
    }
    if let Some(mut fails) = set.remove("fail_on_findings") {
        if let DeValue::Boolean(is_on) = fails.get_ref() {
            fails = constant(if *is_on { "'findings'" } else { "'nothing'" });
        }
        insert(set, &["fail_on"], fails);
    }
}

fn table<'a, 'i>(node: &'a mut Node<'i>) -> Option<&'a mut DeTable<'i>> {
    match node.get_mut() {
        DeValue::Table(table) => Some(table),
        _ => None,
    }
}

fn constant(text: &'static str) -> Node<'static> {
    DeValue::parse(text).expect("a constant is valid TOML")
}

/// Sets a dotted key, and creates any missing parent tables.
fn insert<'i>(into: &mut DeTable<'i>, path: &[&'static str], value: Node<'i>) {
    let key = Spanned::new(value.span(), path[0].into());
    if path.len() == 1 {
        into.insert(key, value);
    } else if let Some(inner) = table(into.entry(key).or_insert(constant("{}"))) {
        insert(inner, &path[1..], value);
    }
}
