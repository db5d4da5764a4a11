//! What went wrong along the way, counted, for the reports.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};

use muslin_models::rules::RuleId;
use muslin_transport::{Code, Flags, Hints, OpKind};
use rustc_hash::FxHashMap;

use super::access::AccessError;
use super::ledger::{Origin, Stage, Transfer};
use super::table::{Ep, IncidentKey, Table, Tx};
use super::watch::Sight;
use super::{Fabric, Memory, Place};

/// How many of the latest operations that were left without an entry are known by their context,
/// and how many of those that never reached their target by their tag.
const REMEMBERED_LOSSES: usize = 4096;

/// How many different hints a report looks into.
const REMEMBERED_HINTS: usize = 8;

/// What happened to an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Effect {
    Refused(Code),
    Failed(Code),
    /// The post reported success and did nothing.
    Forgotten,
    Lost,
    /// It had no effect at the target, and the initiator is told of success.
    FalseSuccess,
    PeerClosed,
    ConnectionLost,
    BrokeConnection,
    BrokeCq,
    NoEntry,
    NoTargetEntry,
    ExtraEntry,
    /// Its entry differs from the truth in the fields of this mask.
    Edited(u16),
    Miscounted,
    Delayed,
    Held,
    /// A read of a CQ did not take up what was waiting.
    Starved,
    Damaged,
    /// It went ahead although the man pages call for an error.
    Unchecked,
    CompletedEarly,
    Retagged,
    /// A multi-receive buffer was reported released while a message was still filling it.
    ReleasedEarly,
    /// Its buffer is read after the program was told that it may reuse it.
    ReadLate,
    /// It fetched its old value ahead of the operations before it.
    FetchedEarly,
    /// It reached the target's memory ahead of RMA that `msg_order` put before it.
    Overtook,
    /// It was accepted although its queue held as many as advertised.
    Overfilled,
    /// A multi-receive buffer was released by another minimum than the one that was set.
    OtherMinimum,
    /// A rule changed its course in some other way.
    Altered,
    /// The rest befall a rank, not an operation.
    Paused,
    CutOff,
    Killed,
}

impl Effect {
    pub fn befalls_rank(self) -> bool {
        matches!(self, Self::Paused | Self::CutOff | Self::Killed)
    }

    /// Whether it leaves wrong data or a wrong count behind, which a program may find much later.
    pub fn is_lasting(self) -> bool {
        matches!(
            self,
            Self::Damaged
                | Self::Miscounted
                | Self::CompletedEarly
                | Self::ReleasedEarly
                | Self::ReadLate
                | Self::FetchedEarly
                | Self::Overtook
                | Self::Retagged
                | Self::Overfilled
                | Self::ExtraEntry
        )
    }

    /// Whether someone may wait in vain because of it.
    pub fn strands(self) -> bool {
        matches!(
            self,
            Self::Failed(_)
                | Self::Forgotten
                | Self::Lost
                | Self::FalseSuccess
                | Self::PeerClosed
                | Self::ConnectionLost
                | Self::NoEntry
                | Self::NoTargetEntry
                | Self::Held
                | Self::Killed
        )
    }
}

/// One thing that happened to the operations from one place to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Incident {
    pub effect: Effect,
    pub rule: Option<RuleId>,
    pub call: &'static str,
    pub place: Place,
    pub ep: Ep,
    pub peer: Option<Ep>,
    pub access: Option<Discriminant<AccessError>>,
}

impl Incident {
    pub fn is_receive(&self) -> bool {
        self.call.contains("recv")
    }
}

/// An incident, and what is known of its occurrences.
pub(super) struct Record {
    pub incident: Incident,
    pub count: usize,
    /// Why the first came about, where the effect and the rule do not say it all.
    pub reason: Option<Why>,
    /// The [work](super::Rank::work) of the poster's and the peer's rank at the last.
    pub work: [u64; 2],
    /// The work of the poster's rank when it last read such an entry.
    pub read_at: Option<u64>,
}

pub(super) struct Why {
    /// A sentence without its full stop.
    pub text: String,
    /// Whether it is the program's own mistake.
    pub is_mistake: bool,
}

/// A transfer that never reached its target, or never will.
pub(super) struct Undelivered {
    pub incident: IncidentKey,
    pub message: Message,
}

/// What a receive or a waiting rank would know a transfer by.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub from: Ep,
    pub to: Ep,
    pub kind: OpKind,
    pub flags: Flags,
    pub tag: u64,
}

impl Transfer {
    pub(super) fn message(&self) -> Message {
        let (from, to, kind) = (self.origin.ep, self.to, self.kind);
        Message {
            from,
            to,
            kind,
            flags: self.flags,
            tag: self.tag,
        }
    }
}

#[derive(Default)]
pub(super) struct Incidents {
    records: Table<IncidentKey, Record>,
    keys: FxHashMap<Incident, IncidentKey>,
    losses: VecDeque<(u64, IncidentKey)>,
    undelivered: VecDeque<Undelivered>,
    /// What the ranks asked of `fi_getinfo`.
    pub hints: RefCell<Vec<Hints>>,
}

