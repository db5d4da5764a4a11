//! Why nothing has come for a receive, or for a rank that waits on its receive side.

use muslin_models::rules::EntryFields;
use muslin_text::counted;
use muslin_transport::{Flags, Mode, OpKind};

use super::transfers::{explain_transfer, has_work, unresolved_refusal};
use super::words::{
    Clue, MOST_CLUES, clue_from, describe, lower, name_receive, name_transfer, posted_at, reason,
};
use crate::base::{Ep, Origin, RECEIVE};
use crate::endpoint::queue_of;
use crate::history::Record;
use crate::ledger::{Receive, Stage, Summary};
use crate::parts::Parts;
use crate::policy::Effect;

fn takes(receive: &Receive, message: &Summary) -> bool {
    queue_of(receive.flags) == queue_of(message.flags)
        && (message.tag ^ receive.tag) & !receive.ignore == 0
        && receive
            .source
            .is_none_or(|source| source == message.origin.ep)
}

/// Why one receive has not been matched.
pub fn explain_receive(p: &Parts, receive: &Receive) -> Vec<Clue> {
    let ep = receive.origin.ep;
    let data_uses_receive = p.endpoints[ep].profile.info.mode.contains(Mode::RX_CQ_DATA);
    let uses_receive = |it: &Summary| {
        it.kind == OpKind::Send || (it.flags.contains(Flags::REMOTE_CQ_DATA) && data_uses_receive)
    };
    let mut clues = explain_inbound(p, ep, |it| uses_receive(it) && takes(receive, it));
    explain_mismatch(p, receive, &mut clues);
    clues
}

/// Why a rank that waits for any entry of an endpoint's receive side gets none.
pub fn explain_receive_side(p: &Parts, ep: Ep) -> Vec<Clue> {
    let matching = p.endpoints.matching_of(ep);
    let posted = || {
        (0..2)
            .rev()
            .flat_map(|queue| matching.posted(queue).items())
            .map(|rx| &p.ledger[rx])
    };
    let waiting = || matching.messages().map(|tx| p.ledger[tx].summary());
    let oldest = posted().next();
    let has_mismatch = oldest.is_some() && waiting().next().is_some();
    let mut clues = explain_inbound(p, ep, |it| match it.kind {
        OpKind::Send => oldest.is_none() || posted().any(|receive| takes(receive, it)),
        // The rank may be watching its memory, unless it plainly waits for another message.
        _ => it.flags.contains(Flags::REMOTE_CQ_DATA) || !has_mismatch,
    });
    let is_unannounced =
        |it: &&Record| it.incident.effect == Effect::NoTargetEntry && it.incident.peer == Some(ep);
    clues.extend(
        p.history
            .incidents
            .iter()
            .filter(is_unannounced)
            .map(|it| placed_clue(p, it)),
    );
    if let Some(oldest) = oldest {
        explain_mismatch(p, oldest, &mut clues);
        let count = counted(
            p.endpoints[oldest.origin.ep].unfinished[RECEIVE] as usize,
            "receive",
            "receives",
        );
        let place = posted_at(p, oldest.origin.rank(), oldest.origin.place);
        clues.insert(
            0,
            Clue::new(
                format!(
                    "It has {count} posted, starting with {}{place}",
                    name_receive(p, oldest)
                ),
                None,
            ),
        );
    }
    if let Some(write) = waiting().find(|it| it.kind != OpKind::Send) {
        let why = "has CQ data, which under FI_RX_CQ_DATA waits for a posted fi_recv";
        clues.insert(
            0,
            Clue::new(format!("{} {why}", name_transfer(p, write)), None),
        );
    } else if let Some(message) = waiting().next().filter(|_| oldest.is_none()) {
        clues.push(Clue::new(
            format!(
                "{} has arrived, and no receive is posted",
                name_transfer(p, message)
            ),
            None,
        ));
    }
    clues
}

/// An incident, with the place that posted its operations.
fn placed_clue(p: &Parts, record: &Record) -> Clue {
    let place = posted_at(
        p,
        p.endpoints.rank_of(record.incident.ep),
        record.incident.place,
    );
    Clue::new(
        describe(p, record) + &place + &reason(p, record),
        record.incident.rule,
    )
}

