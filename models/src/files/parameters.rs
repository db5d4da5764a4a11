//! Parameters, which are named values, and the formulas such as `">${sar_limit}"`, which use them.
//!
//! A formula is replaced by its result before its table is deserialized, so any key that takes a
//! number, a range or a time can have one. [`Formulas`] keeps the original text for writing the table.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use muslin_text::suggestion;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use toml::de::DeValue;
use toml::{Table, Value};

use super::formula::{self, Binding};
use super::reader::{Mistake, Node};
use super::units::Number;

/// A number, a switch or a choice of a provider's that its users can change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    /// Its value, unless the model's `values` give another.
    pub default: Given,
    /// The environment variable that sets it.
    pub variable: Option<String>,
    /// An older name of that variable.
    pub alias: Option<String>,
    /// What it means.
    pub summary: Option<String>,
    /// If it is a choice, the number that each word stands for in a formula.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub words: BTreeMap<String, Number>,
}

/// A parameter's value, as a file has it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "each is a value of that kind")]
pub enum Given {
    Number(Number),
    Switch(bool),
    Word(String),
}

impl FromStr for Given {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.starts_with(|c: char| c.is_ascii_alphabetic()) {
            true => Ok(text.parse().map_or(Self::Word(text.into()), Self::Switch)),
            false => text.parse().map(Self::Number),
        }
    }
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.0.fmt(f),
            Self::Switch(is_on) => u8::from(*is_on).fmt(f),
            Self::Word(word) => word.fmt(f),
        }
    }
}

impl<'de> Deserialize<'de> for Given {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(text) => text.trim().parse(),
            Value::Boolean(is_on) => Ok(Self::Switch(is_on)),
            Value::Integer(number) => number.to_string().parse(),
            _ => Err("expected a number such as 64 or \"16K\", true, false or a word".into()),
        }
        .map_err(D::Error::custom)
    }
}

impl Parameter {
    /// The names of its variable.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.variable.iter().chain(&self.alias).map(String::as_str)
    }

    /// What a value stands for in a formula.
    pub(crate) fn number_of(&self, value: &Given) -> Result<u64, String> {
        match value {
            Given::Word(word) if self.words.contains_key(word) => Ok(self.words[word].0),
            _ if !self.words.is_empty() => {
                let words = Vec::from_iter(self.words.keys().map(String::as_str));
                Err(format!("`{value}` is none of {}", words.join(", ")))
            }
            Given::Number(number) => Ok(number.0),
            Given::Switch(is_on) => Ok((*is_on).into()),
            Given::Word(word) => word.parse().map(|Number(number)| number),
        }
    }
}

/// The parameters that a model or a rule declares, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Parameter>")]
pub struct Parameters(pub BTreeMap<String, Parameter>);

impl Parameters {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl TryFrom<BTreeMap<String, Parameter>> for Parameters {
    type Error = String;

    fn try_from(all: BTreeMap<String, Parameter>) -> Result<Self, String> {
        let is_spelt = |word: &str, is_letter: fn(&char) -> bool| {
            word.starts_with(|c| is_letter(&c))
                && word
                    .chars()
                    .all(|c| is_letter(&c) || c.is_ascii_digit() || c == '_')
        };
        for (name, parameter) in &all {
            if !is_spelt(name, char::is_ascii_lowercase) {
                return Err(format!(
                    "a parameter's name is like `sar_limit`, not `{name}`"
                ));
            }
            (parameter.number_of(&parameter.default))
                .map_err(|why| format!("in the `default` of `{name}`: {why}"))?;
            let mut variables = parameter.variables();
            if let Some(variable) = variables.find(|it| !is_spelt(it, char::is_ascii_uppercase)) {
                return Err(format!(
                    "the `variable` of `{name}` is like `FI_TCP_MAX_SAVED`, not `{variable}`"
                ));
            }
        }
        Ok(Self(all))
    }
}

/// The parameters that a table's formulas may use.
#[derive(Clone, Copy)]
pub struct Bindings<'a> {
    /// Those of the rule, if the table is one. They hide the model's.
    pub own: &'a Parameters,
    pub model: &'a Parameters,
    /// The values that replace defaults.
    pub values: &'a BTreeMap<String, Given>,
}

