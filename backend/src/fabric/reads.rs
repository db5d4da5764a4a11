//! Counts of queue reads, by which `contact.rs` knows that a peer in this process has made progress.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Counts the starts and ends of reads that drive an endpoint's progress. It is odd during one.
pub(super) type Reads = Arc<AtomicU64>;

/// A connection request that the peer may not have read yet.
pub(super) struct Contact {
    pub peers_reads: Reads,
    /// The value of `peers_reads` once a read that began after the request has ended.
    pub answered_at: u64,
}

/// The endpoints of this process that have given out their names.
static NAMED: Mutex<Vec<(Vec<u8>, Weak<AtomicU64>)>> = Mutex::new(Vec::new());

/// Runs a queue read, and counts its start and end for each endpoint that it drives.
#[inline(always)]
pub(super) fn counting<T>(counts: &[Reads], is_alone: bool, read: impl FnOnce() -> T) -> T {
    // A locked instruction at every poll is a large share of shm's latency.
    let step = || match is_alone {
        true => counts
            .iter()
            .for_each(|it| it.store(it.load(Relaxed) + 1, Relaxed)),
        false => counts.iter().for_each(|it| _ = it.fetch_add(1, SeqCst)),
    };
    step();
    let result = read();
    step();
    result
}

/// Lets other ranks of this process find an endpoint's count by its name.
pub(super) fn publish_reads(name: &[u8], reads: &Reads) {
    let mut named = NAMED.lock().unwrap_or_else(PoisonError::into_inner);
    named.retain(|(other, reads)| reads.strong_count() > 0 && other != name);
    named.push((name.to_vec(), Arc::downgrade(reads)));
}

pub(super) fn find_reads(name: &[u8]) -> Option<Reads> {
    let named = NAMED.lock().unwrap_or_else(PoisonError::into_inner);
    named.iter().find(|it| it.0 == name)?.1.upgrade()
}
