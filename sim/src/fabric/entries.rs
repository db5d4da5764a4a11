//! Writing entries: what the man pages call for, and then what the rules make of it.

mod faults;

use muslin_models::rules::{
    Armed, Call, Counted, Edit, Fact, Facts, Hold, Kill, Loss, Occasion, Point, Queue, RuleId,
    Status, Value,
};
use muslin_transport::{Addr, Caps, Code, Completion, Flags, OpKind};

use super::incidents::Effect;
use super::ledger::{Origin, Slice, Transfer};
use super::post::kind_flags;
use super::random::{Purpose, Random, Serial};
use super::table::{CqKey, Ep, IncidentKey, Rx, Tx};
use super::watch::Sight;
use super::wire::Due;
use super::{Fabric, Memory, Time};

/// The fields that an edit can change, in the order of the bits of [`Effect::Edited`].
pub(super) const FIELDS: [&str; 10] = [
    "status", "context", "flags", "len", "olen", "buf", "data", "tag", "source", "CQ",
];

/// An entry of a completion queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Entry {
    /// Its fields, but for `buf`.
    pub completion: Completion,
    /// `buf`, as an address or 0.
    pub buf: u64,
    /// Whether the provider leaves the caller's source variable as it was.
    pub leaves_source: bool,
}

/// An entry that waits to be read.
#[derive(Clone, Copy)]
pub(super) struct Queued {
    pub entry: Entry,
    pub serial: Serial,
    /// For an error, what is known of it.
    pub incident: Option<IncidentKey>,
}

/// The end of an operation, on its way to a CQ and a counter.
struct Ending {
    /// The operation whose endpoint's rules apply.
    origin: Origin,
    peer: Option<Ep>,
    /// The endpoint that is told, and on which of its CQs.
    owner: Ep,
    side: usize,
    call: Call,
    facts: Facts,
    flags: Flags,
    message: Option<Tx>,
    size: usize,
    address: u64,
    entry: Entry,
    is_silent: bool,
    /// The kind that a counter would count it as.
    kind: Flags,
    counted: Counted,
    cause: Option<RuleId>,
    delay: Time,
    extra: Option<Status>,
    /// Whether the other CQ gets a copy.
    is_on_both: bool,
    /// The length of the buffer, and the tag, that the program posted.
    posted: (u64, u64),
}

impl Ending {
    #[inline]
    fn new(
        origin: Origin,
        call: Call,
        (facts, flags): (Facts, Flags),
        error: Option<Code>,
    ) -> Self {
        let mut entry = Entry::default();
        entry.completion.context = origin.context;
        entry.completion.error = error;
        let is_unwanted = facts.has(Fact::Inject)
            || (facts.has(Fact::Selective) && !flags.contains(Flags::COMPLETION));
        Self {
            origin,
            peer: None,
            owner: origin.ep,
            side: usize::from(call == Call::Recv),
            call,
            facts,
            flags,
            message: None,
            size: 0,
            address: 0,
            entry,
            is_silent: is_unwanted && error.is_none(),
            kind: flags,
            counted: if error.is_some() {
                Counted::Error
            } else {
                Counted::Success
            },
            cause: None,
            delay: 0,
            extra: None,
            is_on_both: false,
            posted: (0, 0),
        }
    }
}

impl<M: Memory> Fabric<M> {
    /// A transfer is over, as far as its initiator is concerned.
    #[inline]
    pub(super) fn complete(&mut self, tx: Tx, error: Option<Code>) {
        let transfer = &mut self.transfers[tx];
        if std::mem::replace(&mut transfer.is_complete, true) {
            return;
        }
        let (ep, key) = (transfer.origin.ep, transfer.link);
        if !transfer.is_staged && error.is_none() {
            self.read_before_completion(tx);
        }
        self.watch(Sight::Completed(tx));
        self.endpoints[ep].transmitting -= 1;
        let link = &mut self.links[key];
        link.unfinished -= 1;
        link.exclusive.take_if(|(holder, _)| *holder == tx);
        self.write(self.ending_of(tx, error));
        self.release(tx);
        if !self.links[key].backlog.is_empty() {
            self.drain_backlog(key);
        }
    }

    #[inline]
    fn ending_of(&self, tx: Tx, error: Option<Code>) -> Ending {
        let Transfer {
            origin,
            kind,
            facts,
            flags,
            to,
            size,
            cause,
            ref local,
            ..
        } = self.transfers[tx];
        let mut ending = Ending::new(origin, kind.into(), (facts, flags), error);
        ending.entry.completion.flags = kind_flags(kind, flags.contains(Flags::TAGGED));
        ending.address = local.first().map_or(0, |segment| segment.address);
        Ending {
            peer: Some(to),
            message: Some(tx),
            size,
            cause,
            posted: (size as u64, self.transfers[tx].tag),
            ..ending
        }
    }

