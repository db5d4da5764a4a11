//! Which faults and delays strike a post, a packet, an entry or a rank, and the journal of a run.

use std::sync::Arc;

use muslin_models::random::{Serial, mix};
use muslin_models::rules::{EntryFields, Fact, Kill, Level, RuleId, Status};
use muslin_transport::{Addr, Code, Flags, OpKind, Report};
use rustc_hash::FxHashMap;

use super::effect::Effect;
use super::entry::{Action, Actions, Draft};
use super::post::{End, PostDecision};
use crate::base::{Place, Time, grown};
use crate::faults::{
    Cause, Chooser, Detail, Journal, Kind, Moment, Schedule, Stage, Step, SwitchPoint, Trigger,
};
use crate::ledger::Transfer;

/// How many operations a journal describes.
const MOST_STEPS: usize = 1 << 21;

const ON_TRANSFERS: [Kind; 4] = [
    Kind::FailedOperation,
    Kind::LostMessage,
    Kind::LateMessage,
    Kind::BrokenConnection,
];
const ON_ENTRIES: [Kind; 5] = [
    Kind::FailedCompletion,
    Kind::LostCompletion,
    Kind::DroppedSource,
    Kind::LateCompletion,
    Kind::DoubledCompletion,
];
const ON_RANKS: [Kind; 5] = [
    Kind::Pause,
    Kind::Partition,
    Kind::Death,
    Kind::LinkDown,
    Kind::Restart,
];

pub struct Faults {
    chooser: Chooser,
    ranks: Vec<RankFaults>,
    /// How many barriers the job has passed.
    barriers: u64,
    steps: Vec<(u32, Place, Step)>,
}

#[derive(Default)]
struct RankFaults {
    has_alarms_set: bool,
    is_killed: bool,
    /// When a killed rank starts again.
    restart_time: Option<Time>,
    restarts: u32,
    asleep_until: Time,
    /// How many of the rank's operations, and of the job's barriers, it has already waited after.
    operations: u64,
    barriers: u64,
    /// The faults that will strike it at set times.
    alarms: Vec<Cause>,
    /// The number of the last operation that was considered for `FI_EAGAIN`.
    last_asked: u64,
    /// A hash of its steps so far.
    hash: u64,
}

/// A stage of an operation. `victim` is the rank that a fault would happen to, and `peer` the other.
#[inline(always)]
fn moment(
    serial: Serial,
    stage: Stage,
    (victim, peer): (u32, Option<u32>),
    op: Option<OpKind>,
    time: Time,
) -> Moment {
    Moment {
        rank: serial.rank,
        trigger: Trigger::Operation(serial.number + 1, stage),
        victim,
        peer,
        op,
        time,
    }
}

