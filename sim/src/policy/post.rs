//! The rules that act on a post.

use muslin_models::random::Random;
use muslin_models::rules::{
    ClauseFilter, CompiledClause, Edit, Hold, Kill, Loss, Payload, PoolSet, Posted, Protocol,
    RuleId, Situation, Status, Value,
};
use muslin_transport::{Code, OpKind};
use smallvec::SmallVec;

use super::effect::Effect;
use super::profile::Profile;
use super::rules::{CallOutcome, Rules, trial};
use crate::ledger::{Receive, Transfer, promised_level};

/// What the rules decided for a post, beyond what they wrote into its record.
#[derive(Default)]
pub struct PostDecision {
    pub call: CallOutcome,
    /// Set if the post is accepted, and the operation then goes no further.
    pub end: Option<(End, Option<RuleId>)>,
    pub payload: Option<Payload>,
    pub kill: Option<(Kill, RuleId)>,
    pub extra: Option<(Status, RuleId)>,
    pub is_unchecked: bool,
    pub onloads: bool,
    /// The pools that rules add to those that it takes from, with the last such rule.
    pub takes: Option<(PoolSet, RuleId)>,
    pub spares: PoolSet,
    /// What to report if the post is accepted.
    pub effects: SmallVec<[(Effect, RuleId); 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Fail(Code),
    Lose(Effect),
}

impl PostDecision {
    /// The pools that the operation takes from, if by default it takes from `usual`.
    #[inline(always)]
    pub fn pools(&self, usual: PoolSet) -> PoolSet {
        match self.takes.filter(|_| self.end.is_none()) {
            Some((added, _)) => usual.without(self.spares).union(added),
            None => usual.without(self.spares),
        }
    }

