//! A transfer's bytes: when they are read from its buffer, and how they reach its target.

use muslin_models::random::Purpose;
use muslin_models::rules::{Fact, Level, Payload, Protocol};
use muslin_transport::Flags;

use super::record::{audit, crash_on_address};
use crate::base::Tx;
use crate::ledger::{AtomicPost, Post};
use crate::memory::{self, Segment};
use crate::parts::Parts;

/// Above this size a buffer is read as late as its completion allows, which saves a copy.
const LARGEST_EARLY_READ: usize = 16 << 10;

/// Reads as much of an accepted post's buffers as must be read now, with any damage that a rule does.
#[inline(always)]
pub fn read_at_post(p: &mut Parts, tx: Tx, post: &Post, effect: Option<Payload>) {
    match post.bytes {
        Some(bytes) => {
            let mut payload = p.ledger.spares.take(bytes.len());
            let it = &mut p.ledger[tx];
            payload.extend_from_slice(&bytes[..it.size]);
            (it.payload, it.is_staged) = (payload, true);
        }
        None => read_if_due(p, tx, post, effect),
    }
    if let Some(atomic) = post.atomic {
        read_comparands(p, tx, atomic);
    }
    if let Some(effect) = effect {
        damage(p, tx, post, effect);
    }
}

fn read_if_due(p: &mut Parts, tx: Tx, post: &Post, effect: Option<Payload>) {
    let it = &mut p.ledger[tx];
    it.is_read_late = effect == Some(Payload::ReadLate);
    let is_small = it.size <= LARGEST_EARLY_READ && !it.facts.has(Fact::Rendezvous);
    let is_early = (it.level <= Level::Sent || post.atomic.is_some() || is_small)
        && !p.endpoints[it.origin.ep].profile.settings.late_reads;
    let is_due = (it.flags.contains(Flags::INJECT) || is_early) && it.protocol != Protocol::Direct;
    if !post.sends_bytes() {
        it.is_staged = true;
    } else if (is_due || effect.is_some()) && !it.is_read_late {
        stage(p, tx);
    }
}

fn read_comparands(p: &mut Parts, tx: Tx, atomic: &AtomicPost) {
    let it = &mut p.ledger[tx];
    let (origin, size) = (it.origin, it.size);
    if !memory::gather(
        &mut *p.memory,
        origin.rank(),
        atomic.compare,
        size,
        &mut it.extras().compare,
    ) {
        crash_on_address(p, origin);
    }
}

#[cold]
fn damage(p: &mut Parts, tx: Tx, post: &Post, effect: Payload) {
    let it = &mut p.ledger[tx];
    let fill_with_address = |bytes: &mut [u8], buffers: &[Segment]| {
        let address = buffers
            .first()
            .map_or(0, |first| first.address)
            .to_ne_bytes();
        bytes
            .iter_mut()
            .zip(address.iter().cycle())
            .for_each(|(byte, it)| *byte = *it);
    };
    match (effect, post.atomic) {
        (Payload::FirstSegment, _) => {
            let kept = post.local.first().map_or(usize::MAX, |first| first.len);
            it.payload.iter_mut().skip(kept).for_each(|byte| *byte = 0);
        }
        (Payload::Garbage, _) => {
            // The first 16 keys of garbage belong to the fields of entries.
            for (key, chunk) in (16..).zip(it.payload.chunks_mut(8)) {
                let garbage = p
                    .policy
                    .rules
                    .random
                    .draw(it.origin.serial, Purpose::Garbage(key));
                chunk.copy_from_slice(&garbage.to_le_bytes()[..chunk.len()]);
            }
        }
        (Payload::Address, Some(atomic)) => {
            fill_with_address(&mut it.payload, post.local);
            fill_with_address(&mut it.extras().compare, atomic.compare);
        }
        _ => {}
    }
}

/// Reads a transfer's buffer into its payload, unless that has been done.
#[inline(always)]
pub fn stage(p: &mut Parts, tx: Tx) {
    if !p.ledger[tx].is_staged {
        read_buffer(p, tx);
    }
}

fn read_buffer(p: &mut Parts, tx: Tx) {
    audit(p, |auditor, ledger| auditor.read_source(&ledger[tx]));
    let size = p.ledger[tx].size;
    let payload = p.ledger.spares.take(size);
    let it = &mut p.ledger[tx];
    (it.payload, it.is_staged) = (payload, true);
    if !memory::gather(
        &mut *p.memory,
        it.origin.rank(),
        &it.local,
        size,
        &mut it.payload,
    ) {
        let origin = it.origin;
        crash_on_address(p, origin);
    }
}

/// A completion gives the buffer back to the program, so bytes that are still needed are read now.
#[inline(always)]
pub fn stage_before_completion(p: &mut Parts, tx: Tx) {
    let it = &p.ledger[tx];
    if !it.is_staged && it.needs_bytes() && !it.is_read_late && p.endpoints[it.origin.ep].is_open {
        read_buffer(p, tx);
    }
}

/// Copies the first `len` bytes of a transfer into its target. False if `into` is not mapped.
#[inline(always)]
pub fn copy_to_target(p: &mut Parts, tx: Tx, target: usize, into: &[Segment], len: usize) -> bool {
    let it = &p.ledger[tx];
    match it.is_staged {
        true => memory::scatter(
            &mut *p.memory,
            target,
            into,
            &it.payload[..len.min(it.payload.len())],
        ),
        false => copy_from_buffer(p, tx, target, into, len),
    }
}

fn copy_from_buffer(p: &mut Parts, tx: Tx, target: usize, into: &[Segment], len: usize) -> bool {
    let it = &p.ledger[tx];
    let origin = it.origin;
    if memory::copy_between(
        &mut *p.memory,
        (origin.rank(), &it.local),
        (target, into),
        len,
    ) {
        return true;
    }
    // If the bad address is the initiator's, the run ends over that, and the target is not at fault.
    let is_source_bad = !memory::is_mapped(&mut *p.memory, origin.rank(), &it.local, len);
    if is_source_bad {
        crash_on_address(p, origin);
    }
    is_source_bad
}

/// Keeps a rank busy while it copies to or from a peer's memory, for as long as a packet would take.
pub fn spend_on_copy(p: &mut Parts, tx: Tx, rank: usize, bytes: usize) {
    let it = &p.ledger[tx];
    let random = p
        .policy
        .rules
        .random
        .draw(it.origin.serial, Purpose::Delay(6));
    let duration = p.net.transmit(p.channels[it.link].route, bytes, random) - p.net.now();
    p.net.set_now(p.ranks.spend(rank, duration));
}
