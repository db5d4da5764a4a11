//! Writing the entries that the man pages call for.

mod faults;

use muslin_models::rules::{CompiledClause, Counted, Fact, Kill, RuleId, Status};
use muslin_transport::{Addr, Caps, Code, Completion, Flags, OpKind};

use super::ending::Ending;
use super::incidents::Effect;
use super::ledger::Slice;
use super::progress::FollowUp;
use super::random::Serial;
use super::table::{CqKey, Ep, IncidentKey, LinkKey, Rx, Tx};
use super::watch::Sight;
use super::wire::Due;
use super::{Fabric, Memory};

/// The flags of a message that rules also see on the receive that it matches.
pub(super) const SHARED_FLAGS: Flags = Flags::REMOTE_CQ_DATA.union(Flags::DELIVERY_COMPLETE);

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

impl<M: Memory> Fabric<M> {
    /// A transfer is over, as far as its initiator is concerned.
    pub(super) fn complete(&mut self, tx: Tx, error: Option<Code>) {
        let transfer = &mut self.transfers[tx];
        if std::mem::replace(&mut transfer.is_complete, true) {
            return;
        }
        let key = transfer.link;
        if !transfer.is_staged && error.is_none() {
            self.read_before_completion(tx);
        }
        if self.transfers[tx].kind == OpKind::Atomic {
            self.order_behind_atomic(key);
        }
        self.free_place(key);
        (self.links[key].exclusive).take_if(|(holder, _)| *holder == tx);
        let it = &self.transfers[tx];
        let sender = &self.endpoints[it.origin.ep];
        if it.facts.has(Fact::Rendezvous) {
            let is_cut = it.facts.has(Fact::LastBufferCut);
            self.domains[sender.domain].has_unfetched |=
                error.is_some() || is_cut || it.facts.has(Fact::Discarded);
            self.domains[self.endpoints[it.to].domain].has_unfetched |= is_cut;
        }
        let awaits_in_order = sender.awaited.is_some();
        if let Some(records) = &mut self.endpoints[it.origin.ep].records {
            records.free_transfer(tx);
        }
        self.conclude(tx, error);
        if !self.links[key].backlog.is_empty() {
            self.follow_ups.push_back(FollowUp::Drain(key));
        }
        if awaits_in_order {
            self.stop_awaiting(self.links[key].from, tx);
        }
    }

    /// A transfer on this link no longer counts against its sender's limits.
    #[inline(always)]
    pub(super) fn free_place(&mut self, key: LinkKey) {
        let link = &mut self.links[key];
        link.unfinished -= 1;
        self.endpoints[link.from].transmitting -= 1;
    }

    /// Tells the initiator of a complete transfer, if there is anything to tell, and lets go of it.
    #[inline(always)]
    pub(super) fn conclude(&mut self, tx: Tx, error: Option<Code>) {
        if error.is_none() && self.transfers[tx].is_success_unseen {
            let origin = self.transfers[tx].origin;
            self.watch(Sight::Completed(tx));
            if self.endpoints[origin.ep].is_open {
                self.watch(Sight::Entry {
                    serial: origin.serial,
                    owner: origin.ep,
                    error: None,
                    is_silent: true,
                });
            }
        } else {
            self.report_completion(tx, error);
        }
        self.release(tx);
    }

    #[inline(never)]
    fn report_completion(&mut self, tx: Tx, error: Option<Code>) {
        self.watch(Sight::Completed(tx));
        self.write(&mut self.ending_of(tx, error));
    }

    /// An entry that a rule adds during a post, whatever becomes of the post.
    pub(super) fn write_extra(&mut self, tx: Tx, status: Status, rule: RuleId) {
        let (ending, origin) = (self.ending_of(tx, status.0), self.transfers[tx].origin);
        let incident = self.record(Effect::ExtraEntry, Some(rule), &origin, ending.peer);
        if let Some(cq) = self.endpoints[ending.owner].cqs[0] {
            self.enqueue(cq, ending.queued(Some(incident)));
        }
    }

    /// An error that names no operation, on each CQ and each counter of an entry's owner.
    pub(super) fn write_error_to_all(&mut self, ending: &Ending, code: Code, rule: RuleId) {
        let origin = self.origin_of(ending);
        let incident = self.record(Effect::ExtraEntry, Some(rule), &origin, ending.peer);
        let mut queued = ending.queued(Some(incident));
        queued.entry = Entry::default();
        queued.entry.completion.error = Some(code);
        for cq in self.endpoints[ending.owner].cqs.into_iter().flatten() {
            self.enqueue(cq, queued);
        }
        for kind in [Flags::SEND, Flags::RECV, Flags::WRITE, Flags::READ] {
            self.count(ending.owner, kind, false);
        }
    }

    pub(super) fn report_receive_error(&mut self, rx: Rx, code: Code) {
        self.write(&mut self.ending_of_receive(rx, Some(code)));
    }

    /// The entry that only says that a multi-receive buffer is released.
    pub(super) fn report_release(&mut self, rx: Rx) {
        let mut ending = self.ending_of_receive(rx, None);
        let completion = &mut ending.entry.completion;
        (completion.flags, completion.tag) = (Flags::MULTI_RECV, 0);
        let owner = &self.endpoints[ending.owner];
        if let Some(cq) = owner.cqs[1].filter(|_| owner.is_open) {
            self.enqueue(cq, ending.queued(None));
        }
    }

