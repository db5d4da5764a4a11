//! Writing what happens into the history: incidents, misuse, deaths, the audit and the trace.

use muslin_models::rules::{Death, RuleId};
use muslin_transport::{Code, Error, Result};

use crate::base::{Ep, IncidentKey, Origin, Place, Time, Tx, grown};
use crate::endpoint::{Reason, Refusal};
use crate::history::{Accusation, Auditor, Fatality, Misuse, Recorder};
use crate::ledger::{Ledger, Stage, Transfer};
use crate::memory::AccessError;
use crate::parts::Parts;
use crate::policy::{CallFailure, CallOutcome, Effect};

/// Calls `write` if the run is traced.
#[inline(always)]
pub fn trace(p: &mut Parts, write: impl FnOnce(&mut Recorder, &Ledger, Time)) {
    if let Some(recorder) = &mut p.history.recorder {
        write(recorder, &p.ledger, p.net.now());
    }
}

/// Calls `check` if any endpoint is audited.
#[inline(always)]
pub fn audit(p: &mut Parts, check: impl FnOnce(&mut Auditor, &Ledger)) {
    if p.history.audit.is_on {
        let (audit, memory) = (&mut p.history.audit, &mut *p.memory);
        check(
            &mut Auditor {
                audit,
                memory,
                endpoints: &p.endpoints,
                regions: &p.regions,
            },
            &p.ledger,
        );
        if let Some(accusations) = p.history.audit.take_accusations() {
            accuse_all(p, accusations);
        }
    }
}

#[inline(always)]
pub fn set_stage(p: &mut Parts, tx: Tx, stage: Stage) -> &mut Transfer {
    let it = &mut p.ledger[tx];
    it.stage = stage;
    if let Some(recorder) = &mut p.history.recorder {
        recorder.reach(p.net.now(), it.origin.serial, stage);
    }
    it
}

pub fn trace_effect(p: &mut Parts, effect: Effect, rule: Option<RuleId>, origin: &Origin) {
    if let Some(recorder) = &mut p.history.recorder {
        recorder.effect(
            p.net.now(),
            origin,
            effect,
            rule.map(|id| p.policy.rulebook.rule(id)),
        );
    }
}

fn record_with(
    p: &mut Parts,
    what: (Effect, Option<RuleId>),
    origin: &Origin,
    peer: Option<Ep>,
    access: Option<AccessError>,
) -> IncidentKey {
    trace_effect(p, what.0, what.1, origin);
    let work =
        [origin.ep, peer.unwrap_or(origin.ep)].map(|ep| p.ranks[p.endpoints.rank_of(ep)].work());
    p.history
        .incidents
        .record(what, (origin, peer), work, access)
}

#[cold]
pub fn record(
    p: &mut Parts,
    effect: Effect,
    rule: Option<RuleId>,
    origin: &Origin,
    peer: Option<Ep>,
) -> IncidentKey {
    record_with(p, (effect, rule), origin, peer, None)
}

#[cold]
pub fn record_on(p: &mut Parts, tx: Tx, effect: Effect, rule: Option<RuleId>) -> IncidentKey {
    let it = &p.ledger[tx];
    let (summary, is_delivered, access) =
        (it.summary(), it.stage == Stage::Visible, it.access_error());
    let key = record_with(p, (effect, rule), &summary.origin, Some(summary.to), access);
    if effect.can_hang() && !is_delivered {
        p.history.incidents.note_undelivered(summary, key);
    }
    key
}

/// As [`record_on`], for a transfer that is being posted and is not in the ledger.
#[cold]
pub fn record_on_draft(p: &mut Parts, it: &Transfer, effect: Effect, rule: Option<RuleId>) {
    let key = record(p, effect, rule, &it.origin, Some(it.to));
    if effect.can_hang() {
        p.history.incidents.note_undelivered(it.summary(), key);
    }
}

/// Records what a rule did, unless it is a mechanism: those act on every other operation.
#[inline]
pub fn note(p: &mut Parts, effect: Effect, rule: RuleId, origin: &Origin, peer: Option<Ep>) {
    if p.rule(rule).is_mechanism {
        trace_effect(p, effect, Some(rule), origin);
        note_freedom(p, Some(rule), origin);
    } else {
        record(p, effect, Some(rule), origin, peer);
    }
}

