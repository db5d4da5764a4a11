//! The futures of operations.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::backlog::closed;
use super::tickets::{Slot, Stage, Ticket};
use crate::{
    Awaited, Code, Completion, Cq, Endpoint, Error, Flags, Op, OpKind, Result, Site, Span,
};

/// An operation that has been started. Awaiting it gives its completion.
///
/// It reads only the CQ of its own direction, retries after `FI_EAGAIN`, and turns an error entry
/// into [`Error::Entry`]. Dropping it cancels nothing: the entry is then left for raw reads.
#[derive(Debug)]
#[must_use = "the operation has started, but only awaiting it shows how it ended"]
pub struct Pending(
    Watch,
    /// The `FI_ENOMSG` entry of a peek, held back while the rank yields.
    Option<Box<Completion>>,
);

/// A peek completes at once, so a loop of them would never yield. After this many it does.
const EAGER_PEEKS: u32 = 1000;

/// An operation on its way to the provider. Awaiting it retries until the post is accepted.
#[derive(Debug)]
#[must_use = "after FI_EAGAIN the operation is posted only while something is awaited"]
pub struct Submitted(
    /// `None` if the post was accepted at once.
    Option<Watch>,
);

#[derive(Debug)]
struct Watch {
    endpoint: Endpoint,
    cq: Option<Cq>,
    ticket: Ticket,
    site: Site,
}

impl Watch {
    #[inline(always)]
    fn new(endpoint: &Endpoint, op: &Op) -> Self {
        let cq = endpoint.cq_for(op.kind == OpKind::Recv);
        let tickets = &endpoint.job().0.tickets;
        Self {
            ticket: tickets.borrow_mut().issue(cq.as_ref().map(Cq::id)),
            endpoint: endpoint.clone(),
            cq,
            site: op.site,
        }
    }

    #[cold]
    fn refuse(&self, op: &Op, code: Code, reason: &str) {
        let error = Error::refused(op.call(), code, reason);
        (self.endpoint.job()).advance(self.ticket, Stage::refused(error));
    }

    /// Retries posts and reads the CQ, until `outcome` has an answer or there is nothing to read.
    #[inline(never)]
    fn poll<T>(
        &self,
        cx: &Context,
        outcome: impl Fn(&Slot) -> Option<Result<T>>,
    ) -> Poll<Result<T>> {
        let job = self.endpoint.job();
        let mut is_drained = false;
        loop {
            job.retry_posts();
            let mut tickets = job.0.tickets.borrow_mut();
            let slot = tickets.own(self.ticket);
            slot.is_waiting = false;
            if let Stage::Refused(error) = &slot.stage {
                return Poll::Ready(Err(error.as_ref().clone()));
            }
            if let Some(result) = outcome(slot) {
                return Poll::Ready(result);
            }
            if is_drained && self.endpoint.is_closed() {
                return Poll::Ready(Err(closed("fi_cq_read")));
            }
            if is_drained {
                slot.is_waiting = true;
                let awaited = match (&slot.stage, &self.cq) {
                    (Stage::Posted, Some(cq)) => Awaited::Completion(cq.id(), self.ticket.0),
                    _ => Awaited::Acceptance(self.endpoint.id()),
                };
                job.transport().wait(awaited, self.site, cx.waker());
                return Poll::Pending;
            }
            drop(tickets);
            is_drained = !self.cq.as_ref().map_or(Ok(false), Cq::take_one)?;
        }
    }
}

#[inline]
fn outcome_of(entry: &Completion) -> Result<Completion> {
    match entry.error {
        None => Ok(*entry),
        Some(_) => Err(Error::Entry(Box::new(*entry))),
    }
}

impl Drop for Watch {
    #[inline]
    fn drop(&mut self) {
        let tickets = &self.endpoint.job().0.tickets;
        tickets.borrow_mut().retire(self.ticket);
    }
}

impl Pending {
    #[inline(always)]
    pub(super) fn start(endpoint: &Endpoint, op: &mut Op) -> Self {
        let watch = Watch::new(endpoint, op);
        if op.injected().is_some() {
            watch.refuse(
                op,
                Code::EINVAL,
                "an inject has no completion to await; submit it",
            );
        } else if op.context.is_some() || op.flags.is_some_and(|it| it.contains(Flags::CLAIM)) {
            let why = "a future has a context of its own; submit an operation that needs yours";
            watch.refuse(op, Code::EINVAL, why);
        } else if watch.cq.is_none() {
            watch.refuse(op, Code::ENOCQ, "no CQ is bound in this direction");
        } else {
            if let Some(defaults) = endpoint.selective_defaults(op.kind == OpKind::Recv) {
                op.flags = Some(op.flags.unwrap_or(defaults) | Flags::COMPLETION);
            }
            op.context = Some(watch.ticket.0);
            if let Err(error) = endpoint.job().post_in_turn(endpoint.id(), op) {
                endpoint.queue_or_fail(op, watch.ticket, error);
            }
        }
        if !op.flags.is_some_and(|it| it.contains(Flags::PEEK)) {
            endpoint.job().0.missed_peeks.set(0);
        }
        Self(watch, None)
    }