    /// An entry that a rule adds during a post, whatever becomes of the post.
    pub(super) fn write_extra(&mut self, tx: Tx, status: Status, rule: RuleId) {
        let ending = self.ending_of(tx, status.0);
        let incident =
            Some(self.record(Effect::ExtraEntry, Some(rule), &ending.origin, ending.peer));
        if let Some(cq) = self.endpoints[ending.owner].cqs[0] {
            self.enqueue(
                cq,
                Queued {
                    entry: ending.entry,
                    serial: ending.origin.serial,
                    incident,
                },
            );
        }
    }

    #[inline]
    fn ending_of_receive(&self, rx: Rx, error: Option<Code>) -> Ending {
        let receive = &self.receives[rx];
        let facts = receive.facts.with(Fact::Target, true);
        let mut ending = Ending::new(receive.origin, Call::Recv, (facts, receive.flags), error);
        ending.entry.completion.flags = receive.flags & (Flags::MSG | Flags::TAGGED | Flags::RECV);
        ending.entry.completion.tag = receive.tag;
        ending.posted = (receive.size as u64, receive.tag);
        ending.address = receive.local.first().map_or(0, |segment| segment.address);
        if receive.flags.intersects(Flags::PEEK | Flags::DISCARD) {
            ending.counted = Counted::None;
        }
        ending
    }

    pub(super) fn report_receive_error(&mut self, rx: Rx, code: Code) {
        self.write(self.ending_of_receive(rx, Some(code)));
    }

    /// The entry that only says that a multi-receive buffer is released.
    pub(super) fn report_release(&mut self, rx: Rx) {
        let Ending {
            origin,
            owner,
            mut entry,
            ..
        } = self.ending_of_receive(rx, None);
        (entry.completion.flags, entry.completion.tag) = (Flags::MULTI_RECV, 0);
        if let Some(cq) = self.endpoints[owner].cqs[1].filter(|_| self.endpoints[owner].is_open) {
            self.enqueue(
                cq,
                Queued {
                    entry,
                    serial: origin.serial,
                    incident: None,
                },
            );
        }
    }

    #[inline]
    pub(super) fn report_message(
        &mut self,
        tx: Tx,
        slice: Slice,
        error: Option<Code>,
        releases_buffer: bool,
    ) {
        let mut ending = self.ending_of_receive(slice.rx, error);
        let transfer = &self.transfers[tx];
        ending.facts = ending.facts.and(transfer.facts.shared_with_receive());
        ending.flags |= transfer.flags & Flags::REMOTE_CQ_DATA;
        ending.address = ending.address.wrapping_add(slice.offset as u64);
        (ending.peer, ending.message, ending.size) =
            (Some(transfer.origin.ep), Some(tx), transfer.size);
        ending.cause = transfer.cause.filter(|_| error == Some(Code::ECANCELED));
        let completion = &mut ending.entry.completion;
        completion.flags |= transfer.flags & Flags::REMOTE_CQ_DATA;
        (completion.tag, completion.data) = (transfer.tag, transfer.data);
        if error != Some(Code::ECANCELED) {
            completion.len = transfer.size.min(slice.room);
            completion.overflow = transfer.size - completion.len;
        }
        if ending.flags.contains(Flags::MULTI_RECV) {
            completion.flags.set(Flags::MULTI_RECV, releases_buffer);
            ending.entry.buf = ending.address;
            ending.is_silent &= !releases_buffer;
        }
        self.name_source(&mut ending, transfer.origin.ep);
        self.write(ending);
    }

    /// Whether a rule wants to see a one-sided operation end at its target, and so to count it.
    #[inline]
    pub(super) fn is_watched_at_target(&self, tx: Tx) -> bool {
        let transfer = &self.transfers[tx];
        let rules = &self.endpoints[transfer.origin.ep].profile.rules;
        rules
            .at(Point::Entry, transfer.kind.into())
            .iter()
            .any(Armed::watches_target)
    }

    /// The target's entry for remote CQ data. `rx` is the receive that it used up.
    pub(super) fn report_landing(&mut self, tx: Tx, rx: Option<Rx>) {
        let transfer = &self.transfers[tx];
        let mut ending = self.ending_of(tx, None);
        ending.facts = ending.facts.with(Fact::Target, true);
        (ending.owner, ending.side, ending.kind) = (transfer.to, 1, transfer.kind_at_target());
        let has_data =
            transfer.flags.contains(Flags::REMOTE_CQ_DATA) && transfer.kind != OpKind::Read;
        ending.is_silent = !has_data;
        if !self.is_watched_at_target(tx) {
            ending.counted = Counted::None;
        }
        let is_counted = self.endpoints[transfer.to]
            .counter_for(ending.kind)
            .is_some();
        ending.facts = ending
            .facts
            .without(Fact::Counted)
            .with(Fact::Counted, is_counted);
        ending.address = self.aim(tx).0.first().map_or(0, |segment| segment.address);
        let completion = &mut ending.entry.completion;
        let class = if transfer.atomic().is_none() {
            Flags::RMA
        } else {
            Flags::ATOMIC
        };
        completion.flags = match has_data {
            true => class | Flags::REMOTE_WRITE | Flags::REMOTE_CQ_DATA,
            false => class | ending.kind,
        };
        completion.context = rx.and_then(|rx| self.receives[rx].origin.context);
        (completion.len, completion.data) = (transfer.size, transfer.data);
        self.name_source(&mut ending, transfer.origin.ep);
        self.write(ending);
    }

