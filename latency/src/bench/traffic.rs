//! Posts, polls and counts for one block. Nothing here allocates once the block has begun.
//!
//! In each iteration every sender posts a window of operations. The receiver waits for all of them
//! and then answers each sender: with as many bytes if the window is 1, and else with one byte.
//! Reads and atomics need no answer. In a bidirectional plan both ranks post a window, and each
//! waits for the other's.

use std::time::Duration;

use muslin_transport::{
    AtomicOp, Code, Completion, Datatype, Error, Job, Mode, Op, Region, Result, ensure,
};

use super::choices::Operation;
use super::links::{Links, WRITE_SHIFT, stride};
use super::payload::Payload;
use super::plan::{Plan, Point};

const TAG: u64 = 1;
/// Contexts below this are the numbers of receive slots.
const FIRST_TRANSMIT_CONTEXT: u64 = 1 << 32;

/// On a real clock, this many empty reads come before the first yield. A trip through the executor
/// takes longer than a read, and an answer that arrives meanwhile would be seen late.
const EAGER_READS: u32 = 256;

/// A plain write has arrived once its first byte, its last, and one per stride have. Adaptive
/// routing reorders packets, which are at least this long at the usual MTUs.
const WATCH_STRIDE: usize = 1024;
/// Under `--check`, how long the rest of a plain write may take after the bytes that are watched.
const STRAGGLER_LIMIT: Duration = Duration::from_millis(100);

/// What goes one way in an iteration, on each link.
#[derive(Clone, Copy)]
struct Burst {
    count: usize,
    /// With the prefix, if there is one.
    size: usize,
}

pub(super) struct Traffic<'a> {
    job: &'a Job,
    links: &'a Links,
    payload: &'a mut Payload,
    op: Operation,
    check: bool,
    is_bidirectional: bool,
    outgoing: Burst,
    incoming: Burst,
    /// Each inbox has this many slots. They are numbered through all inboxes.
    slots: usize,
    stride: usize,
    free_slots: Vec<usize>,
    /// Receives still to post in this block, for each peer.
    unposted: Vec<u64>,
    /// Kept as short as an iteration needs, since each read initialises every entry's source.
    entries: Vec<Completion>,
    eager_reads: u32,
    arrivals: u64,
    in_flight: usize,
    pub retries: u64,
    pub retry_time: Duration,
}

impl<'a> Traffic<'a> {
    /// Initialises the buffers and posts the first receives. Peers may send once all ranks have
    /// done this.
    pub fn new(
        job: &'a Job,
        links: &'a Links,
        payload: &'a mut Payload,
        plan: &Plan,
        point: Point,
        iterations: u64,
        has_real_clock: bool,
    ) -> Result<Self> {
        let (window, size) = (point.window as usize, links.prefix + point.size as usize);
        let is_target = links.role.is_receiver || plan.bidirectional;
        let request = Burst {
            count: window,
            size,
        };
        let answer = Burst {
            count: 1,
            size: if window == 1 {
                size
            } else {
                size.min(links.prefix + 1)
            },
        };
        let (outgoing, incoming) = match links.role.is_receiver {
            _ if plan.bidirectional => (request, request),
            true => (answer, request),
            false => (request, answer),
        };
        let slots = plan.slots(point.window);
        let receives = match plan.op {
            Operation::Read | Operation::Atomic => u64::from(is_target),
            Operation::Write => 0,
            Operation::WriteData if !links.info.mode.contains(Mode::RX_CQ_DATA) => 0,
            _ => iterations * incoming.count as u64,
        };
        let mut traffic = Self {
            job,
            links,
            payload,
            op: plan.op,
            check: plan.check,
            is_bidirectional: plan.bidirectional,
            outgoing,
            incoming,
            slots,
            stride: stride(size),
            free_slots: (0..slots * links.peers.len()).rev().collect(),
            unposted: vec![receives; links.peers.len()],
            entries: vec![Completion::default(); ((window + 1) * links.peers.len()).min(16)],
            eager_reads: if has_real_clock { EAGER_READS } else { 0 },
            arrivals: 0,
            in_flight: 0,
            retries: 0,
            retry_time: Duration::ZERO,
        };
        traffic.init_buffers(size)?;
        traffic.post_receives()?;
        Ok(traffic)
    }

