//! The rules that act when a provider processes an operation, or the answer to one.

use muslin_models::rules::{
    CompiledClause, Death, Fact, Hold, Kill, Loss, Payload, RuleId, Situation,
};
use muslin_transport::Code;
use smallvec::SmallVec;

use super::profile::Profile;
use super::rules::{Rules, trial};
use crate::base::Time;
use crate::ledger::{FIT_FACTS, Transfer};

/// Why the arrival rules are being run. Each clause belongs to some of these.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The target's provider processes the operation.
    Process,
    /// A receive takes an unexpected message, so that it is known how the two fit.
    LateMatch,
    /// The initiator performs the operation by itself.
    Direct,
    /// The initiator's provider processes the answer to a read or fetch.
    Response,
}

impl Occasion {
    fn suits(self, clause: &CompiledClause) -> bool {
        let required = &clause.when.is;
        let (is_on_response, holds) = (
            required.contains(&Fact::Response),
            clause.then.hold.is_some(),
        );
        let is_known_late = |fact: &Fact| {
            FIT_FACTS.contains(fact) || matches!(fact, Fact::BadAccessPending | Fact::Disconnected)
        };
        match self {
            Self::Process => !is_on_response,
            Self::LateMatch => !holds && required.iter().any(is_known_late),
            Self::Direct => !holds && !is_on_response,
            Self::Response => !holds && is_on_response,
        }
    }
}

/// How the rules want the rest of an operation's delivery to go.
#[derive(Clone, Copy, Default)]
pub struct Treatment {
    /// The rule by which access and room are not checked.
    pub unchecked: Option<RuleId>,
    /// The rule that stalls the link while the message waits for a receive.
    pub stall: Option<RuleId>,
    pub kill: Option<(Kill, RuleId)>,
    /// Whether a rule has ended or held the operation, so that it is not delivered now.
    pub is_stopped: bool,
}

#[derive(Clone, Copy)]
pub enum ArrivalEnd {
    Die(Death),
    Fail(Code),
    Drop(Loss),
    /// The link stalls for this time, or else for ever.
    Hold(Option<Time>),
    /// The link stalls until its sender has been asked to send again.
    Resend,
}

#[derive(Default)]
pub struct ArrivalDecision {
    pub treatment: Treatment,
    pub corrupts_heap: Option<RuleId>,
    pub onloads: bool,
    /// Each `payload` effect, with its rule.
    pub payloads: SmallVec<[(Payload, RuleId); 2]>,
    pub end: Option<(ArrivalEnd, RuleId)>,
}

/// `profile` is the initiator's.
pub fn on_arrival(
    rules: &mut Rules,
    profile: &Profile,
    it: &mut Transfer,
    occasion: Occasion,
    situation: impl Fn(&Transfer) -> Situation,
) -> ArrivalDecision {
    let filter = &profile.of(it.kind).on_arrival;
    let trial = trial(it.origin.serial, it.origin.ep, Some(it.to), false);
    let mut decision = ArrivalDecision::default();
    for clause in &filter.all()[filter.candidates(it.facts, it.flags, it.size)] {
        if clause.may_match(it.facts, it.flags, it.size as u64)
            && occasion.suits(clause)
            && rules.fires(clause, &trial, || situation(it))
        {
            apply(it, clause, &mut decision);
            if decision.treatment.is_stopped {
                break;
            }
        }
    }
    decision
}

fn apply(it: &mut Transfer, clause: &CompiledClause, decision: &mut ArrivalDecision) {
    let (then, rule, treatment) = (&*clause.then, clause.rule, &mut decision.treatment);
    match then.kill {
        Some(Kill::Heap) => decision.corrupts_heap = Some(rule),
        Some(kill) => {
            treatment.kill = Some((kill, rule));
            // A connection that is breaking carries no acknowledgement of success.
            it.is_acknowledged |= then.fail.is_none();
        }
        None => {}
    }
    if let Some(payload) = then.payload {
        it.copying = Some(payload)
            .filter(|it| *it != Payload::LastBytesFirst)
            .or(it.copying);
        decision.payloads.push((payload, rule));
    }
    if let Some(is_unchecked) = then.unchecked {
        treatment.unchecked = is_unchecked.then_some(rule);
    }
    decision.onloads |= then.onload == Some(true);
    let hold = match then.hold {
        Some(Hold::UntilMatched) | None => None,
        Some(Hold::UntilResent) => Some(ArrivalEnd::Resend),
        Some(_) => Some(ArrivalEnd::Hold(then.hold_time(it.size as u64))),
    };
    let end = (then.die.map(ArrivalEnd::Die))
        .or(then.fail.map(ArrivalEnd::Fail))
        .or(then.drop.map(ArrivalEnd::Drop))
        .or(hold);
    (treatment.is_stopped, decision.end) = (end.is_some(), end.map(|end| (end, rule)));
    if end.is_none() && then.hold == Some(Hold::UntilMatched) {
        treatment.stall = Some(rule);
    }
}
