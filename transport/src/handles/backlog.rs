//! Operations of futures that were answered with `FI_EAGAIN`, and those queued behind them.
//!
//! Every future on the fabric retries them, so a send is not stranded while its rank awaits the
//! reply. Order is kept per peer, so one unreachable peer holds up no other.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::tickets::{Stage, Ticket};
use crate::{Addr, Code, EndpointId, Error, Job, Op, OpKind, Result};

/// An endpoint, and a destination or (as `None`) its receive queue.
type Lane = (EndpointId, Option<Addr>);

type Queue = VecDeque<(Ticket, Op<'static>)>;

/// Sorted by lane. A map's nodes would be most of the memory of a large job that is connecting.
#[derive(Default)]
pub(super) struct Backlog(RefCell<Vec<(Lane, Queue)>>);

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    #[cold]
    fn holds_up(&self, endpoint: EndpointId, op: &Op) -> bool {
        find(&self.0.borrow(), lane(endpoint, op)).is_ok()
    }
}

fn lane(endpoint: EndpointId, op: &Op) -> Lane {
    (endpoint, (op.kind != OpKind::Recv).then_some(op.peer))
}

fn find(lanes: &[(Lane, Queue)], lane: Lane) -> Result<usize, usize> {
    lanes.binary_search_by_key(&lane, |(lane, _)| *lane)
}

impl Job {
    /// Posts, unless earlier operations wait in the same lane. That gives `FI_EAGAIN` too.
    #[inline(always)]
    pub(super) fn post_in_turn(&self, endpoint: EndpointId, op: &Op) -> Result {
        if !self.0.backlog.is_empty() && self.0.backlog.holds_up(endpoint, op) {
            return Err(Error::call(op.call(), Code::EAGAIN));
        }
        self.transport().post(endpoint, op)
    }

    /// Queues an operation that got `FI_EAGAIN`, and ends one that got another error.
    #[cold]
    pub(super) fn set_back(&self, endpoint: EndpointId, op: &Op, ticket: Ticket, error: Error) {
        if !error.is_again() {
            return self.advance(ticket, Stage::refused(error));
        }
        self.advance(ticket, Stage::Queued);
        let mut lanes = self.0.backlog.0.borrow_mut();
        let index = find(&lanes, lane(endpoint, op)).unwrap_or_else(|index| {
            let is_first = lanes.is_empty();
            lanes.reserve_exact(is_first.into());
            lanes.insert(index, (lane(endpoint, op), Queue::with_capacity(1)));
            index
        });
        lanes[index].1.push_back((ticket, op.clone().into_owned()));
    }

    #[inline]
    pub(super) fn retry_posts(&self) {
        if !self.0.backlog.is_empty() {
            self.retry_lanes();
        }
    }

    #[cold]
    fn retry_lanes(&self) {
        let mut lanes = self.0.backlog.0.borrow_mut();
        lanes.retain_mut(|((endpoint, _), queue)| {
            while let Some((ticket, op)) = queue.front() {
                match self.transport().post(*endpoint, op) {
                    Ok(()) => self.advance(*ticket, Stage::Posted),
                    Err(error) if error.is_again() => return true,
                    Err(error) => self.advance(*ticket, Stage::refused(error)),
                }
                queue.pop_front();
            }
            false
        });
        if lanes.is_empty() {
            lanes.shrink_to_fit();
        }
    }

    /// Ends the queued operations of an endpoint that is closing.
    pub(super) fn abandon_posts(&self, closing: EndpointId) {
        self.0
            .backlog
            .0
            .borrow_mut()
            .retain_mut(|&mut ((endpoint, _), ref mut queue)| {
                for (ticket, op) in queue.iter().filter(|_| endpoint == closing) {
                    let error =
                        Error::refused(op.call(), Code::ECANCELED, "the endpoint was closed");
                    self.advance(*ticket, Stage::refused(error));
                }
                endpoint != closing
            });
    }

    /// Takes back an operation that the provider has not accepted yet. True if there was one.
    pub(super) fn withdraw_post(&self, ticket: Ticket) -> bool {
        let mut lanes = self.0.backlog.0.borrow_mut();
        let withdrawn = lanes.iter_mut().find_map(|(_, queue)| {
            queue
                .iter()
                .position(|(queued, _)| *queued == ticket)
                .and_then(|at| queue.remove(at))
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
