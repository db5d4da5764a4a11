//! The faults that strike an entry.

use muslin_models::rules::{Counted, Fact, Status};
use muslin_transport::{Addr, Flags, OpKind};

use super::Ending;
use crate::fabric::incidents::Effect;
use crate::fabric::{Fabric, Memory};
use crate::faults::{Kind, Moment, Stage};

const ON_ENTRIES: [Kind; 5] = [
    Kind::FailedCompletion,
    Kind::LostCompletion,
    Kind::DroppedSource,
    Kind::LateCompletion,
    Kind::DoubledCompletion,
];
/// The bit of `source` in [`Effect::Edited`].
const SOURCE: u16 = 1 << 8;

impl<M: Memory> Fabric<M> {
    #[inline]
    pub(in crate::fabric) fn may_strike_entries(&self) -> bool {
        (self.disturbance.as_ref()).is_some_and(|it| it.chooser.may_strike(&ON_ENTRIES))
    }

    /// The only fault that can strike a success which has no entry.
    pub(in crate::fabric) fn fail_unseen_success(&mut self, tx: crate::fabric::table::Tx) {
        let it = &mut self.transfers[tx];
        let serial = it.origin.serial;
        let moment = Moment {
            rank: serial.rank,
            trigger: crate::faults::Trigger::Operation(serial.number + 1, Stage::Entry),
            victim: serial.rank,
            peer: Some(self.endpoints[it.to].rank),
            op: Some(it.kind),
            time: self.acting_at,
        };
        let kind = Kind::FailedCompletion;
        if let Some(cause) = self
            .disturbance
            .as_mut()
            .and_then(|it| it.chooser.fault(kind, &moment))
        {
            (it.error, it.cause, it.is_success_unseen) =
                (Some(cause.error()), Some(kind.rule()), false);
        }
    }

    /// Strikes the entry for a transfer that succeeded. A target's entry is named by its message,
    /// since which receive takes that depends on timing.
    pub(super) fn strike_entry(&mut self, ending: &mut Ending) {
        let Some(tx) = ending.message else {
            return;
        };
        if ending.entry.completion.error.is_some() || ending.flags.contains(Flags::PEEK) {
            return;
        }
        let transfer = &self.transfers[tx];
        let (serial, target) = (transfer.origin.serial, self.endpoints[transfer.to].rank);
        let is_target = ending.facts.has(Fact::Target);
        let (stage, victim, peer, op) = match is_target {
            true => (Stage::TargetEntry, target, serial.rank, OpKind::Recv),
            false => (Stage::Entry, serial.rank, target, transfer.kind),
        };
        let moment = Moment {
            rank: serial.rank,
            trigger: crate::faults::Trigger::Operation(serial.number + 1, stage),
            victim,
            peer: Some(peer),
            op: Some(op),
            time: self.acting_at,
        };
        for kind in ON_ENTRIES {
            let completion = &mut ending.entry.completion;
            let is_possible = match kind {
                Kind::FailedCompletion => true,
                Kind::DroppedSource => {
                    is_target && !ending.is_silent && completion.source != Addr::NOTAVAIL
                }
                _ => !ending.is_silent,
            };
            let disturbance = self.disturbance.as_mut().filter(|_| is_possible);
            let Some(cause) = disturbance.and_then(|it| it.chooser.fault(kind, &moment)) else {
                continue;
            };
            let effect = match kind {
                Kind::FailedCompletion => {
                    completion.error = Some(cause.error());
                    (ending.is_silent, ending.cause) = (false, Some(kind.rule()));
                    if ending.counted != Counted::None {
                        ending.counted = Counted::Error;
                    }
                    continue;
                }
                Kind::LostCompletion => {
                    ending.is_silent = true;
                    match ending.owner == ending.ep {
                        true => Effect::NoEntry,
                        false => Effect::NoTargetEntry,
                    }
                }
                Kind::DroppedSource => {
                    completion.source = Addr::NOTAVAIL;
                    Effect::Edited(SOURCE)
                }
                Kind::LateCompletion => {
                    ending.delay = ending.delay.saturating_add(cause.duration);
                    Effect::Delayed
                }
                _ => {
                    ending.extra = Some(Status(completion.error));
                    Effect::ExtraEntry
                }
            };
            self.record(
                effect,
                Some(kind.rule()),
                &self.origin_of(ending),
                ending.peer,
            );
        }
    }
}
