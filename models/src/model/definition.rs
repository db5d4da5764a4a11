//! What a model's files say, with `extends` and cited rules resolved.

use std::collections::BTreeMap;

use muslin_text::suggestion;
use muslin_transport::{Evidence, Version};
use serde::Serialize;

use crate::rules::Rule;
use crate::schema::{Offer, Timing, Utility};

pub(crate) const MAX_RULES: usize = 4096;
/// In bytes. A name is repeated wherever its rule strikes.
pub(crate) const MAX_NAME: usize = 256;

pub(crate) fn too_many_rules() -> String {
    format!("a model may have at most {MAX_RULES} rules and mechanisms")
}

/// What a model's files say, flattened.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Definition {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub summary: String,
    pub provider: String,
    pub libfabric: Version,
    pub evidence: Evidence,
    pub link: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Utility>,
    #[serde(rename = "offer")]
    pub offers: Vec<Offer>,
    pub timing: Timing,
    #[serde(skip)]
    pub rules: Vec<Rule>,
}

impl Definition {
    /// Adds each rule at the end, or in the place of the one of its name. Their names differ.
    pub fn put(&mut self, rules: impl IntoIterator<Item = Rule>) -> Result<(), String> {
        let names = self.rules.iter().map(|rule| rule.name.clone());
        let places: BTreeMap<_, usize> = names.zip(0..).collect();
        for rule in rules {
            match places.get(&rule.name) {
                Some(&index) => self.rules[index] = rule,
                None if self.rules.len() == MAX_RULES => return Err(too_many_rules()),
                None => self.rules.push(rule),
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Result<(), String> {
        let names = || self.rules.iter().map(|rule| rule.name.as_str());
        let index = names().position(|known| known == name).ok_or_else(|| {
            let near = suggestion(name, names());
            format!("model `{}` has no rule `{name}`{near}", self.name)
        })?;
        self.rules.remove(index);
        Ok(())
    }
}

pub(crate) fn toml_of(table: &impl Serialize) -> String {
    toml::to_string(table).expect("every part of a model is a table of text, flags and lists")
}
