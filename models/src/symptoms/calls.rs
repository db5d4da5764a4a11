//! Symptoms that nobody wrote down: a call and an error code, with the rules that give that pair.

use std::collections::BTreeMap;

use muslin_transport::Code;
use serde::Deserialize;

use super::{Cause, Provider, Symptom};
use crate::Model;
use crate::files::error::ModelError;
use crate::files::list::List;
use crate::rules::{Call, Clause};

/// How many bytes may lie between a call's name and its error. Logs give both in one sentence.
const NEAR: usize = 160;

/// A call, or a completion, as logs name it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NamedCall {
    name: String,
    texts: Vec<String>,
    /// What the rules call it. With none, it stands for the completion of any operation.
    #[serde(default)]
    op: List<Call>,
}

impl NamedCall {
    /// The code with which a clause makes this fail.
    fn code_in(&self, clause: &Clause) -> Option<Code> {
        let then = &clause.then;
        if self.op.is_empty() {
            return then.fail.or_else(|| then.edit.as_ref()?.status?.0);
        }
        let is_named = clause.when.op.iter().any(|op| self.op.contains(op));
        then.refuse.filter(|_| is_named)
    }

    /// By code, the rules that give it, each with the providers that have the rule.
    fn rules<'a>(&self, models: &'a [(&str, Model)]) -> BTreeMap<Code, Vec<(&'a str, String)>> {
        let mut by_code = BTreeMap::<Code, Vec<(&str, String)>>::new();
        for (provider, model) in models {
            for rule in model.rules() {
                for code in rule.clauses().filter_map(|it| self.code_in(&it)) {
                    let rules = by_code.entry(Code(code.0.abs())).or_default();
                    match rules.iter_mut().find(|it| it.0 == rule.name) {
                        None => rules.push((&rule.name, provider.to_string())),
                        Some((_, on)) if on.ends_with(provider) => {}
                        Some((_, on)) => *on += &format!(" {provider}"),
                    }
                }
            }
        }
        by_code
    }
}

/// A symptom for each call and code that some provider's rule gives.
pub(super) fn symptoms(
    calls: &[NamedCall],
    errors: &BTreeMap<Code, String>,
    providers: &BTreeMap<String, Provider>,
) -> Result<Vec<Symptom>, ModelError> {
    let mut models = Vec::new();
    for (name, provider) in providers {
        for model in &provider.models {
            models.push((name.as_str(), Model::named(model)?));
        }
    }
    let mut symptoms = Vec::new();
    for call in calls {
        for (code, rules) in call.rules(&models) {
            let cause = |(rule, on): (&str, String)| Cause {
                on: Some(on),
                rule: Some(rule.to_owned()),
                ..Cause::default()
            };
            let texts = errors.get(&code).cloned().into_iter();
            // A log's words end in a space, and programs print a code in these forms.
            let numbers = [" -# ", " -#(", " -#,", "=-# ", "(-#)"];
            let numbers = numbers.map(|it| it.replace('#', &code.0.to_string()));
            symptoms.push(Symptom {
                name: format!("{}-{code}", call.name.replace(' ', "-")),
                texts: texts.chain([code.to_string()]).chain(numbers).collect(),
                beside: call.texts.clone(),
                near: NEAR,
                meaning: format!(
                    "The log has {code} from {}. Muslin does not know this message, so these are all the rules that give that error there. A wrong argument may give it too.",
                    call.name
                ),
                causes: rules.into_iter().map(cause).collect(),
                is_derived: true,
            });
        }
    }
    Ok(symptoms)
}