    /// Returns an error entry. In a loop of peeks that find nothing, it first waits for a change.
    #[cold]
    fn fail(&mut self, entry: Box<Completion>, cx: &Context) -> Poll<Result<Completion>> {
        let job = self.0.endpoint.job();
        let missed = &job.0.missed_peeks;
        if entry.error == Some(Code::ENOMSG)
            && missed.replace(missed.get().saturating_add(1)) >= EAGER_PEEKS
        {
            job.transport()
                .wait(Awaited::Change, self.0.site, cx.waker());
            self.1 = Some(entry);
            return Poll::Pending;
        }
        Poll::Ready(Err(Error::Entry(entry)))
    }

    /// `fi_cancel`. If it succeeds, the future ends with `FI_ECANCELED`.
    pub fn cancel(&self) -> Result {
        let Watch {
            endpoint, ticket, ..
        } = &self.0;
        if endpoint.job().withdraw_post(endpoint.id(), *ticket) {
            Ok(())
        } else {
            endpoint.cancel(ticket.0)
        }
    }
}

impl Future for Pending {
    type Output = Result<Completion>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        if let Some(entry) = self.1.take() {
            return Poll::Ready(Err(Error::Entry(entry)));
        }
        match self.poll_entry(cx) {
            Poll::Ready(Err(Error::Entry(entry))) => self.fail(entry, cx),
            other => other,
        }
    }
}

impl Pending {
    #[inline(always)]
    fn poll_entry(&self, cx: &Context) -> Poll<Result<Completion>> {
        let watch = &self.0;
        let job = watch.endpoint.job();
        // With nothing to retry, the next entry is mostly this one's, and can skip its slot.
        if let Some(cq) = watch.cq.as_ref().filter(|_| job.backlog().is_empty()) {
            // No borrow is held across the read, since a layer may start or drop futures in it.
            let tickets = &job.0.tickets;
            let is_posted = |slot: &mut Slot| {
                slot.is_waiting = false;
                matches!(slot.stage, Stage::Posted)
            };
            if is_posted(tickets.borrow_mut().own(watch.ticket)) {
                let mut entry = Completion::default();
                if !cq.read_one(&mut entry)? {
                    if watch.endpoint.is_closed() {
                        return Poll::Ready(Err(closed("fi_cq_read")));
                    }
                    tickets.borrow_mut().own(watch.ticket).is_waiting = true;
                    let awaited = Awaited::Completion(cq.id(), watch.ticket.0);
                    job.transport().wait(awaited, watch.site, cx.waker());
                    return Poll::Pending;
                }
                if entry.context == Some(watch.ticket.0) {
                    tickets.borrow_mut().own(watch.ticket).cq = None;
                    return Poll::Ready(outcome_of(&entry));
                }
                cq.pass_on(&entry);
            }
        }
        watch.poll(cx, |slot| slot.entry().map(outcome_of))
    }
}

impl Submitted {
    #[inline(always)]
    pub(super) fn start(endpoint: &Endpoint, op: &Op) -> Self {
        let job = endpoint.job();
        let posted = match Ticket::check_context(op) {
            Ok(()) => job.post_in_turn(endpoint.id(), op),
            refused => refused,
        };
        match posted {
            Ok(()) if job.backlog().is_empty() => Self(None),
            _ => Self::watch(endpoint, op, posted),
        }
    }

    #[cold]
    fn watch(endpoint: &Endpoint, op: &Op, posted: Result) -> Self {
        let watch = Watch::new(endpoint, op);
        if let Err(error) = posted {
            endpoint.queue_or_fail(op, watch.ticket, error);
        }
        Self(Some(watch))
    }
}

impl Future for Submitted {
    type Output = Result;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result> {
        let is_accepted = |slot: &Slot| (!matches!(slot.stage, Stage::Queued)).then_some(Ok(()));
        match &self.0 {
            None => Poll::Ready(Ok(())),
            Some(watch) => watch.poll(cx, is_accepted),
        }
    }
}

impl Endpoint {
    /// Queues an operation that got `FI_EAGAIN`, and ends one that got another error.
    #[cold]
    fn queue_or_fail(&self, op: &Op, ticket: Ticket, error: Error) {
        let job = self.job();
        let kept = if error.is_again() {
            self.keep(op)
        } else {
            Err(error)
        };
        let op = match kept {
            Ok(op) => op,
            Err(error) => return job.advance(ticket, Stage::refused(error)),
        };
        job.queue_post(self.id(), ticket, op);
    }

    /// Copies an operation for the backlog. Under `FI_INJECT` the caller may reuse its buffers at
    /// once, so their bytes are copied too.
    fn keep(&self, op: &Op) -> Result<Op<'static>> {
        let mut op = op.clone().into_owned();
        let flags = op.flags.unwrap_or(self.info().tx_flags);
        let sends_bytes = !matches!(op.kind, OpKind::Recv | OpKind::Read);
        if sends_bytes && flags.contains(Flags::INJECT) && op.size() <= self.info().inject_size {
            op.replace_sources(|span: &Span| {
                let copy = self.buffer(span.len().max(1))?;
                copy.write(0, &span.to_vec()?)?;
                Ok(copy.span(..span.len()))
            })?;
        }
        Ok(op)
    }
}
