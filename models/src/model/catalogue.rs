//! The built-in rules and mechanisms, which models and `--with` cite by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use muslin_text::suggestion;
use serde::Deserialize;
use toml::Spanned;

use super::definition::MAX_NAME;
use crate::files::data;
use crate::files::error::ModelError;
use crate::files::source::Source;
use crate::rules::Rule;
use crate::schema::field::Field;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CatalogueFile {
    #[serde(rename = "format")]
    _format: Option<u32>,
    #[serde(default)]
    rule: Vec<Spanned<Rule>>,
    #[serde(default)]
    mechanism: Vec<Spanned<Rule>>,
}

/// The rule or mechanism of that name.
pub fn rule(name: &str) -> Result<&'static Rule, ModelError> {
    // Only the files that mention the name are parsed, to keep loading a model quick.
    for (index, file) in data::RULES.iter().enumerate() {
        if file.text.contains(name)
            && let Some(rule) = parsed(index)?.iter().find(|rule| rule.name == name)
        {
            return Ok(rule);
        }
    }
    let near = suggestion(name, all()?.into_iter().map(|rule| rule.name.as_str()));
    Err(ModelError::new(format!("unknown rule `{name}`{near}")))
}

/// Every rule and mechanism, file by file.
pub fn all() -> Result<Vec<&'static Rule>, ModelError> {
    let mut rules = Vec::new();
    for index in 0..data::RULES.len() {
        rules.extend(parsed(index)?);
    }
    Ok(rules)
}

/// A rule as a `[[rule]]` or `[[mechanism]]` table.
pub fn to_toml(rule: &Rule) -> String {
    let key = if rule.is_mechanism {
        "mechanism"
    } else {
        "rule"
    };
    super::definition::toml_of(&BTreeMap::from([(key, [rule])]))
}

fn parsed(index: usize) -> Result<&'static [Rule], ModelError> {
    type Parsed = OnceLock<Result<Vec<Rule>, ModelError>>;
    static FILES: [Parsed; data::RULES.len()] = [const { OnceLock::new() }; data::RULES.len()];
    let rules = FILES[index].get_or_init(|| {
        let origin = format!("rules/{}.toml", data::RULES[index].name);
        let source = Source::new(data::RULES[index].text, &origin);
        let file: CatalogueFile = source.parse()?;
        declared(&source, file.rule, file.mechanism)
    });
    rules.as_deref().map_err(Clone::clone)
}

/// A file's `[[rule]]` and `[[mechanism]]` tables, checked, in the order of the text.
pub(crate) fn declared(
    source: &Source,
    mut tables: Vec<Spanned<Rule>>,
    mechanisms: Vec<Spanned<Rule>>,
) -> Result<Vec<Rule>, ModelError> {
    for mut mechanism in mechanisms {
        mechanism.get_mut().is_mechanism = true;
        tables.push(mechanism);
    }
    tables.sort_by_key(|table| table.span().start);
    if let Some(excess) = tables.get(super::definition::MAX_RULES) {
        return Err(source.error(excess.span(), super::definition::too_many_rules()));
    }
    let (mut rules, mut names) = (Vec::new(), BTreeSet::new());
    for table in tables {
        let (span, rule) = (table.span(), table.into_inner());
        if !names.insert(rule.name.clone()) {
            let message = format!("this file already has a rule `{}`", rule.name);
            return Err(source.error(span, message));
        }
        check(&rule).map_err(|why| source.error(span, why))?;
        rules.push(rule);
    }
    Ok(rules)
}

/// Says why a rule cannot be used.
pub(crate) fn check(rule: &Rule) -> Result<(), String> {
    // `--with` and `--without` split their values at commas.
    let is_break = |c: char| c.is_whitespace() || c.is_control() || c == ',';
    if rule.name.is_empty() || rule.name.contains(is_break) {
        return Err(format!(
            "a rule's name must be one word, not `{}`",
            rule.name
        ));
    }
    if rule.name.len() > MAX_NAME {
        return Err(format!(
            "a rule's name is longer than the limit of {MAX_NAME} bytes"
        ));
    }
    rule.check()?;
    let checked = rule.lax.iter().try_for_each(|word| match word.parse()? {
        Field::Endpoint => Err("`endpoint` chooses the offer, so it is always checked".to_owned()),
        _ => Ok(()),
    });
    checked.map_err(|why| format!("in `lax` of rule `{}`: {why}", rule.name))
}
