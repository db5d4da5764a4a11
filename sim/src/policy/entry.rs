//! The end of an operation: first as the man pages have it, and then as the rules leave it.

use muslin_models::random::Random;
use muslin_models::rules::{
    CompiledClause, Counted, Death, Edit, Entry, EntryFields, Fact, Facts, Hold, Kill, Loss,
    Original, Queue, RuleId, Situation, Status,
};
use muslin_transport::{Code, Flags, OpKind};
use smallvec::SmallVec;

use super::effect::Effect;
use super::profile::Profile;
use super::rules::{Rules, trial};
use crate::base::{Ep, Origin, RECEIVE, Rx, TRANSMIT, Time, Tx};
use crate::ledger::{Receive, Transfer};
use crate::memory::Segments;

/// Keeps a small `repeat_per` from filling memory with entries.
const MOST_REPEATS: u64 = 1024;

/// The operation that an entry is for.
#[derive(Clone, Copy)]
pub enum Subject {
    Transfer(Tx),
    Receive(Rx),
}

/// The end of an operation, on its way to a CQ and a counter.
pub struct Draft {
    pub subject: Subject,
    pub op: OpKind,
    /// The endpoint that posted the operation, whose rules apply.
    pub ep: Ep,
    pub peer: Option<Ep>,
    /// The endpoint that gets the entry, and which of its CQs does.
    pub owner: Ep,
    pub side: usize,
    pub facts: Facts,
    pub flags: Flags,
    /// The flags that a rule took from the operation at its post.
    removed_flags: Flags,
    /// The transfer itself, or the one that a receive matched.
    pub message: Option<Tx>,
    pub original: Original,
    pub entry: Entry,
    /// Whether no entry is written.
    pub is_silent: bool,
    /// The kind of operation that a counter takes it for.
    pub kind: Flags,
    pub counted: Counted,
    /// The rule that caused its error.
    pub cause: Option<RuleId>,
    pub delay: Time,
    /// The status of a second entry.
    pub extra: Option<Status>,
    /// How many more times its error is written and counted.
    pub repeats: u32,
    /// Whether the endpoint's other CQ gets a copy.
    pub is_on_both: bool,
}

/// What the caller must do besides writing the entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Report this, unless the rule is a mechanism.
    Note(Effect),
    /// Report this.
    Record(Effect),
    /// Give this error to every CQ and counter of the owner.
    FailAllQueues(Code),
    Die(Death),
    CorruptHeap,
    BreakCq {
        side: usize,
    },
    BreakConnection(Kill),
}

pub type Actions = SmallVec<[(Action, RuleId); 4]>;

/// Whether the man pages give a success no entry.
#[inline(always)]
pub fn is_unwanted(facts: Facts, flags: Flags) -> bool {
    facts.has(Fact::Inject) || (facts.has(Fact::Selective) && !flags.contains(Flags::COMPLETION))
}

impl Draft {
    #[inline(always)]
    fn new(
        (subject, origin): (Subject, &Origin),
        (op, facts, flags): (OpKind, Facts, Flags),
        (local, len, tag): (&Segments, usize, u64),
        error: Option<Code>,
    ) -> Self {
        let mut entry = Entry::default();
        (entry.completion.context, entry.completion.error) = (origin.context, error);
        let address = local.first().map_or(0, |first| first.address);
        Self {
            subject,
            op,
            ep: origin.ep,
            peer: None,
            owner: origin.ep,
            side: if op == OpKind::Recv {
                RECEIVE
            } else {
                TRANSMIT
            },
            facts,
            flags,
            removed_flags: Flags::empty(),
            message: None,
            original: Original {
                size: 0,
                address,
                posted_len: len,
                posted_tag: tag,
                serial: origin.serial,
            },
            entry,
            is_silent: error.is_none() && is_unwanted(facts, flags),
            kind: flags,
            counted: if error.is_some() {
                Counted::Error
            } else {
                Counted::Success
            },
            cause: None,
            delay: 0,
            extra: None,
            repeats: 0,
            is_on_both: false,
        }
    }

    #[inline(always)]
    pub fn of_transfer(tx: Tx, it: &Transfer, error: Option<Code>) -> Self {
        let subject = (Subject::Transfer(tx), &it.origin);
        let mut draft = Self::new(
            subject,
            (it.kind, it.facts, it.flags),
            (&it.local, it.size, it.tag),
            error,
        );
        draft.entry.completion.flags = it.kind.completion_flags(it.flags.contains(Flags::TAGGED));
        (draft.peer, draft.message, draft.cause, draft.original.size) =
            (Some(it.to), Some(tx), it.cause, it.size);
        draft
    }

