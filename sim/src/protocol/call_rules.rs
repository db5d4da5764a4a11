//! Running the rules on calls other than posts, and carrying out what they decide.

use muslin_models::rules::{Call, RuleId};
use muslin_transport::Result;

use super::record::{die, refusal_by, trace_effect};
use crate::base::{DomainKey, Ep, Origin};
use crate::history::CallIncident;
use crate::parts::Parts;
use crate::policy::{CallFailure, Effect, Ruling, SetupCall, decide};

/// A kind of call, with libfabric's name for it.
type Named = (Call, &'static str);

pub fn on_domain(p: &Parts, key: DomainKey, call: Named) -> SetupCall {
    let (domain, rank) = (&p.domains[key], p.domains[key].rank as usize);
    SetupCall::new(call, (rank, p.ranks.clock(rank)), domain.profile.clone())
}

pub fn on_endpoint(p: &Parts, ep: Ep, call: Named) -> SetupCall {
    let (endpoint, rank) = (&p.endpoints[ep], p.endpoints.rank_of(ep));
    let mut call = SetupCall::new(call, (rank, p.ranks.clock(rank)), endpoint.profile.clone());
    call.ep = Some(ep);
    call.with_facts(endpoint.facts)
}

/// The origin of the call that an endpoint's rank is making.
pub fn origin(p: &Parts, ep: Ep, call: &'static str) -> Origin {
    p.endpoints[ep].origin(
        ep,
        p.ranks.next_serial(p.endpoints.rank_of(ep)),
        call,
        p.ranks.place(),
    )
}

pub fn apply(p: &mut Parts, call: &SetupCall) -> Result<Ruling> {
    let (rank, ruling) = (call.rank, decide::on_call(&mut p.policy.rules, call));
    p.net.set_now(p.ranks.spend(rank, ruling.duration));
    if let Some(rule) = ruling.call.corrupts_heap {
        p.ranks.corrupt_heap(rank, rule);
    }
    match ruling.call.failure {
        Some((CallFailure::Die(death), rule)) => Err(die(
            p,
            (death, Some(rule)),
            rank,
            call.name,
            p.ranks.place(),
        )),
        Some((CallFailure::Refuse { code, .. }, rule)) => {
            trace_on_call(p, call, Effect::Refused(code), rule);
            Err(refusal_by(p, rule, code, (rank, call.name), None))
        }
        None => {
            ruling
                .dropped_by
                .into_iter()
                .for_each(|rule| record_on_call(p, call, Effect::Forgotten, rule));
            Ok(ruling)
        }
    }
}

/// Runs the rules on a call. False if one makes it return 0 and do nothing.
pub fn goes_ahead(p: &mut Parts, call: SetupCall) -> Result<bool> {
    Ok(apply(p, &call)?.dropped_by.is_none())
}

pub fn record_on_call(p: &mut Parts, it: &SetupCall, effect: Effect, rule: RuleId) {
    trace_on_call(p, it, effect, rule);
    p.history.calls.note_incident(CallIncident {
        effect,
        rule,
        call: it.call,
        name: it.name,
        rank: it.rank,
        place: p.ranks.place(),
    });
}

fn trace_on_call(p: &mut Parts, call: &SetupCall, effect: Effect, rule: RuleId) {
    if let Some(ep) = call.ep {
        trace_effect(p, effect, Some(rule), &origin(p, ep, call.name));
    }
}

/// A rank has opened something, or inserted an address.
pub fn count_setup(p: &mut Parts, rank: usize) {
    p.ranks.advance(rank);
    p.ranks.count_setup_step(rank);
}