    fn add_pools(&mut self, clause: &CompiledClause) {
        if !clause.takes.is_empty() || !clause.spares.is_empty() {
            let earlier = self.takes.map(|(pools, _)| pools).unwrap_or_default();
            self.takes = Some((
                earlier.without(clause.spares).union(clause.takes),
                clause.rule,
            ));
            self.spares = self.spares.union(clause.spares);
        }
    }
}

/// Runs the rules on a transfer that is being posted.
pub fn on_post(
    rules: &mut Rules,
    filter: &ClauseFilter,
    it: &mut Transfer,
    decision: &mut PostDecision,
    situation: impl Fn(&Transfer) -> Situation,
) {
    let trial = trial(it.origin.serial, it.origin.ep, Some(it.to), true);
    let mut candidates = filter.candidates(it.facts, it.flags, it.size);
    while let Some(index) = candidates.next() {
        let clause = &filter.all()[index];
        if !clause.may_match(it.facts, it.flags, it.size as u64)
            || !rules.fires(clause, &trial, || situation(it))
        {
            continue;
        }
        if clause.then.edit.is_some() || clause.then.cut.is_some() {
            candidates.end = filter.all().len();
        }
        // Mechanisms act on every other post, so reports hear only of one that completes early.
        let effect = apply(it, clause, decision, rules.random);
        let reported =
            effect.filter(|effect| !clause.is_mechanism || *effect == Effect::CompletedEarly);
        if let Some(effect) = reported {
            decision.effects.push((effect, clause.rule));
        }
        if decision.call.add(clause) || clause.then.is_final() {
            break;
        }
    }
}

fn apply(
    it: &mut Transfer,
    clause: &CompiledClause,
    decision: &mut PostDecision,
    random: Random,
) -> Option<Effect> {
    let (then, rule) = (&*clause.then, clause.rule);
    let mut effect = then
        .edit
        .as_ref()
        .and_then(|edit| edit_transfer(it, edit, random));
    if let Some(level) = then.complete {
        effect = effect.or((level < it.level).then_some(Effect::CompletedEarly));
        (it.level, it.paced_by) = (level, Some(rule));
    }
    if let Some(protocol) = then.protocol {
        effect = effect.or((protocol == Protocol::EarlyFetch).then_some(Effect::FetchedEarly));
        (it.protocol, it.paced_by) = (protocol, Some(rule));
    }
    if let Some(time) = then.hold_time(it.size as u64) {
        it.delay = it.delay.saturating_add(time);
        it.is_unordered |= then.overtake == Some(true);
        effect = Some(Effect::Delayed);
    }
    if let Some(cut) = then.cut.filter(|cut| it.size as u64 > cut.0) {
        (it.size, effect) = (cut.0 as usize, Some(Effect::Damaged));
    }
    if let Some(payload) = then.payload {
        decision.payload = Some(payload);
        effect = Some(if payload == Payload::ReadLate {
            Effect::ReadLate
        } else {
            Effect::Damaged
        });
    }
    if let Some(is_relaxed) = then.relax {
        it.relaxed_by = is_relaxed.then_some(rule);
    }
    decision.is_unchecked = then.unchecked.unwrap_or(decision.is_unchecked);
    decision.add_pools(clause);
    if let Some(kill) = then.kill.filter(|kill| *kill != Kill::Heap) {
        decision.kill = Some((kill, rule));
    }
    if let Some(status) = then.extra {
        decision.extra = Some((status, rule));
    }
    let loss = match then.drop {
        Some(Loss::Operation) => Some(Effect::Forgotten),
        Some(Loss::Data) => Some(Effect::FalseSuccess),
        Some(Loss::Message | Loss::Entry) => Some(Effect::Lost),
        None => (then.hold == Some(Hold::Forever)).then_some(Effect::Held),
    };
    if let Some(end) = then.fail.map(End::Fail).or(loss.map(End::Lose)) {
        decision.end.get_or_insert((end, Some(rule)));
    }
    effect
}

fn effect_of_edit(old: Posted, new: Posted) -> Effect {
    if new.tag == old.tag {
        Effect::Altered
    } else {
        Effect::Retagged
    }
}

fn edit_transfer(it: &mut Transfer, edit: &Edit, random: Random) -> Option<Effect> {
    let old = Posted {
        flags: it.flags,
        tag: it.tag,
        data: it.data,
        ignore: 0,
    };
    let new = Posted {
        ignore: 0,
        ..edit.apply_to_post(old, it.size as u64, random, it.origin.serial)
    };
    let [old_level, new_level] =
        [old, new].map(|post| promised_level(it.kind, post.flags, it.facts));
    if new_level != old_level {
        it.level = new_level;
    }
    (it.flags, it.tag, it.data) = (new.flags, new.tag, new.data);
    (new != old).then(|| effect_of_edit(old, new))
}

/// Runs the rules on a receive that is being posted.
pub fn on_receive(
    rules: &mut Rules,
    profile: &Profile,
    it: &mut Receive,
    decision: &mut PostDecision,
    situation: impl Fn(&Receive) -> Situation,
) {
    let filter = &profile.of(OpKind::Recv).at_post;
    let mut candidates = filter.candidates(it.facts, it.flags, it.size);
    while let Some(index) = candidates.next() {
        let clause = &filter.all()[index];
        let trial = trial(it.origin.serial, it.origin.ep, it.source, true);
        if !clause.may_match(it.facts, it.flags, it.size as u64)
            || !rules.fires(clause, &trial, || situation(it))
        {
            continue;
        }
        if decision.call.add(clause) {
            return;
        }
        let (then, rule) = (&*clause.then, clause.rule);
        candidates.end = filter.all().len();
        decision.add_pools(clause);
        decision.onloads |= then.onload == Some(true);
        let edited = then
            .edit
            .as_ref()
            .and_then(|edit| edit_receive(it, edit, rules.random));
        if let Some(effect) = edited {
            decision.effects.push((effect, rule));
        }
        if let Some(cut) = then.cut.filter(|cut| it.size as u64 > cut.0) {
            it.size = cut.0 as usize;
            decision.effects.push((Effect::Altered, rule));
        }
        let forgotten =
            (then.drop == Some(Loss::Operation)).then_some(End::Lose(Effect::Forgotten));
        if let Some(end) = forgotten.or(then.fail.map(End::Fail)) {
            decision.end = Some((end, Some(rule)));
            return;
        }
    }
}

fn edit_receive(it: &mut Receive, edit: &Edit, random: Random) -> Option<Effect> {
    let old = Posted {
        flags: it.flags,
        tag: it.tag,
        data: 0,
        ignore: it.ignore,
    };
    let new = Posted {
        data: 0,
        ..edit.apply_to_post(old, 0, random, it.origin.serial)
    };
    let lost_source = it.source.take_if(|_| edit.source == Some(Value::None));
    it.removed_flags |= old.flags - new.flags;
    (it.flags, it.tag, it.ignore) = (new.flags, new.tag, new.ignore);
    (new != old || lost_source.is_some()).then(|| effect_of_edit(old, new))
}

#[cfg(test)]
mod tests {
    use super::super::rules::CallFailure;
    use super::*;

    fn decide(
        rules: &mut Rules,
        profile: &Profile,
        number: u64,
        size: usize,
    ) -> (Transfer, PostDecision) {
        let (mut transfer, mut decision) = (Transfer::example(), PostDecision::default());
        (transfer.origin.serial.number, transfer.size) = (number, size);
        on_post(
            rules,
            &profile.of(transfer.kind).at_post,
            &mut transfer,
            &mut decision,
            |_| Situation::default(),
        );
        (transfer, decision)
    }

    #[test]
    fn a_later_clause_sees_what_an_earlier_one_changed() {
        let profile = Profile::example(
            "[[rule]]\nname = 'cut'\nthen.cut = 8\nalso = [{ when.size = '<=8', then.fail = 'EIO' }]",
        );
        let (transfer, decision) = decide(&mut Rules::new(0), &profile, 0, 100);
        assert_eq!(
            (transfer.size, decision.end.map(|(end, _)| end)),
            (8, Some(End::Fail(Code::EIO)))
        );
    }

    #[test]
    fn a_retried_post_is_counted_once_and_refused_once() {
        let profile =
            Profile::example("[[rule]]\nname = 'second'\nwhen.nth = 2\nthen.refuse = 'EAGAIN'");
        let mut rules = Rules::new(0);
        let failures = [0, 0, 1, 1, 2].map(|number| {
            decide(&mut rules, &profile, number, 0)
                .1
                .call
                .failure
                .map(|(it, _)| it)
        });
        let refusal = Some(CallFailure::Refuse {
            code: Code::EAGAIN,
            is_occasional: true,
        });
        assert_eq!(failures, [None, None, refusal, None, None]);
    }
}
