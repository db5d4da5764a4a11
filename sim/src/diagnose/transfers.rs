//! Why a transfer has not completed, and why a post keeps getting `FI_EAGAIN`.

use muslin_models::rules::{AfterBreak, Fact, Level, Per, RuleId};
use muslin_models::units::Picos;

use super::words::{Clue, lower, name_transfer, posted_at};
use crate::base::{Ep, Tx};
use crate::channel::{Kind, Link, Packet, State};
use crate::endpoint::{Reason, Refusal};
use crate::ledger::{Stage, Transfer, Window};
use crate::parts::Parts;

/// Whether a rank could be waiting for a transfer to complete.
fn is_awaitable(it: &Transfer) -> bool {
    !it.is_complete() && !it.ends_silently
}

/// Whether progress on an endpoint would do more than process acknowledgements that nobody awaits.
pub fn has_work(p: &Parts, ep: Ep) -> bool {
    let is_idle = |packet: &Packet| matches!(packet.kind, Kind::Ack(tx) if !p.ledger.transfer(tx).is_some_and(is_awaitable));
    !p.endpoints[ep].inbox.packets().all(is_idle)
}

/// An endpoint's last `FI_EAGAIN`, if its rank has had no post accepted since.
pub fn unresolved_refusal(p: &Parts, ep: Ep) -> Option<&Refusal> {
    p.endpoints[ep]
        .refusal
        .as_deref()
        .filter(|it| it.origin.serial == p.ranks.next_serial(it.origin.rank()))
}

/// What holds up the oldest transfer that an endpoint has not completed.
pub fn explain_oldest(p: &Parts, ep: Ep) -> Option<Clue> {
    let own = p
        .channels
        .outgoing(ep)
        .iter()
        .flat_map(|link| p.ledger.transfers_on(*link));
    let (tx, oldest) = own
        .filter(|(_, it)| is_awaitable(it))
        .min_by_key(|(_, it)| it.origin.serial)?;
    Some(explain_transfer(p, tx, &name_transfer(p, oldest.summary())))
}

pub fn explain_transfer(p: &Parts, tx: Tx, subject: &str) -> Clue {
    let it = &p.ledger[tx];
    let (link, from, to, target) = (
        &p.channels[it.link],
        it.origin.ep,
        it.to,
        p.endpoints.rank_of(it.to),
    );
    let (settings, is_target_open) = (&p.endpoints[from].profile.settings, p.endpoints[to].is_open);
    let causes = &settings.causes;
    let stuck = |state: &str, rule| Clue::new(format!("{subject} {state}"), rule);
    let waiting = |state: &str, endpoints, rule| {
        awaiting_progress(p, format!("{subject} {state}"), endpoints, rule)
    };
    let reached = format!("has reached rank {target}");
    if let Some((why, rule)) = why_answer_waits(p, tx) {
        return stuck(&format!("has been answered, {why}"), rule);
    }
    match (it.stage, &link.stall) {
        (Stage::Posted, _) if it.is_deferred => stuck(
            "has FI_MORE, and waits for a post without that flag",
            causes.defers_more,
        ),
        (Stage::Posted, _) if link.state != State::Up => {
            // A provider that never notices a closed peer would lose the message even with a connection.
            let is_unnoticed = !is_target_open && settings.after_break == AfterBreak::Unnoticed;
            waiting(
                "waits for a connection",
                [to, from],
                if is_unnoticed {
                    causes.after_break
                } else {
                    causes.connect
                },
            )
        }
        (Stage::Posted, _) if it.window == Window::Asked => waiting(
            "is larger than the send window",
            [to, from],
            causes.send_window,
        ),
        (Stage::Posted, _) => stuck("waits for earlier operations to the same peer", None),
        (Stage::Sent | Stage::Arrived, Some(stall)) if is_under_flow_control(p, link) => waiting(
            &format!("was dropped by rank {target}'s flow control, and has yet to be sent again"),
            if stall.awaits_resend {
                [from; 2]
            } else {
                [to; 2]
            },
            Some(stall.rule),
        ),
        (Stage::Sent | Stage::Arrived, Some(stall)) if stall.head == tx => stuck(
            &(reached + ", whose provider has stopped at it"),
            Some(stall.rule),
        ),
        (Stage::Sent | Stage::Arrived, Some(stall)) => {
            let head = lower(&name_transfer(p, p.ledger[stall.head].summary()));
            stuck(
                &format!("is not read: rank {target}'s provider has stopped at {head}"),
                Some(stall.rule),
            )
        }
        (Stage::Sent | Stage::Arrived, None) => {
            let rule = causes.acks_after_first_progress;
            waiting(&reached, [to; 2], rule.filter(|_| rule == it.paced_by))
        }
        (Stage::Unexpected, stall) => {
            let rule = stall.as_ref().map(|stall| stall.rule).or(it.paced_by);
            stuck(
                &(reached + ", and cannot complete until a receive there matches it"),
                rule,
            )
        }
        (Stage::Matched, _) => waiting(
            "has been matched, and its data has yet to move",
            [from, to],
            it.paced_by,
        ),
        (Stage::Visible, _) if it.level == Level::Never => stuck(
            "has been delivered, and its provider never completes it",
            it.paced_by,
        ),
        (Stage::Visible, _) if has_work(p, from) => waiting("has been delivered", [from; 2], None),
        (Stage::Visible, _) => stuck(
            "has been delivered, and was never acknowledged",
            link.broken_by,
        ),
        (Stage::Lost, _) if !is_target_open && it.cause.is_none() => stuck(
            &format!("found rank {target}'s endpoint closed, and nothing reports that"),
            causes.after_break,
        ),
        (Stage::Lost, _) => stuck("was lost, and nothing reports that", it.cause),
    }
}

