//! Rules on the calls that are not posts: opening and closing, registration, address vectors,
//! options, waits and `fork`.

use std::rc::Rc;

use muslin_models::rules::{
    Call, CompiledClause, Fact, Facts, Hold, Kill, Loss, Point, RuleId, Situation,
};
use muslin_transport::{Error, Result};
use rustc_hash::FxHashMap;

use super::incidents::Effect;
use super::random::{Purpose, Serial};
use super::rulebook::Profile;
use super::table::{DomainKey, Ep};
use super::watch::Sight;
use super::{Fabric, Memory, Place};

/// A call, as the rules see it.
pub(super) struct SetupCall {
    call: Call,
    name: &'static str,
    rank: usize,
    ep: Option<Ep>,
    profile: Rc<Profile>,
    pub situation: Situation,
}

/// What the rules decided for a call that they did not refuse.
#[derive(Clone, Copy, Default)]
pub(super) struct Ruling {
    /// The rule that makes it return 0 and do nothing.
    pub dropped_by: Option<RuleId>,
    /// The rule that keeps it from driving progress.
    pub held_by: Option<RuleId>,
    pub is_unchecked: bool,
}

/// Something that a rule did to the calls from one place, short of refusing them.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct CallIncident {
    pub effect: Effect,
    pub rule: RuleId,
    pub call: Call,
    pub name: &'static str,
    pub rank: usize,
    pub place: Place,
}

/// What the rules have done to such calls so far.
#[derive(Default)]
pub(super) struct CallLog {
    /// How often each clause with `nth`, `every` or `chance` has matched, by rank and endpoint.
    matches: FxHashMap<(u32, usize, Option<Ep>), u64>,
    /// By rank, so that a large job does not search one long list.
    incidents: Vec<Vec<(CallIncident, usize)>>,
}

impl CallLog {
    fn note(&mut self, incident: CallIncident) {
        if self.incidents.len() <= incident.rank {
            self.incidents.resize_with(incident.rank + 1, Vec::new);
        }
        let own = &mut self.incidents[incident.rank];
        match own.iter_mut().find(|(known, _)| *known == incident) {
            Some((_, count)) => *count += 1,
            None => own.push((incident, 1)),
        }
    }

    /// Each incident, with how often it happened.
    pub fn incidents(&self) -> impl Iterator<Item = &(CallIncident, usize)> {
        self.incidents.iter().flatten()
    }
}

impl SetupCall {
    pub fn with(mut self, fact: Fact, holds: bool) -> Self {
        self.situation.facts = self.situation.facts.with(fact, holds);
        self
    }

    pub fn with_size(mut self, size: u64) -> Self {
        self.situation.size = size;
        self
    }

    /// Whether any clause could fire on it, so that costly facts are worth finding out.
    pub fn has_rules(&self) -> bool {
        !self.profile.rules.at(Point::Call, self.call).is_empty()
    }

    pub fn asks_for(&self, fact: Fact) -> bool {
        let mut clauses = self.profile.rules.at(Point::Call, self.call).iter();
        clauses.any(|it| it.when.is.contains(&fact) || it.when.is_not.contains(&fact))
    }

    /// A clause that does not say otherwise means the usual case of its call: the close of a CQ or
    /// domain that is in use, and the option `FI_OPT_MIN_MULTI_RECV`.
    fn is_seen_by(&self, clause: &CompiledClause) -> bool {
        let is_meant = match self.call {
            Call::CloseCq | Call::CloseDomain => {
                self.situation.facts.has(Fact::InUse) || clause.when.is_not.contains(&Fact::InUse)
            }
            Call::Setopt => self.situation.option == 0 || clause.when.option.is_some(),
            _ => true,
        };
        is_meant && clause.matches(&self.situation)
    }
}

impl<M: Memory> Fabric<M> {
    /// Says where the program makes its next call, unless that is a post, which has its own place.
    #[inline]
    pub fn call_from(&mut self, place: Place) {
        self.place = place;
    }

    pub(super) fn call_with(
        &self,
        rank: usize,
        profile: Rc<Profile>,
        call: Call,
        name: &'static str,
    ) -> SetupCall {
        let situation = Situation {
            facts: Facts::of(&profile.info),
            rank: rank as u64,
            time: self.clock(rank),
            ..Situation::default()
        };
        SetupCall {
            call,
            name,
            rank,
            ep: None,
            profile,
            situation,
        }
    }

    pub(super) fn domain_call(&self, key: DomainKey, call: Call, name: &'static str) -> SetupCall {
        let domain = &self.domains[key];
        self.call_with(domain.rank as usize, domain.profile.clone(), call, name)
    }

