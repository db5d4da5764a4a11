//! The target's provider takes up an operation.

use muslin_models::rules::{CompiledClause, Fact, Hold, Kill, Level, Loss, Payload, Point, RuleId};
use muslin_transport::{Flags, Mode, OpKind};

use super::incidents::Effect;
use super::ledger::Stage;
use super::table::Tx;
use super::wire::Due;
use super::{Fabric, Memory};

/// The facts of a message that are known only once its target has been looked at.
pub(super) const KNOWN_AT_TARGET: [Fact; 11] = [
    Fact::LaterMessage,
    Fact::Contested,
    Fact::OverHalf,
    Fact::MultiRecv,
    Fact::LastMessage,
    Fact::LastBufferCut,
    Fact::Discarded,
    Fact::Stranger,
    Fact::Unexpected,
    Fact::Truncated,
    Fact::Short,
];

/// How the rules want an operation treated at its target.
#[derive(Clone, Copy, Default)]
pub(super) struct Treatment {
    pub unchecked: Option<RuleId>,
    /// The rule that stops the stream while the message waits for a receive.
    pub stall: Option<RuleId>,
    pub kill: Option<(Kill, RuleId)>,
    /// Whether a rule has dealt with it, so that it goes no further now.
    pub is_settled: bool,
}

impl<M: Memory> Fabric<M> {
    #[inline(always)]
    pub(super) fn on_operation(&mut self, tx: Tx) {
        self.leave_stream(tx);
        let it = &self.transfers[tx];
        if it.is_complete && !it.is_staged && !it.is_read_late {
            // Its initiator has given up the buffer.
            return self.lose(tx, Effect::ConnectionLost, it.cause);
        }
        let sieve = self.endpoints[it.origin.ep].profile.on_arrival(it.kind);
        if it.kind == OpKind::Send
            && !sieve.asks_for(&KNOWN_AT_TARGET)
            && sieve.sift(it.facts, it.flags, it.size as u64).is_empty()
        {
            self.match_message(tx, Treatment::default());
        } else if sieve.all().is_empty() {
            self.accept_operation(tx, Treatment::default());
        } else {
            self.judge_operation(tx);
        }
    }

    #[inline(never)]
    fn judge_operation(&mut self, tx: Tx) {
        let rules = &self.endpoints[self.transfers[tx].origin.ep].profile.rules;
        if rules.asks_for_strangers() {
            self.note_stranger(tx);
        }
        if self.needs_receive(tx) {
            self.foresee_match(tx);
        }
        if self.transfers[tx].kind != OpKind::Send {
            self.note_access(tx);
        }
        let treatment =
            self.apply_arrival_rules(tx, |clause| !clause.when.is.contains(&Fact::Response));
        if !treatment.is_settled {
            self.accept_operation(tx, treatment);
        }
        self.apply_kill(tx, treatment);
    }

    /// Whether it is a message, or a write whose CQ data uses up a receive.
    #[inline]
    fn needs_receive(&self, tx: Tx) -> bool {
        let transfer = &self.transfers[tx];
        transfer.kind == OpKind::Send
            || (transfer.flags.contains(Flags::REMOTE_CQ_DATA)
                && self.endpoints[transfer.to]
                    .profile
                    .info
                    .mode
                    .contains(Mode::RX_CQ_DATA))
    }

    pub(super) fn accept_operation(&mut self, tx: Tx, treatment: Treatment) {
        if self.needs_receive(tx) {
            self.match_message(tx, treatment);
        } else {
            self.perform(tx, treatment, None);
        }
    }

    /// Runs those arrival clauses that `is_relevant` picks.
    #[inline]
    pub(super) fn apply_arrival_rules(
        &mut self,
        tx: Tx,
        is_relevant: impl Fn(&CompiledClause) -> bool,
    ) -> Treatment {
        let mut treatment = Treatment::default();
        let profile = self.endpoints[self.transfers[tx].origin.ep].profile.clone();
        let it = &self.transfers[tx];
        for clause in (profile.on_arrival(it.kind)).sift(it.facts, it.flags, it.size as u64) {
            let transfer = &self.transfers[tx];
            if !clause.may_match(transfer.facts, transfer.flags, transfer.size as u64)
                || !is_relevant(clause)
            {
                continue;
            }
            let (origin, to) = (transfer.origin, transfer.to);
            let target = self.occasion_at(to, None, 1);
            let mut situation = self.occasion_of(tx);
            (situation.cq_fill, situation.outstanding) = (target.cq_fill, target.outstanding);
            if self.fires(clause, &situation, &origin, Some(to), Point::Arrival) {
                self.apply_at_arrival(tx, clause, &mut treatment);
                if treatment.is_settled {
                    break;
                }
            }
        }
        treatment
    }

