//! Where faults and delays strike packets and ranks, and the journal of a run.
//!
//! `post::faults` and `entries::faults` do the same for posts and entries.

use std::sync::Arc;

use muslin_models::rules::Fact;
use muslin_transport::{OpKind, Order, Report};
use rustc_hash::FxHashMap;

use super::incidents::Effect;
use super::ledger::Origin;
use super::random::mix;
use super::table::{Ep, LinkKey, Tx};
use super::wire::{Due, Word};
use super::{Fabric, Memory, Place, Post, Time};
use crate::faults::{
    Cause, Chooser, Detail, Journal, Kind, Moment, Schedule, Stage, Step, Trigger,
};

/// How many operations a journal describes.
const MOST_STEPS: usize = 1 << 21;
const ON_RANKS: [Kind; 3] = [Kind::Pause, Kind::Partition, Kind::Death];

pub(super) struct Disturbance {
    pub chooser: Chooser,
    ranks: Vec<Disturbed>,
    /// When the partition of a rank from one peer, or from all, is repaired.
    repairs: FxHashMap<(u32, Option<u32>), Time>,
    last_repair: Time,
    /// How many endpoints have been looked at for [`Disturbed::endpoint`].
    endpoints_seen: u64,
    pub barriers: u64,
    steps: Vec<(u32, Place, Step)>,
}

#[derive(Default)]
pub(super) struct Disturbed {
    has_run: bool,
    is_killed: bool,
    asleep_until: Time,
    /// The operations and barriers whose moments are past.
    operations: u64,
    barriers: u64,
    alarms: Vec<Cause>,
    /// Its first endpoint, under which its incidents are counted.
    endpoint: Option<Ep>,
    /// The last operation that was considered for `FI_EAGAIN`.
    pub last_asked: u64,
    mark: u64,
}

impl Disturbance {
    #[inline]
    pub fn rank(&mut self, rank: usize) -> &mut Disturbed {
        if self.ranks.len() <= rank {
            self.ranks.resize_with(rank + 1, Disturbed::default);
        }
        &mut self.ranks[rank]
    }
}

/// The stage at which a packet may be delayed. A cause names one packet, so no two of a transfer
/// share a stage.
#[inline(always)]
fn stage_of(word: Word) -> Option<(Tx, Stage)> {
    match word {
        Word::Operation(tx) => Some((tx, Stage::Post)),
        Word::Ack(tx) => Some((tx, Stage::Ack)),
        Word::Fetch(tx) => Some((tx, Stage::Fetch)),
        Word::Data(tx) | Word::Response(tx) => Some((tx, Stage::Data)),
        _ => None,
    }
}

impl<M: Memory> Fabric<M> {
    /// Lets a schedule's faults and delays strike. Call it before any rank runs.
    pub fn disturb(&mut self, schedule: &Schedule) {
        if schedule.is_traced {
            self.record_trace();
        }
        self.disturbance = Chooser::new(schedule).map(|chooser| {
            Box::new(Disturbance {
                chooser,
                ranks: Vec::new(),
                repairs: FxHashMap::default(),
                last_repair: 0,
                endpoints_seen: 0,
                barriers: 0,
                steps: Vec::new(),
            })
        });
    }

    /// Whether a fault has killed a rank. [`Self::next_woken`] still names it, for the driver to
    /// end it, and that is no failure of the run.
    #[inline]
    pub fn is_killed(&self, rank: usize) -> bool {
        let state = self.disturbance.as_ref().and_then(|it| it.ranks.get(rank));
        state.is_some_and(|state| state.is_killed)
    }

    /// Whether a rank is paused or killed, for a driver that also runs ranks that were not woken.
    pub fn is_withheld(&self, rank: usize) -> bool {
        let state = self.disturbance.as_ref().and_then(|it| it.ranks.get(rank));
        state.is_some_and(|state| state.is_killed || state.asleep_until > self.now)
    }

    /// The last rank to join a barrier has no need to wait, and yet may be late to leave it. If this
    /// is false, the rank is woken later.
    pub fn may_leave_barrier(&mut self, rank: usize) -> bool {
        let Some(disturbance) = &mut self.disturbance else {
            return true;
        };
        if disturbance.rank(rank).barriers < disturbance.barriers {
            self.may_run(rank);
        }
        if self.is_killed(rank) {
            self.agenda.add(self.now, Due::Alarm(rank as u32));
        }
        !self.is_withheld(rank)
    }

    /// Adds to a report the faults that struck, if any were allowed, and returns the journal.
    pub fn close_journal(&mut self, report: &mut Report) -> Journal {
        self.judge(report);
        let mut journal = self.list_disturbances(report);
        journal.trace = self.take_trace(report);
        journal
    }

