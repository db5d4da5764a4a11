//! Writes down the life of each operation, for a [`Trace`].

use std::collections::VecDeque;

use muslin_models::random::Serial;
use muslin_models::rules::Rule;
use muslin_transport::{Code, Flags, OpKind, Report};
use rustc_hash::FxHashMap;

use super::misuse::Accusation;
use crate::base::{Origin, Place, Time};
use crate::endpoint::Reason;
use crate::ledger::{Post, Stage};
use crate::policy::Effect;
use crate::trace::{Family, Mark, MarkKind, Operation, Step, StepKind, Texts, Trace};

const MOST_OPERATIONS: usize = 200_000;
const MOST_MARKS: usize = 100_000;
/// Only a multi-receive buffer has anywhere near this many steps.
const MOST_STEPS: usize = 256;
/// Those of a send: posted, sent, arrived, delivered, completed and read.
const USUAL_STEPS: usize = 6;

#[derive(Default)]
pub struct Recorder {
    lives: FxHashMap<Serial, Life>,
    begun: u64,
    marks: VecDeque<Mark>,
    omitted_marks: u64,
    /// What mechanisms did to the post that is being made.
    early_steps: Vec<(Serial, Step)>,
    /// Each rank's last call that got nowhere. Repeats are left out, as their number may depend on wall time.
    futile: FxHashMap<u32, (u64, Option<Reason>)>,
    texts: Texts,
}

struct Life {
    order: u64,
    place: Place,
    operation: Operation,
}

/// What a timeline shows of a post.
pub struct Posting {
    pub kind: OpKind,
    pub call: &'static str,
    pub peer: Option<u32>,
    pub size: usize,
    /// With the bits that a receive ignores.
    pub tag: Option<(u64, u64)>,
    pub data: Option<u64>,
    pub flags: String,
}

impl Recorder {
    #[cold]
    pub fn begin(
        &mut self,
        time: Time,
        origin: &Origin,
        post: &Post,
        flags: Flags,
        peer: Option<u32>,
    ) {
        let posting = Posting {
            kind: post.kind,
            call: origin.call,
            peer,
            size: post.size(),
            tag: post.tag.map(|tag| (tag, post.ignore)),
            data: post.data,
            flags: flags.to_string(),
        };
        self.begin_posting(time, origin.serial, origin.place, posting);
    }

