//! What the rules make of an entry.

use super::entries::{Ending, Entry};
use super::incidents::Effect;
use super::random::{Purpose, Random, Serial};
use super::{Fabric, Memory};
use muslin_models::rules::{
    Armed, Call, Counted, Edit, Fact, Hold, Kill, Loss, Occasion, Point, Queue, RuleId, Value,
};
use muslin_transport::{Addr, Flags};

/// The fields that an edit can change, in the order of the bits of [`Effect::Edited`].
pub(super) const FIELDS: [&str; 10] = [
    "status", "context", "flags", "len", "olen", "buf", "data", "tag", "source", "CQ",
];

/// Applies an edit, and returns which of [`FIELDS`] it changed.
#[inline]
pub(super) fn edit_entry(
    edit: &Edit,
    entry: &mut Entry,
    (size, address): (u64, u64),
    (random, serial): (Random, Serial),
) -> u16 {
    let mut changed = 0;
    let mut set = |field: u32, value: Option<Value>, old: Option<u64>, absent: Option<u64>| {
        let Some(value) = value else { return old };
        let garbage = || random.draw(serial, Purpose::Garbage(field)) >> 1;
        let new = value
            .apply(old.unwrap_or(0), size, address, garbage)
            .or(absent);
        changed |= u16::from(new != old) << field;
        new
    };
    let it = &mut entry.completion;
    it.context = set(1, edit.context, it.context, None);
    let mut number =
        |field, value, old, absent| set(field, value, Some(old), Some(absent)).unwrap_or(absent);
    it.len = number(3, edit.len, it.len as u64, 0) as usize;
    it.olen = number(4, edit.olen, it.olen as u64, 0) as usize;
    entry.buf = number(5, edit.buf, entry.buf, 0);
    it.data = number(6, edit.data, it.data, 0);
    it.tag = number(7, edit.tag, it.tag, 0);
    it.source = Addr(number(8, edit.source, it.source.0, Addr::NOTAVAIL.0));
    if edit.source == Some(Value::Untouched) {
        entry.leaves_source = true;
        changed |= 1 << 8;
    }
    let (flags, error) = (
        edit.apply_to_flags(it.flags),
        edit.status.map_or(it.error, |status| status.0),
    );
    changed |= u16::from(flags != it.flags) << 2 | u16::from(error != it.error);
    (it.flags, it.error) = (flags, error);
    changed
}

impl<M: Memory> Fabric<M> {
    /// Returns how a rule wants the connection broken afterwards.
    #[inline]
    pub(super) fn apply_entry_rules(&mut self, ending: &mut Ending) -> Option<(Kill, RuleId)> {
        let rules = &self.endpoints[ending.origin.ep].profile.rules;
        if rules.at(Point::Entry, ending.call).is_empty() {
            return None;
        }
        let cq = self.endpoints[ending.owner].cqs[ending.side].map(|cq| &self.cqs[cq]);
        let is_full = cq.is_some_and(|cq| cq.entries.len() >= cq.size);
        ending.facts = ending
            .facts
            .with(Fact::Silent, ending.is_silent)
            .with(Fact::CqFull, is_full);
        let profile = self.endpoints[ending.origin.ep].profile.clone();
        let is_unseen_landing =
            ending.is_silent && ending.call != Call::Recv && ending.facts.has(Fact::Target);
        let mut kill = None;
        for armed in profile.rules.at(Point::Entry, ending.call) {
            if !armed.may_match(ending.facts, ending.flags, ending.size as u64)
                || (ending.is_silent && !armed.sees_silent)
                || (is_unseen_landing && !armed.watches_target())
                || !armed.may_end_so(ending.entry.completion.error)
            {
                continue;
            }
            if armed.is_plain()
                || self.fires(
                    armed,
                    &self.occasion_of_ending(ending),
                    &ending.origin,
                    ending.peer,
                    Point::Entry,
                )
            {
                kill = self.apply_at_entry(ending, armed).or(kill);
                if armed.then.is_final() {
                    break;
                }
            }
        }
        kill
    }

    fn occasion_of_ending(&self, ending: &Ending) -> Occasion {
        let message = ending
            .message
            .map(|tx| self.occasion_of(tx))
            .unwrap_or_default();
        Occasion {
            facts: ending.facts,
            flags: ending.flags,
            size: ending.size as u64,
            error: ending.entry.completion.error,
            cq_fill: self.occasion_at(ending.owner, None, ending.side).cq_fill,
            segments: message.segments,
            tag: ending.message.map_or(ending.posted.1, |_| message.tag),
            data: message.data,
            atomic: message.atomic,
            unexpected: message.unexpected,
            ..self.occasion_at(
                ending.origin.ep,
                ending.peer,
                usize::from(ending.call == Call::Recv),
            )
        }
    }

