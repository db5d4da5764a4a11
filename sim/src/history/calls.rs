//! The calls that failed, those that a rule made do nothing, and the hints that were asked.

use std::collections::BTreeMap;

use muslin_models::rules::{Call, RuleId};
use muslin_transport::{Code, Hints};

use crate::base::{Ep, Place, grown};
use crate::policy::Effect;

/// How many different failed calls are kept for each rank.
const KEPT_FAILURES: usize = 4;
/// How many different hints a report looks into.
const KEPT_HINTS: usize = 8;

/// Something that a rule did to the calls from one place, short of refusing them.
#[derive(Clone, Copy, PartialEq)]
pub struct CallIncident {
    pub effect: Effect,
    pub rule: RuleId,
    pub call: Call,
    pub name: &'static str,
    pub rank: usize,
    pub place: Place,
}

#[derive(Clone)]
pub struct FailedCall {
    pub call: &'static str,
    pub code: Code,
    pub reason: Option<Box<str>>,
    pub place: Place,
    pub rule: Option<RuleId>,
    pub peer: Option<Ep>,
    /// The rank's [work](crate::ranks::Rank::work) at the call.
    pub work: u64,
    pub is_post: bool,
}

#[derive(Default)]
pub struct Calls {
    /// By rank, each incident with how often it happened.
    incidents: Vec<Vec<(CallIncident, usize)>>,
    /// Each rank's latest failures, oldest first.
    failures: BTreeMap<usize, Vec<FailedCall>>,
    /// The rule and the peer of the call that is failing now.
    failing: (Option<RuleId>, Option<Ep>),
    hints: Vec<Hints>,
}

impl Calls {
    pub fn note_incident(&mut self, incident: CallIncident) {
        let own = grown(&mut self.incidents, incident.rank);
        match own.iter_mut().find(|(known, _)| *known == incident) {
            Some((_, count)) => *count += 1,
            None => own.push((incident, 1)),
        }
    }

    pub fn incidents(&self) -> impl Iterator<Item = &(CallIncident, usize)> {
        self.incidents.iter().flatten()
    }

    /// Adds to what is known of the call that the driver is about to report as failed.
    pub fn explain_failure(&mut self, rule: Option<RuleId>, peer: Option<Ep>) {
        self.failing = (rule.or(self.failing.0), peer.or(self.failing.1));
    }

    pub fn take_explanation(&mut self) -> (Option<RuleId>, Option<Ep>) {
        std::mem::take(&mut self.failing)
    }

    pub fn note_failure(&mut self, rank: usize, new: FailedCall) {
        let own = self.failures.entry(rank).or_default();
        own.retain(|it| (it.call, it.code, it.place) != (new.call, new.code, new.place));
        if own.len() == KEPT_FAILURES {
            // The first failure stays, as the likeliest cause of the rest.
            own.remove(1);
        }
        own.push(new);
    }

    /// A later try of a call has succeeded.
    pub fn forget_failure(&mut self, rank: usize, call: &str) {
        if let Some(own) = self.failures.get_mut(&rank) {
            own.retain(|it| it.call != call);
        }
    }

    pub fn failures(&self) -> &BTreeMap<usize, Vec<FailedCall>> {
        &self.failures
    }

    pub fn note_hints(&mut self, hints: &Hints) {
        if self.hints.len() < KEPT_HINTS && !self.hints.contains(hints) {
            self.hints.push(hints.clone());
        }
    }

    pub fn hints(&self) -> &[Hints] {
        &self.hints
    }
}
