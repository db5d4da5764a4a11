//! What the provider turned down, kept for the report.

use std::collections::BTreeSet;

use muslin_models::Model;
use muslin_models::negotiate::Candidate;
use muslin_text::counted;
use muslin_transport::{Blame, Finding, Hints, Version};

/// How many different refusals of each sort are kept.
const KEPT: usize = 32;

struct Refusal {
    /// The utility provider that asked.
    layer: Option<String>,
    /// The reason, unless it is the model's.
    objection: Option<String>,
    hints: Hints,
    times: usize,
}

#[derive(Default)]
pub struct Refusals {
    queries: Vec<Refusal>,
    granted_to: BTreeSet<Option<String>>,
    calls: BTreeSet<String>,
    /// The release of the libfabric that asked last.
    pub library: Option<Version>,
}

fn asker(layer: Option<&str>) -> &str {
    layer.unwrap_or("the program")
}

impl Refusals {
    pub fn add(&mut self, layer: Option<&str>, objection: Option<String>, hints: Hints) {
        let is_same = |known: &&mut Refusal| {
            known.layer.as_deref() == layer
                && known.objection == objection
                && (objection.is_some() || known.hints == hints)
        };
        if let Some(known) = self.queries.iter_mut().find(is_same) {
            known.times += 1;
        } else if self.queries.len() < KEPT {
            self.queries.push(Refusal {
                layer: layer.map(Into::into),
                objection,
                hints,
                times: 1,
            });
        }
    }

    pub fn note_grant(&mut self, layer: Option<&str>) {
        if self.granted_to.len() < KEPT {
            self.granted_to.insert(layer.map(Into::into));
        }
    }

    pub fn note_unsupported(&mut self, call: &str) {
        if self.calls.len() < KEPT {
            self.calls.insert(call.into());
        }
    }

    pub fn unsupported(&self) -> Option<Finding> {
        let calls: Vec<_> = self.calls.iter().map(String::as_str).collect();
        let message = format!(
            "Not simulated, and so answered with -FI_ENOSYS: {}.",
            calls.join(", ")
        );
        (!calls.is_empty()).then(|| Finding::new("unsupported", Blame::Unspecified, message))
    }

    /// A client that chooses its workarounds by `fi_version` may wait for what only a later release does.
    pub fn other_release(&self, model: &Model) -> Option<Finding> {
        let (library, modelled) = (self.library?, model.version());
        let message = format!(
            "The programs use libfabric {library}, and the model is of {modelled}. A library that goes by fi_version() may expect what the provider did not yet do."
        );
        let mut finding = Finding::new("other-release", Blame::Unspecified, message);
        finding.advice = Some(format!(
            "Run the programs with libfabric {modelled}, or add the later behaviour by --with."
        ));
        (library > modelled).then_some(finding)
    }

    /// Why no endpoint was opened, as far as the provider saw.
    pub fn explain(&self, model: &Model, provider: &str) -> Vec<Finding> {
        let mut message =
            "The job opened no simulated endpoint, so whatever it did was not tested.".to_owned();
        let mut finding = Finding::new("no-endpoint", Blame::Unspecified, "");
        if self.queries.is_empty() && self.granted_to.is_empty() {
            message += &format!(" No call of fi_getinfo reached the provider `{provider}`.");
            finding.advice = Some("If the program names a provider, give that name to --as. It has to use libfabric as a shared library, and to keep FI_PROVIDER, FI_PROVIDER_PATH and the MUSLIN_ variables.".into());
        }
        for layer in self.granted_to.iter().flatten() {
            message += &format!(" `{provider};{layer}` was on offer.");
        }
        if self.granted_to.contains(&None) {
            message += &format!(" `{provider}` was on offer.");
        }
        finding.message = message;
        // A layer that the model rules out matters only if nothing else was tried.
        let is_routine =
            |refusal: &&Refusal| refusal.layer.is_some() && refusal.objection.is_some();
        let has_others = self.granted_to.contains(&None)
            || !self.queries.iter().all(|refusal| is_routine(&refusal));
        let shown = self
            .queries
            .iter()
            .filter(|refusal| !(has_others && is_routine(refusal)));
        std::iter::once(finding)
            .chain(shown.map(|refusal| refusal.finding(model)))
            .collect()
    }
}

/// Why the model's own endpoints of the wanted type refuse some hints, a line for each reason. Real
/// utility providers speak for themselves, through the calls that they make.
pub fn reasons_of(model: &Model, hints: &Hints) -> String {
    let mut candidates = model.negotiate(hints).candidates;
    candidates.retain(|candidate| candidate.provider == model.provider());
    let is_wanted = |candidate: &Candidate| candidate.endpoint == hints.endpoint;
    if candidates.iter().any(is_wanted) {
        candidates.retain(is_wanted);
    }
    let reasons = candidates.iter().flat_map(Candidate::reasons);
    reasons.fold(String::new(), |text, reason| text + "\n" + &reason)
}

impl Refusal {
    fn finding(&self, model: &Model) -> Finding {
        let reason = self
            .objection
            .clone()
            .unwrap_or_else(|| reasons_of(model, &self.hints));
        let times = counted(self.times, "call", "calls");
        let message = format!(
            "{times} of fi_getinfo by {} got FI_ENODATA: {reason}",
            asker(self.layer.as_deref())
        );
        Finding::new("getinfo-refused", Blame::Unspecified, message)
    }
}
