//! What the rules make of an entry.

use super::ending::Ending;
use super::entries::Entry;
use super::incidents::Effect;
use super::random::{Purpose, Random, Serial};
use super::{Fabric, Memory};
use muslin_models::rules::{
    CompiledClause, Counted, Edit, Fact, Field, Hold, Kill, Loss, Point, Queue, RuleId, Situation,
    Value,
};
use muslin_transport::{Addr, Flags, OpKind};

/// The fields that an edit can change, in the order of the bits of [`Effect::Edited`].
pub(super) const FIELDS: [&str; 10] = [
    "status", "context", "flags", "len", "olen", "buf", "data", "tag", "source", "CQ",
];

/// Those of [`FIELDS`] without which a program does not find an operation's entry: the context and
/// the CQ.
pub(super) const IDENTITY: u16 = 1 << 1 | 1 << 9;

/// Those by which a program decides whom to answer: the context, data, tag and source.
pub(super) const ADDRESSING: u16 = 1 << 1 | 1 << 6 | 1 << 7 | 1 << 8;

/// What an edit may refer to.
#[derive(Clone, Copy)]
pub(super) struct Truth {
    pub size: usize,
    pub address: u64,
    /// The length of the buffer, and the tag, that the program posted.
    pub posted: (u64, u64),
    pub serial: Serial,
}

/// Sets the fields that a clause names, and returns which of [`FIELDS`] changed.
#[inline(always)]
pub(super) fn set_fields(
    clause: &CompiledClause,
    entry: &mut Entry,
    truth: &Truth,
    random: Random,
) -> u16 {
    // Most providers do this, and nothing else, to every receive's entry.
    if let [(Field::Buf, Value::Address)] = *clause.fields {
        return u16::from(set(&mut entry.buf, |_| truth.address)) << Field::Buf as u32;
    }
    let (edited, changed) = with_fields(clause, *entry, *truth, random);
    *entry = edited;
    changed
}

#[inline(never)]
fn with_fields(
    clause: &CompiledClause,
    mut entry: Entry,
    truth: Truth,
    random: Random,
) -> (Entry, u16) {
    let mut changed = 0;
    for &(field, value) in clause.fields.iter() {
        let garbage = || random.draw(truth.serial, Purpose::Garbage(field as u32)) >> 1;
        let new = |old| value.apply(old, truth.size as u64, truth.address, garbage);
        let number = |old, posted| match value {
            Value::Posted => posted,
            _ => new(old).unwrap_or(0),
        };
        let it = &mut entry.completion;
        let has_changed = match field {
            Field::Context => set(&mut it.context, |old| new(old.unwrap_or(0))),
            Field::Len => set(&mut it.len, |old| {
                number(old as u64, truth.posted.0) as usize
            }),
            Field::Olen => set(&mut it.olen, |old| new(old as u64).unwrap_or(0) as usize),
            Field::Buf => set(&mut entry.buf, |old| new(old).unwrap_or(0)),
            Field::Data => set(&mut it.data, |old| new(old).unwrap_or(0)),
            Field::Tag => set(&mut it.tag, |old| number(old, truth.posted.1)),
            Field::Source => {
                entry.leaves_source |= value == Value::Untouched;
                set(&mut it.source, |old| {
                    new(old.0).map_or(Addr::NOTAVAIL, Addr)
                }) || value == Value::Untouched
            }
        };
        changed |= u16::from(has_changed) << field as u32;
    }
    (entry, changed)
}

/// True if that changed it.
#[inline(always)]
fn set<T: Copy + PartialEq>(field: &mut T, new: impl FnOnce(T) -> T) -> bool {
    let old = std::mem::replace(field, new(*field));
    *field != old
}

/// Applies a clause's edit, and returns which of [`FIELDS`] it changed.
pub(super) fn edit_entry(
    clause: &CompiledClause,
    entry: &mut Entry,
    truth: &Truth,
    random: Random,
) -> u16 {
    let Some(edit) = &clause.then.edit else {
        return 0;
    };
    let changed = set_fields(clause, entry, truth, random);
    let it = &mut entry.completion;
    let status = |old| edit.status.map_or(old, |status| status.0);
    changed
        | u16::from(set(&mut it.flags, |old| edit.apply_to_flags(old))) << 2
        | u16::from(set(&mut it.error, status))
}

/// Keeps a small `repeat_per` from filling memory with entries.
const MOST_REPEATS: u32 = 1024;

impl Ending {
    #[inline(always)]
    fn is_seen_by(&self, clause: &CompiledClause, is_silent_landing: bool) -> bool {
        clause.may_end_so(self.entry.completion.error)
            && clause.may_match(self.facts, self.flags, self.truth.size as u64)
            && (!self.is_silent || clause.sees_silent)
            && (!is_silent_landing || clause.watches_target())
    }
}