    fn list_disturbances(&mut self, report: &mut Report) -> Journal {
        let Some(disturbance) = &mut self.disturbance else {
            return Journal::default();
        };
        if disturbance.chooser.allows_faults() {
            let counts = Kind::ALL.iter().zip(disturbance.chooser.counts).skip(1);
            let struck = counts.filter(|(_, count)| *count > 0);
            let mut list: Vec<_> = struck.map(|(kind, n)| format!("{n} {kind}")).collect();
            list.extend(list.is_empty().then(|| "none".to_owned()));
            report.observe("faults", list.join(", "));
        }
        let mut journal = Journal {
            causes: std::mem::take(&mut disturbance.chooser.struck),
            ..Journal::default()
        };
        if disturbance.chooser.detail == Detail::Steps {
            journal.steps.resize(self.ranks.len(), Vec::new());
        }
        let mut sites = FxHashMap::default();
        for (rank, place, mut step) in std::mem::take(&mut disturbance.steps) {
            let name = || self.name_place(rank as usize, place).map(Arc::from);
            step.site = sites.entry((rank, place)).or_insert_with(name).clone();
            journal.steps[rank as usize].push(step);
        }
        journal
    }

    #[inline]
    pub(super) fn notes_steps(&self) -> bool {
        let is_wanted =
            |it: &Disturbance| it.chooser.detail == Detail::Steps && it.steps.len() < MOST_STEPS;
        self.disturbance.as_deref().is_some_and(is_wanted)
    }

    /// Writes down a post that was accepted, other than a peek: the number of those means nothing.
    #[cold]
    pub(super) fn note_step(&mut self, origin: &Origin, post: &Post) {
        let rank = origin.serial.rank as usize;
        let endpoint = &self.endpoints[origin.ep];
        let peer = match endpoint.facts.has(Fact::Msg) {
            _ if post.kind == OpKind::Recv => None,
            true => endpoint.links.first().map(|link| self.links[*link].to),
            false => self.peer_at(origin.ep, post.peer, post.call).ok(),
        };
        let peer = peer.map(|ep| self.endpoints[ep].rank);
        let size = (post.bytes).map_or_else(|| super::memory::total_len(post.local), <[u8]>::len);
        let time = self.clock(rank);
        let facts = [
            post.kind as u64,
            peer.map_or(u64::MAX, u64::from),
            size as u64,
            post.tag.unwrap_or(0),
            post.data.unwrap_or(0),
            post.flags.unwrap_or_default().bits(),
            self.ranks[rank].digest,
            time,
        ];
        let Some(disturbance) = &mut self.disturbance else {
            return;
        };
        let state = disturbance.rank(rank);
        state.mark = facts.into_iter().fold(state.mark, mix);
        let step = Step {
            number: origin.serial.number + 1,
            time,
            call: post.call,
            peer,
            site: None,
            mark: state.mark,
        };
        disturbance.steps.push((rank as u32, post.place, step));
    }

    /// When a packet arrives that would otherwise do so at `arrival`.
    pub(super) fn disturb_packet(&mut self, key: LinkKey, word: Word, mut arrival: Time) -> Time {
        let queued = self.first_free_arrival(key, word).saturating_sub(arrival);
        let link = &self.links[key];
        let (from, to) = (self.endpoints[link.from].rank, self.endpoints[link.to].rank);
        let Some(disturbance) = &mut self.disturbance else {
            return arrival;
        };
        let flight = arrival - self.acting_at;
        if let Some((tx, stage)) = stage_of(word) {
            let serial = self.transfers[tx].origin.serial;
            let moment = Moment {
                rank: serial.rank,
                trigger: crate::faults::Trigger::Operation(serial.number + 1, stage),
                victim: from,
                peer: Some(to),
                op: None,
                time: self.acting_at,
            };
            let held = if word == Word::Operation(tx) {
                self.transfers[tx].delay
            } else {
                0
            };
            let journey = (flight.saturating_sub(held), queued);
            let delay = disturbance.chooser.delay(&moment, Some(journey));
            arrival = arrival.saturating_add(delay);
        }
        if disturbance.last_repair <= self.now || from == to {
            return arrival;
        }
        let cuts = [(from, None), (from, Some(to)), (to, None), (to, Some(from))];
        match cuts
            .iter()
            .filter_map(|cut| disturbance.repairs.get(cut))
            .max()
        {
            Some(repair) if *repair > self.now => arrival.max(repair.saturating_add(flight)),
            _ => arrival,
        }
    }