    pub(super) fn endpoint_call(&self, ep: Ep, call: Call, name: &'static str) -> SetupCall {
        let endpoint = &self.endpoints[ep];
        let mut it = self.call_with(self.rank_of(ep), endpoint.profile.clone(), call, name);
        (it.ep, it.situation.facts) = (Some(ep), endpoint.facts);
        it
    }

    /// Runs the rules on a call on an endpoint. False if the call is to do nothing.
    pub(super) fn call_goes_ahead(
        &mut self,
        ep: Ep,
        call: Call,
        name: &'static str,
        facts: Facts,
    ) -> Result<bool> {
        let mut call = self.endpoint_call(ep, call, name);
        call.situation.facts = call.situation.facts.union(facts);
        Ok(self.rule_on(&call)?.dropped_by.is_none())
    }

    pub(super) fn rule_on(&mut self, call: &SetupCall) -> Result<Ruling> {
        self.enter(call.rank);
        let mut ruling = Ruling::default();
        for clause in call.profile.rules.at(Point::Call, call.call) {
            if call.is_seen_by(clause) && self.is_due_on(call, clause) {
                self.apply_at_call(call, clause, &mut ruling)?;
                if clause.then.is_final() {
                    break;
                }
            }
        }
        Ok(ruling)
    }

    fn is_due_on(&mut self, call: &SetupCall, clause: &CompiledClause) -> bool {
        if !clause.is_occasional {
            return true;
        }
        let matches = (self
            .calls
            .matches
            .entry((clause.number, call.rank, call.ep)))
        .or_default();
        *matches += 1;
        let serial = Serial {
            rank: call.rank as u32,
            number: *matches,
        };
        let random = self.random.draw(serial, Purpose::Chance(clause.number));
        clause.is_due(*matches, random)
    }

    fn apply_at_call(
        &mut self,
        call: &SetupCall,
        clause: &CompiledClause,
        ruling: &mut Ruling,
    ) -> Result {
        let (then, rule, rank) = (&*clause.then, clause.rule, call.rank);
        if then.kill == Some(Kill::Heap) {
            self.ranks[rank].doom = Some(rule);
        }
        if let Some(death) = then.die {
            return Err(self.die(rank, Some(rule), death, call.name, self.place));
        }
        match then.hold {
            Some(Hold::For(time)) => {
                let times = (then.hold_per).map_or(1, |bytes| call.situation.size / bytes.0);
                self.charge(rank, time.0.saturating_mul(times));
                self.enter(rank);
            }
            Some(_) => ruling.held_by = Some(rule),
            None => {}
        }
        if let Some(code) = then.refuse {
            self.mark_call(call, Effect::Refused(code), rule);
            self.tell(rank, code.0 as u64);
            self.failed_calls.expect(Some(rule), None);
            let why = format!("rule {}", self.rulebook.rule(rule).name);
            return Err(Error::refused(call.name, code, why));
        }
        if then.drop == Some(Loss::Operation) {
            ruling.dropped_by = Some(rule);
            self.note_on_call(call, Effect::Forgotten, rule);
        }
        ruling.is_unchecked = then.unchecked.unwrap_or(ruling.is_unchecked);
        Ok(())
    }

    pub(super) fn note_on_call(&mut self, call: &SetupCall, effect: Effect, rule: RuleId) {
        self.mark_call(call, effect, rule);
        self.calls.note(CallIncident {
            effect,
            rule,
            call: call.call,
            name: call.name,
            rank: call.rank,
            place: self.place,
        });
    }

    /// Shows a rule's effect in the trace, on the endpoint's row.
    fn mark_call(&mut self, call: &SetupCall, effect: Effect, rule: RuleId) {
        if let Some(ep) = call.ep {
            let origin = self.calling(ep, call.name, self.place, None);
            self.watch(Sight::Incident(&origin, effect, Some(rule)));
        }
    }

    /// A rank calls `fork`. The provider's handlers run once for each of its open domains.
    pub fn fork(&mut self, rank: usize) -> Result {
        let own = (self.domains.iter()).filter(|(_, it)| it.is_open && it.rank as usize == rank);
        for key in own.map(|(key, _)| key).collect::<Vec<_>>() {
            let mut call = self.domain_call(key, Call::Fork, "fork");
            let domain = &self.domains[key];
            call.situation.outstanding = domain.region_count.into();
            call.situation.registered = domain.registered_bytes;
            self.rule_on(&call)?;
        }
        Ok(())
    }
}
