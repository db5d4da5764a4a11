//! Applies rules to completion entries, and queues the results until they are due.

use std::collections::VecDeque;

use muslin_models::rules;
use muslin_models::rules::{
    Call, CompiledClause, Entry, EntryFields, Fact, Hold, Loss, Original, Point, RuleId,
};
use muslin_transport::{
    Addr, Buf, Code, Completion, CqId, EndpointId, Error, Flags, Result, Transport,
};
use rustc_hash::FxHashMap;

use super::{State, Subject, picos};

#[derive(Default)]
pub(super) struct Queue {
    /// The operations that await an entry from the provider, by their context.
    pub awaiting: FxHashMap<Option<u64>, VecDeque<Subject>>,
    /// In the order in which they are due.
    written: VecDeque<Written>,
}

#[derive(Clone, Copy)]
struct Written {
    entry: Completion,
    due: u64,
    /// The rule that created the entry, or changed its status.
    author: Option<RuleId>,
    leaves_source: bool,
}

impl Queue {
    pub fn made_errors(&self) -> impl Iterator<Item = (RuleId, Completion)> {
        let errors = self
            .written
            .iter()
            .filter(|written| written.entry.error.is_some());
        errors.filter_map(|written| Some((written.author?, written.entry)))
    }

    pub fn forget(&mut self, endpoint: EndpointId) {
        self.awaiting.retain(|_, subjects| {
            subjects.retain(|subject| subject.endpoint != endpoint);
            !subjects.is_empty()
        });
    }

    /// Finds the posted operation that a provider's entry belongs to.
    fn take_subject(&mut self, entry: &Completion) -> Option<Subject> {
        if entry
            .flags
            .intersects(Flags::REMOTE_READ | Flags::REMOTE_WRITE)
        {
            return None;
        }
        let subjects = self.awaiting.get_mut(&entry.context)?;
        let is_receive = entry.flags.contains(Flags::RECV);
        let index = subjects
            .iter()
            .position(|subject| (subject.call == Call::Recv) == is_receive)
            .unwrap_or(0);
        let subject = *subjects.get(index)?;
        let has_more = subject.situation.flags.contains(Flags::MULTI_RECV)
            && !entry.flags.contains(Flags::MULTI_RECV);
        if !has_more || entry.error == Some(Code::ECANCELED) {
            subjects.remove(index);
        }
        if subjects.is_empty() {
            self.awaiting.remove(&entry.context);
        }
        Some(subject)
    }

    fn push(&mut self, written: Written) {
        let place = self
            .written
            .partition_point(|other| other.due <= written.due);
        self.written.insert(place, written);
    }

    fn pop_if(&mut self, now: u64, is_error: bool) -> Option<Written> {
        let next = self
            .written
            .front()
            .filter(|next| next.due <= now && next.entry.error.is_some() == is_error);
        next.is_some().then(|| self.written.pop_front())?
    }
}

impl State {
    pub(super) fn cq_of(&self, endpoint: EndpointId, is_receive: bool) -> Option<CqId> {
        Some(self.endpoints.get(&endpoint)?.cqs[usize::from(is_receive)]?.0)
    }

    pub(super) fn read(
        &mut self,
        inner: &dyn Transport,
        cq: CqId,
        entries: &mut [Completion],
        sources: bool,
    ) -> Result<usize> {
        self.fetch(inner, cq, entries.len().max(1), sources)?;
        let (now, queue, mut count) = (picos(inner), self.queues.entry(cq).or_default(), 0);
        while let Some(slot) = entries.get_mut(count)
            && let Some(written) = queue.pop_if(now, false)
        {
            let source = if sources && !written.leaves_source {
                written.entry.source
            } else {
                slot.source
            };
            *slot = written.entry;
            slot.source = source;
            count += 1;
        }
        match queue.written.front() {
            Some(next) if count == 0 && next.due <= now && next.entry.error.is_some() => {
                Err(Error::call("fi_cq_read", Code::EAVAIL))
            }
            _ => Ok(count),
        }
    }