    fn init_buffers(&mut self, size: usize) -> Result {
        let shift = if self.op == Operation::Write {
            WRITE_SHIFT
        } else {
            0
        };
        for outbox in &self.links.outboxes {
            outbox.write(0, self.payload.bytes(0, size + shift))?;
            for at in (0..size)
                .step_by(8)
                .filter(|_| self.op == Operation::Atomic)
            {
                outbox.write_u64(at, 1)?;
            }
        }
        for slot in 0..self.free_slots.len() {
            let (inbox, offset) = self.locate(slot);
            let is_source = match self.is_bidirectional {
                true => slot >= self.outgoing.count,
                false => self.links.role.is_receiver,
            };
            if self.op == Operation::Read && is_source {
                inbox.write(offset, self.payload.bytes(0, size))?;
            } else if !self.op.is_message() {
                self.payload.clear(inbox, offset, size)?;
            }
        }
        Ok(())
    }

    /// The inbox that holds a slot, and its offset there.
    #[inline]
    fn locate(&self, slot: usize) -> (&'a Region, usize) {
        let inbox = &self.links.peers[slot / self.slots].inbox;
        (inbox, slot % self.slots * self.stride)
    }

    /// The first slot of the target's that an iteration uses. When both ranks send, writes
    /// alternate between the halves of an inbox, and fetches take from the half in which none lands.
    #[inline]
    fn first_slot(&self, iteration: u64) -> usize {
        let is_upper = self.is_bidirectional && (self.op.is_fetch() || iteration % 2 == 1);
        if is_upper { self.outgoing.count } else { 0 }
    }

    pub async fn await_answer(&mut self, iteration: u64) -> Result {
        if self.op.is_fetch() {
            self.poll_until(Self::is_drained).await?;
            return self.check_fetched(iteration);
        }
        self.post_receives()?;
        self.await_burst(iteration).await?;
        if !self.is_drained() {
            self.poll_until(Self::is_drained).await?;
        }
        Ok(())
    }

    /// The receiver's side of a whole block.
    pub async fn serve(&mut self, warm_up: u64, iterations: u64) -> Result {
        if self.op.is_fetch() && !self.is_bidirectional {
            let senders = self.links.peers.len() as u64;
            return self.poll_until(|this| this.arrivals >= senders).await;
        }
        for iteration in 0..iterations {
            if iteration == warm_up {
                self.forget_retries();
            }
            if self.is_bidirectional {
                self.transmit(iteration).await?;
                self.await_answer(iteration).await?;
                continue;
            }
            self.await_burst(iteration).await?;
            if self.incoming.count > 1 {
                self.post_receives()?;
            }
            self.transmit(iteration).await?;
            self.post_receives()?;
            self.poll_until(Self::is_drained).await?;
        }
        self.finish().await
    }

    pub fn forget_retries(&mut self) {
        (self.retries, self.retry_time) = (0, Duration::ZERO);
    }

    /// Tells the receiver of reads or atomics, which sees none of them, that the block is over.
    pub async fn finish(&mut self) -> Result {
        if self.op.is_fetch() {
            let link = &self.links.peers[0];
            let op = Op::send(link.outbox.span(..1), link.addr);
            if !self.is_bidirectional {
                return link.endpoint.start(op).await.map(drop);
            }
            let op = op.context(FIRST_TRANSMIT_CONTEXT);
            while !accepted(link.endpoint.post(&op))? {
                if !self.poll()? {
                    self.job.idle().await;
                }
            }
            self.in_flight += 1;
            self.poll_until(|this| this.is_drained() && this.arrivals > 0)
                .await?;
        }
        Ok(())
    }

    pub async fn transmit(&mut self, iteration: u64) -> Result {
        let (links, size) = (self.links, self.outgoing.size);
        let bytes = || self.payload.bytes(iteration, size);
        match self.op {
            Operation::Inject | Operation::Read | Operation::Atomic => {}
            _ if self.check => (links.outboxes.iter()).try_for_each(|it| it.write(0, bytes()))?,
            _ => {}
        }
        for peer in 0..links.peers.len() {
            for index in 0..self.outgoing.count {
                if !self.try_post(peer, index, iteration)? {
                    self.retry(peer, index, iteration).await?;
                }
            }
        }
        Ok(())
    }

    async fn retry(&mut self, peer: usize, index: usize, iteration: u64) -> Result {
        let refused_at = self.job.now();
        loop {
            let has_moved = self.poll()?;
            if self.try_post(peer, index, iteration)? {
                break;
            }
            if !has_moved {
                self.job.idle().await;
            }
        }
        self.retries += 1;
        self.retry_time += self.job.now() - refused_at;
        Ok(())
    }

