//! The rules that act on a post.

use std::borrow::Cow;

use muslin_models::rules::{CompiledClause, Fact, Hold, Loss, Point, Posted, RuleId};
use muslin_transport::{Code, Completion, EndpointId, Error, Flags, Op, OpKind, Result, Transport};

use super::{Endpoint, State, Subject};

impl State {
    pub(super) fn post(&mut self, inner: &dyn Transport, id: EndpointId, op: &Op) -> Result {
        op.check()?;
        let Some(endpoint) = self.endpoints.get(&id) else {
            return inner.post(id, op);
        };
        let (rules, mut subject) = (
            endpoint.rules.clone(),
            self.subject(inner, id, op.kind.into(), op.peer),
        );
        describe(&mut subject, endpoint, op);
        let (mut op, mut fired) = (Cow::Borrowed(op), Vec::new());
        for clause in rules.at(Point::Post, subject.call) {
            if self.fires(clause, &subject, Point::Post) {
                fired.push((clause, self.alter(clause, &mut op, &mut subject)));
                if ends_post(clause) {
                    break;
                }
            }
        }
        let ending = fired
            .last()
            .map(|(clause, _)| *clause)
            .filter(|clause| ends_post(clause));
        let result = match ending {
            Some(clause) => self.end(inner, clause, &op, &subject),
            None if subject.situation.size < op.size() as u64 => {
                let short = shortened(&op, subject.situation.size as usize);
                inner
                    .post(id, &short)
                    .map(|()| self.expect_entry(&op, &subject))
            }
            None => inner
                .post(id, &op)
                .map(|()| self.expect_entry(&op, &subject)),
        };
        if result.as_ref().is_err_and(Error::is_again) {
            return result;
        }
        // A refusal by `nth`, `every` or `chance` uses up the number, or the next post would pass for its retry.
        self.posts +=
            u64::from(result.is_ok() || ending.is_some_and(|clause| clause.is_occasional));
        for (clause, is_altered) in fired {
            if is_altered {
                self.note(clause, "altered", &subject);
            }
            if let Some(status) = clause.then.extra {
                self.note(clause, "given an extra entry", &subject);
                self.make_entry(inner, &op, &subject, status.0, clause.rule);
            }
        }
        result
    }

    /// Applies `edit`, and `cut` to the size, and says whether they changed anything.
    fn alter(&self, clause: &CompiledClause, op: &mut Cow<Op>, subject: &mut Subject) -> bool {
        let now = &mut subject.situation;
        let before = (now.flags, now.tag, now.data, now.size);
        if let Some(edit) = &clause.then.edit {
            let posted = Posted {
                flags: now.flags,
                tag: now.tag,
                data: now.data,
                ignore: op.ignore,
            };
            let edited = edit.apply_to_post(posted, now.size, self.random, subject.serial);
            (now.flags, now.tag, now.data) = (edited.flags, edited.tag, edited.data);
            let op = op.to_mut();
            op.tag = op.tag.map(|_| now.tag);
            op.data = now
                .flags
                .contains(Flags::REMOTE_CQ_DATA)
                .then_some(now.data);
            if now.flags - Flags::REMOTE_CQ_DATA != before.0 - Flags::REMOTE_CQ_DATA
                && op.injected().is_none()
            {
                op.flags = Some(now.flags - kind_flags(op));
            }
        }
        if let Some(cut) = clause
            .then
            .cut
            .filter(|cut| cut.0 < now.size && op.atomic.is_none())
        {
            now.size = cut.0;
        }
        before != (now.flags, now.tag, now.data, now.size)
    }

    /// Refuses, fails or drops a post, which then never reaches the provider.
    fn end(
        &mut self,
        inner: &dyn Transport,
        clause: &CompiledClause,
        op: &Op,
        subject: &Subject,
    ) -> Result {
        if let Some(code) = clause.then.refuse {
            self.note(clause, "refused", subject);
            let name = &self.rules[usize::from(clause.rule.0)].name;
            return Err(Error::refused(op.call(), code, format!("rule {name}")));
        }
        if clause.then.fail.is_some() {
            self.note(clause, "failed", subject);
            self.make_entry(inner, op, subject, clause.then.fail, clause.rule);
            return Ok(());
        }
        self.note(clause, "lost", subject);
        let is_acknowledged = match clause.then.drop {
            Some(Loss::Data) => true,
            Some(Loss::Message) => subject.situation.facts.has(Fact::Dgram),
            _ => false,
        };
        if is_acknowledged && is_signalled(subject) {
            self.make_entry(inner, op, subject, None, clause.rule);
        }
        Ok(())
    }

