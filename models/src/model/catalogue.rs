//! The built-in rules and mechanisms, which models and `--with` refer to by name.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use muslin_text::suggestion;
use serde::Deserialize;
use toml::Spanned;

use super::tables::RuleTables;
pub use super::tables::to_toml;
use crate::files::data;
use crate::files::error::ModelError;
use crate::files::parameters::Parameters;
use crate::files::source::Source;
use crate::rules::Rule;

/// What a file of the catalogue has besides its rules.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    #[serde(rename = "format")]
    _format: u32,
    /// Each rule gets those of them that it uses.
    #[serde(default)]
    parameters: Parameters,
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

fn parsed(index: usize) -> Result<&'static [Rule], ModelError> {
    type Parsed = OnceLock<Result<Vec<Rule>, ModelError>>;
    static FILES: [Parsed; data::RULES.len()] = [const { OnceLock::new() }; data::RULES.len()];
    let rules = FILES[index].get_or_init(|| {
        let origin = format!("rules/{}.toml", data::RULES[index].name);
        let source = Source::new(data::RULES[index].text, &origin);
        let (mut document, _) = source.document()?;
        let tables = RuleTables::take(&source, &mut document)?;
        let shared = source.read::<Header>(&document)?.parameters;
        let rules = tables.read(&source, &shared, &BTreeMap::new())?;
        let mut rules: Vec<_> = rules.into_iter().map(Spanned::into_inner).collect();
        for rule in &mut rules {
            let used = shared.0.iter().filter(|it| rule.formulas.uses(None, it.0));
            for (name, parameter) in used {
                let own = rule.parameters.0.entry(name.clone());
                own.or_insert_with(|| parameter.clone());
            }
        }
        Ok(rules)
    });
    rules.as_deref().map_err(Clone::clone)
}