    #[inline]
    fn name_source(&self, ending: &mut Ending, sender: Ep) {
        let caps = self.endpoints[ending.owner].profile.info.caps;
        if caps.contains(Caps::SOURCE) {
            let source = self.addr_of(ending.owner, sender);
            ending.facts = ending.facts.with(Fact::Stranger, source.is_none());
            let completion = &mut ending.entry.completion;
            completion.source = source.unwrap_or(Addr::NOTAVAIL);
            if source.is_none() && caps.contains(Caps::SOURCE_ERR) && completion.error.is_none() {
                (completion.error, ending.is_silent) = (Some(Code::EADDRNOTAVAIL), false);
            }
        }
    }

    #[inline]
    fn write(&mut self, mut ending: Ending) {
        if !self.endpoints[ending.owner].is_open {
            return;
        }
        let kill = self.apply_entry_rules(&mut ending);
        if self.disturbance.is_some() {
            self.strike_entry(&mut ending);
        }
        let Ending {
            origin,
            peer,
            owner,
            entry,
            ..
        } = ending;
        self.watch(Sight::Entry {
            serial: origin.serial,
            owner,
            error: entry.completion.error,
            is_silent: ending.is_silent,
        });
        if ending.counted != Counted::None && !self.endpoints[owner].counters.is_empty() {
            self.count(owner, ending.kind, ending.counted != Counted::Error);
            if ending.counted == Counted::Twice {
                self.count(owner, ending.kind, true);
            }
        }
        let is_asked_for =
            |code| code == Code::ENOMSG || (code == Code::ECANCELED && peer.is_none());
        let error = entry.completion.error.filter(|code| !is_asked_for(*code));
        let incident =
            error.map(|code| self.record(Effect::Failed(code), ending.cause, &origin, peer));
        let mut queued = Queued {
            entry,
            serial: origin.serial,
            incident,
        };
        let cqs = self.endpoints[owner].cqs;
        if let Some(cq) = cqs[ending.side].filter(|_| !ending.is_silent) {
            if ending.delay == 0 {
                self.enqueue(cq, queued);
            } else {
                self.agenda.add(
                    self.acting_at.saturating_add(ending.delay),
                    Due::Entry(Box::new((cq, queued))),
                );
            }
            if let Some(other) = cqs[1 - ending.side].filter(|_| ending.is_on_both) {
                self.enqueue(other, queued);
            }
        }
        if let Some((Status(error), cq)) = ending.extra.zip(cqs[ending.side]) {
            queued.entry.completion.error = error;
            self.enqueue(cq, queued);
        }
        if let Some(((kill, rule), tx)) = kill.zip(ending.message) {
            let link = self.transfers[tx].link;
            self.record(Effect::BrokeConnection, Some(rule), &origin, peer);
            self.break_link(
                if ending.facts.has(Fact::Target) {
                    link.reverse()
                } else {
                    link
                },
                Some(rule),
                kill == Kill::Reset,
            );
        }
    }

    /// Returns how a rule wants the connection broken afterwards.
    #[inline]
    fn apply_entry_rules(&mut self, ending: &mut Ending) -> Option<(Kill, RuleId)> {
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

    #[inline]
    pub(super) fn enqueue(&mut self, key: CqKey, queued: Queued) {
        let cq = &mut self.cqs[key];
        if queued.entry.completion.error.is_some()
            && !self.domains[cq.domain].profile.settings.errors_in_order
        {
            cq.entries.insert(cq.errors_ahead as usize, queued);
            cq.errors_ahead += 1;
        } else {
            cq.entries.push_back(queued);
        }
        let rank = cq.rank as usize;
        self.wake(rank);
    }

    /// Adds to the counter, if any, that an endpoint has for this kind of operation.
    pub(super) fn count(&mut self, ep: Ep, kind: Flags, is_success: bool) {
        if let Some(counter) = self.endpoints[ep].counter_for(kind) {
            let count = &mut self.counters[counter].count;
            let value = if is_success {
                &mut count.successes
            } else {
                &mut count.errors
            };
            *value = value.wrapping_add(1);
            self.wake(self.rank_of(ep));
        }
    }
}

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
    it.overflow = number(4, edit.olen, it.overflow as u64, 0) as usize;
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
