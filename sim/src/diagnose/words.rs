//! The phrases that all explanations share.

use muslin_models::rules::RuleId;
use muslin_transport::{Blame, Finding, Flags};

use crate::base::{CqKey, Place, RECEIVE, TRANSMIT};
use crate::history::{CallIncident, Incident, Record, Why};
use crate::ledger::{Receive, Summary};
use crate::parts::Parts;
use crate::policy::Effect;

/// How many sentences one finding lists.
pub const MOST_CLUES: usize = 4;

/// One sentence of an explanation, without its full stop.
pub struct Clue {
    pub text: String,
    pub rule: Option<RuleId>,
    /// Whether it comes down to a rank that does not read its CQs.
    pub needs_progress: bool,
}

impl Clue {
    pub fn new(text: impl Into<String>, rule: Option<RuleId>) -> Self {
        Self {
            text: text.into(),
            rule,
            needs_progress: false,
        }
    }
}

/// The link to a page of libfabric's manual.
pub fn man_page(page: &str) -> String {
    format!("https://github.com/ofiwg/libfabric/blob/v2.6.0/man/{page}")
}

/// Makes the subject of a sentence fit inside another sentence.
pub fn lower(subject: &str) -> String {
    subject.replacen("Rank", "rank", 1)
}

/// A finding about a rank's call, with all that is known of its rule. With no rule it blames nobody.
pub fn finding(
    p: &Parts,
    kind: &str,
    rule: Option<RuleId>,
    message: String,
    (rank, place): (usize, Place),
) -> Finding {
    let mut finding = match rule {
        Some(rule) => p.rule(rule).finding(kind, message),
        None => Finding::new(kind, Blame::Unspecified, message),
    };
    (finding.rank, finding.site) = (Some(rank), p.name_place(rank, place));
    finding
}

/// A finding about an incident. With no rule it blames the program if that made the mistake.
pub fn incident_finding(p: &Parts, kind: &str, record: &Record, message: String) -> Finding {
    let Incident {
        rule, ep, place, ..
    } = record.incident;
    let rule = shortening_rule(p, record).or(rule);
    let mut finding = finding(p, kind, rule, message, (p.endpoints.rank_of(ep), place));
    if rule.is_none() && is_own_mistake(p, record) {
        finding.blame = Blame::Program;
    }
    finding
}

/// The rule that changed a receive which then proved too short, as by making one out of a peek.
fn shortening_rule(p: &Parts, record: &Record) -> Option<RuleId> {
    let Incident { ep, place, .. } = record.incident;
    record
        .why
        .filter(|it| matches!(it, Why::TooLongToReceive { .. }))?;
    let mut incidents = p.history.incidents.iter().map(|it| it.incident);
    incidents
        .find(|it| {
            (it.effect, it.is_receive, it.ep, it.place) == (Effect::Altered, true, ep, place)
        })?
        .rule
}

/// Whether an incident is the program's mistake, and no wrong entry can have led it into that.
pub fn is_own_mistake(p: &Parts, record: &Record) -> bool {
    record.why.is_some_and(Why::is_mistake)
        && shortening_rule(p, record).is_none()
        && !p.history.incidents.may_have_misled(Some(&record.incident))
}

/// Whether a rule stands for a provider's rightful answer to a mistake of the program's.
pub fn blames_program(p: &Parts, rule: Option<RuleId>) -> bool {
    rule.is_some_and(|rule| p.rule(rule).blame == Some(Blame::Program))
}

/// ` (posted at …)`, or nothing.
pub fn posted_at(p: &Parts, rank: usize, place: Place) -> String {
    p.name_place(rank, place)
        .map_or_else(String::new, |place| format!(" (posted at {place})"))
}

/// Whether a CQ serves the transmit side, and the receive side, of any endpoint.
pub fn sides_of(p: &Parts, cq: CqKey) -> [bool; 2] {
    [TRANSMIT, RECEIVE].map(|side| {
        p.queues[cq]
            .bound
            .iter()
            .any(|ep| p.endpoints[*ep].cqs[side] == Some(cq))
    })
}