/// The awaited transfers that were meant for an endpoint and have not reached it.
fn explain_inbound(p: &Parts, ep: Ep, is_awaited: impl Fn(&Summary) -> bool) -> Vec<Clue> {
    let (incidents, is_for_it) = (&p.history.incidents, |it: &Summary| {
        it.to == ep && is_awaited(it)
    });
    let mut under_way: Vec<_> = (p.ledger.transfers())
        .filter(|(_, it)| {
            matches!(it.stage, Stage::Posted | Stage::Arrived | Stage::Matched)
                && is_for_it(&it.summary())
        })
        .collect();
    under_way.sort_unstable_by_key(|(_, it)| it.origin.serial);
    let first = under_way.into_iter().take(MOST_CLUES / 2);
    let mut clues: Vec<_> = first
        .map(|(tx, it)| explain_transfer(p, tx, &name_transfer(p, it.summary())))
        .collect();
    let mut lost: Vec<_> = incidents
        .undelivered()
        .filter(|(it, _)| is_for_it(it))
        .map(|(_, key)| *key)
        .collect();
    lost.sort_unstable();
    lost.dedup();
    clues.extend(lost.into_iter().map(|key| placed_clue(p, &incidents[key])));
    let is_starved = |it: &&Record| {
        it.incident.effect == Effect::Starved && it.incident.ep == ep && has_work(p, ep)
    };
    clues.extend(
        incidents
            .iter()
            .filter(is_starved)
            .map(|it| placed_clue(p, it)),
    );
    clues
}

/// Adds the messages that a receive passed over, or else that none is coming.
fn explain_mismatch(p: &Parts, receive: &Receive, clues: &mut Vec<Clue>) {
    let (ep, queue) = (receive.origin.ep, queue_of(receive.flags));
    let (endpoint, settings) = (&p.endpoints[ep], &p.endpoints[ep].profile.settings);
    let waiting = |queue| {
        endpoint
            .matching
            .unexpected(queue)
            .items()
            .map(|tx| p.ledger[tx].summary())
    };
    if let Some(message) =
        waiting(queue).find(|it| !settings.masks_unexpected && takes(receive, it))
    {
        let text = format!(
            "{} came first, and fits it only under its mask",
            name_transfer(p, message)
        );
        clues.push(Clue::new(text, settings.causes.masks_unexpected));
    } else if let Some(oldest) = waiting(queue).next() {
        let (count, which) = (
            counted(waiting(queue).count(), "message has", "messages have"),
            lower(&name_transfer(p, oldest)),
        );
        clues.push(Clue::new(
            format!("{count} arrived that it does not match, starting with {which}"),
            None,
        ));
        clues.extend(
            [&oldest.origin, &receive.origin]
                .into_iter()
                .filter_map(|origin| explain_retagging(p, origin)),
        );
    } else if let Some(other) = waiting(1 - queue).next() {
        let needed = ["a tagged", "an untagged"][queue];
        clues.push(Clue::new(
            format!(
                "{} has arrived, and only {needed} receive can take it",
                name_transfer(p, other)
            ),
            None,
        ));
    }
    if clues.is_empty() {
        clues.push(
            explain_unsent(p, ep)
                .unwrap_or_else(|| Clue::new("No message is on its way to it", None)),
        );
        clues.extend(explain_misdirection(p, ep));
    }
}

/// How a rule may have sent an endpoint's message elsewhere: it changed tags that the endpoint
/// sent or was sent, or it misreported the request that the endpoint awaits an answer to.
fn explain_misdirection(p: &Parts, ep: Ep) -> Option<Clue> {
    /// A rank that has posted more than this since a message awaits no answer to that one.
    const POSTS_SINCE_REQUEST: u64 = 8;
    let says_whom_to_answer =
        EntryFields::CONTEXT | EntryFields::DATA | EntryFields::TAG | EntryFields::SOURCE;
    let work_now = p.ranks[p.endpoints.rank_of(ep)].work();
    let is_it = |Record { incident, work, .. }: &&Record| match incident.effect {
        Effect::Retagged => incident.ep == ep || incident.peer == Some(ep),
        Effect::Edited(fields) => {
            fields.intersects(says_whom_to_answer)
                && incident.peer == Some(ep)
                && work_now.saturating_sub(work[1]) <= POSTS_SINCE_REQUEST
        }
        _ => false,
    };
    p.history
        .incidents
        .iter()
        .find(is_it)
        .map(|it| placed_clue(p, it))
}

/// A rule that changed the tags of the operations from one place.
fn explain_retagging(p: &Parts, origin: &Origin) -> Option<Clue> {
    let wanted = (Effect::Retagged, origin.ep, origin.call, origin.place);
    let is_it =
        |Record { incident: it, .. }: &&Record| (it.effect, it.ep, it.call, it.place) == wanted;
    p.history
        .incidents
        .iter()
        .find(is_it)
        .map(|it| clue_from(p, it))
}

/// A peer whose last post was meant for an endpoint, and got `FI_EAGAIN`.
fn explain_unsent(p: &Parts, ep: Ep) -> Option<Clue> {
    let mut refusals = p
        .endpoints
        .table()
        .iter()
        .filter_map(|(sender, _)| unresolved_refusal(p, sender));
    let origin = refusals.find(|it| it.peer == Some(ep))?.origin;
    let (rank, place) = (origin.rank(), posted_at(p, origin.rank(), origin.place));
    Some(Clue::new(
        format!(
            "Rank {rank}'s {} to it{place} got FI_EAGAIN, and was never accepted",
            origin.call
        ),
        None,
    ))
}
