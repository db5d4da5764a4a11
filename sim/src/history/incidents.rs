//! What went wrong with operations, counted by place and peer.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};

use muslin_models::rules::RuleId;
use rustc_hash::FxHashMap;

use crate::base::{Ep, IncidentKey, Origin, Place, Table};
use crate::ledger::Summary;
use crate::memory::AccessError;
use crate::policy::Effect;

/// How many lost entries, and how many undelivered transfers, are remembered one by one.
const REMEMBERED_LOSSES: usize = 4096;

/// One thing that happened to the operations from one place to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Incident {
    pub effect: Effect,
    pub rule: Option<RuleId>,
    pub call: &'static str,
    pub is_receive: bool,
    pub place: Place,
    pub ep: Ep,
    pub peer: Option<Ep>,
    pub access: Option<Discriminant<AccessError>>,
}

/// An incident, and what is known of its occurrences.
pub struct Record {
    pub incident: Incident,
    pub count: usize,
    /// The reason for the first, where the effect and the rule do not give it.
    pub why: Option<Why>,
    /// The [work](crate::ranks::Rank::work) of the poster's and the peer's rank at the last.
    pub work: [u64; 2],
    /// The work of the poster's rank when it last read such an entry.
    pub read_at: Option<u64>,
}

/// Why an operation failed.
#[derive(Clone, Copy)]
pub enum Why {
    Access(AccessError),
    /// A receive had too little room for this message.
    TooLongToReceive {
        message: Summary,
        size: usize,
        room: usize,
    },
    /// A send of this size met too short a receive.
    TooLongToSend(usize),
    PeerKilled,
    PeerEnded,
    PeerClosed,
    UnknownSource,
    Disconnected,
}

impl Why {
    /// Whether it is the program's own mistake. Closing a region is also how a target revokes a key.
    pub fn is_mistake(self) -> bool {
        match self {
            Self::Access(error) => !matches!(error, AccessError::ClosedKey(_)),
            _ => matches!(self, Self::TooLongToReceive { .. } | Self::TooLongToSend(_)),
        }
    }
}

#[derive(Default)]
pub struct Incidents {
    records: Table<IncidentKey, Record>,
    keys: FxHashMap<Incident, IncidentKey>,
    /// The contexts of the operations that did not get their usual entry.
    losses: VecDeque<(u64, IncidentKey)>,
    undelivered: VecDeque<(Summary, IncidentKey)>,
}

crate::base::read_by_key!(Incidents, records[IncidentKey] -> Record);

fn push_bounded<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == REMEMBERED_LOSSES {
        list.pop_front();
    }
    list.push_back(item);
}

impl Incidents {
    pub fn record(
        &mut self,
        (effect, rule): (Effect, Option<RuleId>),
        (origin, peer): (&Origin, Option<Ep>),
        work: [u64; 2],
        access: Option<AccessError>,
    ) -> IncidentKey {
        let Origin {
            call,
            is_receive,
            place,
            ep,
            ..
        } = *origin;
        let incident = Incident {
            effect,
            rule,
            call,
            is_receive,
            place,
            ep,
            peer,
            access: access.as_ref().map(discriminant),
        };
        let new = || {
            self.records.push(Record {
                incident,
                count: 0,
                why: access.map(Why::Access),
                work,
                read_at: None,
            })
        };
        let key = *self.keys.entry(incident).or_insert_with(new);
        self.records[key].count += 1;
        self.records[key].work = work;
        if let Some(context) = origin
            .context
            .filter(|_| effect.can_hang() || matches!(effect, Effect::Edited(_)))
        {
            push_bounded(&mut self.losses, (context, key));
        }
        key
    }

    /// A transfer has not reached its target, and never will.
    pub fn note_undelivered(&mut self, transfer: Summary, key: IncidentKey) {
        push_bounded(&mut self.undelivered, (transfer, key));
    }

    /// Gives an incident its reason, unless it has one.
    pub fn give_reason(&mut self, key: IncidentKey, why: Option<Why>) {
        self.records[key].why = self.records[key].why.or(why);
    }

    #[cold]
    pub fn note_read(&mut self, key: IncidentKey, work: u64) {
        self.records[key].read_at = Some(work);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().map(|(_, record)| record)
    }

    pub fn undelivered(&self) -> impl Iterator<Item = &(Summary, IncidentKey)> {
        self.undelivered.iter()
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

    /// The latest incident that left an operation of these endpoints without its entry.
    pub fn loss_of(&self, endpoints: &[Ep], context: u64) -> Option<&Record> {
        let mut own = self
            .with_context(context)
            .filter(|it| endpoints.contains(&it.incident.ep));
        let latest = own.next()?;
        // An error with no rule does not say why its entry never came. The edit just before it does.
        let is_bare_error = matches!(
            latest.incident,
            Incident {
                effect: Effect::Failed(_),
                rule: None,
                ..
            }
        );
        Some(own.next().filter(|_| is_bare_error).unwrap_or(latest))
    }

    /// Whether the program was given an entry that may have led it into a mistake. The entries of
    /// the operations of `mistake` itself came too late for that.
    pub fn may_have_misled(&self, mistake: Option<&Incident>) -> bool {
        let is_own = |it: &Incident| {
            mistake.is_some_and(|own| (own.ep, own.call, own.place) == (it.ep, it.call, it.place))
        };
        self.iter()
            .any(|it| it.incident.effect.can_mislead() && !is_own(&it.incident))
    }
}

#[cfg(test)]
mod tests {
    use muslin_transport::Code;

    use super::*;

    #[test]
    fn a_lost_entry_is_traced_to_the_rule_before_its_bare_error() {
        let (mut incidents, origin) = (
            Incidents::default(),
            Origin {
                context: Some(9),
                ..Origin::example()
            },
        );
        let mut record =
            |effect, rule| incidents.record((effect, rule), (&origin, None), [0; 2], None);
        let lost = record(Effect::NoEntry, Some(RuleId(3)));
        assert_eq!(record(Effect::NoEntry, Some(RuleId(3))), lost);
        record(Effect::Failed(Code::EIO), None);
        let loss = incidents.loss_of(&[origin.ep], 9).unwrap();
        assert_eq!((loss.incident.rule, loss.count), (Some(RuleId(3)), 2));
        assert!(incidents.loss_of(&[Ep(1)], 9).is_none());
    }
}
