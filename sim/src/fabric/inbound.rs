//! Why nothing has come for a receive, or for a rank that waits on its receive side.

use muslin_text::counted;
use muslin_transport::{Flags, Mode, OpKind};

use super::edits::ADDRESSING;
use super::explain::{Clue, MOST_CLUES, lower};
use super::incidents::{Effect, Message, Record};
use super::ledger::{Origin, Receive, Stage, Transfer};
use super::receive::queue_of;
use super::table::Ep;
use super::{Fabric, Memory};

impl Receive {
    fn takes(&self, message: &Message) -> bool {
        queue_of(self.flags) == queue_of(message.flags)
            && (message.tag ^ self.tag) & !self.ignore == 0
            && self.source.is_none_or(|source| source == message.from)
    }
}

impl<M: Memory> Fabric<M> {
    /// Why one receive has not been matched.
    pub(super) fn explain_receive(&self, receive: &Receive) -> Vec<Clue> {
        let ep = receive.origin.ep;
        let data_uses_receive = self.endpoints[ep]
            .profile
            .info
            .mode
            .contains(Mode::RX_CQ_DATA);
        let mut clues = self.explain_inbound(ep, |it| {
            let has_data = it.flags.contains(Flags::REMOTE_CQ_DATA);
            (it.kind == OpKind::Send || (has_data && data_uses_receive)) && receive.takes(it)
        });
        self.explain_mismatch(receive, &mut clues);
        clues
    }

    /// Why a rank that waits for any entry of an endpoint's receive side gets none.
    pub(super) fn explain_receive_side(&self, ep: Ep) -> Vec<Clue> {
        let endpoint = &self.endpoints[ep];
        let posted = || {
            let queues = endpoint.posted.iter().rev();
            queues
                .flat_map(|queue| queue.iter())
                .map(|(_, rx)| &self.receives[rx])
        };
        let oldest = posted().next();
        let has_mismatch = oldest.is_some() && endpoint.unexpected.iter().any(|it| !it.is_empty());
        let mut clues = self.explain_inbound(ep, |it| match it.kind {
            OpKind::Send => oldest.is_none() || posted().any(|receive| receive.takes(it)),
            // The rank may be watching its memory, unless it plainly waits for another message.
            _ => it.flags.contains(Flags::REMOTE_CQ_DATA) || !has_mismatch,
        });
        let is_unannounced = |it: &&Record| {
            it.incident.effect == Effect::NoTargetEntry && it.incident.peer == Some(ep)
        };
        clues.extend(
            self.incidents
                .iter()
                .filter(is_unannounced)
                .map(|it| self.placed_clue(it)),
        );
        if let Some(oldest) = oldest {
            self.explain_mismatch(oldest, &mut clues);
            let count = counted(endpoint.receiving as usize, "receive", "receives");
            let (name, place) = (self.name_receive(oldest), oldest.origin.place);
            let place = self.posted_at(self.rank_of(ep), place);
            let text = format!("It has {count} posted, starting with {name}{place}");
            clues.insert(0, Clue::new(text, None));
        }
        let waiting = || {
            endpoint
                .unexpected
                .iter()
                .flat_map(|it| it.iter())
                .map(|(_, tx)| &self.transfers[tx])
        };
        if let Some(write) = waiting().find(|it| it.kind != OpKind::Send) {
            let why = "has CQ data, which under FI_RX_CQ_DATA waits for a posted fi_recv";
            clues.insert(
                0,
                Clue::new(format!("{} {why}", self.name_transfer(write)), None),
            );
        } else if let Some(message) = waiting().next().filter(|_| oldest.is_none()) {
            let text = format!(
                "{} has arrived, and no receive is posted",
                self.name_transfer(message)
            );
            clues.push(Clue::new(text, None));
        }
        clues
    }

    fn placed_clue(&self, record: &Record) -> Clue {
        let incident = &record.incident;
        let place = self.posted_at(self.rank_of(incident.ep), incident.place);
        let reason = record.reason.iter().map(|why| format!(". {}", why.text));
        let text = self.describe(incident, record.count) + &place + &reason.collect::<String>();
        Clue::new(text, incident.rule)
    }