impl std::ops::Index<IncidentKey> for Incidents {
    type Output = Record;

    fn index(&self, key: IncidentKey) -> &Record {
        &self.records[key]
    }
}

fn push_bounded<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == REMEMBERED_LOSSES {
        list.pop_front();
    }
    list.push_back(item);
}

impl Incidents {
    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().map(|(_, record)| record)
    }

    pub fn undelivered(&self) -> impl Iterator<Item = &Undelivered> {
        self.undelivered.iter()
    }

    pub fn note_hints(&self, hints: &Hints) {
        let mut asked = self.hints.borrow_mut();
        if asked.len() < REMEMBERED_HINTS && !asked.contains(hints) {
            asked.push(hints.clone());
        }
    }

    #[cold]
    pub fn note_read(&mut self, key: IncidentKey, work: u64) {
        self.records[key].read_at = Some(work);
    }

    /// The incidents that left operations with this context without their usual entry, latest first.
    pub fn with_context(&self, context: u64) -> impl Iterator<Item = &Record> {
        let losses = self
            .losses
            .iter()
            .rev()
            .filter(move |(lost, _)| *lost == context);
        losses.map(|(_, key)| &self.records[*key])
    }

    /// The latest incident that left this operation without its entry.
    pub fn loss_of(&self, endpoints: &[Ep], context: u64) -> Option<&Record> {
        let mut own = self
            .with_context(context)
            .filter(|it| endpoints.contains(&it.incident.ep));
        let latest = own.next()?;
        // An error alone does not say why its entry never came; the edit just before it does.
        let Incident { effect, rule, .. } = latest.incident;
        let is_bare_error = matches!(effect, Effect::Failed(_)) && rule.is_none();
        Some(own.next().filter(|_| is_bare_error).unwrap_or(latest))
    }
}

impl<M: Memory> Fabric<M> {
    #[cold]
    pub(super) fn record(
        &mut self,
        effect: Effect,
        rule: Option<RuleId>,
        origin: &Origin,
        peer: Option<Ep>,
    ) -> IncidentKey {
        self.record_with(effect, rule, (origin, peer), None)
    }

    fn record_with(
        &mut self,
        effect: Effect,
        rule: Option<RuleId>,
        (origin, peer): (&Origin, Option<Ep>),
        access: Option<AccessError>,
    ) -> IncidentKey {
        self.watch(Sight::Incident(origin, effect, rule));
        let incident = Incident {
            effect,
            rule,
            call: origin.call,
            place: origin.place,
            ep: origin.ep,
            peer,
            access: access.as_ref().map(discriminant),
        };
        let ranks = [origin.ep, peer.unwrap_or(origin.ep)].map(|ep| self.rank_of(ep));
        let work = ranks.map(|rank| self.ranks[rank].work());
        let Incidents {
            records,
            keys,
            losses,
            ..
        } = &mut self.incidents;
        let key = *keys.entry(incident).or_insert_with(|| {
            let reason = access.map(|error| Why {
                text: error.describe(ranks[1]),
                is_mistake: error.is_mistake(),
            });
            records.insert(Record {
                incident,
                count: 0,
                reason,
                work,
                read_at: None,
            })
        });
        records[key].count += 1;
        records[key].work = work;
        let loses_entry = effect.strands() || matches!(effect, Effect::Edited(_));
        if let Some(context) = origin.context.filter(|_| loses_entry) {
            push_bounded(losses, (context, key));
        }
        key
    }

    #[cold]
    pub(super) fn record_on(
        &mut self,
        tx: Tx,
        effect: Effect,
        rule: Option<RuleId>,
    ) -> IncidentKey {
        let transfer = &self.transfers[tx];
        let (origin, message) = (transfer.origin, transfer.message());
        let is_undelivered = effect.strands() && transfer.stage != Stage::Visible;
        let access = transfer.access_error();
        let incident = self.record_with(effect, rule, (&origin, Some(message.to)), access);
        if is_undelivered {
            push_bounded(
                &mut self.incidents.undelivered,
                Undelivered { incident, message },
            );
        }
        incident
    }

    /// Gives an incident its reason, unless it has one.
    pub(super) fn give_reason(
        &mut self,
        key: IncidentKey,
        reason: impl FnOnce(&Self) -> Option<Why>,
    ) {
        if self.incidents[key].reason.is_none() {
            self.incidents.records[key].reason = reason(self);
        }
    }

    /// Records what a rule did, unless it is a mechanism: those act on every other operation.
    #[inline]
    pub(super) fn record_quirk(
        &mut self,
        effect: Effect,
        rule: RuleId,
        origin: &Origin,
        peer: Option<Ep>,
    ) {
        if !self.rulebook.rule(rule).is_mechanism {
            self.record(effect, Some(rule), origin, peer);
        } else {
            self.watch(Sight::Incident(origin, effect, Some(rule)));
            self.note_freedom(Some(rule), origin);
        }
    }
}
