//! The model as each rank's environment makes it. A script or a library may set the provider's
//! variables, so they are read in the rank, when it first asks for a provider.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use muslin_models::Model;
use muslin_sim::fabric::Rulebook;
use muslin_transport::{Finding, Report};

/// How many findings about variables a report has.
const MOST_FINDINGS: usize = 32;

#[derive(Default)]
pub struct Variables {
    /// By the `NAME=VALUE` lines that a model honours.
    rulebooks: BTreeMap<Vec<String>, Rc<Rulebook>>,
    seen: BTreeSet<Vec<String>>,
    findings: Vec<Finding>,
}

impl Variables {
    /// `lines` are `NAME=VALUE`.
    pub fn rulebook_for(&mut self, model: &Model, lines: &[String]) -> Rc<Rulebook> {
        let (known, pairs) = (model.variables(), || {
            lines.iter().filter_map(|it| it.split_once('='))
        });
        let honoured = pairs().filter(|(name, _)| known.contains_key(name));
        let honoured = Vec::from_iter(honoured.map(|(name, value)| format!("{name}={value}")));
        if self.seen.insert(lines.to_vec()) {
            let (changed, findings) = model.in_environment(pairs());
            for finding in findings {
                if self.findings.len() < MOST_FINDINGS && !self.findings.contains(&finding) {
                    self.findings.push(finding);
                }
            }
            (self.rulebooks.entry(honoured.clone())).or_insert_with(|| Rulebook::new(changed));
        }
        self.rulebooks[&honoured].clone()
    }

    pub fn add_to(&self, report: &mut Report) {
        let honoured: BTreeSet<_> = self
            .rulebooks
            .keys()
            .flatten()
            .map(String::as_str)
            .collect();
        if !honoured.is_empty() {
            report.observe("variables", Vec::from_iter(honoured).join(" "));
        }
        report.findings.extend(self.findings.iter().cloned());
    }
}
