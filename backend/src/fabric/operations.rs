//! The operations that a provider holds, each known to it by an `fi_context2` block of ours.

use std::collections::VecDeque;
use std::ffi::c_void;

use muslin_sys::fi_context2;
use muslin_transport::{Addr, Code, EndpointId, Error, Op, OpKind, RegionId, Result, Site};
use smallvec::SmallVec;

use super::calls::Buffers;
use super::memory::Mapping;

const BLOCK: usize = size_of::<fi_context2>();
/// How many operations a rank can have pending. Only the pages in use take memory.
const MAX_PENDING: usize = 1 << 20;
/// A finished operation's block is reused only after this many others finish, so that a duplicate
/// entry from the provider still shows the right context.
const REUSE_DELAY: usize = 64;
/// How many operations that will not be signalled are remembered, for their error entries.
const MAX_SILENT: usize = 1 << 16;
/// rxm fetches a larger message from its sender, in what is called a rendezvous.
pub(super) const EAGER_LIMIT: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Its entry will end it.
    Pending,
    /// A multi-receive buffer, which only an entry with `FI_MULTI_RECV` ends.
    Multiple,
    /// A peek that claims what it finds.
    Claiming,
    /// The block holds a claimed message, for the receive that has the same context.
    Claimed,
    /// It has no entry unless it fails.
    Silent,
    /// Its endpoint is closed, but its entry may lie in the queue.
    Orphaned,
    Finished,
}

pub(super) struct Operation {
    pub stage: Stage,
    pub context: Option<u64>,
    pub endpoint: EndpointId,
    pub is_receive: bool,
    pub size: usize,
    pub peer: Addr,
    pub call: &'static str,
    pub site: Site,
    pub regions: SmallVec<[RegionId; 4]>,
    /// Under `FI_ASYNC_IOV`, the vectors that the provider may read until the operation ends.
    pub vectors: Option<Box<Buffers>>,
    /// Whether the program has asked to cancel it.
    pub is_cancelled: bool,
}

impl Operation {
    #[inline]
    pub fn new(stage: Stage, endpoint: EndpointId, op: &Op) -> Self {
        Self {
            stage,
            context: op.context,
            endpoint,
            is_receive: op.kind == OpKind::Recv,
            size: op.size(),
            peer: op.peer,
            call: op.call(),
            site: op.site,
            regions: SmallVec::new(),
            vectors: None,
            is_cancelled: false,
        }
    }

    #[inline]
    pub fn is_large_send(&self) -> bool {
        !self.is_receive && self.size > EAGER_LIMIT
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        matches!(
            self.stage,
            Stage::Pending | Stage::Multiple | Stage::Claiming
        )
    }
}

pub(super) struct Operations {
    blocks: Mapping,
    pub records: Vec<Operation>,
    finished: VecDeque<u32>,
    silent: VecDeque<u32>,
}

impl Operations {
    pub fn new() -> Result<Self> {
        Ok(Self {
            blocks: Mapping::anywhere((MAX_PENDING + MAX_SILENT + REUSE_DELAY) * BLOCK)?,
            records: Vec::new(),
            finished: VecDeque::new(),
            silent: VecDeque::new(),
        })
    }

    /// Takes a block for an operation that is about to be posted.
    #[inline]
    pub fn begin(&mut self, operation: Operation) -> Result<usize> {
        if self.finished.len() > REUSE_DELAY
            && let Some(index) = self.finished.pop_front()
        {
            self.records[index as usize] = operation;
            return Ok(index as usize);
        }
        if self.records.len() * BLOCK == self.blocks.span().len() {
            let reason = format!("more than {MAX_PENDING} operations are pending");
            return Err(Error::refused(operation.call, Code::ENOMEM, reason));
        }
        self.records.push(operation);
        Ok(self.records.len() - 1)
    }

    /// The provider refused the post, so it has not kept the block.
    #[inline]
    pub fn withdraw(&mut self, index: usize) {
        self.records[index].stage = Stage::Finished;
        self.finished.push_front(index as u32);
    }

    /// The provider accepted an operation that it will not signal.
    pub fn remember_silent(&mut self, index: usize) {
        self.silent.push_back(index as u32);
        if self.silent.len() > MAX_SILENT
            && let Some(oldest) = self.silent.pop_front()
        {
            self.finish(oldest as usize);
        }
    }

    #[inline]
    pub fn finish(&mut self, index: usize) {
        self.records[index].stage = Stage::Finished;
        self.finished.push_back(index as u32);
    }

    #[inline]
    pub fn block(&self, index: usize) -> *mut c_void {
        self.blocks.start().wrapping_add(index * BLOCK).cast()
    }

    /// A block that belongs to no operation, for an `fi_cancel` that must find nothing.
    pub fn unused_block(&self) -> *mut c_void {
        self.block(self.records.len())
    }

    /// Finds the operation that owns `block`, without dereferencing the pointer.
    #[inline]
    pub fn index_of(&self, block: *mut c_void) -> Option<usize> {
        let offset = block.addr().wrapping_sub(self.blocks.span().start);
        (offset.is_multiple_of(BLOCK) && offset / BLOCK < self.records.len())
            .then_some(offset / BLOCK)
    }

    pub fn leak(&mut self) {
        self.blocks.leak();
        for record in &mut self.records {
            std::mem::forget(record.vectors.take());
        }
    }

    pub fn pending(&self) -> impl Iterator<Item = &Operation> {
        self.records.iter().filter(|record| record.is_pending())
    }

    /// The operation to cancel: a pending receive before any other, or else the last silent one.
    pub fn find(&self, endpoint: EndpointId, context: u64) -> Option<usize> {
        let is_it = |index: &usize| {
            let record = &self.records[*index];
            record.endpoint == endpoint && record.context == Some(context)
        };
        let pending = (0..self.records.len()).filter(|index| self.records[*index].is_pending());
        let mut silent = self.silent.iter().rev().map(|index| *index as usize);
        (pending
            .filter(is_it)
            .min_by_key(|index| !self.records[*index].is_receive))
        .or_else(|| silent.find(is_it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn operation(stage: Stage, context: u64) -> Operation {
        Operation::new(
            stage,
            EndpointId(0),
            &Op::new(OpKind::Send, Addr(0)).context(context),
        )
    }

    #[test]
    fn only_the_start_of_a_block_in_use_is_ours() {
        let mut operations = Operations::new().unwrap();
        let index = operations.begin(operation(Stage::Pending, 7)).unwrap();
        let block = operations.block(index);
        assert_eq!(operations.index_of(block), Some(index));
        for offset in [-64, 1, 8, 64] {
            assert_eq!(
                operations.index_of(block.wrapping_byte_offset(offset)),
                None
            );
        }
    }

    #[test]
    fn a_long_run_reuses_its_blocks() {
        let mut operations = Operations::new().unwrap();
        for context in 0..4 * MAX_SILENT as u64 {
            let signalled = operations
                .begin(operation(Stage::Pending, context))
                .unwrap();
            operations.finish(signalled);
            let silent = operations.begin(operation(Stage::Silent, context)).unwrap();
            operations.remember_silent(silent);
            assert_eq!(operations.records[signalled].context, Some(context));
        }
        assert!(operations.records.len() <= MAX_SILENT + REUSE_DELAY + 2);
    }
}
