//! Operations of futures that were answered with `FI_EAGAIN`, and those queued behind them.
//!
//! Every future on the fabric retries them, so a send is not stranded while its rank awaits the
//! reply. Order is kept per peer, so one unreachable peer holds up no other.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::job::{Job, Shared};
use super::tickets::{Stage, Ticket};
use crate::{Addr, Code, Endpoint, EndpointId, Error, Flags, Op, OpKind, Result, Span};

/// An endpoint, and a destination or (as `None`) its receive queue.
type LaneKey = (EndpointId, Option<Addr>);

struct Lane {
    key: LaneKey,
    /// The layer of the job that the endpoint was opened from, and keeps alive.
    job: Weak<Shared>,
    queue: VecDeque<(Ticket, Op<'static>)>,
}

/// Sorted by key. A map's nodes would be most of the memory of a large job that is connecting.
#[derive(Default)]
pub(super) struct Backlog(RefCell<Vec<Lane>>);

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Whether earlier operations wait in this one's lane.
    #[inline(always)]
    pub fn holds_up(&self, endpoint: EndpointId, op: &Op) -> bool {
        !self.is_empty() && find(&self.0.borrow(), key_of(endpoint, op)).is_ok()
    }
}

fn key_of(endpoint: EndpointId, op: &Op) -> LaneKey {
    (endpoint, (op.kind != OpKind::Recv).then_some(op.peer))
}

#[cold]
fn find(lanes: &[Lane], key: LaneKey) -> Result<usize, usize> {
    lanes.binary_search_by_key(&key, |lane| lane.key)
}

impl Endpoint {
    /// Queues an operation that got `FI_EAGAIN`, and ends one that got another error.
    #[cold]
    pub(super) fn set_back(&self, op: &Op, ticket: Ticket, error: Error) {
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
        job.advance(ticket, Stage::Queued);
        let (mut lanes, key) = (job.backlog().0.borrow_mut(), key_of(self.id(), &op));
        let index = find(&lanes, key).unwrap_or_else(|index| {
            let is_first = lanes.is_empty();
            lanes.reserve_exact(is_first.into());
            let (job, queue) = (Rc::downgrade(&job.0), VecDeque::with_capacity(1));
            lanes.insert(index, Lane { key, job, queue });
            index
        });
        lanes[index].queue.push_back((ticket, op));
    }

    /// A copy for later. Under `FI_INJECT` the caller may reuse its buffers at once, so their bytes
    /// are copied too.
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

impl Job {
    /// Posts, unless earlier operations wait in the same lane. That gives `FI_EAGAIN` too.
    #[inline(always)]
    pub(super) fn post_in_turn(&self, endpoint: EndpointId, op: &Op) -> Result {
        if self.backlog().holds_up(endpoint, op) {
            return Err(Error::call(op.call(), Code::EAGAIN));
        }
        self.transport().post(endpoint, op)
    }

    #[inline]
    pub(super) fn retry_posts(&self) {
        if !self.backlog().is_empty() {
            self.retry_lanes();
        }
    }

    #[cold]
    fn retry_lanes(&self) {
        let mut lanes = self.backlog().0.borrow_mut();
        lanes.retain_mut(|lane| {
            let Some(job) = lane.job.upgrade().map(Job) else {
                return false;
            };
            while let Some((ticket, op)) = lane.queue.front() {
                match job.transport().post(lane.key.0, op) {
                    Ok(()) => job.advance(*ticket, Stage::Posted),
                    Err(error) if error.is_again() => return true,
                    Err(error) => job.advance(*ticket, Stage::refused(error)),
                }
                lane.queue.pop_front();
            }
            false
        });
        if lanes.is_empty() {
            lanes.shrink_to_fit();
        }
    }

    /// Ends the queued operations of an endpoint that is closing.
    pub(super) fn abandon_posts(&self, closing: EndpointId) {
        self.backlog().0.borrow_mut().retain(|lane| {
            for (ticket, op) in lane.queue.iter().filter(|_| lane.key.0 == closing) {
                self.advance(*ticket, Stage::refused(closed(op.call())));
            }
            lane.key.0 != closing
        });
    }

    /// Takes back an operation that the provider has not accepted yet. True if there was one.
    pub(super) fn withdraw_post(&self, endpoint: EndpointId, ticket: Ticket) -> bool {
        let mut lanes = self.backlog().0.borrow_mut();
        let mut own = lanes.iter_mut().filter(|lane| lane.key.0 == endpoint);
        let withdrawn = own.find_map(|Lane { queue, .. }| {
            let at = queue.iter().position(|(queued, _)| *queued == ticket)?;
            queue.remove(at)
        });
        let Some((_, op)) = withdrawn else {
            return false;
        };
        self.advance(
            ticket,
            Stage::refused(Error::call(op.call(), Code::ECANCELED)),
        );
        true
    }

    pub(super) fn advance(&self, ticket: Ticket, stage: Stage) {
        if let Some(slot) = self.0.tickets.borrow_mut().slot(ticket) {
            slot.stage = stage;
            if slot.is_waiting {
                self.transport().wake();
            }
        }
    }
}

/// How an operation ends when its endpoint closes under it.
#[cold]
pub(super) fn closed(call: &'static str) -> Error {
    Error::refused(call, Code::ECANCELED, "the endpoint was closed")
}
