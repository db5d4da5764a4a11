//! Operations of futures that were answered with `FI_EAGAIN`, and those queued behind them.
//!
//! Every future on the fabric retries them, so a send is not stranded while its rank awaits the
//! reply. Order is kept per peer, so one unreachable peer holds up no other.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use super::job::{Job, Shared};
use super::tickets::{Stage, Ticket};
use crate::{Addr, Code, EndpointId, Error, Op, OpKind, Result};

/// An endpoint, and a destination or (as `None`) its receive queue.
type LaneKey = (EndpointId, Option<Addr>);

struct Lane {
    key: LaneKey,
    /// The (possibly layered) job that the endpoint was opened from. The endpoint keeps it alive.
    job: Weak<Shared>,
    queue: VecDeque<(Ticket, Op<'static>)>,
}

/// With no more lanes than this, retrying all of them costs less than keeping track.
const FEW_LANES: usize = 8;

#[derive(Default)]
pub(super) struct Backlog {
    /// The lanes to retry, sorted by key. A `Vec`, since map nodes would dominate the memory of a
    /// large job that is connecting. It is empty only if `parked` is too.
    lanes: RefCell<Vec<Lane>>,
    /// The lanes that wait for a connection, and that the transport will name once it is up.
    parked: RefCell<BTreeMap<LaneKey, Lane>>,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lanes.borrow().is_empty()
    }

    /// Whether earlier operations wait in this one's lane.
    #[inline(always)]
    pub fn is_blocked(&self, endpoint: EndpointId, op: &Op) -> bool {
        !self.is_empty() && self.has_lane(key_of(endpoint, op))
    }

    #[cold]
    fn has_lane(&self, key: LaneKey) -> bool {
        find(&self.lanes.borrow(), key).is_ok() || self.parked.borrow().contains_key(&key)
    }

    /// Moves a lane from `parked` back to `lanes`.
    fn unpark(&self, key: LaneKey) {
        let mut lanes = self.lanes.borrow_mut();
        if let Some(lane) = self.parked.borrow_mut().remove(&key) {
            let index = lanes.partition_point(|other| other.key < key);
            lanes.insert(index, lane);
        }
    }

    fn unpark_all(&self) {
        let mut lanes = self.lanes.borrow_mut();
        lanes.extend(self.parked.take().into_values());
        lanes.sort_by_key(|lane| lane.key);
    }
}

fn key_of(endpoint: EndpointId, op: &Op) -> LaneKey {
    (endpoint, (op.kind != OpKind::Recv).then_some(op.peer))
}

#[cold]
fn find(lanes: &[Lane], key: LaneKey) -> Result<usize, usize> {
    lanes.binary_search_by_key(&key, |lane| lane.key)
}

impl Lane {
    /// Posts as much as the provider accepts. Returns whether anything is left.
    fn retry(&mut self) -> bool {
        let Some(job) = self.job.upgrade().map(Job) else {
            return false;
        };
        while let Some((ticket, op)) = self.queue.front() {
            match job.transport().post(self.key.0, op) {
                Ok(()) => job.advance(*ticket, Stage::Posted),
                Err(error) if error.is_again() => return true,
                Err(error) => job.advance(*ticket, Stage::refused(error)),
            }
            self.queue.pop_front();
        }
        false
    }

    /// Returns whether the transport will report when this lane's connection is up.
    fn park(&self) -> bool {
        let (Some(job), (endpoint, Some(peer))) = (self.job.upgrade().map(Job), self.key) else {
            return false;
        };
        job.transport().watch_connection(endpoint, peer)
    }
}

impl Job {
    /// Posts, unless earlier operations wait in the same lane. That gives `FI_EAGAIN` too.
    #[inline(always)]
    pub(super) fn post_in_turn(&self, endpoint: EndpointId, op: &Op) -> Result {
        if self.backlog().is_blocked(endpoint, op) {
            return Err(Error::call(op.call(), Code::EAGAIN));
        }
        self.transport().post(endpoint, op)
    }

    pub(super) fn queue_post(&self, endpoint: EndpointId, ticket: Ticket, op: Op<'static>) {
        self.advance(ticket, Stage::Queued);
        let key = key_of(endpoint, &op);
        self.backlog().unpark(key);
        let mut lanes = self.backlog().lanes.borrow_mut();
        let index = find(&lanes, key).unwrap_or_else(|index| {
            let is_first = lanes.is_empty();
            lanes.reserve_exact(is_first.into());
            let (job, queue) = (Rc::downgrade(&self.0), VecDeque::with_capacity(1));
            lanes.insert(index, Lane { key, job, queue });
            index
        });
        lanes[index].queue.push_back((ticket, op));
    }

    #[inline]
    pub(super) fn retry_posts(&self) {
        if !self.backlog().is_empty() {
            self.retry_lanes();
        }
    }

    #[cold]
    fn retry_lanes(&self) {
        let backlog = self.backlog();
        while let Some((endpoint, peer)) = self.transport().next_connected() {
            backlog.unpark((endpoint, Some(peer)));
        }
        loop {
            let mut lanes = backlog.lanes.borrow_mut();
            lanes.retain_mut(Lane::retry);
            if lanes.len() > FEW_LANES {
                // One lane is always retried, since a provider may drive progress in a post that it
                // refuses.
                let parked = lanes.extract_if(1.., |lane| lane.park());
                backlog
                    .parked
                    .borrow_mut()
                    .extend(parked.map(|lane| (lane.key, lane)));
            }
            if !lanes.is_empty() {
                return;
            }
            match backlog.parked.borrow_mut().pop_first() {
                Some((_, lane)) => lanes.push(lane),
                None => return lanes.shrink_to_fit(),
            }
        }
    }

    /// Ends the queued operations of an endpoint that is closing.
    pub(super) fn abandon_posts(&self, closing: EndpointId) {
        self.abandon_lanes(|key| key.0 == closing, closed);
    }

    /// Ends the operations that these endpoints have queued for an address that was removed.
    pub(super) fn abandon_posts_to(&self, endpoints: &[EndpointId], removed: Addr) {
        self.abandon_lanes(
            |(endpoint, peer)| peer == Some(removed) && endpoints.contains(&endpoint),
            |call| Error::refused(call, Code::ECANCELED, "the peer's address was removed"),
        );
    }

    fn abandon_lanes(&self, is_it: impl Fn(LaneKey) -> bool, error: fn(&'static str) -> Error) {
        self.backlog().unpark_all();
        self.backlog().lanes.borrow_mut().retain(|lane| {
            for (ticket, op) in lane.queue.iter().filter(|_| is_it(lane.key)) {
                let job = lane.job.upgrade().map_or_else(|| self.clone(), Job);
                job.advance(*ticket, Stage::refused(error(op.call())));
            }
            !is_it(lane.key)
        });
    }

    /// Takes back an operation that the provider has not accepted yet. True if there was one.
    pub(super) fn withdraw_post(&self, endpoint: EndpointId, ticket: Ticket) -> bool {
        self.backlog().unpark_all();
        let mut lanes = self.backlog().lanes.borrow_mut();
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
