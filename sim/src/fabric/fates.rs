//! What became of a transfer, a refused post or the operations of an incident, in words.

use muslin_models::rules::{AfterBreak, Fact, Level, RuleId};
use muslin_models::units::Picos;
use muslin_transport::Flags;

use super::connection::{Reason, State};
use super::edits::FIELDS;
use super::explain::{Clue, lower};
use super::incidents::{Effect, Incident, Record};
use super::ledger::{Receive, Stage, Transfer, Window};
use super::table::{Ep, Tx};
use super::{Fabric, Memory};

/// The mask of an edit that changed only the last of [`FIELDS`].
const ONLY_QUEUE: u16 = 1 << (FIELDS.len() - 1);

impl<M: Memory> Fabric<M> {
    pub(super) fn name_receive(&self, receive: &Receive) -> String {
        let mut name = receive.origin.call.to_owned();
        if receive.flags.contains(Flags::TAGGED) {
            name += &format!(" of tag {:#x}", receive.tag);
        }
        if receive.ignore != 0 {
            name += &format!(" (ignoring {:#x})", receive.ignore);
        }
        name + &receive.source.map_or_else(String::new, |source| {
            format!(" from rank {}", self.rank_of(source))
        })
    }

    pub(super) fn name_transfer(&self, transfer: &Transfer) -> String {
        let rank = self.rank_of(transfer.origin.ep);
        let tag = if transfer.flags.contains(Flags::TAGGED) {
            format!(" of tag {:#x}", transfer.tag)
        } else {
            String::new()
        };
        format!(
            "Rank {rank}'s {}{tag}{}",
            transfer.origin.call,
            self.posted_at(rank, transfer.origin.place)
        )
    }

    /// What became of some operations, as a sentence without its full stop.
    pub(super) fn describe(&self, incident: &Incident, count: usize) -> String {
        let (rank, call) = (self.rank_of(incident.ep), incident.call);
        let peer = incident.peer.map_or_else(String::new, |peer| {
            let direction = if incident.is_receive() { "from" } else { "to" };
            format!(" {direction} rank {}", self.rank_of(peer))
        });
        let fate = fate(incident.effect, count);
        if count == 1 {
            format!("Rank {rank}'s {call}{peer} {fate}")
        } else if incident.effect.befalls_rank() {
            format!("Rank {rank}'s {call} {fate} {count} times")
        } else {
            format!("Rank {rank}'s {count} {call} calls{peer} {fate}")
        }
    }

    /// The same for all that a record counts, with the reason if it has one.
    pub(super) fn describe_record(&self, record: &Record) -> String {
        let reason =
            (record.reason.as_ref()).map_or_else(String::new, |why| format!(". {}", why.text));
        self.describe(&record.incident, record.count) + &reason
    }

    /// What holds up the oldest transfer that an endpoint has not completed.
    pub(super) fn explain_oldest(&self, ep: Ep) -> Option<Clue> {
        let unfinished = self
            .live_transfers()
            .filter(|(_, it)| it.origin.ep == ep && !it.is_complete);
        let (tx, oldest) = unfinished.min_by_key(|(_, it)| it.origin.serial.number)?;
        Some(self.explain_transfer(tx, &self.name_transfer(oldest)))
    }