impl<'a> Bindings<'a> {
    /// Replaces each `${FORMULA}` in a text by its result.
    fn expand(self, text: &str) -> Result<String, String> {
        let mut parts = text.split("${");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (formula, rest) = part.split_once('}').ok_or("this `${` has no `}`")?;
            let result = formula::evaluate(formula, |name| self.look_up(name));
            expanded += &result
                .map_err(|why| format!("in `${{{formula}}}`: {why}"))?
                .to_string();
            expanded += rest;
        }
        Ok(expanded)
    }

    fn look_up(self, word: &str) -> Result<Binding<'a>, String> {
        let parameter = self
            .own
            .0
            .get(word)
            .or(self.model.0.get(word))
            .ok_or_else(|| {
                let known = self.own.0.keys().chain(self.model.0.keys());
                format!(
                    "unknown parameter `{word}`{}",
                    suggestion(word, known.map(String::as_str))
                )
            })?;
        let given = self.values.get(word);
        Ok(Binding {
            value: parameter.number_of(given.unwrap_or(&parameter.default))?,
            is_given: given.is_some(),
            words: &parameter.words,
        })
    }
}

/// The formulas of a table: a copy of it that has only them. An array becomes a table by index.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Formulas(pub(crate) Table);

impl Formulas {
    /// Replaces the formulas under the keys that `is_searched` selects by their results.
    pub(crate) fn extract(
        node: &mut Node,
        is_searched: fn(&str) -> bool,
        bindings: Bindings,
    ) -> Result<Self, Mistake> {
        let children: Vec<(String, &mut Node)> = match node.get_mut() {
            DeValue::Table(table) => (table.iter_mut())
                .filter(|(key, _)| is_searched(key.get_ref()))
                .map(|(key, value)| (key.to_string(), value))
                .collect(),
            DeValue::Array(items) => (items.iter_mut().enumerate())
                .filter(|(_, item)| item.get_ref().is_table())
                .map(|(index, item)| (index.to_string(), item))
                .collect(),
            _ => Vec::new(),
        };
        let mut found = Table::new();
        for (key, child) in children {
            let span = child.span();
            if let DeValue::String(text) = child.get_mut()
                && text.contains("${")
            {
                found.insert(key, text.to_string().into());
                let expanded = bindings.expand(text);
                *text = expanded
                    .map_err(|why| Mistake::custom(why).at(span))?
                    .into();
            } else if let Self(inner) = Self::extract(child, |_| true, bindings)?
                && !inner.is_empty()
            {
                found.insert(key, inner.into());
            }
        }
        Ok(Self(found))
    }

    /// Whether any formula uses this parameter. `key` limits the search to that key of the table.
    pub(crate) fn uses(&self, key: Option<&str>, parameter: &str) -> bool {
        fn is_in(value: &Value, name: &str) -> bool {
            match value {
                Value::Table(table) => table.values().any(|it| is_in(it, name)),
                text => formula::names_in(text.as_str().unwrap_or_default()).any(|it| it == name),
            }
        }
        let mut searched = self.0.iter().filter(|it| key.is_none_or(|key| key == it.0));
        searched.any(|(_, value)| is_in(value, parameter))
    }

    /// `table` as TOML, with the formulas in place of their results.
    pub(crate) fn restore(&self, table: &impl Serialize) -> Value {
        fn overlay(value: &mut Value, formulas: &Table) {
            for (key, formula) in formulas {
                let place = match &mut *value {
                    Value::Array(items) => key.parse().ok().and_then(|at: usize| items.get_mut(at)),
                    table => table.get_mut(key),
                };
                match (place, formula) {
                    (Some(place), Value::Table(inner)) => overlay(place, inner),
                    (Some(place), text) => place.clone_from(text),
                    (None, _) => {}
                }
            }
        }
        let mut value = Value::try_from(table).expect("every part of a model has a TOML form");
        overlay(&mut value, &self.0);
        value
    }
}
