//! The guard for [`NeedsContactFromBothSides`](super::Quirk::NeedsContactFromBothSides).
//!
//! An shm endpoint learns where a peer in its own process has its memory only from that peer's
//! connection request, and a peer that is already connected never sends one. So each endpoint sends
//! its request when it inserts the address, and posts nothing more until the other has read it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use muslin_transport::{Addr, AvId, Code, Error, Op, OpKind, Result};

use super::addresses::Av;
use super::endpoints::Endpoint;
use super::invoker::Invoker;
use super::table::Table;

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

pub(super) fn publish_name(endpoint: &Endpoint, name: &[u8]) {
    if let Some(reads) = &endpoint.reads {
        let mut named = NAMED.lock().unwrap_or_else(PoisonError::into_inner);
        named.retain(|(other, reads)| reads.strong_count() > 0 && other != name);
        named.push((name.to_vec(), Arc::downgrade(reads)));
    }
}

/// Answers `FI_EAGAIN` until the peer has read the request that [`make_contact`] sent.
#[inline]
pub(super) fn check_contact(avs: &Table<Av>, endpoint: &Endpoint, op: &Op) -> Result {
    if endpoint.reads.is_none() || op.kind == OpKind::Recv {
        return Ok(());
    }
    let av = endpoint.av.and_then(|av| avs.find(av.0));
    match av.and_then(|av| av.entries.get(&op.peer)?.contact.as_ref()) {
        Some(contact) if contact.peers_reads.load(SeqCst) < contact.answered_at => {
            Err(Error::call(op.call(), Code::EAGAIN))
        }
        _ => Ok(()),
    }
}

/// Makes the endpoints bound to `av` send connection requests to a new peer in this process.
///
/// shm sends the request instead of the first post, which gets `FI_EAGAIN`. An endpoint that
/// has driven progress is skipped: it may be connected already, and would deliver the message.
pub(super) fn make_contact(
    invoker: &Invoker,
    endpoints: &Table<Endpoint>,
    av: AvId,
    name: &[u8],
    peer: Addr,
) -> Option<Contact> {
    let named = NAMED.lock().unwrap_or_else(PoisonError::into_inner);
    let peers_reads = named.iter().find(|it| it.0 == name)?.1.upgrade()?;
    drop(named);
    let is_fresh = |reads: &Reads| reads.load(SeqCst) == 0;
    let mut has_sent = false;
    for (_, endpoint) in endpoints.iter() {
        if endpoint.av == Some(av)
            && endpoint.is_enabled
            && endpoint.reads.as_ref().is_some_and(is_fresh)
        {
            let (ep, nothing) = (endpoint.fid, c"".as_ptr().cast());
            // SAFETY: the endpoint is open, and its vector holds the address.
            let _ = unsafe {
                invoke!(
                    invoker.activity,
                    "fi_inject",
                    (*ep).msg,
                    inject(ep, nothing, 0, peer.0)
                )
            };
            has_sent = true;
        }
    }
    has_sent.then(|| Contact {
        answered_at: peers_reads.load(SeqCst).next_multiple_of(2) + 2,
        peers_reads,
    })
}
