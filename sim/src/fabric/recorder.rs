//! Writes down the life of each operation, for a [`Trace`].

use std::collections::VecDeque;

use muslin_models::rules::RuleId;
use muslin_transport::{Code, Flags, OpKind, Report};
use rustc_hash::FxHashMap;

use super::connection::Reason;
use super::fates::fate;
use super::incidents::Effect;
use super::ledger::{Origin, Post, Stage};
use super::random::Serial;
use super::table::Ep;
use super::watch::Sight;
use super::{Fabric, Memory, Place, Time};
use crate::trace::{Family, Mark, MarkKind, Operation, Step, StepKind, Texts, Trace};

const MOST_OPERATIONS: usize = 200_000;
const MOST_MARKS: usize = 100_000;
/// Only a multi-receive buffer has anywhere near so many.
const MOST_STEPS: usize = 256;

#[derive(Default)]
pub(super) struct Recorder {
    lives: FxHashMap<Serial, Life>,
    begun: u64,
    marks: VecDeque<Mark>,
    omitted_marks: u64,
    /// What mechanisms did to the post that is being made.
    early_steps: Vec<(Serial, Step)>,
    /// Each rank's last futile call, since their number may depend on wall time.
    futile: FxHashMap<u32, (u64, Option<Reason>)>,
    texts: Texts,
}

struct Life {
    order: u64,
    place: Place,
    operation: Operation,
}

impl Recorder {
    fn begin(&mut self, time: Time, origin: &Origin, post: &Post, flags: Flags, peer: Option<u32>) {
        if self.lives.len() >= MOST_OPERATIONS {
            self.forget_oldest();
        }
        let mut steps = vec![Step(time, StepKind::Posted, 0)];
        let early = self
            .early_steps
            .drain(..)
            .filter(|(serial, _)| *serial == origin.serial);
        steps.extend(early.map(|(_, step)| step));
        let operation = Operation {
            rank: origin.serial.rank,
            number: origin.serial.number + 1,
            family: match post.kind {
                OpKind::Send => Family::Send,
                OpKind::Recv => Family::Receive,
                OpKind::Write | OpKind::Read => Family::Rma,
                _ => Family::Atomic,
            },
            call: self.texts.index(origin.call),
            peer,
            size: (post.bytes).map_or_else(|| super::memory::total_len(post.local), <[u8]>::len),
            tag: post.tag.map(|tag| match post.ignore {
                0 => format!("{tag:#x}"),
                ignore => format!("{tag:#x}, ignoring {ignore:#x}"),
            }),
            data: post.data.map(|data| format!("{data:#x}")),
            flags: self.texts.index(&flags.to_string()),
            site: 0,
            receive: None,
            is_over: false,
            steps,
        };
        self.begun += 1;
        let (order, place) = (self.begun, origin.place);
        self.lives.insert(
            origin.serial,
            Life {
                order,
                place,
                operation,
            },
        );
    }

    /// Keeps the end of the run, where its failure is, and what is unfinished if there is room.
    fn forget_oldest(&mut self) {
        let oldest_kept = self.begun.saturating_sub(MOST_OPERATIONS as u64 / 2);
        self.lives
            .retain(|_, life| life.order > oldest_kept || !life.operation.is_over);
        if self.lives.len() > MOST_OPERATIONS / 4 * 3 {
            self.lives.retain(|_, life| life.order > oldest_kept);
        }
    }

    fn step(&mut self, serial: Serial, time: Time, kind: StepKind, text: &str) {
        let step = Step(time, kind, self.texts.index(text));
        match self.lives.get_mut(&serial) {
            Some(life) => {
                let steps = &mut life.operation.steps;
                steps.truncate(MOST_STEPS - 1);
                steps.push(step);
            }
            None if kind == StepKind::Note => {
                self.early_steps.retain(|(earlier, _)| *earlier == serial);
                self.early_steps.truncate(MOST_STEPS - 1);
                self.early_steps.push((serial, step));
            }
            None => {}
        }
    }

    /// An operation's entry is written, for its own rank or for its target.
    fn entry(
        &mut self,
        serial: Serial,
        time: Time,
        rank: u32,
        error: Option<Code>,
        is_silent: bool,
    ) {
        let kind = match error {
            // A missed peek is an empty poll.
            Some(Code::ENOMSG) => {
                self.begun -= u64::from(self.lives.remove(&serial).is_some());
                return;
            }
            _ if rank != serial.rank && is_silent => return,
            _ if rank != serial.rank => StepKind::Announced,
            Some(_) => StepKind::Failed,
            None if is_silent => StepKind::Ended,
            None => StepKind::Completed,
        };
        let code = error.map(|code| code.to_string()).unwrap_or_default();
        self.step(serial, time, kind, &code);
    }

    /// Whether a post that got `FI_EAGAIN`, or with no reason an empty read, is not a repeat.
    fn is_news(&mut self, origin: &Origin, reason: Option<Reason>) -> bool {
        let this = (origin.serial.number, reason);
        self.futile.insert(origin.serial.rank, this) != Some(this)
    }

    fn end(&mut self, serial: Serial) {
        if let Some(life) = self.lives.get_mut(&serial) {
            life.operation.is_over = true;
        }
    }

