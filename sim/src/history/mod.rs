//! What a run writes down for its report and its trace. Only the audit's filling of contexts
//! affects the program.

mod audit;
mod calls;
mod incidents;
mod limits;
mod misuse;
mod pinning;
mod recorder;

use muslin_models::rules::{Death, RuleId};

use crate::base::{IncidentKey, Origin, Place};
pub use audit::{Audit, Auditor};
pub use calls::{CallIncident, Calls, FailedCall};
pub use incidents::{Incident, Incidents, Record, Why};
pub use limits::{Limiter, Limits, Loop, Reached, TIMER};
pub use misuse::{Accusation, Misuse, Misuses};
pub use pinning::{OverLimit, Pinning, StaleUse};
pub use recorder::{Posting, Recorder};

#[derive(Default)]
pub struct History {
    pub incidents: Incidents,
    pub calls: Calls,
    pub audit: Audit,
    pub misuses: Misuses,
    pub pinning: Pinning,
    pub limiter: Limiter,
    pub recorder: Option<Box<Recorder>>,
    /// How the run was ended by a crash, an abort or a spin inside the provider.
    pub fatality: Option<Fatality>,
    /// For each CQ that closed with error entries in it, its rank and their incidents.
    pub unread_at_close: Vec<(usize, Vec<IncidentKey>)>,
    /// By rule, the last audited operation that a mechanism changed in a way that a program can see.
    pub freedoms: Vec<Option<Origin>>,
    /// By rank, its last peek that found nothing.
    pub missed_peeks: std::collections::BTreeMap<usize, crate::ledger::Receive>,
}

#[derive(Clone, Copy)]
pub struct Fatality {
    pub death: Death,
    pub rule: Option<RuleId>,
    /// Whether the program gave the provider memory that is not mapped.
    pub is_bad_address: bool,
    pub rank: usize,
    pub call: &'static str,
    pub place: Place,
}