    #[inline(always)]
    pub fn of_receive(rx: Rx, it: &Receive, error: Option<Code>) -> Self {
        let traits = (OpKind::Recv, it.facts.with(Fact::Target, true), it.flags);
        let mut draft = Self::new(
            (Subject::Receive(rx), &it.origin),
            traits,
            (&it.local, it.size, it.tag),
            error,
        );
        draft.entry.completion.flags = it.flags & (Flags::MSG | Flags::TAGGED | Flags::RECV);
        (draft.entry.completion.tag, draft.removed_flags) = (it.tag, it.removed_flags);
        if it.flags.intersects(Flags::PEEK | Flags::DISCARD) {
            draft.counted = Counted::None;
        }
        draft
    }

    #[inline(always)]
    pub fn error(&self) -> Option<Code> {
        self.entry.completion.error
    }

    /// Whether it is the end of a one-sided operation at its target.
    #[inline(always)]
    fn is_landing(&self) -> bool {
        self.op != OpKind::Recv && self.facts.has(Fact::Target)
    }

    /// Brings the entry's visibility and count into line with a status that a rule or fault has changed.
    pub(super) fn adopt_status(&mut self, rule: RuleId) {
        let is_success = self.error().is_none();
        self.is_silent = is_success && is_unwanted(self.facts, self.flags);
        self.cause = Some(rule);
        if self.counted != Counted::None {
            self.counted = if is_success {
                Counted::Success
            } else {
                Counted::Error
            };
        }
    }

    #[inline(always)]
    fn is_seen_by(&self, clause: &CompiledClause, is_silent_landing: bool) -> bool {
        clause.may_match(self.facts, self.flags, self.original.size as u64)
            && clause.allows_status(self.error())
            && (!self.is_silent || clause.sees_silent)
            && (!is_silent_landing || clause.watches_target())
    }

    #[inline]
    fn edit(&mut self, clause: &CompiledClause, edit: &Edit, random: Random) -> EntryFields {
        let mut changed = self.entry.edit(clause, &self.original, random);
        if let Some(mask) = edit.flags_echo {
            let mut posted = self.flags | self.removed_flags;
            posted.set(
                Flags::COMPLETION,
                posted.contains(Flags::COMPLETION) || !self.facts.has(Fact::Selective),
            );
            let flags = &mut self.entry.completion.flags;
            changed |= EntryFields::FLAGS.if_changed(flags, *flags | mask & posted);
        }
        changed |= match edit.queue {
            None => EntryFields::empty(),
            Some(Queue::Tx) => EntryFields::CQ.if_changed(&mut self.side, TRANSMIT),
            Some(Queue::Rx) => EntryFields::CQ.if_changed(&mut self.side, RECEIVE),
            Some(Queue::Both) => {
                self.is_on_both = true;
                EntryFields::CQ
            }
        };
        if changed.contains(EntryFields::STATUS) {
            self.adopt_status(clause.rule);
        }
        changed
    }

    /// `has_counters` says whether the owner has any counter.
    fn recount(
        &mut self,
        clause: &CompiledClause,
        has_counters: bool,
        act: &mut impl FnMut(Action),
    ) {
        // A target's counter is changed only by the clauses that name the target.
        if self.is_landing() && !clause.watches_target() {
            return;
        }
        if let Some(counted) = clause.then.count.filter(|it| *it != self.counted) {
            self.counted = counted;
            if self.facts.has(Fact::Counted) {
                act(Action::Note(Effect::Miscounted));
            }
        }
        if let Some(kind) = clause
            .then
            .count_as
            .filter(|kind| !self.kind.contains(*kind))
        {
            self.kind = kind;
            if has_counters {
                act(Action::Note(Effect::Miscounted));
            }
        }
    }

    fn add_entries(&mut self, clause: &CompiledClause, act: &mut impl FnMut(Action)) {
        let then = &*clause.then;
        if (then.signal == Some(true) && std::mem::take(&mut self.is_silent))
            || then.extra.is_some()
        {
            self.extra = then.extra.or(self.extra);
            act(Action::Note(Effect::ExtraEntry));
        }
        if let Some(piece) = then.repeat_per.filter(|_| self.facts.has(Fact::Truncated)) {
            let (piece, room) = (piece.0.max(1), self.original.posted_len as u64);
            let pieces_cut = (self.original.size as u64)
                .div_ceil(piece)
                .saturating_sub(room / piece);
            self.repeats = pieces_cut.saturating_sub(1).min(MOST_REPEATS) as u32;
            if self.repeats > 0 {
                act(Action::Note(Effect::ExtraEntry));
            }
        }
        if let Some(code) = then.error_all {
            act(Action::FailAllQueues(code));
        }
    }

