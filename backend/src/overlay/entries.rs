//! The rules that act on an entry, and the queue in which entries wait after them.

use std::collections::VecDeque;

use muslin_models::rules::{
    self, Call, CompiledClause, Edit, Fact, Hold, Loss, Point, RuleId, Value,
};
use muslin_transport::{
    Addr, Buf, Code, Completion, CqId, EndpointId, Error, Flags, Result, Transport,
};
use rand_xoshiro::rand_core::RngCore;
use rustc_hash::FxHashMap;

use super::{State, Subject, picos};

#[derive(Default)]
pub(super) struct Queue {
    /// The operations that the provider owes an entry, by their context.
    pub awaiting: FxHashMap<Option<u64>, VecDeque<Subject>>,
    /// In the order in which they are due.
    written: VecDeque<Written>,
}

#[derive(Clone, Copy)]
struct Written {
    entry: Completion,
    due: u64,
    /// The rule that made it up, or changed its status.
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

    /// The operation that an entry of the provider's is for.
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

    /// Takes up to `most` entries from the provider.
    fn fetch(&mut self, inner: &dyn Transport, cq: CqId, most: usize, sources: bool) -> Result {
        for _ in 0..most {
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

    /// For remote CQ data, and for the error of an operation that was not to be signalled.
    fn guess_subject(
        &self,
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
        Some(subject)
    }

    /// Adds what the entry tells of its operation.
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
            (subject.peer, subject.situation.peer_rank) = (sender.peer, sender.situation.peer_rank);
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

    /// Puts an entry through the rules and into a queue. `author` is the rule that made it up.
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
            if is_lost || !clause.matches(&subject.situation) || !self.is_due(clause, &subject) {
                continue;
            }
            if let Some(edit) = &clause.then.edit {
                self.misreport(clause, edit, &subject, &mut written, &mut cq);
            }
            if let Some(Hold::For(time)) = clause.then.hold {
                let times = clause
                    .then
                    .hold_per
                    .map_or(1, |bytes| subject.situation.size / bytes.0);
                written.due = written.due.saturating_add(time.0.saturating_mul(times));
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

    /// Edits an entry and chooses its queue, and notes it if either changed.
    fn misreport(
        &mut self,
        clause: &CompiledClause,
        edit: &Edit,
        subject: &Subject,
        written: &mut Written,
        cq: &mut CqId,
    ) {
        let before = (written.entry, written.leaves_source, *cq);
        self.edit(edit, written, subject.situation.size);
        let moved = |queue| self.cq_of(subject.endpoint, queue == rules::Queue::Rx);
        *cq = edit.queue.and_then(moved).unwrap_or(*cq);
        written.author = edit.status.map(|_| clause.rule).or(written.author);
        if before != (written.entry, written.leaves_source, *cq) {
            self.note(clause, "reported wrongly", subject);
        }
    }

    fn edit(&mut self, edit: &Edit, written: &mut Written, size: u64) {
        let entry = &mut written.entry;
        let mut edited = |value: Option<Value>, old| {
            value.map_or(Some(old), |value| {
                value.apply(old, size, 0, || self.random.next_u64())
            })
        };
        entry.error = edit.status.map_or(entry.error, |status| status.0);
        entry.flags = edit.apply_to_flags(entry.flags);
        entry.len = edited(edit.len, entry.len as u64).unwrap_or(0) as usize;
        entry.olen = edited(edit.olen, entry.olen as u64).unwrap_or(0) as usize;
        entry.data = edited(edit.data, entry.data).unwrap_or(0);
        entry.tag = edited(edit.tag, entry.tag).unwrap_or(0);
        entry.source = edited(edit.source, entry.source.0).map_or(Addr::NOTAVAIL, Addr);
        written.leaves_source = edit
            .source
            .map_or(written.leaves_source, |source| source == Value::Untouched);
        entry.context = match edit.context {
            None => entry.context,
            Some(Value::None | Value::Constant(0)) => None,
            Some(_) => Some(Completion::FOREIGN_CONTEXT),
        };
        entry.buf = match edit.buf {
            // Where the data went is known only if the provider said so.
            None | Some(Value::Address) => entry.buf,
            Some(Value::None | Value::Constant(0)) => Buf::Null,
            Some(_) => Buf::Foreign,
        };
    }
}
