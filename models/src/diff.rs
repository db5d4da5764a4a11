//! How two models differ.

use std::collections::BTreeSet;

use serde::Serialize;
use toml::{Table, Value};

use crate::model::Model;

/// One value that two models do not share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// Where it is, such as `offer.FI_EP_RDM.inject_size` or `rule.NAME`.
    pub key: String,
    /// The first model's value. For flags, only those that the second lacks.
    pub left: Option<String>,
    /// The second model's value.
    pub right: Option<String>,
}

/// Every difference between two models, other than their names and summaries.
pub fn between(left: &Model, right: &Model) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(
        "",
        Some(&keyed(left, right)),
        Some(&keyed(right, left)),
        &mut found,
    );
    found
}

/// A model as one table, with its offers by endpoint and its rules by name. `other` decides which
/// rules count for the comparison of their order.
fn keyed(model: &Model, other: &Model) -> Value {
    fn value(part: impl Serialize) -> Value {
        Value::try_from(part).expect("every part of a model has a TOML form")
    }
    let Value::Table(mut table) = value(model.definition()) else {
        unreachable!("a model is a table")
    };
    table.remove("name");
    table.remove("summary");
    let offers = model.definition().offers.iter().map(|it| &it.offer);
    let offers: Table = offers
        .map(|offer| (offer.endpoint.to_string(), value(offer)))
        .collect();
    table.insert("offer".into(), offers.into());
    for (key, is_mechanism) in [("mechanism", true), ("rule", false)] {
        let rules = model
            .rules()
            .iter()
            .filter(|rule| rule.is_mechanism == is_mechanism);
        let rules: Table = rules.map(|rule| (rule.name.clone(), value(rule))).collect();
        table.insert(key.into(), rules.into());
    }
    let others: BTreeSet<_> = other
        .rules()
        .iter()
        .map(|rule| rule.name.as_str())
        .collect();
    let names = model.rules().iter().map(|rule| rule.name.as_str());
    let shared: Vec<_> = names.filter(|name| others.contains(name)).collect();
    table.insert("order of shared rules".into(), shared.join(", ").into());
    table.into()
}

fn compare(key: &str, left: Option<&Value>, right: Option<&Value>, found: &mut Vec<Difference>) {
    let is_tables = |items: &[Value]| items.iter().all(Value::is_table);
    let (left, right) = match (left, right) {
        _ if left == right => return,
        (Some(Value::Table(left)), Some(Value::Table(right))) => {
            for name in left
                .keys()
                .chain(right.keys().filter(|name| !left.contains_key(*name)))
            {
                let key = format!("{key}.{name}");
                compare(
                    key.trim_start_matches('.'),
                    left.get(name),
                    right.get(name),
                    found,
                );
            }
            return;
        }
        (Some(Value::Array(left)), Some(Value::Array(right)))
            if is_tables(left) && is_tables(right) =>
        {
            for index in 0..left.len().max(right.len()) {
                compare(
                    &format!("{key}[{index}]"),
                    left.get(index),
                    right.get(index),
                    found,
                );
            }
            return;
        }
        (Some(Value::String(left)), Some(Value::String(right)))
            if is_flags(left) && is_flags(right) =>
        {
            (flags_beyond(left, right), flags_beyond(right, left))
        }
        _ => (left.map(brief), right.map(brief)),
    };
    found.push(Difference {
        key: key.to_owned(),
        left,
        right,
    });
}

fn is_flags(text: &str) -> bool {
    text.split('|')
        .all(|word| word.starts_with("FI_") && !word.contains(' '))
}

fn flags_beyond(these: &str, those: &str) -> Option<String> {
    let extra: Vec<_> = these
        .split('|')
        .filter(|flag| !those.split('|').any(|other| other == *flag))
        .collect();
    (!extra.is_empty()).then(|| extra.join("|"))
}

fn brief(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Table(_) => "present".into(),
        Value::Array(items) if items.iter().any(Value::is_table) => "present".into(),
        other => other.to_string(),
    }
}
