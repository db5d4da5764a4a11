//! Running the rules on an operation that has reached a provider, and carrying out what they decide.

use muslin_models::rules::{Fact, Level, Loss, Payload, RuleId};
use muslin_transport::{Code, OpKind};

use super::completion::remote_access;
use super::record::{die, note, note_freedom, record, set_stage};
use super::situation::surroundings;
use super::{connection, payload, wire};
use crate::base::Tx;
use crate::channel::{Event, Kind};
use crate::ledger::Stage;
use crate::memory;
use crate::parts::Parts;
use crate::policy::{ArrivalEnd, Effect, Occasion, Treatment, decide};

/// Whether any arrival rule could fire on a transfer, with the facts that it has now.
#[inline(always)]
pub fn may_apply(p: &Parts, tx: Tx) -> bool {
    let it = &p.ledger[tx];
    !p.endpoints[it.origin.ep]
        .profile
        .of(it.kind)
        .on_arrival
        .candidates(it.facts, it.flags, it.size)
        .is_empty()
}

#[inline(never)]
pub fn apply(p: &mut Parts, tx: Tx, occasion: Occasion) -> Treatment {
    let it = &mut p.ledger[tx];
    let (origin, to, profile) = (it.origin, it.to, &p.endpoints[it.origin.ep].profile);
    let decision = decide::on_arrival(&mut p.policy.rules, profile, it, occasion, |it| {
        surroundings!(p).of_arrival(it)
    });
    let rank = if occasion == Occasion::Response {
        origin.rank()
    } else {
        p.endpoints.rank_of(to)
    };
    if let Some(rule) = decision.corrupts_heap {
        p.ranks.corrupt_heap(rank, rule);
    }
    if decision.onloads {
        p.endpoints.add_fact(to, Fact::Onloaded);
    }
    for (effect, rule) in decision.payloads {
        if effect == Payload::LastBytesFirst {
            land_last_bytes(p, tx);
            note_freedom(p, Some(rule), &origin);
        } else {
            note(p, Effect::Damaged, rule, &origin, Some(to));
        }
    }
    match decision.end {
        None => {}
        Some((ArrivalEnd::Die(death), rule)) => {
            _ = die(p, (death, Some(rule)), rank, origin.call, origin.place)
        }
        Some((ArrivalEnd::Fail(code), rule)) => refuse(p, tx, code, Some(rule)),
        Some((ArrivalEnd::Drop(loss), rule)) => {
            let is_reported = p.ledger[tx].level < Level::Received || loss == Loss::Data;
            wire::lose(
                p,
                tx,
                if is_reported {
                    Effect::FalseSuccess
                } else {
                    Effect::Lost
                },
                Some(rule),
            );
            if loss == Loss::Data {
                wire::acknowledge(p, tx, Level::Delivered);
            }
        }
        Some((ArrivalEnd::Resend, rule)) => {
            note(p, Effect::Delayed, rule, &origin, Some(to));
            connection::stall(p, tx, rule, false);
            wire::send_to_self(p, p.ledger[tx].link, Kind::Dropped);
        }
        Some((ArrivalEnd::Hold(None), rule)) => {
            record(p, Effect::Held, Some(rule), &origin, Some(to));
            connection::stall(p, tx, rule, false);
        }
        Some((ArrivalEnd::Hold(Some(time)), rule)) => {
            note(p, Effect::Delayed, rule, &origin, Some(to));
            connection::stall(p, tx, rule, false);
            p.net.schedule_after(time, Event::Resume(p.ledger[tx].link));
        }
    }
    decision.treatment
}

/// Breaks the connection from the target's side, if a rule said to once the operation was handled.
#[inline(always)]
pub fn finish(p: &mut Parts, tx: Tx, treatment: Treatment) {
    if let Some(kill) = treatment.kill {
        connection::kill(p, tx, p.ledger[tx].link.reverse(), kill);
    }
}

/// The target fails an operation, and says so unless the initiator was already told of success.
#[cold]
pub fn refuse(p: &mut Parts, tx: Tx, code: Code, rule: Option<RuleId>) {
    if p.ledger[tx].is_acknowledged {
        return wire::lose(p, tx, Effect::FalseSuccess, rule);
    }
    set_stage(p, tx, Stage::Lost);
    let it = &mut p.ledger[tx];
    (it.error, it.cause) = (Some(code), rule);
    wire::acknowledge(p, tx, Level::Delivered);
}

/// Puts the last bytes of a write into its target's memory, ahead of the rest.
#[cold]
fn land_last_bytes(p: &mut Parts, tx: Tx) {
    const LAST_BYTES: usize = 8;
    let (segments, facts) = p.regions.resolve(&remote_access(p, tx));
    if facts.has(Fact::BadAccess) || p.ledger[tx].kind != OpKind::Write {
        return;
    }
    payload::stage(p, tx);
    let it = &p.ledger[tx];
    let (start, target) = (
        it.payload.len().saturating_sub(LAST_BYTES),
        p.endpoints.rank_of(it.to),
    );
    let mut rest = &it.payload[start..];
    for (address, len) in memory::pieces(&segments, start, rest.len()) {
        // If the memory is not mapped, the write fails when the rest of it lands.
        p.memory.write(target, address, &rest[..len]);
        rest = &rest[len..];
    }
    p.ranks.wake(target);
}