    pub(super) fn read_error(
        &mut self,
        inner: &dyn Transport,
        cq: CqId,
    ) -> Result<Option<Completion>> {
        if let Some(entry) = inner.cq_read_error(cq)? {
            self.take(inner, cq, entry);
        }
        Ok(self
            .queues
            .entry(cq)
            .or_default()
            .pop_if(picos(inner), true)
            .map(|written| written.entry))
    }

    /// Reads from the provider until it has no more, or `most` entries have survived the rules.
    fn fetch(&mut self, inner: &dyn Transport, cq: CqId, most: usize, sources: bool) -> Result {
        let queued = |state: &Self| state.queues.get(&cq).map_or(0, |queue| queue.written.len());
        let enough = queued(self) + most;
        while queued(self) < enough {
            let mut entry = [Completion::default()];
            let entry = match inner.cq_read(cq, &mut entry, sources) {
                Ok(count) => (count > 0).then_some(entry[0]),
                Err(error) if error.code() == Some(Code::EAVAIL) => inner.cq_read_error(cq)?,
                Err(error) => return Err(error),
            };
            let Some(entry) = entry else { break };
            self.take(inner, cq, entry);
        }
        Ok(())
    }

    fn take(&mut self, inner: &dyn Transport, cq: CqId, entry: Completion) {
        let posted = self.queues.entry(cq).or_default().take_subject(&entry);
        let subject = posted.or_else(|| self.guess_subject(inner, cq, &entry));
        self.write(
            inner,
            cq,
            entry,
            subject.map(|subject| self.as_completed(inner, subject, &entry)),
            None,
        );
    }

    /// Describes an entry that no post awaits: remote CQ data, or the error of an unsignalled
    /// operation.
    fn guess_subject(
        &mut self,
        inner: &dyn Transport,
        cq: CqId,
        entry: &Completion,
    ) -> Option<Subject> {
        let is_bound =
            |cqs: &[Option<(CqId, bool)>]| cqs.iter().flatten().any(|bound| bound.0 == cq);
        let (id, _) = self
            .endpoints
            .iter()
            .find(|(_, endpoint)| is_bound(&endpoint.cqs))?;
        let calls = [
            (Flags::ATOMIC, Call::Atomic),
            (Flags::WRITE | Flags::REMOTE_WRITE, Call::Write),
            (Flags::READ | Flags::REMOTE_READ, Call::Read),
            (Flags::RECV, Call::Recv),
        ];
        let call = calls
            .into_iter()
            .find(|(flags, _)| entry.flags.intersects(*flags))
            .map_or(Call::Send, |(_, call)| call);
        let mut subject = self.subject(inner, *id, call, entry.source);
        subject.situation.facts = subject.situation.facts.with(Fact::Enabled, true);
        subject.situation.size = entry.len as u64;
        // The initiator's serial is unknown here. Counting down keeps these apart from this rank's posts.
        subject.serial.number = u64::MAX - self.unposted_entries;
        self.unposted_entries += 1;
        Some(subject)
    }

    /// Adds the entry's own facts, such as its source and length, to those of its operation.
    fn as_completed(
        &self,
        inner: &dyn Transport,
        mut subject: Subject,
        entry: &Completion,
    ) -> Subject {
        let is_receive = subject.call == Call::Recv;
        if is_receive && entry.source != Addr::NOTAVAIL {
            let sender = self.subject(inner, subject.endpoint, subject.call, entry.source);
            subject.situation.facts = subject.situation.facts.union(sender.situation.facts);
            subject.situation.peer_rank = sender.situation.peer_rank;
        }
        let now = &mut subject.situation;
        let is_target = is_receive
            || entry
                .flags
                .intersects(Flags::REMOTE_READ | Flags::REMOTE_WRITE);
        now.facts = (now.facts)
            .with(Fact::Target, is_target)
            .with(
                Fact::Truncated,
                entry
                    .error
                    .is_some_and(|code| code.0.abs() == Code::ETRUNC.0),
            )
            .with(
                Fact::Short,
                is_receive && entry.error.is_none() && (entry.len as u64) < now.size,
            );
        now.flags |= entry.flags;
        if is_target {
            (now.size, now.tag, now.data) = (
                entry.len.saturating_add(entry.olen) as u64,
                entry.tag,
                entry.data,
            );
        }
        subject
    }