/// A mechanism has used a freedom that the man pages give it, in a way that a program can see.
#[inline]
pub fn note_freedom(p: &mut Parts, rule: Option<RuleId>, origin: &Origin) {
    if let Some(rule) = rule.filter(|_| p.endpoints[origin.ep].is_audited()) {
        *grown(&mut p.history.freedoms, rule.0.into()) = Some(*origin);
    }
}

/// Records a misuse by the program. `detail` continues a sentence that begins "Rank 0's fi_send".
#[cold]
pub fn accuse(p: &mut Parts, misuse: Misuse, origin: &Origin, detail: String) {
    accuse_all(p, vec![Accusation::of_post(misuse, origin, detail)]);
}

#[cold]
fn accuse_all(p: &mut Parts, accusations: Vec<Accusation>) {
    for it in accusations {
        trace(p, |recorder, _, now| recorder.misuse(now, &it));
        p.history.misuses.add(it);
    }
}

/// As [`accuse`], for the call that is being handled, which is not a post.
#[cold]
pub fn accuse_call(p: &mut Parts, misuse: Misuse, rank: usize, call: &'static str, detail: String) {
    let (serial, place) = (p.ranks.next_serial(rank), p.ranks.place());
    p.history.misuses.add(Accusation {
        misuse,
        serial,
        call,
        place,
        detail,
        other: Place::Unknown,
    });
}

/// Ends the run where the real provider would end the process.
#[cold]
pub fn die(
    p: &mut Parts,
    (death, rule): (Death, Option<RuleId>),
    rank: usize,
    call: &'static str,
    place: Place,
) -> Error {
    p.history.fatality.get_or_insert(Fatality {
        death,
        rule,
        is_bad_address: false,
        rank,
        call,
        place,
    });
    Error::refused(call, Code::EOTHER, format!("the provider {}", death.verb()))
}

/// An operation's buffer is not mapped.
#[cold]
pub fn crash_on_address(p: &mut Parts, origin: Origin) {
    let (rank, call, place) = (origin.rank(), origin.call, origin.place);
    p.history.fatality.get_or_insert(Fatality {
        death: Death::Crash,
        rule: None,
        is_bad_address: true,
        rank,
        call,
        place,
    });
}

/// Answers a post with `FI_EAGAIN`, and remembers why.
#[cold]
pub fn again(
    p: &mut Parts,
    origin: &Origin,
    peer: Option<Ep>,
    reason: Reason,
    rule: Option<RuleId>,
) -> Error {
    let now = p.net.now();
    if let Some(recorder) = &mut p.history.recorder {
        recorder.again(
            now,
            origin,
            reason,
            rule.map(|id| p.policy.rulebook.rule(id)),
        );
    }
    p.endpoints.note_refusal(Refusal {
        origin: *origin,
        peer,
        reason,
        rule,
        since: now,
        is_repeated: false,
    });
    Error::call(origin.call, Code::EAGAIN)
}

/// The error of a call that a rule refuses. The rank's digest and its report both hear of it.
pub fn refusal_by(
    p: &mut Parts,
    rule: RuleId,
    code: Code,
    (rank, call): (usize, &'static str),
    peer: Option<Ep>,
) -> Error {
    p.ranks.add_to_digest(rank, code.0 as u64);
    p.history.calls.explain_failure(Some(rule), peer);
    Error::refused(call, code, format!("rule {}", p.rule(rule).name))
}

/// Carries out what the rules decided for a post or a read of a CQ.
#[inline]
pub fn end_call(p: &mut Parts, outcome: CallOutcome, origin: &Origin, peer: Option<Ep>) -> Result {
    let rank = origin.rank();
    if let Some(rule) = outcome.corrupts_heap {
        p.ranks.corrupt_heap(rank, rule);
    }
    Err(match outcome.failure {
        None => return Ok(()),
        Some((CallFailure::Die(death), rule)) => {
            die(p, (death, Some(rule)), rank, origin.call, origin.place)
        }
        Some((
            CallFailure::Refuse {
                code: Code::EAGAIN,
                is_occasional,
            },
            rule,
        )) => {
            if is_occasional {
                p.ranks.wake(rank);
            }
            again(p, origin, peer, Reason::Rule, Some(rule))
        }
        Some((
            CallFailure::Refuse {
                code,
                is_occasional,
            },
            rule,
        )) => {
            record(p, Effect::Refused(code), Some(rule), origin, peer);
            // Only `FI_EAGAIN` invites a retry, so the next call gets a new serial and a new draw.
            if is_occasional {
                p.ranks.count_operation(rank);
            }
            refusal_by(p, rule, code, (rank, origin.call), peer)
        }
    })
}