    pub fn begin_posting(&mut self, time: Time, serial: Serial, place: Place, post: Posting) {
        if self.lives.len() >= MOST_OPERATIONS {
            self.forget_oldest();
        }
        let mut steps = Vec::with_capacity(USUAL_STEPS);
        steps.push(Step(time, StepKind::Posted, 0));
        let early = self
            .early_steps
            .drain(..)
            .filter(|(other, _)| *other == serial);
        steps.extend(early.map(|(_, step)| step));
        let operation = Operation {
            rank: serial.rank,
            number: serial.number + 1,
            family: match post.kind {
                OpKind::Send => Family::Send,
                OpKind::Recv => Family::Receive,
                OpKind::Write | OpKind::Read => Family::Rma,
                _ => Family::Atomic,
            },
            call: self.texts.index(post.call),
            peer: post.peer,
            size: post.size,
            tag: post.tag.map(|(tag, ignore)| match ignore {
                0 => format!("{tag:#x}"),
                ignore => format!("{tag:#x}, ignoring {ignore:#x}"),
            }),
            data: post.data.map(|data| format!("{data:#x}")),
            flags: self.texts.index(&post.flags),
            site: 0,
            receive: None,
            is_over: false,
            steps,
        };
        self.begun += 1;
        let order = self.begun;
        self.lives.insert(
            serial,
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

    #[cold]
    pub fn step(&mut self, serial: Serial, time: Time, kind: StepKind, text: &str) {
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
    #[cold]
    pub fn entry(
        &mut self,
        time: Time,
        serial: Serial,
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

    #[cold]
    pub fn end(&mut self, serial: Serial) {
        if let Some(life) = self.lives.get_mut(&serial) {
            life.operation.is_over = true;
        }
    }

    pub fn mark(
        &mut self,
        time: Time,
        (serial, call): (Serial, &str),
        kind: MarkKind,
        name: &str,
        what: &str,
    ) {
        if self.marks.len() == MOST_MARKS {
            self.marks.pop_front();
            self.omitted_marks += 1;
        }
        self.marks.push_back(Mark {
            time,
            rank: serial.rank,
            number: serial.number + 1,
            call: self.texts.index(call),
            kind,
            name: self.texts.index(name),
            text: self.texts.index(what),
        });
    }

    pub fn misuse(&mut self, time: Time, it: &Accusation) {
        self.mark(
            time,
            (it.serial, it.call),
            MarkKind::Misuse,
            it.misuse.words()[0],
            &it.detail,
        );
    }

    #[cold]
    pub fn reach(&mut self, time: Time, serial: Serial, stage: Stage) {
        let kind = match stage {
            Stage::Posted => return,
            Stage::Sent => StepKind::Sent,
            Stage::Arrived => StepKind::Arrived,
            Stage::Unexpected => StepKind::Unexpected,
            Stage::Matched => StepKind::Matched,
            Stage::Visible => StepKind::Delivered,
            Stage::Lost => StepKind::Lost,
        };
        self.step(serial, time, kind, "");
    }

    #[cold]
    pub fn pair(&mut self, message: Serial, receive: Serial) {
        if let Some(life) = self.lives.get_mut(&message) {
            life.operation.receive = Some(receive.number + 1);
        }
    }

    /// A rank reads an operation's entry.
    pub fn read(&mut self, time: Time, serial: Serial, rank: usize) {
        let kind = if rank == serial.rank as usize {
            StepKind::Read
        } else {
            StepKind::Heard
        };
        self.step(serial, time, kind, "");
    }

    pub fn again(&mut self, time: Time, origin: &Origin, reason: Reason, rule: Option<&Rule>) {
        self.early_steps.clear();
        if self.is_news(origin, Some(reason)) {
            let what = format!("got FI_EAGAIN because {}", reason.text());
            self.mark(
                time,
                (origin.serial, origin.call),
                MarkKind::Again,
                rule.map_or("", |it| &it.name),
                &what,
            );
        }
    }

    #[cold]
    pub fn effect(&mut self, time: Time, origin: &Origin, effect: Effect, rule: Option<&Rule>) {
        let (name, what) = (rule.map_or("", |it| &it.name), effect.describe(1));
        let kind = match rule {
            _ if name.starts_with("fault:") => MarkKind::Fault,
            Some(rule)
                if rule.is_mechanism
                    && !effect.can_hang()
                    && !matches!(effect, Effect::Refused(_)) =>
            {
                return self.step(
                    origin.serial,
                    time,
                    StepKind::Note,
                    &format!("{what} ({name})"),
                );
            }
            Some(_) => MarkKind::Quirk,
            None => MarkKind::Error,
        };
        // Reads that find nothing repeat as often as wall time lets them.
        if effect != Effect::Starved || self.is_news(origin, None) {
            self.mark(time, (origin.serial, origin.call), kind, name, &what);
        }
    }

    pub fn finish(
        mut self,
        report: &Report,
        ranks: usize,
        name_place: impl Fn(usize, Place) -> Option<String>,
    ) -> Trace {
        let mut lives: Vec<_> = self.lives.into_values().collect();
        lives.sort_unstable_by_key(|life| life.order);
        let (mut trace, mut sites) = (Trace::empty(report), FxHashMap::default());
        for Life {
            place,
            mut operation,
            ..
        } in lives
        {
            let name = || {
                self.texts
                    .index(&name_place(operation.rank as usize, place).unwrap_or_default())
            };
            operation.site = *sites.entry(place).or_insert_with(name);
            trace.0.operations.push(operation);
        }
        trace.0.ranks = ranks;
        trace.0.omitted_operations = self.begun - trace.0.operations.len() as u64;
        trace.0.omitted_marks = self.omitted_marks;
        trace.0.marks = self.marks.into();
        trace.0.texts = self.texts;
        trace
    }
}
