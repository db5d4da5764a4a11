//! What a model's files say, with `extends` and cited rules resolved.

use std::collections::{BTreeMap, BTreeSet};

use muslin_text::{printable, suggestion};
use muslin_transport::{Evidence, Version};
use serde::Serialize;

use super::tables::{self, MAX_RULES, too_many_rules};
use crate::files::parameters::{Formulas, Given, Parameter, Parameters};
use crate::files::source::FORMAT;
use crate::files::units::{Limit, Number};
use crate::rules::pool_check::{check_pools, pools_without_size};
use crate::rules::{EndpointQueue, Rule};
use crate::schema::{Identity, Offer, Timing, Utility};

/// A whole model, as one file would give it.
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
    #[serde(skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
    /// The parameters, its own or its rules', that do not have their default.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, Given>,
    /// The sizes that replace those of pools and queues.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Number>,
    #[serde(skip_serializing_if = "Identity::is_empty")]
    pub identity: Identity,
    #[serde(rename = "offer")]
    pub offers: Vec<DeclaredOffer>,
    pub timing: Timing,
    #[serde(skip)]
    pub rules: Vec<Rule>,
}

impl Definition {
    /// Adds each rule at the end, or in place of the rule with its name. No two may share a name.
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

    /// The names of its pools, and of the queues that every endpoint has.
    pub fn pool_names(&self) -> BTreeSet<&str> {
        let pools = self.rules.iter().flat_map(Rule::pool_patches);
        let queues = EndpointQueue::ALL.map(EndpointQueue::name);
        pools.map(|(name, _)| name.as_str()).chain(queues).collect()
    }

    pub fn limit(&mut self, pool: &str, size: Number) -> Result<(), String> {
        let names = self.pool_names();
        if !names.contains(pool) {
            let help = match suggestion(pool, names.iter().copied()) {
                near if near.is_empty() => format!("; it has {}", Vec::from_iter(names).join(", ")),
                near => near,
            };
            let pool = printable(pool);
            return Err(format!("model `{}` has no pool `{pool}`{help}", self.name));
        } else if size.0 == 0 {
            return Err(format!("the pool `{pool}` needs a size of at least 1"));
        }
        self.limits.insert(pool.to_owned(), size);
        Ok(())
    }

    /// Forgets the values and limits of parameters and pools whose rules have been removed or replaced.
    pub fn drop_unused_values(&mut self) {
        let pools: Vec<_> = self.pool_names().into_iter().map(String::from).collect();
        self.limits.retain(|name, _| pools.contains(name));
        let declared: BTreeSet<_> = self
            .all_parameters()
            .map(|(name, _)| name.clone())
            .collect();
        self.values.retain(|name, _| declared.contains(name));
    }

    /// Its own parameters, then those of its rules. Several may have one name.
    pub fn all_parameters(&self) -> impl Iterator<Item = (&String, &Parameter)> {
        let of_rules = self.rules.iter().flat_map(|rule| &rule.parameters.0);
        self.parameters.0.iter().chain(of_rules)
    }

    /// Checks the pools, once the rules have changed. An error has the index of the rule at fault.
    ///
    /// A rule may change a pool whose defining rule has been left out. That pool then has no limit.
    /// But in a rule that `is_new`, a pool without a size is taken for a mistake.
    pub fn settle_pools(&mut self, is_new: impl Fn(&Rule) -> bool) -> Result<(), (usize, String)> {
        for (index, name) in pools_without_size(&self.rules) {
            let rule = &mut self.rules[index];
            if !is_new(rule) {
                let pools = &mut rule.set.get_or_insert_default().pools;
                pools.entry(name).or_default().size = Some(Limit::None);
            }
        }
        check_pools(&self.rules)
    }

    pub fn to_toml(&self) -> String {
        let head = toml::to_string(self).expect("every part of a model has a TOML form");
        // One table at a time, to keep rules and mechanisms in their order.
        let rules = self
            .rules
            .iter()
            .map(|rule| format!("\n{}", tables::to_toml(rule)));
        format!("format = {FORMAT}\n{head}{}", rules.collect::<String>())
    }
}

/// An offer, with the formulas that some of its sizes came from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeclaredOffer {
    pub offer: Offer,
    pub formulas: Formulas,
}

impl Serialize for DeclaredOffer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.formulas.restore(&self.offer).serialize(serializer)
    }
}
