//! The sends and receives that wait for a partner, for a driver that knows what they mean to the program.

use muslin_transport::{Flags, OpKind};

use super::transfers::unresolved_refusal;
use crate::base::Place;
use crate::ledger::Stage;
use crate::parts::Parts;

/// A posted receive that nothing has come for, or a message that no receive has taken.
#[derive(Clone, Debug)]
pub struct Unmatched {
    /// The rank that posted it.
    pub rank: usize,
    /// Whether it is a receive, or a peek that found nothing.
    pub is_receive: bool,
    /// The rank that it is for or from. A receive may take any.
    pub peer: Option<usize>,
    /// The tag, and the bits of it that a receive ignores.
    pub tag: Option<(u64, u64)>,
    /// Its bytes.
    pub size: usize,
    /// Where it was posted.
    pub place: Place,
    /// Whether its rank has been given its completion, as for a small message.
    pub is_complete: bool,
    /// The rule by which a message cannot complete before it is received.
    pub rule: Option<String>,
}

pub fn unmatched(p: &Parts) -> Vec<Unmatched> {
    let open = || {
        p.endpoints
            .table()
            .iter()
            .map(|(_, it)| it)
            .filter(|it| it.is_open)
    };
    let tag = |flags: Flags, tag, ignore| flags.contains(Flags::TAGGED).then_some((tag, ignore));
    let posted = open()
        .flat_map(|it| it.matching.receives())
        .map(|rx| &p.ledger[rx]);
    let receives = posted
        .chain(p.history.missed_peeks.values())
        .map(|it| Unmatched {
            rank: it.origin.rank(),
            is_receive: true,
            peer: it.source.map(|ep| p.endpoints.rank_of(ep)),
            tag: tag(it.flags, it.tag, it.ignore),
            size: it.size,
            place: it.origin.place,
            is_complete: it.flags.contains(Flags::PEEK),
            rule: None,
        });
    let waiting = open()
        .flat_map(|it| it.matching.messages())
        .map(|tx| &p.ledger[tx]);
    let messages = waiting
        .filter(|it| it.kind == OpKind::Send)
        .map(|it| Unmatched {
            rank: it.origin.rank(),
            is_receive: false,
            peer: Some(p.endpoints.rank_of(it.to)),
            tag: tag(it.flags, it.tag, 0),
            size: it.size,
            place: it.origin.place,
            is_complete: it.is_complete(),
            rule: (p.channels[it.link]
                .stall
                .as_ref()
                .map(|it| it.rule)
                .or(it.paced_by))
            .map(|rule| p.rule(rule).name.clone()),
        });
    receives.chain(messages).collect()
}

/// Whether every operation has got as far as the program lets it: none is refused, lost or held up.
pub fn is_settled(p: &Parts) -> bool {
    let has_settled = |it: &crate::ledger::Transfer| match it.stage {
        Stage::Unexpected => true,
        Stage::Visible => it.is_complete() || it.ends_silently,
        _ => false,
    };
    let mut endpoints = p.endpoints.table().iter();
    p.ledger.transfers().all(|(_, it)| has_settled(it))
        && endpoints.all(|(ep, _)| unresolved_refusal(p, ep).is_none())
        && !p
            .history
            .incidents
            .iter()
            .any(|it| it.incident.effect.can_hang())
}