impl Faults {
    pub fn new(schedule: &Schedule) -> Self {
        Self {
            chooser: Chooser::new(schedule),
            ranks: Vec::new(),
            barriers: 0,
            steps: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn may_refuse(&self) -> bool {
        self.chooser.may_strike(&[Kind::Eagain])
    }

    /// The rule of a fault that gives a post `FI_EAGAIN`. Only the first attempt can get one.
    pub fn refuse(
        &mut self,
        serial: Serial,
        op: OpKind,
        peer: Option<u32>,
        time: Time,
    ) -> Option<RuleId> {
        let last_asked = &mut grown(&mut self.ranks, serial.rank as usize).last_asked;
        if std::mem::replace(last_asked, serial.number + 1) == serial.number + 1 {
            return None;
        }
        let moment = moment(serial, Stage::Post, (serial.rank, peer), Some(op), time);
        self.chooser
            .fault(Kind::Eagain, &moment)
            .map(|it| it.kind.rule())
    }

    #[inline(always)]
    pub fn may_strike_transfers(&self) -> bool {
        self.chooser.may_strike(&ON_TRANSFERS)
    }

    /// Injects faults into an accepted transfer to rank `target`.
    pub fn strike_transfer(
        &mut self,
        it: &mut Transfer,
        target: u32,
        time: Time,
        decision: &mut PostDecision,
    ) {
        let serial = it.origin.serial;
        let moment = moment(
            serial,
            Stage::Post,
            (serial.rank, Some(target)),
            Some(it.kind),
            time,
        );
        let awaits_target = it.level == Level::Delivered
            && it
                .flags
                .intersects(Flags::READ | Flags::DELIVERY_COMPLETE | Flags::MATCH_COMPLETE);
        for kind in ON_TRANSFERS {
            if decision.end.is_some() {
                return;
            }
            let Some(cause) = self.chooser.fault(kind, &moment) else {
                continue;
            };
            match kind {
                Kind::FailedOperation => {
                    decision.end = Some((End::Fail(cause.error()), Some(kind.rule())))
                }
                Kind::LostMessage => {
                    // Only an operation that asked to hear from its target hangs over the loss.
                    it.level = if awaits_target { it.level } else { Level::Sent };
                    decision.end = Some((End::Lose(Effect::Lost), Some(kind.rule())));
                }
                Kind::LateMessage => {
                    it.delay = it.delay.saturating_add(cause.duration);
                    decision.effects.push((Effect::Delayed, kind.rule()));
                }
                _ => decision.kill = Some((Kill::Connection, kind.rule())),
            }
        }
    }

    /// Whether a fault strikes a request on the simulated adapter. `ranks` are the victim and its peer.
    pub fn strike(
        &mut self,
        kind: Kind,
        (serial, stage): (Serial, Stage),
        ranks: (u32, Option<u32>),
        op: OpKind,
        time: Time,
    ) -> Option<Cause> {
        self.chooser
            .fault(kind, &moment(serial, stage, ranks, Some(op), time))
    }

    #[inline(always)]
    pub fn may_delay_packets(&self) -> bool {
        self.chooser
            .may_strike(&[Kind::Delay, Kind::Partition, Kind::LinkDown])
    }

    /// The delay of a packet between two ranks, which would take `flight` and then wait `queued`
    /// for the packets ahead of it.
    #[inline(always)]
    pub fn delay_packet(
        &mut self,
        (serial, stage): (Serial, Stage),
        (from, to): (u32, u32),
        time: Time,
        (flight, queued): (Time, Time),
    ) -> Time {
        self.chooser.delay(
            &moment(serial, stage, (from, Some(to)), None, time),
            Some((flight, queued)),
        )
    }

    #[inline(always)]
    pub fn may_strike_entries(&self) -> bool {
        self.chooser.may_strike(&ON_ENTRIES)
    }

    /// The error of the only fault that can strike a success which has no entry.
    pub fn fail_silent_success(
        &mut self,
        it: &Transfer,
        target: u32,
        time: Time,
    ) -> Option<(Code, RuleId)> {
        let serial = it.origin.serial;
        let moment = moment(
            serial,
            Stage::Entry,
            (serial.rank, Some(target)),
            Some(it.kind),
            time,
        );
        self.chooser
            .fault(Kind::FailedCompletion, &moment)
            .map(|cause| (cause.error(), cause.kind.rule()))
    }

    /// Injects faults into a successful transfer's entry. A target's entry is keyed by its message,
    /// because which receive takes that depends on timing.
    pub fn strike_entry(
        &mut self,
        draft: &mut Draft,
        (it, target): (&Transfer, u32),
        time: Time,
        actions: &mut Actions,
    ) {
        if draft.error().is_some() || draft.flags.contains(Flags::PEEK) {
            return;
        }
        let (serial, is_target) = (it.origin.serial, draft.facts.has(Fact::Target));
        let moment = match is_target {
            true => moment(
                serial,
                Stage::TargetEntry,
                (target, Some(serial.rank)),
                Some(OpKind::Recv),
                time,
            ),
            false => moment(
                serial,
                Stage::Entry,
                (serial.rank, Some(target)),
                Some(it.kind),
                time,
            ),
        };
        for kind in ON_ENTRIES {
            let completion = &mut draft.entry.completion;
            let is_possible = match kind {
                Kind::FailedCompletion => true,
                Kind::DroppedSource => {
                    is_target && !draft.is_silent && completion.source != Addr::NOTAVAIL
                }
                _ => !draft.is_silent,
            };
            let Some(cause) = is_possible
                .then(|| self.chooser.fault(kind, &moment))
                .flatten()
            else {
                continue;
            };
            let effect = match kind {
                Kind::FailedCompletion => {
                    completion.error = Some(cause.error());
                    draft.adopt_status(kind.rule());
                    continue;
                }
                Kind::LostCompletion => {
                    draft.is_silent = true;
                    if draft.owner == draft.ep {
                        Effect::NoEntry
                    } else {
                        Effect::NoTargetEntry
                    }
                }
                Kind::DroppedSource => {
                    completion.source = Addr::NOTAVAIL;
                    Effect::Edited(EntryFields::SOURCE)
                }
                Kind::LateCompletion => {
                    draft.delay = draft.delay.saturating_add(cause.duration);
                    Effect::Delayed
                }
                _ => {
                    draft.extra = Some(Status(completion.error));
                    Effect::ExtraEntry
                }
            };
            actions.push((Action::Record(effect), kind.rule()));
        }
    }

    #[inline(always)]
    pub fn may_strike_ranks(&self) -> bool {
        self.chooser.may_stall() || self.chooser.may_strike(&ON_RANKS)
    }

    /// The times at which faults will strike a rank. Only the first call for a rank returns any.
    pub fn set_alarms(&mut self, rank: usize) -> Vec<Time> {
        let state = grown(&mut self.ranks, rank);
        if std::mem::replace(&mut state.has_alarms_set, true) {
            return Vec::new();
        }
        state.alarms = self.chooser.alarms_of(rank as u32);
        state.alarms.iter().filter_map(Cause::time).collect()
    }

    /// The faults and the delay for a rank that wakes after posting `operations` operations.
    pub fn strike_rank(&mut self, rank: usize, operations: u64, time: Time) -> (Vec<Cause>, Time) {
        let (state, chooser) = (grown(&mut self.ranks, rank), &mut self.chooser);
        let (mut causes, mut delay) = (Vec::new(), 0);
        if !state.alarms.is_empty() {
            causes.extend(
                state
                    .alarms
                    .extract_if(.., |it| it.time().is_some_and(|at| at <= time)),
            );
            causes.iter().for_each(|cause| chooser.note(*cause, time));
        }
        let waits = (state.operations..operations).map(|n| Trigger::Operation(n + 1, Stage::Wait));
        let barriers = (state.barriers..self.barriers).map(|n| Trigger::Barrier(n + 1));
        for trigger in waits.chain(barriers) {
            let moment = Moment {
                rank: rank as u32,
                trigger,
                victim: rank as u32,
                peer: None,
                op: None,
                time,
            };
            delay = delay.max(chooser.delay(&moment, None));
            if chooser.may_strike(&ON_RANKS) {
                causes.extend(ON_RANKS.iter().filter_map(|it| chooser.fault(*it, &moment)));
            }
        }
        (state.operations, state.barriers) = (state.operations.max(operations), self.barriers);
        if let Some(killer) = causes
            .iter()
            .filter(|it| it.kind.kills())
            .min_by_key(|it| it.kind as u8)
        {
            state.is_killed = true;
            state.restart_time =
                (killer.kind == Kind::Restart).then(|| time.saturating_add(killer.duration));
        }
        (causes, delay)
    }

    pub fn may_restart(&self) -> bool {
        self.chooser.may_strike(&[Kind::Restart])
    }

    pub fn restart_time(&self, rank: usize) -> Option<Time> {
        self.ranks.get(rank)?.restart_time
    }

    pub fn restart(&mut self, rank: usize) {
        let state = &mut self.ranks[rank];
        (state.is_killed, state.restart_time, state.asleep_until) = (false, None, 0);
        state.restarts += 1;
    }

    pub fn restarts(&self, rank: usize) -> u32 {
        self.ranks.get(rank).map_or(0, |it| it.restarts)
    }

    pub fn next_switch(&self, rank: usize, from: SwitchPoint) -> Option<Cause> {
        self.chooser.next_switch(rank as u32, from)
    }

    pub fn note_switch(&mut self, cause: Cause, time: Time) {
        self.chooser.note(cause, time);
    }

    /// Returns whether that makes the rank's sleep longer.
    pub fn sleep_until(&mut self, rank: usize, time: Time) -> bool {
        let until = &mut grown(&mut self.ranks, rank).asleep_until;
        std::mem::replace(until, time.max(*until)) < time
    }

    #[inline(always)]
    pub fn is_killed(&self, rank: usize) -> bool {
        self.ranks.get(rank).is_some_and(|it| it.is_killed)
    }

    pub fn is_asleep(&self, rank: usize, time: Time) -> bool {
        self.ranks
            .get(rank)
            .is_some_and(|it| it.asleep_until > time)
    }

    pub fn count_barrier(&mut self) {
        self.barriers += 1;
    }

    /// Whether the faults of the last barrier have yet to be tried on a rank.
    pub fn is_barrier_new_to(&self, rank: usize) -> bool {
        self.ranks.get(rank).map_or(0, |it| it.barriers) < self.barriers
    }

    #[inline(always)]
    pub fn notes_steps(&self) -> bool {
        self.chooser.detail == Detail::Steps && self.steps.len() < MOST_STEPS
    }

    /// Adds an accepted post to the journal. `facts` are hashed, to tell where two runs part.
    pub fn note_step(&mut self, rank: usize, place: Place, mut step: Step, facts: &[u64]) {
        let hash = &mut grown(&mut self.ranks, rank).hash;
        *hash = facts.iter().copied().fold(*hash, mix);
        step.mark = *hash;
        self.steps.push((rank as u32, place, step));
    }

    /// Adds to a report the faults that struck, if any were allowed, and returns the journal.
    pub fn close_journal(
        &mut self,
        report: &mut Report,
        ranks: usize,
        name_place: impl Fn(usize, Place) -> Option<String>,
    ) -> Journal {
        if self.chooser.allows_faults() {
            let counts = Kind::ALL.iter().zip(self.chooser.counts).skip(1);
            let struck = counts.filter(|(_, count)| *count > 0);
            let list: Vec<_> = struck
                .map(|(kind, count)| format!("{count} {kind}"))
                .collect();
            report.observe(
                "faults",
                if list.is_empty() {
                    "none".into()
                } else {
                    list.join(", ")
                },
            );
        }
        let mut journal = Journal {
            causes: std::mem::take(&mut self.chooser.struck),
            ..Journal::default()
        };
        if self.chooser.detail == Detail::Steps {
            journal.steps.resize(ranks, Vec::new());
        }
        let mut sites = FxHashMap::default();
        for (rank, place, mut step) in std::mem::take(&mut self.steps) {
            let name = || name_place(rank as usize, place).map(Arc::from);
            step.site = sites.entry((rank, place)).or_insert_with(name).clone();
            journal.steps[rank as usize].push(step);
        }
        journal
    }
}
