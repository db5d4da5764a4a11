//! Waits. They count rounds and not time, so a loaded machine gives the same answers.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use muslin_transport::{Code, Completion, Error, Event, Op, Result};

use super::node::NodeId;
use super::state::{Harness, timed_out};
use super::{Node, Queue, format};
use crate::Group;

/// The pause after a round that read nothing.
const PAUSE: Duration = Duration::from_micros(200);
/// Rounds allowed for a step that the case cannot go on without.
const REQUIRED_ROUNDS: usize = 10_000;
/// Rounds to wait for the other rank, which may be starting up or in a wait of its own.
const RENDEZVOUS_ROUNDS: usize = 20 * REQUIRED_ROUNDS;

impl Harness {
    /// Rounds to wait for an entry that may never come. The probe's cases wait as long as `probe.c`
    /// does.
    fn optional_rounds(&self) -> usize {
        if self.config.group == Group::Probe {
            5000
        } else {
            2000
        }
    }

    /// Polls for long enough to see that nothing more happens.
    pub async fn settle(&self) {
        let rounds = if self.config.group == Group::Probe {
            600
        } else {
            250
        };
        self.poll_until(rounds, || None::<()>).await;
    }

    /// Reads at most one entry from each queue of each node that is not idle.
    async fn round(&self) -> bool {
        let mut has_read = false;
        for node in self.nodes.iter().filter(|node| !node.is_idle.get()) {
            has_read |= self.read_entry(&node.tx);
            has_read |= self.read_entry(&node.rx);
            has_read |= self.read_event(node);
        }
        if !has_read {
            self.job.sleep(PAUSE).await;
        }
        has_read
    }

    fn read_entry(&self, queue: &Queue) -> bool {
        if queue.is_paused.get() {
            return false;
        }
        let read = queue.cq.poll();
        if read.is_err() {
            self.observe_result("cq_read", &read);
            queue.is_paused.set(true);
        }
        let entry = read.ok().flatten();
        queue.log.borrow_mut().extend(entry);
        entry.is_some()
    }

    fn read_event(&self, node: &Node) -> bool {
        match node.eq.as_ref().map_or(Ok(None), |eq| eq.poll()) {
            Ok(Some(event)) => {
                node.events.borrow_mut().push_back(event);
                return true;
            }
            Ok(None) => {}
            error => self.observe("eq_read", format::returned(&error)),
        }
        false
    }

    async fn poll_until<T>(&self, rounds: usize, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        for _ in 0..rounds {
            if let Some(found) = look() {
                return Some(found);
            }
            self.round().await;
        }
        look()
    }

    /// Waits for the entry with this context on a node's transmit CQ.
    pub async fn tx(&self, who: NodeId, context: u64) -> Option<Completion> {
        let look = || self[who].tx.find(context);
        self.poll_until(self.optional_rounds(), look).await
    }

    /// Waits for the entry with this context on a node's receive CQ.
    pub async fn rx(&self, who: NodeId, context: u64) -> Option<Completion> {
        let look = || self[who].rx.find(context);
        self.poll_until(self.optional_rounds(), look).await
    }

    /// Waits for an entry that `step` cannot do without.
    pub async fn require(
        &self,
        queue: &Queue,
        context: u64,
        step: &'static str,
    ) -> Result<Completion> {
        let entry = self.poll_until(REQUIRED_ROUNDS, || queue.find(context));
        entry.await.ok_or(timed_out(step))
    }

    /// Waits until a log holds `count` entries, whatever their contexts, and returns the last.
    pub async fn nth(&self, queue: &Queue, count: usize) -> Option<Completion> {
        let mut empty_rounds = 0;
        while empty_rounds < self.optional_rounds() && queue.count() < count {
            empty_rounds += usize::from(!self.round().await);
        }
        queue.log.borrow().get(count.checked_sub(1)?).copied()
    }

    /// Waits for a node's next event.
    pub async fn event(&self, who: NodeId) -> Option<Event> {
        // A verbs connection takes several round trips through the kernel.
        let look = || self[who].events.borrow_mut().pop_front();
        self.poll_until(REQUIRED_ROUNDS / 2, look).await
    }

    /// Posts, polling and retrying after `FI_EAGAIN`. Any answer is an observation.
    pub async fn try_post(&self, who: NodeId, op: Op<'_>) -> Result {
        self.retry(who, &op, self.optional_rounds()).await
    }

    /// Posts what the case cannot go on without.
    pub async fn post(&self, who: NodeId, op: Op<'_>) -> Result {
        self.retry(who, &op, REQUIRED_ROUNDS).await
    }

    async fn retry(&self, who: NodeId, op: &Op<'_>, rounds: usize) -> Result {
        let attempt = || match self[who].post(op) {
            Err(error) if error.is_again() => None,
            answer => Some(answer),
        };
        let answer = self.poll_until(rounds, attempt).await;
        answer.unwrap_or(Err(Error::call(op.call(), Code::EAGAIN)))
    }

    /// Sends the first `len` bytes of the buffer.
    pub async fn send(
        &self,
        from: NodeId,
        to: NodeId,
        len: usize,
        tag: u64,
        context: u64,
    ) -> Result {
        let send = self[from].send(to, len, tag);
        self.post(from, send.context(context)).await
    }

    /// Posts a receive from any peer.
    pub async fn recv(
        &self,
        who: NodeId,
        offset: usize,
        len: usize,
        tag: u64,
        context: u64,
    ) -> Result {
        let receive = self[who].recv(offset, len, tag);
        self.post(who, receive.context(context)).await
    }

    /// Keeps polling until the other rank, if there is one, has come here too.
    pub async fn rendezvous(&self) -> Result {
        if self.job.size() == 1 {
            return Ok(());
        }
        let mut barrier = pin!(self.job.barrier());
        for _ in 0..RENDEZVOUS_ROUNDS {
            let polled = poll_fn(|cx| Poll::Ready(barrier.as_mut().poll(cx))).await;
            if let Poll::Ready(result) = polled {
                return result;
            }
            self.round().await;
        }
        Err(timed_out("rendezvous"))
    }
}
