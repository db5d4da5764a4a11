//! Reading a file's `[[rule]]`, `[[mechanism]]` and `[[offer]]` tables, which may have formulas.

use std::collections::{BTreeMap, BTreeSet};

use toml::Spanned;
use toml::de::DeValue;

use super::migrate;
use crate::files::error::ModelError;
use crate::files::parameters::{Bindings, Formulas, Given, Parameters};
use crate::files::reader::Node;
use crate::files::source::Source;
use crate::rules::Rule;
use crate::schema::field::Field;

pub const MAX_RULES: usize = 4096;
/// In bytes. Reports and traces repeat a name wherever its rule fires.
pub const MAX_NAME: usize = 256;

pub fn too_many_rules() -> String {
    format!("a model may have at most {MAX_RULES} rules and mechanisms")
}

/// Removes an array of tables from a file, to be read once the parameters are known.
pub fn take<'a>(
    source: &Source,
    document: &mut Node<'a>,
    key: &str,
) -> Result<Vec<Node<'a>>, ModelError> {
    let DeValue::Table(document) = document.get_mut() else {
        return Ok(Vec::new());
    };
    let Some(node) = document.remove(key) else {
        return Ok(Vec::new());
    };
    let span = node.span();
    match node.into_inner() {
        DeValue::Array(tables) => Ok(tables.into_iter().collect()),
        _ => Err(source.error(
            span,
            format!("expected a list of tables, each headed [[{key}]]"),
        )),
    }
}

/// The `[[rule]]` and `[[mechanism]]` tables of a file, each with whether it is a mechanism.
pub struct RuleTables<'a>(Vec<(Node<'a>, bool)>);

impl<'a> RuleTables<'a> {
    pub fn take(source: &Source, document: &mut Node<'a>) -> Result<Self, ModelError> {
        let mut tables = Vec::new();
        for (key, is_mechanism) in [("rule", false), ("mechanism", true)] {
            tables.extend(
                take(source, document, key)?
                    .into_iter()
                    .map(|it| (it, is_mechanism)),
            );
        }
        tables.sort_by_key(|(table, _)| table.span().start);
        match tables.get(MAX_RULES) {
            Some((excess, _)) => Err(source.error(excess.span(), too_many_rules())),
            None => Ok(Self(tables)),
        }
    }

    /// Rewrites tables of format 1 in today's words. In a newer file, refuses the old words.
    pub fn migrate(&mut self, source: &Source, format: u32) -> Result<(), ModelError> {
        for (table, _) in &mut self.0 {
            if format == 1 {
                migrate::rule_of_format_1(table);
            } else if let Some(key) = migrate::key_of_format_1(table) {
                let message = format!(
                    "only format 1 has `{key}`; write `format = 1`, and `muslin models show` will convert the file"
                );
                return Err(source.error(key.span(), message));
            }
        }
        Ok(())
    }

    /// The rules, checked, in the order of the text. `model` and `values` are the model's.
    pub fn read(
        self,
        source: &Source,
        model: &Parameters,
        values: &BTreeMap<String, Given>,
    ) -> Result<Vec<Spanned<Rule>>, ModelError> {
        let (mut rules, mut names) = (Vec::new(), BTreeSet::new());
        for (mut table, is_mechanism) in self.0 {
            let own = table.get_ref().get("parameters").map(|it| source.read(it));
            let own = &own.transpose()?.unwrap_or_default();
            let is_clause = |key: &str| ["set", "when", "then", "also"].contains(&key);
            let formulas =
                Formulas::extract(&mut table, is_clause, Bindings { own, model, values });
            let rule = Rule {
                is_mechanism,
                formulas: formulas.map_err(|mistake| source.locate(mistake))?,
                ..source.read(&table)?
            };
            if !names.insert(rule.name.clone()) {
                let message = format!("this file already has a rule `{}`", rule.name);
                return Err(source.error(table.span(), message));
            }
            check(&rule).map_err(|why| source.error(table.span(), why))?;
            rules.push(Spanned::new(table.span(), rule));
        }
        Ok(rules)
    }
}

/// A rule as a `[[rule]]` or `[[mechanism]]` table.
pub fn to_toml(rule: &Rule) -> String {
    let key = if rule.is_mechanism {
        "mechanism"
    } else {
        "rule"
    };
    let tables = vec![rule.formulas.restore(rule)];
    toml::Table::from_iter([(key.into(), tables.into())]).to_string()
}

/// Says why a rule cannot be used.
pub fn check(rule: &Rule) -> Result<(), String> {
    // `--with` and `--without` split their values at commas.
    let is_break = |c: char| c.is_whitespace() || c.is_control() || c == ',';
    let pools = rule.pool_patches().map(|(name, _)| ("pool", name));
    for (what, name) in [("rule", &rule.name)].into_iter().chain(pools) {
        if name.is_empty() || name.contains(is_break) {
            return Err(format!("a {what}'s name must be one word, not `{name}`"));
        }
        if name.len() > MAX_NAME {
            return Err(format!(
                "a {what}'s name is longer than the limit of {MAX_NAME} bytes"
            ));
        }
    }
    rule.check()?;
    let checked = rule.lax.iter().try_for_each(|word| match word.parse()? {
        Field::Endpoint => Err("`endpoint` chooses the offer, so it is always checked".to_owned()),
        _ => Ok(()),
    });
    checked.map_err(|why| format!("in `lax` of rule `{}`: {why}", rule.name))
}