    /// When the packets arrive that this one may not pass.
    fn first_free_arrival(&self, key: LinkKey, word: Word) -> Time {
        let link = &self.links[key];
        let profile = &self.endpoints[link.from].profile;
        let Word::Operation(tx) = word else {
            return link.last_arrival[0];
        };
        let transfer = &self.transfers[tx];
        if transfer.is_unordered {
            0
        } else if !profile.settings.reorder {
            link.last_arrival[0]
        } else if transfer.kind == OpKind::Send && profile.info.order.contains(Order::SAS) {
            link.last_by_class.as_ref().map_or(0, |last| last[2])
        } else {
            0
        }
    }

    /// A rank is about to run: strikes it with what is due. False if it must stay asleep.
    #[inline]
    pub(super) fn may_run(&mut self, rank: usize) -> bool {
        let may_strike =
            |it: &Disturbance| it.chooser.may_stall() || it.chooser.may_strike(&ON_RANKS);
        !self.disturbance.as_deref().is_some_and(may_strike) || self.strike_waking(rank)
    }

    /// Puts a rank's timed faults on the agenda. A driver that runs a rank before it was ever woken
    /// must call this first.
    pub fn set_alarms(&mut self, rank: usize) {
        let Some(disturbance) = &mut self.disturbance else {
            return;
        };
        if !std::mem::replace(&mut disturbance.rank(rank).has_run, true) {
            disturbance.ranks[rank].alarms = disturbance.chooser.alarms_of(rank as u32);
            for cause in &disturbance.ranks[rank].alarms {
                if let Trigger::At(time) = cause.trigger {
                    self.agenda.add(time.max(self.now), Due::Alarm(rank as u32));
                }
            }
        }
    }

    fn strike_waking(&mut self, rank: usize) -> bool {
        self.set_alarms(rank);
        let (operations, time) = (self.ranks[rank].operations, self.clock(rank));
        let Some(disturbance) = &mut self.disturbance else {
            return true;
        };
        let (state, chooser) = (&mut disturbance.ranks[rank], &mut disturbance.chooser);
        if state.is_killed {
            return true;
        }
        let mut causes = Vec::new();
        if !state.alarms.is_empty() {
            let is_due = |cause: &mut Cause| matches!(cause.trigger, Trigger::At(at) if at <= time);
            causes.extend(state.alarms.extract_if(.., is_due));
            causes.iter().for_each(|cause| chooser.note(*cause, time));
        }
        let waits = (state.operations..operations).map(|n| Trigger::Operation(n + 1, Stage::Wait));
        let barriers = (state.barriers..disturbance.barriers).map(|n| Trigger::Barrier(n + 1));
        let mut delay = 0;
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
        state.operations = state.operations.max(operations);
        state.barriers = disturbance.barriers;
        for cause in &causes {
            delay = delay.max(self.strike_rank(rank, cause));
        }
        self.sleeps_no_longer(rank, delay)
    }

    /// Puts a rank to sleep for `delay`, if that is any time, and says whether it is awake.
    fn sleeps_no_longer(&mut self, rank: usize, delay: Time) -> bool {
        let until = self.clock(rank).saturating_add(delay);
        let Some(disturbance) = &mut self.disturbance else {
            return true;
        };
        let state = disturbance.rank(rank);
        if delay > 0 && until > state.asleep_until {
            state.asleep_until = until;
            self.agenda.add(until, Due::Alarm(rank as u32));
        }
        state.is_killed || state.asleep_until <= self.now
    }

    fn first_endpoint(&mut self, rank: usize) -> Option<Ep> {
        let disturbance = self.disturbance.as_mut()?;
        while let Some((ep, it)) = self.endpoints.find(disturbance.endpoints_seen) {
            disturbance
                .rank(it.rank as usize)
                .endpoint
                .get_or_insert(ep);
            disturbance.endpoints_seen += 1;
        }
        disturbance.rank(rank).endpoint
    }

    /// Returns how long the rank pauses.
    #[cold]
    fn strike_rank(&mut self, rank: usize, cause: &Cause) -> Time {
        self.enter(rank);
        let effect = match cause.kind {
            Kind::Death => Effect::Killed,
            Kind::Partition => Effect::CutOff,
            _ => Effect::Paused,
        };
        if let Some(ep) = self.first_endpoint(rank) {
            let origin = self.calling(ep, "process", Place::Unknown, None);
            self.record(effect, Some(cause.kind.rule()), &origin, None);
        }
        let Some(disturbance) = &mut self.disturbance else {
            return 0;
        };
        match cause.kind {
            Kind::Death => {
                disturbance.rank(rank).is_killed = true;
                self.end_rank(rank);
            }
            Kind::Partition => {
                let until = self.acting_at.saturating_add(cause.duration);
                let repair = disturbance
                    .repairs
                    .entry((cause.rank, cause.peer))
                    .or_default();
                *repair = until.max(*repair);
                disturbance.last_repair = until.max(disturbance.last_repair);
            }
            _ => return cause.duration,
        }
        0
    }
}