    #[cold]
    fn apply_at_arrival(&mut self, tx: Tx, clause: &CompiledClause, treatment: &mut Treatment) {
        let (then, rule) = (&*clause.then, clause.rule);
        let transfer = &mut self.transfers[tx];
        let (origin, to, link, size) = (transfer.origin, transfer.to, transfer.link, transfer.size);
        let here = if transfer.facts.has(Fact::Response) {
            origin.ep
        } else {
            to
        };
        let rank = self.endpoints[here].rank as usize;
        match then.kill {
            Some(Kill::Heap) => self.ranks[rank].doom = Some(rule),
            Some(kill) => {
                treatment.kill = Some((kill, rule));
                // A connection that is breaking carries no acknowledgement of success.
                transfer.is_acknowledged |= then.fail.is_none();
            }
            None => {}
        }
        if then.payload == Some(Payload::LastBytesFirst) {
            self.land_last_bytes(tx);
            self.note_freedom(Some(rule), &origin);
        } else if let Some(payload) = then.payload {
            transfer.copying = Some(payload);
            self.record_quirk(Effect::Damaged, rule, &origin, Some(to));
        }
        treatment.unchecked = then
            .unchecked
            .map_or(treatment.unchecked, |is_on| is_on.then_some(rule));
        treatment.is_settled =
            then.is_final() || matches!(then.hold, Some(Hold::For(_) | Hold::Forever));
        if let Some(death) = then.die {
            self.die(rank, Some(rule), death, origin.call, origin.place);
        } else if let Some(code) = then.fail {
            self.refuse_at_target(tx, code, Some(rule));
        } else if let Some(loss) = then.drop {
            let is_reported = self.transfers[tx].level < Level::Received || loss == Loss::Data;
            self.lose(
                tx,
                if is_reported {
                    Effect::FalseSuccess
                } else {
                    Effect::Lost
                },
                Some(rule),
            );
            if loss == Loss::Data {
                self.acknowledge(tx, Level::Delivered);
            }
        } else {
            match then.hold {
                Some(Hold::UntilMatched) => treatment.stall = Some(rule),
                Some(Hold::Forever) => {
                    self.record(Effect::Held, Some(rule), &origin, Some(to));
                    self.stall(tx, rule, false);
                }
                Some(Hold::For(time)) => {
                    let times = then.hold_per.map_or(1, |bytes| size as u64 / bytes.0);
                    self.record_quirk(Effect::Delayed, rule, &origin, Some(to));
                    self.stall(tx, rule, false);
                    self.agenda.add(
                        self.acting_at.saturating_add(time.0.saturating_mul(times)),
                        Due::Resume(link),
                    );
                }
                None => {}
            }
        }
    }

    /// The target will not do it, and says so unless the initiator was already told of success.
    #[cold]
    pub(super) fn refuse_at_target(
        &mut self,
        tx: Tx,
        code: muslin_transport::Code,
        rule: Option<RuleId>,
    ) {
        if self.transfers[tx].is_acknowledged {
            return self.lose(tx, Effect::FalseSuccess, rule);
        }
        self.set_stage(tx, Stage::Lost);
        let transfer = &mut self.transfers[tx];
        (transfer.error, transfer.cause) = (Some(code), rule);
        self.acknowledge(tx, Level::Delivered);
    }

    #[inline]
    pub(super) fn apply_kill(&mut self, tx: Tx, treatment: Treatment) {
        if let Some((kill, rule)) = treatment.kill {
            let transfer = &self.transfers[tx];
            let link = transfer.link;
            self.record_on(tx, Effect::BrokeConnection, Some(rule));
            self.break_link(link.reverse(), Some(rule), kill == Kill::Reset);
        }
    }
}