pub fn name_cq(p: &Parts, cq: CqKey) -> &'static str {
    match sides_of(p, cq) {
        [true, false] => "transmit CQ",
        [false, true] => "receive CQ",
        _ => "CQ",
    }
}

fn of_tag(p: &Parts, flags: Flags, tag: u64, ignore: u64) -> String {
    match p.memory.name_tag(tag, ignore) {
        _ if !flags.contains(Flags::TAGGED) => String::new(),
        Some(name) => format!(" with {name}"),
        None if ignore == 0 => format!(" of tag {tag:#x}"),
        None => format!(" of tag {tag:#x} (ignoring {ignore:#x})"),
    }
}

pub fn name_receive(p: &Parts, it: &Receive) -> String {
    let from = it.source.map_or_else(String::new, |ep| {
        format!(" from rank {}", p.endpoints.rank_of(ep))
    });
    format!(
        "{}{}{from}",
        it.origin.call,
        of_tag(p, it.flags, it.tag, it.ignore)
    )
}

pub fn name_transfer(p: &Parts, it: Summary) -> String {
    let rank = it.origin.rank();
    format!(
        "Rank {rank}'s {}{}{}",
        it.origin.call,
        of_tag(p, it.flags, it.tag, 0),
        posted_at(p, rank, it.origin.place)
    )
}

/// What became of the operations of an incident, as a sentence without its full stop.
pub fn describe(
    p: &Parts,
    Record {
        incident, count, ..
    }: &Record,
) -> String {
    let (rank, call, fate) = (
        p.endpoints.rank_of(incident.ep),
        incident.call,
        incident.effect.describe(*count),
    );
    let direction = if incident.is_receive { "from" } else { "to" };
    let peer = incident.peer.map_or_else(String::new, |peer| {
        format!(" {direction} rank {}", p.endpoints.rank_of(peer))
    });
    match count {
        1 => format!("Rank {rank}'s {call}{peer} {fate}"),
        _ if incident.effect.is_on_rank() => format!("Rank {rank}'s {call} {fate} {count} times"),
        _ => format!("Rank {rank}'s {count} {call} calls{peer} {fate}"),
    }
}

/// A full stop and the reason for an incident, or nothing.
pub fn reason(p: &Parts, record: &Record) -> String {
    let rank = p
        .endpoints
        .rank_of(record.incident.peer.unwrap_or(record.incident.ep));
    let text = |why| match why {
        Why::Access(error) => error.describe(rank),
        Why::TooLongToReceive {
            message,
            size,
            room,
        } => format!(
            "{} has {size} bytes, and the buffer had room for {room}",
            name_transfer(p, message)
        ),
        Why::TooLongToSend(size) => {
            format!("Its {size} bytes are more than rank {rank}'s receive had room for")
        }
        Why::PeerKilled => format!("Rank {rank} had been killed"),
        Why::PeerEnded => format!("Rank {rank}'s process had ended"),
        Why::PeerClosed => format!("Rank {rank} had closed its endpoint"),
        Why::UnknownSource => {
            format!("Rank {rank} is not in the address vector, and the endpoint has FI_SOURCE_ERR")
        }
        Why::Disconnected => format!("The connection to rank {rank} had been broken or shut down"),
    };
    record
        .why
        .map_or_else(String::new, |why| format!(". {}", text(why)))
}

pub fn clue_from(p: &Parts, record: &Record) -> Clue {
    Clue::new(
        describe(p, record) + &reason(p, record),
        record.incident.rule,
    )
}

pub fn describe_call(
    CallIncident {
        rank, name, effect, ..
    }: &CallIncident,
    count: usize,
) -> String {
    match count {
        1 => format!("Rank {rank}'s {name} {}", effect.describe(1)),
        _ => format!(
            "Rank {rank}'s {count} {name} calls {}",
            effect.describe(count)
        ),
    }
}