    /// False after `FI_EAGAIN`.
    #[inline]
    fn try_post(&mut self, peer: usize, index: usize, iteration: u64) -> Result<bool> {
        let (link, size) = (&self.links.peers[peer], self.outgoing.size);
        let from = || link.outbox.span(..size);
        let offset = index * self.stride;
        let into = || link.inbox.span(offset..offset + size);
        let remote = || {
            link.remote
                .at(offset + self.first_slot(iteration) * self.stride, size)
        };
        let mut op = match self.op {
            Operation::Tagged => Op::send(from(), link.addr).tag(TAG),
            Operation::Send => Op::send(from(), link.addr),
            Operation::Inject => {
                let version = if self.check { iteration } else { 0 };
                Op::inject(self.payload.bytes(version, size), link.addr)
            }
            Operation::Write => {
                let start = if self.check {
                    0
                } else {
                    self.version(iteration) as usize
                };
                Op::write(link.outbox.span(start..start + size), link.addr, remote())
            }
            Operation::WriteData => Op::write(from(), link.addr, remote()).data(TAG),
            Operation::Read => Op::read(into(), link.addr, remote()),
            Operation::Atomic => {
                Op::atomic(AtomicOp::Sum, Datatype::Uint64, from(), link.addr, remote())
                    .fetch(into())
            }
        };
        let is_signalled = self.op != Operation::Inject;
        let number = (peer * self.outgoing.count + index) as u64;
        op.context = is_signalled.then_some(FIRST_TRANSMIT_CONTEXT + number);
        let is_accepted = accepted(link.endpoint.post(&op))?;
        self.in_flight += usize::from(is_accepted && is_signalled);
        Ok(is_accepted)
    }

    /// Which of [`Payload::bytes`] a plain write carries in this iteration.
    fn version(&self, iteration: u64) -> u64 {
        match self.check {
            true => iteration,
            false => (iteration >> u8::from(self.is_bidirectional)) % 2 * WRITE_SHIFT as u64,
        }
    }

    /// Posts receives into the free slots, as far as the provider takes them now.
    #[inline]
    fn post_receives(&mut self) -> Result {
        while let Some(&slot) = self.free_slots.last() {
            let peer = slot / self.slots;
            if self.unposted[peer] > 0 {
                let (inbox, start) = self.locate(slot);
                let into = |size| Op::recv(inbox.span(start..start + size));
                let op = match self.op {
                    Operation::Tagged => into(self.incoming.size).tag(TAG),
                    Operation::Send | Operation::Inject => into(self.incoming.size),
                    // No read or atomic touches the last byte.
                    Operation::Read | Operation::Atomic => Op::recv(inbox.span(inbox.len() - 1..)),
                    // CQ data needs no room, but efa-direct refuses a receive with no descriptor.
                    _ => into(0),
                };
                if !accepted(
                    self.links.peers[peer]
                        .endpoint
                        .post(&op.context(slot as u64)),
                )? {
                    break;
                }
                self.unposted[peer] -= 1;
            }
            self.free_slots.pop();
        }
        Ok(())
    }

    /// Reads the CQ once. False if it was empty.
    #[inline]
    fn poll(&mut self) -> Result<bool> {
        let count = match self.links.cq.read(&mut self.entries) {
            Ok(count) => count,
            Err(error) if error.is_again() => return Ok(false),
            Err(error) if error.code() == Some(Code::EAVAIL) => {
                return Err(Error::Entry(Box::new(self.links.cq.read_error()?)));
            }
            Err(error) => return Err(error),
        };
        for index in 0..count {
            let Completion { context, len, .. } = self.entries[index];
            match context {
                Some(context) if context / FIRST_TRANSMIT_CONTEXT == 1 => {
                    ensure!(self.in_flight > 0, "an operation completed twice");
                    self.in_flight -= 1;
                }
                _ => self.arrive(context, len)?,
            }
        }
        Ok(true)
    }

