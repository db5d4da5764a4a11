//! The futures of operations.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::tickets::{Stage, Ticket};
use crate::{Awaited, Code, Completion, Cq, Endpoint, Error, Flags, Op, OpKind, Result, Site};

/// An operation that has been started. Awaiting it gives its completion.
///
/// It reads only the CQ of its own direction, retries after `FI_EAGAIN`, and turns an error entry
/// into [`Error::Entry`]. Dropping it cancels nothing: the entry is then left for raw reads.
#[derive(Debug)]
#[must_use = "the operation has started, but only awaiting it shows how it ended"]
pub struct Pending(Watch);

/// An operation on its way to the provider. Awaiting it retries until the post is accepted.
#[derive(Debug)]
#[must_use = "after FI_EAGAIN the operation is posted only while something is awaited"]
pub struct Submitted(Watch);

#[derive(Debug)]
struct Watch {
    endpoint: Endpoint,
    cq: Option<Cq>,
    ticket: Ticket,
    site: Site,
}

impl Watch {
    #[inline]
    fn new(endpoint: &Endpoint, op: &Op) -> Self {
        let cq = endpoint.cq_for(op.kind == OpKind::Recv);
        let ticket = endpoint
            .job()
            .0
            .tickets
            .borrow_mut()
            .issue(cq.as_ref().map(Cq::id));
        Self {
            endpoint: endpoint.clone(),
            cq,
            ticket,
            site: op.site,
        }
    }

    fn refuse(&self, op: &Op, code: Code, reason: &str) {
        if let Some(slot) = self.endpoint.job().0.tickets.borrow_mut().slot(self.ticket) {
            slot.stage = Stage::Refused(Error::refused(op.call(), code, reason));
        }
    }

    /// Retries posts and reads the CQ, until `outcome` has an answer or there is nothing to read.
    #[inline]
    fn poll<T>(
        &self,
        cx: &Context,
        outcome: impl Fn(&Stage) -> Option<Result<T>>,
    ) -> Poll<Result<T>> {
        let job = self.endpoint.job();
        let mut is_drained = false;
        loop {
            job.retry_posts();
            {
                let mut tickets = job.0.tickets.borrow_mut();
                let slot = tickets
                    .slot(self.ticket)
                    .expect("a ticket lives as long as its future");
                slot.is_waiting = false;
                if let Stage::Refused(error) = &slot.stage {
                    return Poll::Ready(Err(error.clone()));
                }
                if let Some(result) = outcome(&slot.stage) {
                    return Poll::Ready(result);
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
            }
            is_drained = !self.cq.as_ref().map_or(Ok(false), Cq::take_one)?;
        }
    }
}

impl Drop for Watch {
    #[inline]
    fn drop(&mut self) {
        self.endpoint
            .job()
            .0
            .tickets
            .borrow_mut()
            .retire(self.ticket);
    }
}

impl Pending {
    #[inline]
    pub(super) fn start(endpoint: &Endpoint, mut op: Op) -> Self {
        let watch = Watch::new(endpoint, &op);
        if op.injected().is_some() {
            watch.refuse(
                &op,
                Code::EINVAL,
                "an inject has no completion to await; submit it",
            );
        } else if watch.cq.is_none() {
            watch.refuse(&op, Code::ENOCQ, "no CQ is bound in this direction");
        } else {
            if let Some(defaults) = endpoint.selective_defaults(op.kind == OpKind::Recv) {
                op.flags = Some(op.flags.unwrap_or(defaults) | Flags::COMPLETION);
            }
            op.context = Some(watch.ticket.0);
            endpoint
                .job()
                .post_or_queue(endpoint.id(), op, watch.ticket);
        }
        Self(watch)
    }

    /// `fi_cancel`. If it succeeds, the future ends with `FI_ECANCELED`.
    pub fn cancel(&self) -> Result {
        let Watch {
            endpoint, ticket, ..
        } = &self.0;
        if endpoint.job().withdraw_post(*ticket) {
            Ok(())
        } else {
            endpoint.cancel(ticket.0)
        }
    }
}

impl Future for Pending {
    type Output = Result<Completion>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        self.0.poll(cx, |stage| match stage {
            Stage::Completed(entry) if entry.error.is_none() => Some(Ok(*entry)),
            Stage::Completed(entry) => Some(Err(Error::Entry(Box::new(*entry)))),
            _ => None,
        })
    }
}

impl Submitted {
    pub(super) fn start(endpoint: &Endpoint, op: Op) -> Self {
        let watch = Watch::new(endpoint, &op);
        if op.context.is_some_and(Ticket::is_reserved) {
            watch.refuse(&op, Code::EINVAL, super::endpoint::RESERVED_CONTEXT);
        } else {
            endpoint
                .job()
                .post_or_queue(endpoint.id(), op, watch.ticket);
        }
        Self(watch)
    }
}

impl Future for Submitted {
    type Output = Result;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result> {
        self.0.poll(cx, |stage| {
            (!matches!(stage, Stage::Queued)).then_some(Ok(()))
        })
    }
}
