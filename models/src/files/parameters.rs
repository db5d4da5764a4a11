//! Parameters, which are named numbers, and formulas such as `">${sar_limit}"`, which use them.
//!
//! A formula is replaced by its result before its table is deserialized, so any key that takes a
//! number, a range or a time can have one. [`Formulas`] keeps the original text for writing the table.

use std::collections::BTreeMap;

use muslin_text::suggestion;
use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use toml::de::DeValue;
use toml::{Table, Value};

use super::reader::{Mistake, Node};
use super::units::Number;

/// A number of a provider's that its users can change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    /// Its value, unless the model's `values` give another.
    pub default: Number,
    /// The environment variable that sets it on the real provider.
    pub variable: Option<String>,
    /// What it means.
    pub summary: Option<String>,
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
        for (name, Parameter { variable, .. }) in &all {
            if !is_spelt(name, char::is_ascii_lowercase) {
                return Err(format!(
                    "a parameter's name is like `sar_limit`, not `{name}`"
                ));
            }
            if let Some(variable) = variable
                && !is_spelt(variable, char::is_ascii_uppercase)
            {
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
    pub values: &'a BTreeMap<String, Number>,
}

impl Bindings<'_> {
    /// Replaces each `${FORMULA}` in a text by its result.
    fn expand(self, text: &str) -> Result<String, String> {
        let mut parts = text.split("${");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (formula, rest) = part.split_once('}').ok_or("this `${` has no `}`")?;
            let result = self.evaluate(formula.trim());
            expanded += &result
                .map_err(|why| format!("in `${{{formula}}}`: {why}"))?
                .to_string();
            expanded += rest;
        }
        Ok(expanded)
    }

    fn evaluate(self, formula: &str) -> Result<u64, String> {
        let call = formula.strip_suffix(')').and_then(|it| it.split_once('('));
        match call.and_then(|(name, arguments)| Some((name.trim(), arguments.split_once(',')?))) {
            Some(("min", (a, b))) => Ok(self.sum(a)?.min(self.sum(b)?)),
            Some(("max", (a, b))) => Ok(self.sum(a)?.max(self.sum(b)?)),
            _ => self.sum(formula),
        }
    }

    fn sum(self, terms: &str) -> Result<u64, String> {
        // No file has enough terms of 64 bits to overflow this.
        let mut total = 0_i128;
        for added in terms.split('+') {
            for (index, term) in added.split('-').enumerate() {
                let product = i128::from(self.product(term)?);
                total += if index == 0 { product } else { -product };
            }
        }
        total
            .try_into()
            .map_err(|_| format!("the result, {total}, is out of range"))
    }

    fn product(self, factors: &str) -> Result<u64, String> {
        factors.split('*').try_fold(1_u64, |product, factor| {
            let product = product.checked_mul(self.value(factor.trim())?);
            product.ok_or_else(|| "the result does not fit in 64 bits".into())
        })
    }

    fn value(self, word: &str) -> Result<u64, String> {
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            return word.parse().map(|Number(value)| value);
        }
        if word.is_empty() || word.contains(['(', ')', ',', '/', ' ']) {
            return Err("expected numbers and parameters joined by +, - or *, or min(A, B) or max(A, B) of those".into());
        }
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
        Ok(self.values.get(word).unwrap_or(&parameter.default).0)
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
