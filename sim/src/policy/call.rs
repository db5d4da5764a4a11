//! The rules that act on calls other than posts: set-up, closing, and reads of a CQ.

use std::rc::Rc;

use muslin_models::random::Serial;
use muslin_models::rules::{
    Call, CompiledClause, Entry, Fact, Facts, Hold, Loss, Original, Point, RuleId, Situation,
};
use smallvec::SmallVec;

use super::effect::Effect;
use super::profile::Profile;
use super::rules::{CallOutcome, Rules, trial};
use crate::base::{Ep, Origin, Time};

/// A call that is neither a post nor `fi_cq_read`, as the rules see it.
pub struct SetupCall {
    pub call: Call,
    /// libfabric's name for it.
    pub name: &'static str,
    pub rank: usize,
    pub ep: Option<Ep>,
    profile: Rc<Profile>,
    pub situation: Situation,
}

#[derive(Clone, Copy, Default)]
pub struct Ruling {
    pub call: CallOutcome,
    /// For how long the call keeps its rank busy.
    pub duration: Time,
    /// The rule that makes it return 0 and do nothing.
    pub dropped_by: Option<RuleId>,
    /// The rule that keeps it from driving progress.
    pub held_by: Option<RuleId>,
    pub is_unchecked: bool,
}

impl SetupCall {
    pub fn new(
        (call, name): (Call, &'static str),
        (rank, time): (usize, Time),
        profile: Rc<Profile>,
    ) -> Self {
        let situation = Situation {
            facts: Facts::of(&profile.info),
            rank: rank as u64,
            time,
            ..Situation::default()
        };
        Self {
            call,
            name,
            rank,
            ep: None,
            profile,
            situation,
        }
    }

    #[inline]
    pub fn with(mut self, fact: Fact, holds: bool) -> Self {
        self.situation.facts = self.situation.facts.with(fact, holds);
        self
    }

    #[inline]
    pub fn with_facts(mut self, facts: Facts) -> Self {
        self.situation.facts = self.situation.facts.union(facts);
        self
    }

    #[inline]
    pub fn with_size(mut self, size: u64) -> Self {
        self.situation.size = size;
        self
    }

    #[inline]
    pub fn with_outstanding(mut self, count: u64) -> Self {
        self.situation.outstanding = count;
        self
    }

    fn clauses(&self) -> &[CompiledClause] {
        self.profile.rules.at(Point::Call, self.call)
    }

    pub fn has_rules(&self) -> bool {
        !self.clauses().is_empty()
    }

    /// Whether any clause tests a fact. If none does, a costly one need not be found out.
    pub fn asks_for(&self, fact: Fact) -> bool {
        self.clauses()
            .iter()
            .any(|it| it.when.is.contains(&fact) || it.when.is_not.contains(&fact))
    }

    /// Unless a clause says otherwise, it means the usual case of its call: the close of a CQ or
    /// domain that is in use, and the option `FI_OPT_MIN_MULTI_RECV`.
    fn is_seen_by(&self, clause: &CompiledClause) -> bool {
        let is_meant = match self.call {
            Call::CloseCq | Call::CloseDomain => {
                self.situation.facts.has(Fact::InUse) || clause.when.is_not.contains(&Fact::InUse)
            }
            Call::Setopt => self.situation.option == 0 || clause.when.option.is_some(),
            _ => true,
        };
        is_meant && clause.matches(&self.situation)
    }
}

pub fn on_call(rules: &mut Rules, call: &SetupCall) -> Ruling {
    let mut ruling = Ruling::default();
    for clause in call.clauses() {
        if !call.is_seen_by(clause) || !rules.is_due_on_call(clause, call.rank, call.ep) {
            continue;
        }
        let then = &*clause.then;
        rules.log(clause);
        match then.hold_time(call.situation.size) {
            Some(time) => ruling.duration = ruling.duration.saturating_add(time),
            None => ruling.held_by = then.hold.map(|_| clause.rule).or(ruling.held_by),
        }
        ruling.dropped_by = (then.drop == Some(Loss::Operation)).then_some(clause.rule);
        ruling.is_unchecked = then.unchecked.unwrap_or(ruling.is_unchecked);
        if ruling.call.add(clause) || then.is_final() {
            break;
        }
    }
    ruling
}

/// Runs the clauses that act on an `fi_cq_read` itself, and not on the entries that it returns.
pub fn on_cq_read(
    rules: &mut Rules,
    profile: &Profile,
    read: &Origin,
    situation: &Situation,
) -> Ruling {
    let (mut ruling, trial) = (Ruling::default(), trial(read.serial, read.ep, None, true));
    for clause in profile.rules.at(Point::Read, Call::CqRead) {
        if clause.then.edit.is_none()
            && clause.matches(situation)
            && rules.fires(clause, &trial, || *situation)
        {
            ruling.held_by = (clause.then.hold == Some(Hold::Forever)).then_some(clause.rule);
            if ruling.call.add(clause) || ruling.held_by.is_some() {
                break;
            }
        }
    }
    ruling
}

/// Runs the clauses that edit an entry when the program reads it.
pub fn on_entry_read(
    rules: &mut Rules,
    profile: &Profile,
    (ep, serial): (Ep, Serial),
    entry: &mut Entry,
    situation: impl Fn(&Entry) -> Situation,
) -> SmallVec<[(Effect, RuleId); 2]> {
    let (mut effects, trial) = (SmallVec::new(), trial(serial, ep, None, false));
    for clause in profile.rules.at(Point::Read, Call::CqRead) {
        let (now, it) = (situation(entry), &entry.completion);
        if clause.then.edit.is_some() && clause.matches(&now) && rules.fires(clause, &trial, || now)
        {
            let original = Original {
                size: it.len,
                address: entry.buf,
                posted_len: it.len,
                posted_tag: it.tag,
                serial,
            };
            let changed = entry.edit(clause, &original, rules.random);
            effects.extend((!changed.is_empty()).then_some((Effect::Edited(changed), clause.rule)));
        }
    }
    effects
}