    fn mark(&mut self, time: Time, origin: &Origin, kind: MarkKind, name: &str, what: &str) {
        if self.marks.len() == MOST_MARKS {
            self.marks.pop_front();
            self.omitted_marks += 1;
        }
        self.marks.push_back(Mark {
            time,
            rank: origin.serial.rank,
            number: origin.serial.number + 1,
            call: self.texts.index(origin.call),
            kind,
            name: self.texts.index(name),
            text: self.texts.index(what),
        });
    }

    pub fn mark_misuse(&mut self, time: Time, origin: &Origin, kind: &str, detail: &str) {
        self.mark(time, origin, MarkKind::Misuse, kind, detail);
    }
}

impl<M: Memory> Fabric<M> {
    /// Records all that happens from now on, for [`Self::take_trace`].
    pub(super) fn record_trace(&mut self) {
        self.recorder = Some(Box::default());
        self.is_watched = true;
    }

    /// What has been recorded, with the run's report.
    pub(super) fn take_trace(&mut self, report: &Report) -> Option<Trace> {
        let mut recorder = self.recorder.take()?;
        let mut lives: Vec<_> = recorder.lives.into_values().collect();
        lives.sort_unstable_by_key(|life| life.order);
        let mut names = FxHashMap::default();
        let mut trace = Trace::empty(report);
        for Life {
            place,
            mut operation,
            ..
        } in lives
        {
            operation.site = *names.entry(place).or_insert_with(|| {
                let name = self.name_place(operation.rank as usize, place);
                recorder.texts.index(&name.unwrap_or_default())
            });
            trace.0.operations.push(operation);
        }
        trace.0.ranks = self.ranks.len();
        trace.0.omitted_operations = recorder.begun - trace.0.operations.len() as u64;
        trace.0.omitted_marks = recorder.omitted_marks;
        trace.0.marks = recorder.marks.into();
        trace.0.texts = recorder.texts;
        Some(trace)
    }

    pub(super) fn write_down(&self, recorder: &mut Recorder, sight: Sight) {
        let now = self.acting_at;
        let rank_of = |ep: Ep| self.endpoints[ep].rank;
        match sight {
            Sight::Posted(tx, post) => {
                let it = &self.transfers[tx];
                recorder.begin(now, &it.origin, post, it.flags, Some(rank_of(it.to)));
            }
            Sight::PostedReceive(rx, post) => {
                let it = &self.receives[rx];
                recorder.begin(now, &it.origin, post, it.flags, it.source.map(rank_of));
            }
            Sight::Again(origin, reason, rule) => {
                recorder.early_steps.clear();
                if recorder.is_news(origin, Some(reason)) {
                    let what = format!("got FI_EAGAIN because {}", reason.text());
                    recorder.mark(now, origin, MarkKind::Again, self.rule_name(rule), &what);
                }
            }
            Sight::Incident(origin, effect, rule) => {
                self.write_incident(recorder, origin, effect, rule)
            }
            Sight::Reached(tx, stage) => {
                if let Some(kind) = step_of(stage) {
                    recorder.step(self.transfers[tx].origin.serial, now, kind, "");
                }
            }
            Sight::Matched(tx, rx) => {
                if let Some(life) = recorder.lives.get_mut(&self.transfers[tx].origin.serial) {
                    life.operation.receive = Some(self.receives[rx].origin.serial.number + 1);
                }
            }
            Sight::Completed(tx) => recorder.end(self.transfers[tx].origin.serial),
            Sight::Retired(rx) => recorder.end(self.receives[rx].origin.serial),
            Sight::Entry {
                serial,
                owner,
                error,
                is_silent,
            } => recorder.entry(serial, now, rank_of(owner), error, is_silent),
            Sight::Read(serial, rank) if rank == serial.rank as usize => {
                recorder.step(serial, now, StepKind::Read, "");
            }
            Sight::Read(serial, _) => recorder.step(serial, now, StepKind::Heard, ""),
            _ => {}
        }
    }

    fn rule_name(&self, rule: Option<RuleId>) -> &str {
        rule.map_or("", |rule| &self.rulebook.rule(rule).name)
    }

    fn write_incident(
        &self,
        recorder: &mut Recorder,
        origin: &Origin,
        effect: Effect,
        rule: Option<RuleId>,
    ) {
        let (now, name, what) = (self.acting_at, self.rule_name(rule), fate(effect, 1));
        let is_routine = rule.is_some_and(|rule| self.rulebook.rule(rule).is_mechanism);
        let kind = match rule {
            _ if name.starts_with("fault:") => MarkKind::Fault,
            _ if is_routine && !effect.strands() && !matches!(effect, Effect::Refused(_)) => {
                return recorder.step(
                    origin.serial,
                    now,
                    StepKind::Note,
                    &format!("{what} ({name})"),
                );
            }
            Some(_) => MarkKind::Quirk,
            None => MarkKind::Error,
        };
        // Reads that find nothing repeat as often as wall time lets them.
        if effect != Effect::Starved || recorder.is_news(origin, None) {
            recorder.mark(now, origin, kind, name, &what);
        }
    }
}

fn step_of(stage: Stage) -> Option<StepKind> {
    Some(match stage {
        Stage::Posted => return None,
        Stage::Sent => StepKind::Sent,
        Stage::Arrived => StepKind::Arrived,
        Stage::Unexpected => StepKind::Unexpected,
        Stage::Matched => StepKind::Matched,
        Stage::Visible => StepKind::Delivered,
        Stage::Lost => StepKind::Lost,
    })
}
