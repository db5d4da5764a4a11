//! What became of one transfer or one refused post, in words.

use super::connection::{Reason, State};
use super::explain::{Clue, lower};
use super::ledger::{Receive, Stage, Transfer, Window};
use super::table::{Ep, Tx};
use super::{Fabric, Memory};
use muslin_models::rules::RuleId;
use muslin_models::units::Picos;
use muslin_transport::Flags;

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

    pub(super) fn explain_transfer(&self, tx: Tx, subject: String) -> Clue {
        let transfer = &self.transfers[tx];
        let (link, target) = (&self.links[transfer.link], self.rank_of(transfer.to));
        let settings = &self.endpoints[transfer.origin.ep].profile.settings;
        let (text, rule) = match (transfer.stage, &link.stall) {
            (Stage::Posted, _) if link.state != State::Up => {
                return self.awaiting_progress(
                    format!("{subject} waits for a connection"),
                    [transfer.to, link.from],
                    settings.causes.connect,
                );
            }
            (Stage::Posted, _) if transfer.window == Window::Asked => {
                let state = format!("{subject} is larger than the send window");
                return self.awaiting_progress(
                    state,
                    [transfer.to, link.from],
                    settings.causes.send_window,
                );
            }
            (Stage::Posted, _) => ("waits for earlier operations to the same peer".into(), None),
            (Stage::Sent | Stage::Arrived, Some(stall)) if stall.head == tx => (
                format!("has reached rank {target}, whose provider has stopped at it"),
                Some(stall.rule),
            ),
            (Stage::Sent | Stage::Arrived, Some(stall)) => {
                let head = self.name_transfer(&self.transfers[stall.head]);
                (
                    format!(
                        "is not read: rank {target}'s provider has stopped at {}",
                        lower(&head)
                    ),
                    Some(stall.rule),
                )
            }
            (Stage::Sent | Stage::Arrived, None) => {
                return self.awaiting_progress(
                    format!("{subject} has reached rank {target}"),
                    [transfer.to; 2],
                    None,
                );
            }
            (Stage::Unexpected, stall) => {
                let rule = stall.as_ref().map(|stall| stall.rule).or(transfer.paced_by);
                (
                    format!(
                        "has reached rank {target}, and cannot complete until a receive there matches it"
                    ),
                    rule,
                )
            }
            (Stage::Matched, _) => {
                return self.awaiting_progress(
                    format!("{subject} has been matched, and its data has yet to move"),
                    [link.from, transfer.to],
                    transfer.paced_by,
                );
            }
            (Stage::Visible, _) if !self.endpoints[link.from].inbox.is_empty() => {
                return self.awaiting_progress(
                    format!("{subject} has been delivered"),
                    [link.from; 2],
                    None,
                );
            }
            (Stage::Visible, _) => (
                "has been delivered, and was never acknowledged".into(),
                link.broken_by,
            ),
            (Stage::Lost, _)
                if !self.endpoints[transfer.to].is_open && transfer.cause.is_none() =>
            {
                (
                    format!("found rank {target}'s endpoint closed, and nothing reports that"),
                    settings.causes.after_break,
                )
            }
            (Stage::Lost, _) => ("was lost, and nothing reports that".into(), transfer.cause),
        };
        Clue::new(format!("{subject} {text}"), rule)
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
        let is_promised = endpoint.facts.has(muslin_models::rules::Fact::AutoProgress);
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
                let unfinished = self
                    .live_transfers()
                    .filter(|(_, it)| it.origin.ep == ep && !it.is_complete);
                let Some((tx, oldest)) = unfinished.min_by_key(|(_, it)| it.origin.serial.number)
                else {
                    let state = format!(
                        "{subject} until earlier operations complete. They have been delivered"
                    );
                    return Some(self.awaiting_progress(state, [ep; 2], refusal.rule));
                };
                let mut clue = self.explain_transfer(tx, self.name_transfer(oldest));
                clue.text = format!("{subject} until earlier operations complete. {}", clue.text);
                clue.rule = clue.rule.or(refusal.rule);
                return Some(clue);
            }
        };
        Some(Clue::new(format!("{subject} {why}"), refusal.rule))
    }
}
