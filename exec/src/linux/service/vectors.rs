//! The check of `FI_ASYNC_IOV`.
//!
//! As with buffers, a change counts only if the provider then needs the vector: it is looked at again
//! when the fabric first touches one of its buffers. The verdict waits for the operation's entry,
//! which shows that the operation was a tracked one.

use muslin_provider::protocol::{Buffer, Post};
use muslin_sim::fabric::Place;

use crate::linux::os::{self, Pid};

/// Operations that have no entry leave their loans behind, so the oldest are dropped.
const MOST_LOANS: usize = 256;
const IOVEC_BYTES: usize = size_of::<libc::iovec>();

/// A post that a rank made.
#[derive(Clone, Copy)]
pub struct Call {
    pub rank: usize,
    pub name: &'static str,
    pub place: Place,
}

pub struct Loan {
    pub call: Call,
    context: u64,
    /// Where its buffers start, until one is touched.
    starts: Vec<u64>,
    /// Each array's address, and what it held at the post.
    arrays: Vec<(u64, Vec<u8>)>,
    pub has_changed: bool,
}

#[derive(Default)]
pub struct Vectors(Vec<Loan>);

fn look(pid: Pid, address: u64, len: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; len];
    os::read_memory(pid, address, &mut bytes).ok()?;
    Some(bytes)
}

impl Vectors {
    /// Stops watching for what a new post might be the one to touch.
    pub fn make_way(&mut self, rank: usize, post: &Post) {
        for loan in self.0.iter_mut().filter(|loan| loan.call.rank == rank) {
            let mut buffers = post.local.iter().chain(&post.compare).chain(&post.result);
            if buffers.any(|buffer| loan.starts.contains(&buffer.address)) {
                loan.starts.clear();
            }
        }
    }

    /// Watches the arrays of a post that has been accepted, if it has several buffers in one.
    pub fn lend(&mut self, pid: Pid, call: Call, post: &Post) {
        let lists = [&post.local, &post.compare, &post.result];
        let lists = || lists.iter().filter(|buffers| buffers.len() > 1);
        let arrays_of = |buffers: &&Vec<Buffer>| {
            [
                (buffers[0].vector, buffers.len() * IOVEC_BYTES),
                (buffers[0].descs, buffers.len() * size_of::<u64>()),
            ]
        };
        let copy = |(address, len)| Some((address, look(pid, address, len)?));
        let arrays: Vec<_> = lists().flat_map(arrays_of).filter_map(copy).collect();
        if arrays.is_empty() {
            return;
        }
        if self.0.len() == MOST_LOANS {
            self.0.remove(0);
        }
        let buffers = lists().flat_map(|buffers| buffers.iter());
        self.0.push(Loan {
            call,
            context: post.context,
            starts: buffers.map(|buffer| buffer.address).collect(),
            arrays,
            has_changed: false,
        });
    }

    /// The fabric reads or writes a rank's memory.
    pub fn touch(&mut self, pid: Pid, rank: usize, address: u64) {
        for loan in self.0.iter_mut().filter(|loan| loan.call.rank == rank) {
            if loan.starts.contains(&address) {
                loan.starts.clear();
                let differs =
                    |(at, then): &(u64, Vec<u8>)| look(pid, *at, then.len()).as_ref() != Some(then);
                loan.has_changed = loan.arrays.iter().any(differs);
            }
        }
    }

    /// Ends the oldest loan that has this context.
    pub fn take(&mut self, rank: usize, context: u64) -> Option<Loan> {
        let is_it = |loan: &Loan| (loan.call.rank, loan.context) == (rank, context);
        Some(self.0.remove(self.0.iter().position(is_it)?))
    }

    pub fn forget_rank(&mut self, rank: usize) {
        self.0.retain(|loan| loan.call.rank != rank);
    }
}
