//! Operations of futures that were answered with `FI_EAGAIN`, and those queued behind them.
//!
//! Every future on the fabric retries them, so a send is not stranded while its rank awaits the
//! reply. Order is kept per peer, so one unreachable peer holds up no other.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use super::tickets::{Stage, Ticket};
use crate::{Addr, Code, EndpointId, Error, Job, Op, OpKind};

/// An endpoint, and a destination or (as `None`) its receive queue.
type Lane = (EndpointId, Option<Addr>);

#[derive(Default)]
pub(super) struct Backlog(RefCell<BTreeMap<Lane, VecDeque<(Ticket, Op<'static>)>>>);

impl Job {
    /// Posts now, or else queues. The ticket learns of anything but plain acceptance.
    #[inline]
    pub(super) fn post_or_queue(&self, endpoint: EndpointId, op: Op, ticket: Ticket) {
        let lane = (endpoint, (op.kind != OpKind::Recv).then_some(op.peer));
        if !self.0.backlog.0.borrow().contains_key(&lane) {
            match self.transport().post(endpoint, &op) {
                Ok(()) => return,
                Err(error) if error.is_again() => {}
                Err(error) => return self.advance(ticket, Stage::Refused(error)),
            }
        }
        self.advance(ticket, Stage::Queued);
        self.0
            .backlog
            .0
            .borrow_mut()
            .entry(lane)
            .or_default()
            .push_back((ticket, op.into_owned()));
    }

    #[inline]
    pub(super) fn retry_posts(&self) {
        if !self.0.backlog.0.borrow().is_empty() {
            self.retry_lanes();
        }
    }

    fn retry_lanes(&self) {
        self.0
            .backlog
            .0
            .borrow_mut()
            .retain(|&(endpoint, _), queue| {
                while let Some((ticket, op)) = queue.front() {
                    match self.transport().post(endpoint, op) {
                        Ok(()) => self.advance(*ticket, Stage::Posted),
                        Err(error) if error.is_again() => return true,
                        Err(error) => self.advance(*ticket, Stage::Refused(error)),
                    }
                    queue.pop_front();
                }
                false
            });
    }

    /// Ends the queued operations of an endpoint that is closing.
    pub(super) fn abandon_posts(&self, closing: EndpointId) {
        self.0
            .backlog
            .0
            .borrow_mut()
            .retain(|&(endpoint, _), queue| {
                for (ticket, op) in queue.iter().filter(|_| endpoint == closing) {
                    let error =
                        Error::refused(op.call(), Code::ECANCELED, "the endpoint was closed");
                    self.advance(*ticket, Stage::Refused(error));
                }
                endpoint != closing
            });
    }

    /// Takes back an operation that the provider has not accepted yet. True if there was one.
    pub(super) fn withdraw_post(&self, ticket: Ticket) -> bool {
        let mut lanes = self.0.backlog.0.borrow_mut();
        let withdrawn = lanes.values_mut().find_map(|queue| {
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
            Stage::Refused(Error::call(op.call(), Code::ECANCELED)),
        );
        true
    }

    fn advance(&self, ticket: Ticket, stage: Stage) {
        if let Some(slot) = self.0.tickets.borrow_mut().slot(ticket) {
            slot.stage = stage;
            if slot.is_waiting {
                self.transport().wake();
            }
        }
    }
}