    /// Puts an entry through the rules and into a queue. `author` is the rule that created the
    /// entry, if one did.
    pub(super) fn write(
        &mut self,
        inner: &dyn Transport,
        mut cq: CqId,
        entry: Completion,
        subject: Option<Subject>,
        author: Option<RuleId>,
    ) {
        let mut written = Written {
            entry,
            due: picos(inner),
            author,
            leaves_source: false,
        };
        let known = subject.and_then(|subject| {
            Some((
                subject,
                self.endpoints.get(&subject.endpoint)?.rules.clone(),
            ))
        });
        let Some((mut subject, rules)) = known else {
            return self.queues.entry(cq).or_default().push(written);
        };
        let (mut extras, mut is_lost) = (Vec::new(), false);
        subject.situation.time = written.due;
        for clause in rules
            .at(Point::Entry, subject.call)
            .iter()
            .chain(rules.at(Point::Read, Call::CqRead))
        {
            subject.situation.error = written.entry.error;
            if is_lost || !self.fires(clause, &subject, Point::Entry) {
                continue;
            }
            self.edit(clause, &subject, &mut written, &mut cq);
            if let Some(time) = clause.then.hold_time(subject.situation.size) {
                written.due = written.due.saturating_add(time);
                self.note(clause, "reported late", &subject);
            }
            if let Some(status) = clause.then.extra {
                extras.push((status.0, clause.rule));
                self.note(clause, "given an extra entry", &subject);
            }
            if clause.then.drop == Some(Loss::Entry) || clause.then.hold == Some(Hold::Forever) {
                is_lost = true;
                self.note(clause, "left without an entry", &subject);
            }
        }
        let queue = self.queues.entry(cq).or_default();
        if !is_lost {
            queue.push(written);
        }
        for (error, rule) in extras {
            (written.entry.error, written.author) = (error, Some(rule));
            queue.push(written);
        }
    }

    /// Applies a clause's edit to an entry, and to the choice of its queue.
    fn edit(
        &mut self,
        clause: &CompiledClause,
        subject: &Subject,
        written: &mut Written,
        cq: &mut CqId,
    ) {
        let Some(edit) = &clause.then.edit else {
            return;
        };
        // A layer sees no addresses, so 1 stands for whatever buffer the provider named.
        let address = u64::from(written.entry.buf != Buf::Null);
        let mut entry = Entry {
            prov_errno: 0,
            stranger: None,
            completion: written.entry,
            buf: address,
            leaves_source: written.leaves_source,
        };
        let original = Original {
            size: subject.situation.size as usize,
            address,
            posted_len: subject.posted.0,
            posted_tag: subject.posted.1,
            serial: subject.serial,
        };
        let mut changed = entry.edit(clause, &original, self.random);
        (written.entry, written.leaves_source) = (entry.completion, entry.leaves_source);
        if changed.contains(EntryFields::BUF) {
            written.entry.buf = if entry.buf == 0 {
                Buf::Null
            } else {
                Buf::Foreign
            };
        }
        if let Some(moved) = edit
            .queue
            .and_then(|queue| self.cq_of(subject.endpoint, queue == rules::Queue::Rx))
        {
            changed |= EntryFields::CQ.if_changed(cq, moved);
        }
        written.author = edit.status.map(|_| clause.rule).or(written.author);
        if !changed.is_empty() {
            self.note(clause, "reported wrongly", subject);
        }
    }
}
