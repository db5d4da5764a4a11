//! How a record was made, and on what.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use muslin_text::counted;
use serde::{Deserialize, Serialize};

use super::Basis;
use crate::units::time_text;

/// How `muslin bench` ran, and on what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub provider: String,
    /// Empty for a model, and in records from before it was kept.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fabric: String,
    pub domain: String,
    pub api: String,
    pub endpoint: String,
    pub completion: String,
    pub checked: bool,
    /// Where the buffers were, unless in the host's memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
    /// Which pairs were measured, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    pub seed: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<String>,
    /// The first round trip, whole, which may have had to connect.
    pub first_contact_ns: Option<u64>,
    pub ranks: Vec<Machine>,
}

/// Where one rank ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub host: String,
    pub cpu: Option<String>,
    pub os: Option<String>,
    pub library: Option<String>,
    pub core: Option<usize>,
    /// What one reading of the clock costs.
    pub timer_ns: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_mbit_per_s: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter_numa_node: Option<u64>,
    /// That of the core on which the rank was when the run began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub governor: Option<String>,
    pub env: BTreeMap<String, String>,
}

impl Setup {
    /// A line for each fact.
    pub fn describe(&self, basis: Basis) -> Vec<String> {
        let fabric = match self.fabric.as_str() {
            "" => String::new(),
            name => format!(", fabric {name}"),
        };
        let mut lines = vec![format!(
            "provider {}{fabric}, API {}, {} endpoint, {} completion level{}",
            self.provider,
            self.api,
            self.endpoint,
            self.completion,
            if self.checked {
                ", payloads checked inside the timed loop"
            } else {
                ""
            },
        )];
        for (word, rules) in [
            ("with", &self.with),
            ("without", &self.without),
            ("with the faults", &self.faults),
        ] {
            if !rules.is_empty() {
                lines.push(format!("{word} {}", rules.join(", ")));
            }
        }
        lines.extend(
            self.memory
                .iter()
                .map(|it| format!("buffers in {it} memory")),
        );
        lines.extend(self.pattern.iter().map(|it| format!("pairs: {it}")));
        let hosts = crate::grouped(&self.ranks, |rank| rank.host.clone());
        if basis == Basis::Simulated {
            let ranks = counted(self.ranks.len(), "rank", "ranks");
            let hosts = counted(hosts.len(), "host", "hosts");
            lines.push(format!("{ranks} on {hosts}, seed {}", self.seed));
        } else {
            lines.extend(hosts.iter().map(|ranks| describe_host(ranks)));
        }
        if let Some(ns) = self.first_contact_ns {
            let time = time_text(ns as f64);
            lines.push(format!("first round trip {time}, kept out of the figures"));
        }
        lines
    }
}

fn describe_host(ranks: &[&Machine]) -> String {
    let first = ranks[0];
    // The ranks of a host may differ in these.
    let each = |fact: fn(&Machine) -> Option<String>| {
        let values = IndexSet::<_>::from_iter(ranks.iter().filter_map(|it| fact(it)));
        (!values.is_empty()).then(|| Vec::from_iter(values).join(","))
    };
    let facts = [
        first.cpu.clone(),
        (first.library.as_ref()).map(|version| format!("libfabric {version}")),
        each(Machine::describe_adapter),
        each(|it| Some(it.core?.to_string())).map(|it| format!("pinned to {it}")),
        each(|it| Some(it.numa_node?.to_string())).map(|it| format!("NUMA node {it}")),
        each(|it| it.governor.clone()).map(|it| format!("{it} governor")),
        (first.timer_ns).map(|ns| format!("reading the clock costs {ns} ns")),
    ];
    let facts: Vec<_> = facts
        .into_iter()
        .flatten()
        .chain(first.settings())
        .collect();
    let count = counted(ranks.len(), "rank", "ranks");
    format!("{count} on {}: {}", first.host, facts.join(", "))
}

impl Machine {
    /// Its variables, as `NAME=VALUE`.
    pub fn settings(&self) -> impl Iterator<Item = String> {
        (self.env.iter()).map(|(name, value)| format!("{name}={value}"))
    }

    fn describe_adapter(&self) -> Option<String> {
        let facts = [
            (self.link_mbit_per_s).map(|it| format!(" at {} Gb/s", it as f64 / 1000.0)),
            self.mtu.map(|it| format!(" with MTU {it}")),
            self.adapter_numa_node
                .map(|it| format!(" on NUMA node {it}")),
        ];
        Some(self.adapter.clone()? + &String::from_iter(facts.into_iter().flatten()))
    }
}
