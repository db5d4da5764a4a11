//! What went wrong along the way, counted, for the reports.

use std::cell::RefCell;
use std::collections::VecDeque;

use muslin_models::rules::RuleId;
use muslin_transport::{Code, Hints};
use rustc_hash::FxHashMap;

use super::ledger::{Origin, Transfer};
use super::table::{Ep, IncidentKey, Table, Tx};
use super::watch::Sight;
use super::{Fabric, Memory, Place};

/// How many of the latest operations that were left without an entry are known by their context.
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
    /// It was accepted although its queue held as many as advertised.
    Overfilled,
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
}

#[derive(Default)]
pub(super) struct Incidents {
    pub counted: Table<IncidentKey, (Incident, usize)>,
    keys: FxHashMap<Incident, IncidentKey>,
    losses: VecDeque<(u64, IncidentKey)>,
    /// What the ranks asked of `fi_getinfo`.
    pub hints: RefCell<Vec<Hints>>,
}

impl Incidents {
    pub fn note_hints(&self, hints: &Hints) {
        let mut asked = self.hints.borrow_mut();
        if asked.len() < REMEMBERED_HINTS && !asked.contains(hints) {
            asked.push(hints.clone());
        }
    }

    /// The latest incident that left this operation without its entry.
    pub fn loss_of(&self, endpoints: &[Ep], context: u64) -> Option<IncidentKey> {
        let is_it = |(lost, key): &&(u64, IncidentKey)| {
            *lost == context && endpoints.contains(&self.counted[*key].0.ep)
        };
        let mut own = self.losses.iter().rev().filter(is_it).map(|(_, key)| *key);
        let latest = own.next()?;
        // An error alone does not say why its entry never came; the edit just before it does.
        let is_bare_error =
            |it: &Incident| matches!(it.effect, Effect::Failed(_)) && it.rule.is_none();
        let earlier = own
            .next()
            .filter(|_| is_bare_error(&self.counted[latest].0));
        Some(earlier.unwrap_or(latest))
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
        self.watch(Sight::Incident(origin, effect, rule));
        let incident = Incident {
            effect,
            rule,
            call: origin.call,
            place: origin.place,
            ep: origin.ep,
            peer,
        };
        let Incidents {
            counted,
            keys,
            losses,
            ..
        } = &mut self.incidents;
        let key = *keys
            .entry(incident)
            .or_insert_with(|| counted.insert((incident, 0)));
        counted[key].1 += 1;
        if let Some(context) = origin
            .context
            .filter(|_| effect.strands() || matches!(effect, Effect::Edited(_)))
        {
            if losses.len() == REMEMBERED_LOSSES {
                losses.pop_front();
            }
            losses.push_back((context, key));
        }
        key
    }

    #[cold]
    pub(super) fn record_on(&mut self, tx: Tx, effect: Effect, rule: Option<RuleId>) {
        let Transfer { origin, to, .. } = self.transfers[tx];
        self.record(effect, rule, &origin, Some(to));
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
        }
    }
}