    pub(super) fn explain_transfer(&self, tx: Tx, subject: &str) -> Clue {
        let transfer = &self.transfers[tx];
        let (link, target) = (&self.links[transfer.link], self.rank_of(transfer.to));
        let (from, to) = (link.from, transfer.to);
        let causes = &self.endpoints[from].profile.settings.causes;
        let stuck = |state: &str, rule| Clue::new(format!("{subject} {state}"), rule);
        let waiting = |state: &str, endpoints, rule| {
            self.awaiting_progress(format!("{subject} {state}"), endpoints, rule)
        };
        let reached = format!("has reached rank {target}");
        if let Some((why, rule)) = self.why_answer_waits(tx) {
            return stuck(&format!("has been answered, {why}"), rule);
        }
        match (transfer.stage, &link.stall) {
            (Stage::Posted, _) if transfer.is_deferred => stuck(
                "has FI_MORE, and waits for a post without that flag",
                causes.defers_more,
            ),
            (Stage::Posted, _) if link.state != State::Up => {
                // A provider that never notices a closed peer would lose the message without one too.
                let is_unnoticed = !self.endpoints[to].is_open
                    && self.endpoints[from].profile.settings.after_break == AfterBreak::Unnoticed;
                let rule = if is_unnoticed {
                    causes.after_break
                } else {
                    causes.connect
                };
                waiting("waits for a connection", [to, from], rule)
            }
            (Stage::Posted, _) if transfer.window == Window::Asked => {
                let state = "is larger than the send window";
                waiting(state, [to, from], causes.send_window)
            }
            (Stage::Posted, _) => stuck("waits for earlier operations to the same peer", None),
            (Stage::Sent | Stage::Arrived, Some(stall)) if stall.head == tx => {
                let state = reached + ", whose provider has stopped at it";
                stuck(&state, Some(stall.rule))
            }
            (Stage::Sent | Stage::Arrived, Some(stall)) => {
                let head = lower(&self.name_transfer(&self.transfers[stall.head]));
                let state = format!("is not read: rank {target}'s provider has stopped at {head}");
                stuck(&state, Some(stall.rule))
            }
            (Stage::Sent | Stage::Arrived, None) => waiting(&reached, [to; 2], None),
            (Stage::Unexpected, stall) => {
                let rule = stall.as_ref().map(|stall| stall.rule).or(transfer.paced_by);
                let state = reached + ", and cannot complete until a receive there matches it";
                stuck(&state, rule)
            }
            (Stage::Matched, _) => {
                let state = "has been matched, and its data has yet to move";
                waiting(state, [from, to], transfer.paced_by)
            }
            (Stage::Visible, _) if transfer.level == Level::Never => stuck(
                "has been delivered, and its provider never completes it",
                transfer.paced_by,
            ),

            (Stage::Visible, _) if !self.endpoints[from].inbox.is_empty() => {
                waiting("has been delivered", [from; 2], None)
            }
            (Stage::Visible, _) => {
                let state = "has been delivered, and was never acknowledged";
                stuck(state, link.broken_by)
            }
            (Stage::Lost, _) if !self.endpoints[to].is_open && transfer.cause.is_none() => {
                let state =
                    format!("found rank {target}'s endpoint closed, and nothing reports that");
                stuck(&state, causes.after_break)
            }
            (Stage::Lost, _) => stuck("was lost, and nothing reports that", transfer.cause),
        }
    }

    /// What keeps the initiator from seeing an answer that has reached it.
    fn why_answer_waits(&self, tx: Tx) -> Option<(String, Option<RuleId>)> {
        let transfer = &self.transfers[tx];
        let name = |tx: Tx| lower(&self.name_transfer(&self.transfers[tx]));
        let stall = self.links[transfer.link.reverse()].stall.as_ref();
        if let Some(stall) =
            stall.filter(|it| it.packets.iter().any(|it| it.word.transfer() == Some(tx)))
        {
            let why = format!(
                "but its own provider has stopped reading that peer at {}",
                name(stall.head)
            );
            return Some((why, Some(stall.rule)));
        }
        let sender = &self.endpoints[transfer.origin.ep];
        let first = sender.awaited.as_ref()?.ahead_of_answered(tx)?;
        let why = format!("and cannot complete before {}", name(first));
        Some((why, sender.profile.settings.causes.answers_in_order))
    }

    /// Says which of two endpoints has packets that its rank does not let it take up.
    fn awaiting_progress(&self, state: String, endpoints: [Ep; 2], rule: Option<RuleId>) -> Clue {
        let Some(ep) = endpoints
            .into_iter()
            .find(|ep| !self.endpoints[*ep].inbox.is_empty())
        else {
            let closed = endpoints
                .into_iter()
                .find(|ep| !self.endpoints[*ep].is_open);
            let why = closed.map_or_else(String::new, |ep| {
                format!(", and rank {} has closed its endpoint", self.rank_of(ep))
            });
            return Clue::new(state + &why, rule);
        };
        let endpoint = &self.endpoints[ep];
        let when = endpoint
            .last_progress
            .map_or("has never read one".into(), |time| {
                format!("last read one at {}", Picos(time / 1000 * 1000))
            });
        let text = format!(
            "{state}. Rank {}'s provider goes on only when it reads a CQ, and it {when}",
            endpoint.rank
        );
        let is_promised = endpoint.facts.has(Fact::AutoProgress);
        Clue {
            text,
            rule: endpoint
                .profile
                .settings
                .causes
                .automatic
                .filter(|_| is_promised)
                .or(rule),
            needs_progress: true,
        }
    }

