//! Decides, at each moment, whether something strikes.

use std::collections::BTreeMap;
use std::sync::Arc;

use muslin_models::units::Chance;
use muslin_transport::OpKind;
use rustc_hash::FxHashMap;

use super::weather::{self, Weather};
use super::{Cause, Choice, Detail, Fault, Key, Kind, Schedule, SwitchPoint, Trigger};
use crate::base::Time;
use muslin_models::random::mix;

/// A fault that is left to the seed has a chance of 1/4, 1/8 and so on: this many choices.
const STRENGTHS: u64 = 10;

/// A moment at which something could strike.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    /// The rank that the trigger speaks of.
    pub rank: u32,
    pub trigger: Trigger,
    /// The rank that it would happen to. For a target's entry that is not `rank`.
    pub victim: u32,
    /// The victim's peer.
    pub peer: Option<u32>,
    /// What the victim is doing.
    pub op: Option<OpKind>,
    pub time: Time,
}

/// A fault that is on in this run.
struct Active {
    index: usize,
    key: u64,
    chance: Option<Chance>,
    strikes_left: u64,
    /// By rank, for `nth`.
    seen: FxHashMap<u32, u64>,
}

pub(crate) struct Chooser {
    key: u64,
    /// The kinds that may strike.
    kinds: u32,
    faults: Arc<[Fault]>,
    active: Vec<Active>,
    weather: Option<Weather>,
    fixed: FxHashMap<Key, Cause>,
    /// The fixed causes that strike at a time.
    alarms: Vec<Cause>,
    /// The fixed causes that hold a thread up, by rank and point.
    switches: BTreeMap<(u32, SwitchPoint), Cause>,
    pub detail: Detail,
    pub struck: Vec<(Cause, Time)>,
    pub counts: [u64; Kind::ALL.len()],
}

impl Chooser {
    pub fn new(schedule: &Schedule) -> Self {
        let mut chooser = Self {
            key: mix(mix(1, schedule.seed), 0),
            kinds: 0,
            faults: Arc::default(),
            active: Vec::new(),
            weather: None,
            fixed: FxHashMap::default(),
            alarms: Vec::new(),
            switches: BTreeMap::new(),
            detail: schedule.detail,
            struck: Vec::new(),
            counts: [0; Kind::ALL.len()],
        };
        match &schedule.choice {
            Choice::Seeded { faults, has_delays } => {
                if *has_delays && schedule.seed != 0 {
                    chooser.weather = Some(Weather::new(chooser.key));
                    chooser.kinds |= Kind::Delay.bit();
                }
                chooser.pick_among(faults);
            }
            Choice::Exactly(causes) => {
                for cause in causes {
                    chooser.kinds |= cause.kind.bit();
                    match cause.trigger {
                        Trigger::At(_) => chooser.alarms.push(*cause),
                        Trigger::Thread(at) => {
                            _ = chooser.switches.insert((cause.rank, at), *cause)
                        }
                        _ => _ = chooser.fixed.insert(cause.key(), *cause),
                    }
                }
            }
        }
        chooser
    }

    /// Swarm testing: leaving some faults out lets the others reach what those would mask.
    fn pick_among(&mut self, faults: &Arc<[Fault]>) {
        self.faults = faults.clone();
        for (index, fault) in faults.iter().enumerate() {
            let alike = faults[..index].iter().filter(|it| it.kind == fault.kind);
            let key = mix(
                self.key,
                256 + 256 * alike.count() as u64 + fault.kind as u64,
            );
            let mut chance = fault.chance;
            if fault.is_left_to_seed() {
                if mix(key, 0).is_multiple_of(3) {
                    continue;
                }
                let out_of = 4 << (mix(key, 1) % STRENGTHS);
                chance = Some(Chance { times: 1, out_of });
            }
            let is_single = fault.at.is_some() || (fault.kind.kills() && fault.is_left_to_seed());
            let limit = fault.limit.map(|limit| limit.0);
            self.kinds |= fault.kind.bit();
            self.active.push(Active {
                index,
                key,
                chance,
                strikes_left: limit.unwrap_or(if is_single { 1 } else { u64::MAX }),
                seen: FxHashMap::default(),
            });
        }
    }

    /// Whether any fault was allowed or listed, whether or not this seed has it on.
    pub fn allows_faults(&self) -> bool {
        !self.faults.is_empty() || self.kinds & !Kind::Delay.bit() != 0
    }

    #[inline]
    pub fn may_strike(&self, kinds: &[Kind]) -> bool {
        self.kinds & kinds.iter().fold(0, |bits, kind| bits | kind.bit()) != 0
    }

    /// Whether a rank that wakes may be delayed.
    #[inline]
    pub fn may_stall(&self) -> bool {
        (self.weather.as_ref()).map_or(self.may_strike(&[Kind::Delay]), Weather::has_stalls)
    }

    /// Whether a fault of this kind strikes now. Ask once for each moment.
    #[inline]
    pub fn fault(&mut self, kind: Kind, moment: &Moment) -> Option<Cause> {
        if !self.may_strike(&[kind]) {
            return None;
        }
        self.pick_fault(kind, moment)
    }

