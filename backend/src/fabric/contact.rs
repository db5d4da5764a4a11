//! The guard for [`NeedsContactFromBothSides`](super::Quirk::NeedsContactFromBothSides).
//!
//! An shm endpoint learns where a peer in its own process has its memory only from that peer's
//! connection request, and a peer that is already connected never sends one. So each endpoint sends
//! its request when it inserts the address, and posts nothing more until the other has read it.

use std::sync::atomic::Ordering::SeqCst;

use muslin_transport::{Addr, AvId, Code, Error, Op, OpKind, Result};

use super::addresses::Av;
use super::endpoints::Endpoint;
use super::invoker::Invoker;
use super::reads::{Contact, Reads, find_reads};
use super::table::Table;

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
    let peers_reads = find_reads(name)?;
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