    #[inline]
    fn arrive(&mut self, context: Option<u64>, len: usize) -> Result {
        let slot_count = self.slots * self.links.peers.len();
        let slot = context
            .map(|slot| slot as usize)
            .filter(|&slot| slot < slot_count);
        self.free_slots.extend(slot);
        if self.op.is_message() {
            let (slot, size) = match slot {
                Some(slot) => (slot, self.incoming.size),
                None => return Err(Error::wrong("a receive completed without its context")),
            };
            if self.check {
                ensure!(len == size, "a message of {size} bytes arrived as {len}");
                let iteration = self.arrivals / self.burst_len();
                // The prefix holds whatever the provider put there.
                let ((inbox, offset), prefix) = (self.locate(slot), self.links.prefix);
                let (offset, size) = (offset + prefix, size - prefix);
                match self.is_bidirectional {
                    // With no answer between windows, a message may pass those of earlier ones.
                    true => self.payload.check_any(inbox, offset, size)?,
                    false => {
                        (self.payload).check(inbox, offset, size, iteration + prefix as u64)?
                    }
                }
            }
        }
        self.arrivals += 1;
        Ok(())
    }

    fn burst_len(&self) -> u64 {
        (self.incoming.count * self.links.peers.len()) as u64
    }

    fn is_drained(&self) -> bool {
        self.in_flight == 0
    }

    #[inline]
    async fn poll_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result {
        let mut eager_reads = self.eager_reads;
        while !is_done(self) {
            if self.poll()? {
                continue;
            }
            if !self.free_slots.is_empty() {
                self.post_receives()?;
            }
            match eager_reads.checked_sub(1) {
                Some(left) => eager_reads = left,
                None => self.job.idle().await,
            }
        }
        Ok(())
    }

    /// Waits for all that the peers send in this iteration.
    async fn await_burst(&mut self, iteration: u64) -> Result {
        if self.op != Operation::Write {
            let count = (iteration + 1) * self.burst_len();
            self.poll_until(|this| this.arrivals >= count).await?;
        }
        if self.op.is_message() {
            return Ok(());
        }
        for peer in 0..self.links.peers.len() {
            for index in 0..self.incoming.count {
                self.await_write(
                    peer * self.slots + self.first_slot(iteration) + index,
                    iteration,
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn await_write(&mut self, slot: usize, iteration: u64) -> Result {
        let ((inbox, offset), size) = (self.locate(slot), self.incoming.size);
        if self.op == Operation::Write {
            self.watch_memory(slot, iteration).await?;
        }
        let mut deadline = None;
        while self.check
            && let Err(error) = self.payload.check(inbox, offset, size, iteration)
        {
            // After an entry with CQ data no byte may be missing, unless it was the next window's.
            let now = self.job.now();
            let may_straggle = self.op == Operation::Write || self.is_bidirectional;
            if !may_straggle || now > *deadline.get_or_insert(now + STRAGGLER_LIMIT) {
                return Err(error);
            }
            if !self.poll()? {
                self.job.idle().await;
            }
        }
        Ok(())
    }

    /// Waits for a plain write. Its last byte alone would not do: no provider has to place that last.
    async fn watch_memory(&mut self, slot: usize, iteration: u64) -> Result {
        let ((inbox, offset), size) = (self.locate(slot), self.incoming.size);
        let (version, mut eager_reads) = (self.version(iteration), self.eager_reads);
        let mut watched = (0..size - 1)
            .step_by(WATCH_STRIDE)
            .chain([size - 1])
            .peekable();
        loop {
            // Memory is read after the poll, which may itself have placed the data.
            let has_moved = self.poll()?;
            while let Some(&at) = watched.peek() {
                let mut byte = [0];
                inbox.read(offset + at, &mut byte)?;
                if byte[0] != self.payload.bytes(version, size)[at] {
                    break;
                }
                watched.next();
            }
            if watched.peek().is_none() {
                return Ok(());
            } else if eager_reads > 0 {
                eager_reads -= 1;
            } else if !has_moved {
                self.job.idle().await;
            }
        }
    }

    fn check_fetched(&mut self, iteration: u64) -> Result {
        let (inbox, size) = (&self.links.peers[0].inbox, self.outgoing.size);
        for index in (0..self.outgoing.count).filter(|_| self.check) {
            let offset = index * self.stride;
            if self.op == Operation::Atomic {
                self.payload.check_sums(inbox, offset, size, iteration)?;
            } else {
                self.payload.check(inbox, offset, size, 0)?;
                self.payload.clear(inbox, offset, size)?;
            }
        }
        Ok(())
    }
}

#[inline]
fn accepted(posted: Result) -> Result<bool> {
    match posted {
        Ok(()) => Ok(true),
        Err(error) if error.is_again() => Ok(false),
        Err(error) => Err(error),
    }
}