impl<M: Memory> Fabric<M> {
    /// Returns how a rule wants the connection broken afterwards.
    #[inline(always)]
    pub(super) fn apply_entry_rules(&mut self, ending: &mut Ending) -> Option<(Kill, RuleId)> {
        let sieve = self.endpoints[ending.ep].profile.at_entry(ending.op);
        ending.facts = ending.facts.with(Fact::Silent, ending.is_silent);
        if sieve.asks_for(&[Fact::CqFull]) {
            let cq = self.endpoints[ending.owner].cqs[ending.side].map(|cq| &self.cqs[cq]);
            let is_full = cq.is_some_and(|cq| cq.entries.len() >= cq.size);
            ending.facts = ending.facts.with(Fact::CqFull, is_full);
        }
        let clauses = match ending.entry.completion.error {
            None => sieve.sift(ending.facts, ending.flags, ending.truth.size as u64),
            Some(_) => sieve.all(),
        };
        let is_silent_landing = ending.is_silent && ending.is_landing();
        // A mechanism that only fills in fields leaves no trace, and most entries meet no other.
        for (index, clause) in clauses.iter().enumerate() {
            if !ending.is_seen_by(clause, is_silent_landing) {
                continue;
            }
            if !clause.is_filler() || self.is_watched {
                let first = sieve.all().len() - clauses.len() + index;
                return self.apply_entry_rules_from(first, ending, is_silent_landing);
            }
            set_fields(clause, &mut ending.entry, &ending.truth, self.random);
        }
        None
    }

    fn apply_entry_rules_from(
        &mut self,
        first: usize,
        ending: &mut Ending,
        is_silent_landing: bool,
    ) -> Option<(Kill, RuleId)> {
        let (profile, origin) = (
            self.endpoints[ending.ep].profile.clone(),
            self.origin_of(ending),
        );
        let mut kill = None;
        for clause in &profile.at_entry(ending.op).all()[first..] {
            if !ending.is_seen_by(clause, is_silent_landing) {
                continue;
            }
            if clause.is_plain()
                || self.fires(
                    clause,
                    &self.occasion_of_ending(ending),
                    &origin,
                    ending.peer,
                    Point::Entry,
                )
            {
                kill = self.apply_at_entry(ending, clause).or(kill);
                if clause.then.is_final() {
                    break;
                }
            }
        }
        kill
    }

    fn occasion_of_ending(&self, ending: &Ending) -> Situation {
        let message = ending
            .message
            .map(|tx| self.occasion_of(tx))
            .unwrap_or_default();
        Situation {
            facts: ending.facts,
            flags: ending.flags,
            size: ending.truth.size as u64,
            error: ending.entry.completion.error,
            cq_fill: self.occasion_at(ending.owner, None, ending.side).cq_fill,
            stale_size: message.stale_size,
            segments: message.segments,
            remote_segments: message.remote_segments,
            tag: ending
                .message
                .map_or(ending.truth.posted.1, |_| message.tag),
            data: message.data,
            atomic: message.atomic,
            unexpected: message.unexpected,
            ..self.occasion_at(
                ending.ep,
                ending.peer,
                usize::from(ending.op == OpKind::Recv),
            )
        }
    }

    fn edit_ending(&mut self, ending: &mut Ending, clause: &CompiledClause, edit: &Edit) {
        let (rule, origin, peer) = (clause.rule, self.origin_of(ending), ending.peer);
        let mut changed = edit_entry(clause, &mut ending.entry, &ending.truth, self.random);
        if let Some(echoed) = edit.flags_echo.map(|mask| mask & self.posted_flags(ending)) {
            changed |= u16::from(set(&mut ending.entry.completion.flags, |old| old | echoed)) << 2;
        }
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

    fn apply_at_entry(
        &mut self,
        ending: &mut Ending,
        clause: &CompiledClause,
    ) -> Option<(Kill, RuleId)> {
        let (then, rule, origin, peer) = (
            &*clause.then,
            clause.rule,
            self.origin_of(ending),
            ending.peer,
        );
        if let Some(edit) = &then.edit {
            self.edit_ending(ending, clause, edit);
        }
        // A target's counter is left to the clauses that name the target.
        let is_landing = ending.is_landing();
        let may_count = !is_landing || clause.watches_target();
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
        if let Some(piece) = then
            .repeat_per
            .filter(|_| ending.facts.has(Fact::Truncated))
        {
            let (piece, room) = (piece.0.max(1), ending.truth.posted.0);
            let cut = (ending.truth.size as u64)
                .div_ceil(piece)
                .saturating_sub(room / piece);
            ending.repeats = u32::try_from(cut.saturating_sub(1))
                .unwrap_or(u32::MAX)
                .min(MOST_REPEATS);
            if ending.repeats > 0 {
                self.record_quirk(Effect::ExtraEntry, rule, &origin, peer);
            }
        }
        if let Some(code) = then.error_all {
            self.write_error_to_all(ending, code, rule);
        }
        if let Some(Hold::For(time)) = then.hold {
            let times = then
                .hold_per
                .map_or(1, |bytes| ending.truth.size as u64 / bytes.0);
            ending.delay = ending.delay.saturating_add(time.0.saturating_mul(times));
            self.record_quirk(Effect::Delayed, rule, &origin, peer);
        }
        if then.drop == Some(Loss::Entry) || then.hold == Some(Hold::Forever) {
            ending.is_silent = true;
            if then.hold.is_some() {
                ending.counted = Counted::None;
            }
            let effect = if ending.owner == origin.ep
                && ending.side == usize::from(ending.op == OpKind::Recv)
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