    fn make_entry(
        &mut self,
        inner: &dyn Transport,
        op: &Op,
        subject: &Subject,
        error: Option<Code>,
        rule: RuleId,
    ) {
        let mut entry = Completion::default();
        (entry.context, entry.flags, entry.error) = (op.context, kind_flags(op), error);
        if let Some(cq) = self.cq_of(subject.endpoint, op.kind == OpKind::Recv) {
            self.write(inner, cq, entry, Some(*subject), Some(rule));
        }
    }

    fn expect_entry(&mut self, op: &Op, subject: &Subject) {
        if let Some(cq) = self
            .cq_of(subject.endpoint, op.kind == OpKind::Recv)
            .filter(|_| is_signalled(subject))
        {
            self.queues
                .entry(cq)
                .or_default()
                .awaiting
                .entry(op.context)
                .or_default()
                .push_back(*subject);
        }
    }
}

fn ends_post(clause: &CompiledClause) -> bool {
    clause.then.is_final() || clause.then.hold == Some(Hold::Forever)
}

fn is_signalled(Subject { situation, .. }: &Subject) -> bool {
    !situation.facts.has(Fact::Inject)
        && (!situation.facts.has(Fact::Selective) || situation.flags.contains(Flags::COMPLETION))
}

fn describe(subject: &mut Subject, endpoint: &Endpoint, op: &Op) {
    let (is_receive, is_inject, info) = (
        op.kind == OpKind::Recv,
        op.injected().is_some(),
        &endpoint.info,
    );
    let defaults = if is_receive {
        info.rx_flags
    } else {
        info.tx_flags
    };
    let mut flags = kind_flags(op)
        | if is_inject {
            Flags::INJECT
        } else {
            op.flags.unwrap_or(defaults)
        };
    flags.set(Flags::REMOTE_CQ_DATA, op.data.is_some());
    let now = &mut subject.situation;
    now.facts = (now.facts)
        .with(Fact::Enabled, true)
        .with(Fact::Inject, is_inject)
        .with(
            Fact::Selective,
            matches!(endpoint.cqs[usize::from(is_receive)], Some((_, true))),
        )
        .with(Fact::Counted, endpoint.counted.intersects(kind_flags(op)))
        .with(
            Fact::Oversize,
            flags.contains(Flags::INJECT) && op.size() > info.inject_size,
        );
    (now.flags, now.size, now.segments) = (flags, op.size() as u64, op.local().len() as u64);
    (now.tag, now.data) = (op.tag.unwrap_or(0), op.data.unwrap_or(0));
    now.remote_segments = op.remote().len() as u64;
    now.atomic = op
        .atomic
        .as_ref()
        .map(|atomic| (atomic.op, atomic.datatype));
    (subject.site, subject.posted) = (Some(op.site), (op.size(), now.tag));
}

fn kind_flags(op: &Op) -> Flags {
    op.kind.completion_flags(op.tag.is_some())
}

/// The same operation on its first `len` bytes.
fn shortened<'a>(op: &'a Op, len: usize) -> Op<'a> {
    let mut short = op.injected().map_or(Op::new(op.kind, op.peer), |bytes| {
        Op::inject(&bytes[..len], op.peer)
    });
    let mut left = len;
    for span in op.local() {
        let kept = span.len().min(left);
        short = short.and(span.region().span(span.offset()..span.offset() + kept));
        left -= kept;
    }
    short = op.remote().fold(short, Op::and_remote);
    (short.kind, short.tag, short.ignore, short.data) = (op.kind, op.tag, op.ignore, op.data);
    (short.flags, short.context, short.site) = (op.flags, op.context, op.site);
    short
}