/// What keeps the initiator from seeing an answer that has reached it.
fn why_answer_waits(p: &Parts, tx: Tx) -> Option<(String, Option<RuleId>)> {
    let (it, name) = (&p.ledger[tx], |tx: Tx| {
        lower(&name_transfer(p, p.ledger[tx].summary()))
    });
    let stall = p.channels[it.link.reverse()].stall.as_ref();
    if let Some(stall) = stall.filter(|stall| {
        stall
            .packets
            .iter()
            .any(|it| it.kind.transfer() == Some(tx))
    }) {
        return Some((
            format!(
                "but its own provider has stopped reading that peer at {}",
                name(stall.head)
            ),
            Some(stall.rule),
        ));
    }
    let sender = &p.endpoints[it.origin.ep];
    let why = format!(
        "and cannot complete before {}",
        name(sender.inbox.blocker_of(tx)?)
    );
    Some((why, sender.profile.settings.causes.answers_in_order))
}

fn is_under_flow_control(p: &Parts, link: &Link) -> bool {
    let mut waiting = p.endpoints[link.to].inbox.packets();
    link.awaits_resend()
        || waiting.any(|it| it.kind == Kind::Dropped && p.channels[it.link].from == link.from)
}

/// Extends the sentence `state` with the endpoint that holds things up: one that has unprocessed
/// packets because its rank drives no progress, or one that is closed.
fn awaiting_progress(p: &Parts, state: String, endpoints: [Ep; 2], rule: Option<RuleId>) -> Clue {
    if let Some(ep) = endpoints.into_iter().find(|ep| has_work(p, *ep)) {
        return needing_progress(p, state, ep, rule);
    }
    let closed = endpoints.into_iter().find(|ep| !p.endpoints[*ep].is_open);
    let why = closed.map_or_else(String::new, |ep| {
        format!(
            ", and rank {} has closed its endpoint",
            p.endpoints.rank_of(ep)
        )
    });
    Clue::new(state + &why, rule)
}

fn needing_progress(p: &Parts, state: String, ep: Ep, rule: Option<RuleId>) -> Clue {
    let endpoint = &p.endpoints[ep];
    let when = endpoint
        .inbox
        .last_progress()
        .map_or("has never read one".into(), |time| {
            format!("last read one at {}", Picos(time / 1000 * 1000))
        });
    let text = format!(
        "{state}. Rank {}'s provider goes on only when it reads a CQ, and it {when}",
        endpoint.rank
    );
    let auto_progress_rule = endpoint
        .profile
        .settings
        .causes
        .automatic
        .filter(|_| endpoint.facts.has(Fact::AutoProgress));
    Clue {
        text,
        rule: auto_progress_rule.or(rule),
        needs_progress: true,
    }
}

/// Why an endpoint's last post got `FI_EAGAIN`, if it has not been accepted since.
pub fn explain_refusal(p: &Parts, ep: Ep) -> Option<Clue> {
    let &Refusal {
        origin,
        peer,
        reason,
        rule,
        ..
    } = p.endpoints[ep].refusal.as_deref()?;
    let (peer, subject) = (
        peer.unwrap_or(ep),
        format!(
            "Its {}{} gets FI_EAGAIN",
            origin.call,
            posted_at(p, origin.rank(), origin.place)
        ),
    );
    let target = p.endpoints.rank_of(peer);
    Some(match reason {
        Reason::Connecting => awaiting_progress(
            p,
            format!("{subject} until it is connected to rank {target}"),
            [peer, ep],
            rule,
        ),
        Reason::PoolEmpty(Per::Target) => awaiting_progress(
            p,
            format!("{subject} because rank {target}'s queue is full"),
            [peer; 2],
            rule,
        ),
        Reason::PeerClosed => Clue::new(
            format!("{subject} for ever, because rank {target} has closed its endpoint"),
            rule,
        ),
        Reason::ReceiveQueueFull
        | Reason::NeedsProgress
        | Reason::PoolEmpty(Per::Host | Per::TargetHost) => {
            Clue::new(format!("{subject} because {}", reason.text()), rule)
        }
        Reason::Rule if origin.is_receive && p.channels.awaited_resend(ep).is_some() => {
            let sender = p.channels.awaited_resend(ep)?.from;
            let rank = p.endpoints.rank_of(sender);
            let state =
                format!("{subject} until rank {rank} has sent again what flow control dropped");
            awaiting_progress(p, state, [sender; 2], rule)
        }
        Reason::Rule => Clue::new(format!("{subject} from a rule"), rule),
        Reason::TransmitQueueFull | Reason::PoolEmpty(_) => {
            let state = format!("{subject} until earlier operations complete");
            match explain_oldest(p, ep) {
                Some(clue) => Clue {
                    text: format!("{state}. {}", clue.text),
                    rule: clue.rule.or(rule),
                    ..clue
                },
                None if p.endpoints[ep].inbox.is_empty() => {
                    awaiting_progress(p, state, [peer; 2], rule)
                }
                None => needing_progress(p, state + ". They have been delivered", ep, rule),
            }
        }
    })
}