    /// Applies the effects of a clause other than its edit.
    fn apply(&mut self, clause: &CompiledClause, has_counters: bool, mut act: impl FnMut(Action)) {
        let then = &*clause.then;
        self.entry.prov_errno = then.prov_errno.unwrap_or(self.entry.prov_errno);
        self.recount(clause, has_counters, &mut act);
        self.add_entries(clause, &mut act);
        if let Some(time) = then.hold_time(self.original.size as u64) {
            self.delay = self.delay.saturating_add(time);
            act(Action::Note(Effect::Delayed));
        }
        if then.drop == Some(Loss::Entry) || then.hold == Some(Hold::Forever) {
            self.is_silent = true;
            if then.hold.is_some() {
                self.counted = Counted::None;
            }
            let is_own =
                self.owner == self.ep && (self.side == RECEIVE) == (self.op == OpKind::Recv);
            act(Action::Record(if is_own {
                Effect::NoEntry
            } else {
                Effect::NoTargetEntry
            }));
        }
        if let Some(death) = then.die {
            act(Action::Die(death));
        }
        match then.kill {
            Some(Kill::Heap) => act(Action::CorruptHeap),
            Some(Kill::Cq) => act(Action::BreakCq { side: self.side }),
            Some(kill) => act(Action::BreakConnection(kill)),
            None => {}
        }
    }
}

/// Does what most providers' rules come down to for most entries: nothing, or one mechanism that
/// fills in some fields. Returns false if the entry needs [`on_entry`].
///
/// `is_observed` says that a trace or an audit wants to hear of that mechanism.
#[inline(always)]
pub fn on_usual_entry(
    rules: &Rules,
    profile: &Profile,
    draft: &mut Draft,
    is_observed: bool,
) -> bool {
    let filter = &profile.of(draft.op).at_entry;
    draft.facts = draft.facts.with(Fact::Silent, draft.is_silent);
    match filter.all()[filter.candidates(draft.facts, draft.flags, draft.original.size)] {
        _ if draft.error().is_some() => false,
        [] => true,
        [ref only] if only.only_sets_fields() && !draft.is_silent && !is_observed => {
            draft.entry.set_fields(only, &draft.original, rules.random);
            true
        }
        _ => false,
    }
}

/// Runs the rules on an entry. `profile` is that of the endpoint that posted the operation.
#[inline(never)]
pub fn on_entry(
    rules: &mut Rules,
    profile: &Profile,
    draft: &mut Draft,
    has_counters: bool,
    actions: &mut Actions,
    situation: impl Fn(&Draft) -> Situation,
) {
    let filter = &profile.of(draft.op).at_entry;
    draft.facts = draft.facts.with(Fact::Silent, draft.is_silent);
    let is_silent_landing = draft.is_silent && draft.is_landing();
    let mut candidates = match draft.error() {
        None => filter.candidates(draft.facts, draft.flags, draft.original.size),
        Some(_) => 0..filter.all().len(),
    };
    while let Some(index) = candidates.next() {
        let clause = &filter.all()[index];
        if !draft.is_seen_by(clause, is_silent_landing) {
            continue;
        }
        if clause.only_sets_fields() {
            let changed = draft
                .entry
                .set_fields(clause, &draft.original, rules.random);
            if !changed.is_empty() {
                actions.push((Action::Note(Effect::Edited(changed)), clause.rule));
            }
        } else if rules.fires(
            clause,
            &trial(draft.original.serial, draft.ep, draft.peer, false),
            || situation(draft),
        ) {
            apply(draft, clause, has_counters, rules.random, actions);
            // The clause may have changed the status, or made a silent entry visible.
            candidates.end = if clause.then.is_final() {
                0
            } else {
                filter.all().len()
            };
        }
    }
}

#[inline(never)]
fn apply(
    draft: &mut Draft,
    clause: &CompiledClause,
    has_counters: bool,
    random: Random,
    actions: &mut Actions,
) {
    let edited = clause
        .then
        .edit
        .as_ref()
        .map(|edit| draft.edit(clause, edit, random));
    if let Some(fields) = edited.filter(|it| !it.is_empty()) {
        actions.push((Action::Note(Effect::Edited(fields)), clause.rule));
    }
    draft.apply(clause, has_counters, |action| {
        actions.push((action, clause.rule))
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_a_rule_makes_is_written_counted_and_seen_by_later_rules() {
        let profile = Profile::example(
            "[[rule]]\nname = 'fails'\nwhen.is = 'silent'\nthen.edit.status = 'EIO'\nalso = [{ when.status = 'error', then.kill = 'cq' }]",
        );
        let mut inject = Transfer::example();
        inject.add_fact(Fact::Inject, true);
        let (mut draft, mut actions) = (
            Draft::of_transfer(Tx::default(), &inject, None),
            Actions::new(),
        );
        assert!(draft.is_silent);
        on_entry(
            &mut Rules::new(0),
            &profile,
            &mut draft,
            false,
            &mut actions,
            |_| Situation::default(),
        );
        assert_eq!((draft.is_silent, draft.counted), (false, Counted::Error));
        let actions: Vec<_> = actions.into_iter().map(|(action, _)| action).collect();
        assert_eq!(
            actions,
            [
                Action::Note(Effect::Edited(EntryFields::STATUS)),
                Action::BreakCq { side: TRANSMIT }
            ]
        );
    }
}
