//! The buffers that a NIC reaches by itself. They need pinned pages, and it may have stale ones.

use muslin_transport::{Access, Flags, OpKind, Result};

use super::{pinning, registration};
use crate::base::{Origin, Tx};
use crate::ledger::{Post, Slice};
use crate::memory::{Segment, Segments, pieces};
use crate::parts::Parts;

/// Registers what a post needs. Returns the buffers to use in place of its own, if any are stale.
#[inline(never)]
pub fn of_post(p: &mut Parts, origin: &Origin, post: &Post) -> Result<Option<Segments>> {
    let (endpoint, size) = (&p.endpoints[origin.ep], post.size() as u64);
    let (settings, flags) = (&endpoint.profile.settings, endpoint.describe(post, 0).0);
    let [sends, writes] = [settings.pins_sends_above, settings.pins_writes_above]
        .map(|it| it.resolve(endpoint.profile.info.inject_size));
    let is_copied = flags.contains(Flags::INJECT);
    let access = match post.kind {
        _ if !settings.pins_memory || !post.uses_buffers(flags) => return Ok(None),
        OpKind::Send if size > sends && !is_copied => Access::SEND,
        OpKind::Write if size > writes && !is_copied => Access::WRITE,
        OpKind::Read if writes < u64::MAX => Access::READ,
        OpKind::Recv if settings.pins_posted_receives => Access::RECV,
        _ => return Ok(None),
    };
    let (mut buffers, mut is_stale) = (Segments::from_slice(post.local), false);
    for buffer in &mut buffers {
        is_stale |= prepare(p, origin, buffer, access)?;
    }
    Ok(is_stale.then_some(buffers))
}

/// Registers the part of a receive that a rendezvous fills, where that was not done at its post.
#[inline(never)]
pub fn of_rendezvous(p: &mut Parts, slice: &Slice) {
    let rx = slice.rx;
    let (origin, local) = (p.ledger[rx].origin, p.ledger[rx].local.clone());
    let settings = &p.endpoints[origin.ep].profile.settings;
    if !settings.pins_memory
        || settings.pins_posted_receives
        || (slice.copied as u64) < settings.min_read_rendezvous.0
    {
        return;
    }
    for (address, len) in pieces(&local, slice.offset, slice.copied) {
        let Some(index) = local.iter().position(|it| it.range().contains(&address)) else {
            continue;
        };
        let mut part = Segment {
            address,
            len,
            ..local[index]
        };
        // A buffer that an earlier message found stale is already redirected.
        let is_own = p.memory.own_address(address) == address;
        match is_own.then(|| prepare(p, &origin, &mut part, Access::RECV)) {
            Some(Ok(true)) => p.ledger[rx].local[index].address += part.address - address,
            // No call is there to fail, so the data is taken to arrive some other way.
            Some(Err(_)) => _ = p.history.calls.take_explanation(),
            _ => {}
        }
    }
}

/// Redirects the parts of a target's memory that an access reaches through stale regions.
#[cold]
pub fn of_target(p: &mut Parts, tx: Tx, segments: &mut Segments) {
    let (origin, domain) = (p.ledger[tx].origin, p.endpoints[p.ledger[tx].to].domain);
    for (index, segment) in segments.iter_mut().enumerate() {
        let region = (p.regions).with_remote_key(domain, p.ledger[tx].remote()[index].key);
        if let Some(pin) = region.and_then(|it| it.pin) {
            pinning::redirect(p, pin, segment, &origin);
        }
    }
}

/// Returns whether the buffer is stale, and has been redirected.
fn prepare(p: &mut Parts, origin: &Origin, buffer: &mut Segment, access: Access) -> Result<bool> {
    let endpoint = &p.endpoints[origin.ep];
    if let Some(region) = buffer
        .region
        .and_then(|key| p.regions.find(origin.rank(), key))
    {
        return Ok(region
            .pin
            .is_some_and(|pin| pinning::redirect(p, pin, buffer, origin)));
    } else if buffer.len == 0 || endpoint.profile.demands_descriptors {
        return Ok(false);
    }
    let domain = endpoint.domain;
    let Some(pin) = registration::register_on_demand(p, origin, buffer, access)? else {
        return Ok(false);
    };
    let is_stale = pinning::redirect(p, pin, buffer, origin);
    // Only a limit makes it worth knowing for how long the operation holds an uncached pin.
    let lingers = !p.pins[pin].is_cached && pinning::limit_of(p, domain).is_some();
    pinning::release(p, pin, lingers);
    Ok(is_stale)
}