    pub(super) fn report_message(
        &mut self,
        tx: Tx,
        slice: &Slice,
        error: Option<Code>,
        releases_buffer: bool,
    ) {
        let mut ending = self.ending_of_receive(slice.rx, error);
        let transfer = &self.transfers[tx];
        ending.facts = ending.facts.union(transfer.facts.shared_with_receive());
        ending.flags |= transfer.flags & SHARED_FLAGS;
        ending.truth.address = ending.truth.address.wrapping_add(slice.offset as u64);
        ending.truth.size = transfer.size;
        (ending.peer, ending.message) = (Some(transfer.origin.ep), Some(tx));
        let completion = &mut ending.entry.completion;
        completion.flags |= transfer.flags & Flags::REMOTE_CQ_DATA;
        (completion.tag, completion.data) = (transfer.tag, transfer.data);
        if error == Some(Code::ECANCELED) {
            ending.cause = transfer.cause;
        } else {
            completion.len = transfer.size.min(slice.room);
            completion.olen = transfer.size - completion.len;
        }
        if ending.flags.contains(Flags::MULTI_RECV) {
            completion.flags.set(Flags::MULTI_RECV, releases_buffer);
            ending.entry.buf = ending.truth.address;
            ending.is_silent &= !releases_buffer;
        }
        self.name_source(&mut ending, transfer.link);
        self.write(&mut ending);
    }

    /// Whether a rule wants to see a one-sided operation end at its target, and so to count it.
    #[inline]
    pub(super) fn is_watched_at_target(&self, tx: Tx) -> bool {
        let transfer = &self.transfers[tx];
        let sieve = self.endpoints[transfer.origin.ep]
            .profile
            .at_entry(transfer.kind);
        sieve.all().iter().any(CompiledClause::watches_target)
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
        ending.truth.address = self.aim(tx).0.first().map_or(0, |segment| segment.address);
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
        self.name_source(&mut ending, transfer.link);
        self.write(&mut ending);
    }

    #[inline(always)]
    fn name_source(&self, ending: &mut Ending, link: LinkKey) {
        let caps = self.endpoints[ending.owner].profile.info.caps;
        if caps.contains(Caps::SOURCE) {
            let source = self.source_on(link);
            ending.facts = ending.facts.with(Fact::Stranger, source.is_none());
            let completion = &mut ending.entry.completion;
            completion.source = source.unwrap_or(Addr::NOTAVAIL);
            if source.is_none() && caps.contains(Caps::SOURCE_ERR) && completion.error.is_none() {
                (completion.error, ending.is_silent) = (Some(Code::EADDRNOTAVAIL), false);
            }
        }
    }

    fn write(&mut self, ending: &mut Ending) {
        if !self.endpoints[ending.owner].is_open {
            return;
        }
        let kill = self.apply_entry_rules(ending);
        if self.may_strike_entries() {
            self.strike_entry(ending);
        }
        let error = ending.entry.completion.error;
        self.watch(Sight::Entry {
            serial: ending.truth.serial,
            owner: ending.owner,
            error,
            is_silent: ending.is_silent,
        });
        let owner = &self.endpoints[ending.owner];
        let cq = owner.cqs[ending.side];
        if !owner.counted.is_empty() && ending.counted != Counted::None {
            self.count(ending.owner, ending.kind, ending.counted != Counted::Error);
            if ending.counted == Counted::Twice {
                self.count(ending.owner, ending.kind, true);
            }
        }
        let is_upset = ending.delay != 0 || ending.is_on_both || ending.extra.is_some();
        if error.is_some() || kill.is_some() || is_upset {
            self.write_upset(ending, kill);
        } else if let Some(cq) = cq.filter(|_| !ending.is_silent) {
            self.enqueue(cq, ending.queued(None));
        }
    }

    /// Writes an error, or an entry that comes late, twice or with a broken connection.
    #[cold]
    fn write_upset(&mut self, ending: &Ending, kill: Option<(Kill, RuleId)>) {
        let (origin, peer) = (self.origin_of(ending), ending.peer);
        let is_asked_for =
            |code| code == Code::ENOMSG || (code == Code::ECANCELED && peer.is_none());
        let error = ending
            .entry
            .completion
            .error
            .filter(|code| !is_asked_for(*code));
        let incident = error.map(|code| self.record_error(ending, code));
        let mut queued = ending.queued(incident);
        let cqs = self.endpoints[ending.owner].cqs;
        if let Some(cq) = cqs[ending.side].filter(|_| !ending.is_silent) {
            if ending.delay == 0 {
                self.enqueue(cq, queued);
            } else {
                self.agenda.add(
                    self.acting_at.saturating_add(ending.delay),
                    Due::Entry(self.late_entries.insert((cq, queued))),
                );
            }
            for _ in 0..ending.repeats {
                self.enqueue(cq, queued);
                if ending.counted == Counted::Error {
                    self.count(ending.owner, ending.kind, false);
                }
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
            let link = if ending.facts.has(Fact::Target) {
                link.reverse()
            } else {
                link
            };
            self.follow_ups
                .push_back(FollowUp::Break(link, rule, kill == Kill::Reset));
        }
    }

    #[inline(always)]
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