    /// Why an endpoint's last post got `FI_EAGAIN`, if none has been accepted since.
    pub(super) fn explain_refusal(&self, ep: Ep) -> Option<Clue> {
        let refusal = self.endpoints[ep].last_refusal.as_ref()?;
        let peer = refusal.peer.unwrap_or(ep);
        let target = self.rank_of(peer);
        let subject = format!(
            "Its {}{} gets FI_EAGAIN",
            refusal.origin.call,
            self.posted_at(self.rank_of(ep), refusal.origin.place)
        );
        let why = match refusal.reason {
            Reason::Connecting => {
                return Some(self.awaiting_progress(
                    format!("{subject} until it is connected to rank {target}"),
                    [peer, ep],
                    refusal.rule,
                ));
            }
            Reason::InboxFull => {
                return Some(self.awaiting_progress(
                    format!("{subject} because rank {target}'s queue is full"),
                    [peer; 2],
                    refusal.rule,
                ));
            }
            Reason::PeerClosed => {
                format!("for ever, because rank {target} has closed its endpoint")
            }
            Reason::ReceiveQueueFull => "because the receive queue is full".into(),
            Reason::Rule => "from a rule".into(),
            Reason::TransmitQueueFull | Reason::PeerQueueFull | Reason::Exclusive => {
                let Some(mut clue) = self.explain_oldest(ep) else {
                    let state = format!(
                        "{subject} until earlier operations complete. They have been delivered"
                    );
                    return Some(self.awaiting_progress(state, [ep; 2], refusal.rule));
                };
                clue.text = format!("{subject} until earlier operations complete. {}", clue.text);
                clue.rule = clue.rule.or(refusal.rule);
                return Some(clue);
            }
        };
        Some(Clue::new(format!("{subject} {why}"), refusal.rule))
    }
}

/// What an effect makes of so many operations, to follow their name.
pub(super) fn fate(effect: Effect, count: usize) -> String {
    let was = if count == 1 { "was" } else { "were" };
    match effect {
        Effect::Refused(code) => format!("returned {code}"),
        Effect::Failed(code) => format!("{was} accepted and then failed with {code}"),
        Effect::Forgotten => "returned 0 and did nothing".into(),
        Effect::Lost => format!("{was} lost on the way"),
        Effect::FalseSuccess => "completed as a success, and had no effect at the target".into(),
        Effect::PeerClosed => "found the peer's endpoint closed".into(),
        Effect::ConnectionLost => format!("{was} lost with the connection"),
        Effect::BrokeConnection => "broke the connection".into(),
        Effect::BrokeCq => "left the CQ unusable".into(),
        Effect::NoEntry => "ended, and no entry says so".into(),
        Effect::NoTargetEntry => "landed, and the target got no entry".into(),
        Effect::ExtraEntry => "got an entry that the man pages do not call for".into(),
        Effect::Edited(ONLY_QUEUE) => format!("{was} reported on the wrong CQ"),
        Effect::Retagged => "had bits of the tag changed".into(),
        Effect::Edited(mask) => {
            let fields: Vec<_> = (0..)
                .zip(FIELDS)
                .filter(|(bit, _)| mask >> bit & 1 != 0)
                .map(|(_, name)| name)
                .collect();
            format!(
                "gave an entry with a wrong or missing {}",
                fields.join(", ")
            )
        }
        Effect::Miscounted => format!("{was} counted wrongly"),
        Effect::Delayed => format!("{was} delayed"),
        Effect::Held => format!("{was} held back for ever"),
        Effect::Starved => "did not take up the packets that were waiting".into(),
        Effect::Damaged => "did not deliver the bytes as sent".into(),
        Effect::Unchecked => format!("{was} carried out despite a bad key, range or access"),
        Effect::CompletedEarly => "completed earlier than was asked".into(),
        Effect::Paused => "was paused".into(),
        Effect::CutOff => "was cut off by a partition".into(),
        Effect::Killed => "was killed".into(),
        Effect::ReleasedEarly => {
            "had the buffer released while a message was still arriving".into()
        }
        Effect::ReadLate => "had the buffer read after the call had returned".into(),
        Effect::FetchedEarly => "read the old value before the target had taken it up".into(),
        Effect::Overtook => {
            "passed earlier RMA, as one of the two was above the max_order size".into()
        }
        Effect::Overfilled => format!("{was} accepted with tx_attr->size operations unfinished"),
        Effect::OtherMinimum => {
            "released its buffer by the default FI_OPT_MIN_MULTI_RECV, not by the one that was set"
                .into()
        }
        Effect::Altered => format!("{was} not carried out as posted"),
    }
}
