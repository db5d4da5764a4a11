//! Writing the entries that the man pages call for.

mod faults;

use muslin_models::rules::{Armed, Call, Counted, Fact, Facts, Kill, Point, RuleId, Status};
use muslin_transport::{Addr, Caps, Code, Completion, Flags, OpKind};

use super::incidents::Effect;
use super::ledger::{Origin, Slice, Transfer};
use super::post::kind_flags;
use super::random::Serial;
use super::table::{CqKey, Ep, IncidentKey, Rx, Tx};
use super::watch::Sight;
use super::wire::Due;
use super::{Fabric, Memory, Time};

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
pub(super) struct Ending {
    /// The operation whose endpoint's rules apply.
    pub origin: Origin,
    pub peer: Option<Ep>,
    /// The endpoint that is told, and on which of its CQs.
    pub owner: Ep,
    pub side: usize,
    pub call: Call,
    pub facts: Facts,
    pub flags: Flags,
    pub message: Option<Tx>,
    pub size: usize,
    pub address: u64,
    pub entry: Entry,
    pub is_silent: bool,
    /// The kind that a counter would count it as.
    pub kind: Flags,
    pub counted: Counted,
    pub cause: Option<RuleId>,
    pub delay: Time,
    pub extra: Option<Status>,
    /// Whether the other CQ gets a copy.
    pub is_on_both: bool,
    /// The length of the buffer, and the tag, that the program posted.
    pub posted: (u64, u64),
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
            completion.olen = transfer.size - completion.len;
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