    #[inline(never)]
    fn pick_fault(&mut self, kind: Kind, moment: &Moment) -> Option<Cause> {
        let listed = self.fixed.get(&(kind, moment.rank, moment.trigger));
        let cause = listed.copied().or_else(|| self.draw_fault(kind, moment))?;
        self.note(cause, moment.time);
        Some(cause)
    }

    fn draw_fault(&mut self, kind: Kind, moment: &Moment) -> Option<Cause> {
        let mut cause = None;
        for active in &mut self.active {
            let fault = &self.faults[active.index];
            // `nth` counts operations, so barriers are no moments for it.
            let is_barrier = matches!(moment.trigger, Trigger::Barrier(_));
            if fault.kind != kind
                || fault.is_alarm()
                || !fault.covers(moment)
                || (is_barrier && (fault.nth.is_some() || kind.kills()))
            {
                continue;
            }
            let is_due = fault.nth.is_none_or(|nth| {
                let seen = active.seen.entry(moment.victim).or_default();
                *seen += 1;
                nth.contains(*seen)
            });
            let random = draw(active.key, moment);
            let is_hit = is_due && active.chance.is_none_or(|chance| chance.hits(random));
            if is_hit && active.strikes_left > 0 && cause.is_none() {
                active.strikes_left -= 1;
                cause = Some(cause_of(fault, moment.rank, moment.trigger, random));
            }
        }
        cause
    }

    /// The legal delay of a packet, given what [`Weather::of_packet`] needs, or else of a rank.
    #[inline(always)]
    pub fn delay(&mut self, moment: &Moment, journey: Option<(Time, Time)>) -> Time {
        let Some(weather) = &self.weather else {
            return self.fault(Kind::Delay, moment).map_or(0, |it| it.duration);
        };
        let random = draw(self.key, moment);
        let link = (moment.victim, moment.peer.unwrap_or(0));
        let duration = match journey {
            Some((flight, queued)) => weather.of_packet(random, link, flight, queued),
            None => weather.of_rank(random),
        };
        if duration > 0 && self.detail != Detail::None {
            let cause = Cause {
                kind: Kind::Delay,
                rank: moment.rank,
                trigger: moment.trigger,
                duration,
                code: None,
                peer: None,
            };
            self.note(cause, moment.time);
        }
        duration
    }

    /// The first delay of a thread at or after `from`, within that round. The caller notes it when
    /// the thread gets there.
    pub fn next_switch(&self, rank: u32, from: SwitchPoint) -> Option<Cause> {
        let at = |index| SwitchPoint { index, ..from };
        let Some(weather) = &self.weather else {
            let mut listed = self.switches.range((rank, from)..=(rank, at(u32::MAX)));
            return listed.next().map(|(_, cause)| *cause);
        };
        let key = mix(mix(self.key, 1 << 40 | u64::from(rank)), from.thread.into());
        let key = mix(key, from.round.into());
        (from.index..SwitchPoint::PER_ROUND).find_map(|index| {
            Some(Cause {
                kind: Kind::Delay,
                rank,
                trigger: Trigger::Thread(at(index)),
                duration: weather.of_thread(self.key, mix(key, index.into()))?,
                code: None,
                peer: None,
            })
        })
    }

    /// What will strike a rank at set times. The caller notes each when it does.
    pub fn alarms_of(&self, rank: u32) -> Vec<Cause> {
        let written = self.active.iter().filter_map(|active| {
            let fault = &self.faults[active.index];
            let time = fault.at.filter(|_| fault.is_alarm())?;
            let random = mix(active.key, rank.into());
            (fault.rank?.contains(rank.into()))
                .then(|| cause_of(fault, rank, Trigger::At(time.0), random))
        });
        let listed = self.alarms.iter().filter(|cause| cause.rank == rank);
        written.chain(listed.copied()).collect()
    }

    #[cold]
    pub fn note(&mut self, cause: Cause, time: Time) {
        self.counts[cause.kind as usize] += 1;
        if self.detail != Detail::None {
            self.struck.push((cause, time));
        }
    }
}

#[inline(always)]
fn draw(key: u64, moment: &Moment) -> u64 {
    let (number, part) = match moment.trigger {
        Trigger::Operation(number, stage) => (number, 1 + stage as u64),
        Trigger::Barrier(number) | Trigger::At(number) => (number, 0),
        Trigger::Thread(_) => unreachable!("`next_switch` draws for threads"),
    };
    mix(mix(key, part << 32 | u64::from(moment.rank)), number)
}

fn cause_of(fault: &Fault, rank: u32, trigger: Trigger, random: u64) -> Cause {
    let peer = fault.peer.filter(|_| fault.kind == Kind::Partition);
    let by_seed = || weather::duration_of(fault.kind, random);
    Cause {
        kind: fault.kind,
        rank,
        trigger,
        duration: fault.duration.map_or_else(by_seed, |time| time.0),
        code: fault.code,
        peer: peer.map(|peer| u32::try_from(peer.min).unwrap_or(u32::MAX)),
    }
}
