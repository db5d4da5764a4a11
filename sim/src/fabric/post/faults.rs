//! The faults that strike a post.

use muslin_models::rules::{Kill, Level};
use muslin_transport::{Flags, OpKind, Result};

use super::{Decisions, End};
use crate::fabric::connection::Reason;
use crate::fabric::incidents::Effect;
use crate::fabric::ledger::Origin;
use crate::fabric::table::Tx;
use crate::fabric::{Fabric, Memory, Post};
use crate::faults::{Kind, Moment, Stage};

const ON_TRANSFERS: [Kind; 4] = [
    Kind::FailedOperation,
    Kind::LostMessage,
    Kind::LateMessage,
    Kind::BrokenConnection,
];

impl<M: Memory> Fabric<M> {
    fn moment_of_post(&self, origin: &Origin, op: OpKind, peer: Option<u32>) -> Moment {
        Moment {
            rank: origin.serial.rank,
            trigger: crate::faults::Trigger::Operation(origin.serial.number + 1, Stage::Post),
            victim: origin.serial.rank,
            peer,
            op: Some(op),
            time: self.acting_at,
        }
    }

    #[inline]
    pub(in crate::fabric) fn may_refuse_by_fault(&self) -> bool {
        (self.disturbance.as_ref()).is_some_and(|it| it.chooser.may_strike(&[Kind::Eagain]))
    }

    #[inline]
    pub(in crate::fabric) fn may_strike_transfers(&self) -> bool {
        (self.disturbance.as_ref()).is_some_and(|it| it.chooser.may_strike(&ON_TRANSFERS))
    }

    /// Refuses the first attempt at an operation, if a fault says so.
    pub(super) fn refuse_by_fault(&mut self, origin: &Origin, post: &Post) -> Result {
        let peer = match post.kind {
            OpKind::Recv => None,
            _ => Some(self.route(origin.ep, post.peer, post.call)?),
        };
        let peer = peer.map(|link| self.links[link].to);
        let peer_rank = peer.map(|ep| self.endpoints[ep].rank);
        let moment = self.moment_of_post(origin, post.kind, peer_rank);
        let (rank, number) = (origin.serial.rank as usize, origin.serial.number + 1);
        let is_struck = self.disturbance.as_mut().is_some_and(|it| {
            std::mem::replace(&mut it.rank(rank).last_asked, number) != number
                && it.chooser.fault(Kind::Eagain, &moment).is_some()
        });
        if !is_struck {
            return Ok(());
        }
        self.wake(rank);
        let rule = Some(Kind::Eagain.rule());
        let effect = Effect::Refused(muslin_transport::Code::EAGAIN);
        self.record(effect, rule, origin, peer);
        Err(self.again(origin, peer, Reason::Rule, rule))
    }

    /// Strikes a transfer that has been accepted.
    pub(super) fn strike_transfer(&mut self, tx: Tx, decisions: &mut Decisions) {
        let transfer = &self.transfers[tx];
        let (origin, to) = (transfer.origin, transfer.to);
        let moment = self.moment_of_post(&origin, transfer.kind, Some(self.endpoints[to].rank));
        // Only an operation that waits for word from its target can miss that word.
        let is_awaited = transfer.level == Level::Delivered
            && (transfer.flags)
                .intersects(Flags::READ | Flags::DELIVERY_COMPLETE | Flags::MATCH_COMPLETE);
        for kind in ON_TRANSFERS {
            let disturbance = self
                .disturbance
                .as_mut()
                .filter(|_| decisions.end.is_none());
            let Some(cause) = disturbance.and_then(|it| it.chooser.fault(kind, &moment)) else {
                continue;
            };
            let rule = Some(kind.rule());
            match kind {
                Kind::FailedOperation => decisions.end = Some((End::Fail(cause.error()), rule)),
                Kind::LostMessage if is_awaited => {
                    decisions.end = Some((End::Lose(Effect::Lost), rule));
                }
                Kind::LostMessage => {
                    self.transfers[tx].level = Level::Sent;
                    decisions.end = Some((End::Lose(Effect::Lost), rule));
                }
                Kind::LateMessage => {
                    let delay = &mut self.transfers[tx].delay;
                    *delay = delay.saturating_add(cause.duration);
                    self.record(Effect::Delayed, rule, &origin, Some(to));
                }
                _ => decisions.kill = Some((Kill::Connection, kind.rule())),
            }
        }
    }
}