    fn apply_at_entry(&mut self, ending: &mut Ending, armed: &Armed) -> Option<(Kill, RuleId)> {
        let (then, rule, origin, peer) = (&*armed.then, armed.rule, ending.origin, ending.peer);
        if let Some(edit) = &then.edit {
            let truth = (ending.size as u64, ending.address);
            let resolved = |value, posted| match value {
                Some(Value::Posted) => Some(Value::Constant(posted)),
                other => other,
            };
            let edit = &Edit {
                len: resolved(edit.len, ending.posted.0),
                tag: resolved(edit.tag, ending.posted.1),
                ..edit.clone()
            };
            let mut changed =
                edit_entry(edit, &mut ending.entry, truth, (self.random, origin.serial));
            if edit.queue == Some(Queue::Both) {
                ending.is_on_both = true;
                changed |= 1 << 9;
            } else if let Some(side) = edit.queue.map(|queue| usize::from(queue == Queue::Rx)) {
                changed |= u16::from(std::mem::replace(&mut ending.side, side) != side) << 9;
            }
            if changed & 1 != 0 {
                let is_success = ending.entry.completion.error.is_none();
                let is_unwanted =
                    ending.facts.has(Fact::Selective) && !ending.flags.contains(Flags::COMPLETION);
                ending.is_silent = is_success && (is_unwanted || ending.facts.has(Fact::Inject));
                ending.cause = Some(rule);
                if ending.counted != Counted::None {
                    ending.counted = if is_success {
                        Counted::Success
                    } else {
                        Counted::Error
                    };
                }
            }
            if changed != 0 {
                self.record_quirk(Effect::Edited(changed), rule, &origin, peer);
            }
        }
        // A target's counter is left to the clauses that name the target.
        let is_landing = ending.call != Call::Recv && ending.facts.has(Fact::Target);
        let may_count = !is_landing || armed.watches_target();
        if let Some(counted) = then.count.filter(|it| may_count && *it != ending.counted) {
            ending.counted = counted;
            if ending.facts.has(Fact::Counted) {
                self.record_quirk(Effect::Miscounted, rule, &origin, peer);
            }
        }
        if let Some(kind) = then
            .count_as
            .filter(|kind| may_count && !ending.kind.contains(*kind))
        {
            ending.kind = kind;
            if !self.endpoints[ending.owner].counters.is_empty() {
                self.record_quirk(Effect::Miscounted, rule, &origin, peer);
            }
        }
        if (then.signal == Some(true) && std::mem::take(&mut ending.is_silent))
            || then.extra.is_some()
        {
            ending.extra = then.extra.or(ending.extra);
            self.record_quirk(Effect::ExtraEntry, rule, &origin, peer);
        }
        if let Some(Hold::For(time)) = then.hold {
            let times = then
                .hold_per
                .map_or(1, |bytes| ending.size as u64 / bytes.0);
            ending.delay = ending.delay.saturating_add(time.0.saturating_mul(times));
            self.record_quirk(Effect::Delayed, rule, &origin, peer);
        }
        if then.drop == Some(Loss::Entry) || then.hold == Some(Hold::Forever) {
            ending.is_silent = true;
            if then.hold.is_some() {
                ending.counted = Counted::None;
            }
            let effect = if ending.owner == origin.ep
                && ending.side == usize::from(ending.call == Call::Recv)
            {
                Effect::NoEntry
            } else {
                Effect::NoTargetEntry
            };
            self.record(effect, Some(rule), &origin, peer);
        }
        let rank = self.rank_of(ending.owner);
        if let Some(death) = then.die {
            self.die(rank, Some(rule), death, origin.call, origin.place);
        }
        match then.kill? {
            Kill::Heap => self.ranks[rank].doom = Some(rule),
            Kill::Cq => {
                let cq = self.endpoints[ending.owner].cqs[ending.side]?;
                if self.cqs[cq].killed_by.replace(rule).is_none() {
                    self.record(Effect::BrokeCq, Some(rule), &origin, peer);
                }
            }
            kill => return Some((kill, rule)),
        }
        None
    }
}