    /// The awaited transfers that were meant for an endpoint and have not reached it.
    fn explain_inbound(&self, ep: Ep, is_awaited: impl Fn(&Message) -> bool) -> Vec<Clue> {
        let is_for_it = |message: &Message| message.to == ep && is_awaited(message);
        let is_under_way = |it: &Transfer| {
            matches!(it.stage, Stage::Posted | Stage::Arrived | Stage::Matched)
                && is_for_it(&it.message())
        };
        let under_way = self.live_transfers().filter(|(_, it)| is_under_way(it));
        let mut clues: Vec<_> = (under_way.take(MOST_CLUES / 2))
            .map(|(tx, it)| self.explain_transfer(tx, &self.name_transfer(it)))
            .collect();
        let lost = self
            .incidents
            .undelivered()
            .filter(|it| is_for_it(&it.message));
        let mut lost: Vec<_> = lost.map(|it| it.incident).collect();
        lost.sort_unstable();
        lost.dedup();
        clues.extend(
            lost.into_iter()
                .map(|key| self.placed_clue(&self.incidents[key])),
        );
        let is_starved =
            |it: &&Record| it.incident.effect == Effect::Starved && it.incident.ep == ep;
        let starved = self.incidents.iter().filter(is_starved);
        let has_waiting = !self.endpoints[ep].inbox.is_empty();
        clues.extend(
            starved
                .filter(|_| has_waiting)
                .map(|it| self.placed_clue(it)),
        );
        clues
    }

    /// Adds the messages that a receive passed over, or else that none is coming.
    fn explain_mismatch(&self, receive: &Receive, clues: &mut Vec<Clue>) {
        let (ep, queue) = (receive.origin.ep, queue_of(receive.flags));
        let endpoint = &self.endpoints[ep];
        let waiting = |queue: usize| {
            endpoint.unexpected[queue]
                .iter()
                .map(|(_, tx)| &self.transfers[tx])
        };
        let settings = &endpoint.profile.settings;
        let passed_over = waiting(queue).find(|it| receive.takes(&it.message()));
        if let Some(message) = passed_over.filter(|_| !settings.masks_unexpected) {
            let which = self.name_transfer(message);
            let text = format!("{which} came first, and fits it only under its mask");
            clues.push(Clue::new(text, settings.causes.masks_unexpected));
        } else if let Some(oldest) = waiting(queue).next() {
            let how_many = counted(waiting(queue).count(), "message has", "messages have");
            let which = lower(&self.name_transfer(oldest));
            let text = format!("{how_many} arrived that it does not match, starting with {which}");
            clues.push(Clue::new(text, None));
            clues.extend(self.explain_retagging(&oldest.origin));
            clues.extend(self.explain_retagging(&receive.origin));
        } else if let Some(other) = waiting(1 - queue).next() {
            let (which, needed) = (
                self.name_transfer(other),
                ["a tagged", "an untagged"][queue],
            );
            let text = format!("{which} has arrived, and only {needed} receive can take it");
            clues.push(Clue::new(text, None));
        }
        if clues.is_empty() {
            let nothing = || Clue::new("No message is on its way to it".into(), None);
            clues.push(self.explain_unsent(ep).unwrap_or_else(nothing));
            clues.extend(self.explain_misdirection(ep));
        }
    }

    /// How a rule may have sent an endpoint's message elsewhere: it changed tags that the endpoint
    /// sent or was sent, or misreported the request that the endpoint awaits an answer to.
    fn explain_misdirection(&self, ep: Ep) -> Option<Clue> {
        /// A rank that has posted more than this since a message awaits no answer to that one.
        const POSTS_SINCE_REQUEST: u64 = 8;
        let work_now = self.ranks[self.rank_of(ep)].work();
        let is_it = |Record { incident, work, .. }: &&Record| {
            let is_recent = work_now.saturating_sub(work[1]) <= POSTS_SINCE_REQUEST;
            match incident.effect {
                Effect::Retagged => incident.ep == ep || incident.peer == Some(ep),
                Effect::Edited(fields) => {
                    fields & ADDRESSING != 0 && incident.peer == Some(ep) && is_recent
                }
                _ => false,
            }
        };
        self.incidents
            .iter()
            .find(is_it)
            .map(|it| self.placed_clue(it))
    }

    /// A rule that changed the tags of the operations from one place.
    fn explain_retagging(&self, origin: &Origin) -> Option<Clue> {
        let is_it = |Record { incident: it, .. }: &&Record| {
            (it.effect, it.ep, it.call, it.place)
                == (Effect::Retagged, origin.ep, origin.call, origin.place)
        };
        self.incidents
            .iter()
            .find(is_it)
            .map(|it| self.clue_from(it))
    }

    /// A peer whose last post was meant for an endpoint, and got `FI_EAGAIN`.
    fn explain_unsent(&self, ep: Ep) -> Option<Clue> {
        self.endpoints.iter().find_map(|(sender, _)| {
            let (refusal, rank) = (self.standing_refusal(sender)?, self.rank_of(sender));
            (refusal.peer == Some(ep)).then(|| {
                let (call, at) = (
                    refusal.origin.call,
                    self.posted_at(rank, refusal.origin.place),
                );
                let text =
                    format!("Rank {rank}'s {call} to it{at} got FI_EAGAIN, and was never accepted");
                Clue::new(text, None)
            })
        })
    }
}
