//! Pinning pages within the limit on locked memory, and what becomes of them when their process
//! unmaps them or forks.

use std::ops::Range;

use muslin_models::rules::{Fact, Settings};
use muslin_transport::Result;

use super::call_rules;
use crate::base::{DomainKey, Ep, Origin, PinKey, Place};
use crate::history::{OverLimit, StaleUse};
use crate::memory::{CacheLimits, Loss, LostBy, Segment, pages_in};
use crate::parts::Parts;
use crate::policy::{Ruling, SetupCall};

/// Pages that a call needs pinned.
pub struct Need {
    pub domain: DomainKey,
    pub range: Range<u64>,
    /// What they count against the limit on locked memory.
    pub locked: u64,
    pub place: Place,
    pub cache: Option<CacheLimits>,
}

pub fn cache_of(settings: &Settings) -> Option<CacheLimits> {
    let (count, bytes) = (
        settings.mr_cache_count.0,
        settings.mr_cache_size.resolve(usize::MAX),
    );
    (count > 0 && bytes > 0).then_some(CacheLimits { count, bytes })
}

/// The most bytes that a domain's process may pin, unless it has no limit.
pub fn limit_of(p: &Parts, domain: DomainKey) -> Option<u64> {
    let domain = &p.domains[domain];
    let own = p.memory.locked_limit(domain.rank as usize);
    let limit = own.unwrap_or(domain.profile.settings.locked_memory.resolve(usize::MAX));
    (limit < u64::MAX).then_some(limit)
}

/// Runs the rules on a call that pins `wanted` more bytes, once the cache has made what room it can.
/// Also returns whether they fit.
pub fn apply_rules(
    p: &mut Parts,
    call: SetupCall,
    (domain, place): (DomainKey, Place),
    wanted: u64,
) -> Result<(Ruling, bool)> {
    let limit = (wanted > 0 && call.asks_for(Fact::OverMemlock)).then(|| limit_of(p, domain));
    let exceeded = limit
        .flatten()
        .filter(|limit| !make_room(p, domain, wanted, *limit));
    let call = call.with(Fact::OverMemlock, exceeded.is_some());
    let ruling = call_rules::apply(p, &call);
    if let (Err(_), Some(limit)) = (&ruling, exceeded) {
        let (rank, pinned) = (call.rank, p.pins.pinned_by(call.rank));
        let refused = OverLimit {
            rank,
            call: call.name,
            place,
            wanted,
            pinned,
            limit,
        };
        p.history.pinning.over_limit.get_or_insert(refused);
    }
    Ok((ruling?, exceeded.is_none()))
}

/// Unpins idle pins until `wanted` bytes fit. False if they never do.
fn make_room(p: &mut Parts, domain: DomainKey, wanted: u64, limit: u64) -> bool {
    let rank = p.domains[domain].rank as usize;
    let fits = |p: &Parts| p.pins.pinned_by(rank).saturating_add(wanted) <= limit;
    if fits(p) {
        return true;
    }
    // A pin that the provider made for a post counts as idle, so look for operations that need it.
    let transfers = p.ledger.transfers().map(|(_, it)| it);
    let transfers = transfers.filter(|it| it.origin.rank() == rank && !it.is_complete());
    let receives = p.ledger.receives().map(|(_, it)| it);
    let buffers = (transfers.flat_map(|it| &it.local)).chain(
        receives
            .filter(|it| it.origin.rank() == rank)
            .flat_map(|it| &it.local),
    );
    let mut busy = Vec::from_iter(buffers.flat_map(|it| p.pins.over(rank, &it.range())));
    busy.sort_unstable();
    for key in Vec::from_iter(p.pins.idle_in(domain)) {
        if !fits(p) && busy.binary_search(&key).is_err() {
            p.pins.evict(key);
        }
    }
    free_views(p);
    fits(p)
}

/// Pins some pages, or takes the cached pin `hit`. The caller becomes a user.
pub fn acquire(p: &mut Parts, need: &Need, hit: Option<PinKey>) -> PinKey {
    if let Some(key) = hit {
        p.pins.add_user(key);
        return key;
    }
    let owner = (p.domains[need.domain].rank as usize, need.domain);
    let key = p
        .pins
        .insert(owner, (need.range.clone(), need.locked), need.place);
    if let Some(limits) = need.cache {
        p.pins.cache(key, limits);
        free_views(p);
    }
    key
}

pub fn release(p: &mut Parts, key: PinKey, lingers: bool) {
    p.pins.release(key, lingers);
    free_views(p);
}

/// Runs the rules on `fi_enable`, and pins the buffers that the provider keeps for the endpoint.
/// False if a rule makes the call do nothing.
pub fn admit_enable(p: &mut Parts, ep: Ep, call: SetupCall) -> Result<bool> {
    let (domain, place) = (p.endpoints[ep].domain, p.ranks.place());
    let (rank, settings) = (call.rank, &p.endpoints[ep].profile.settings);
    let (held, wanted) = (settings.pinned_at_open.0, settings.pinned_at_enable.0);
    let (ruling, fits) = apply_rules(p, call, (domain, place), wanted)?;
    if fits {
        p.pins
            .pin_for_endpoint((rank, ep), held.saturating_add(wanted));
    }
    Ok(ruling.dropped_by.is_none())
}

/// Empties the cache of a domain that closes.
pub fn flush(p: &mut Parts, domain: DomainKey) {
    Vec::from_iter(p.pins.idle_in(domain))
        .into_iter()
        .for_each(|key| p.pins.evict(key));
    free_views(p);
}

fn free_views(p: &mut Parts) {
    p.pins
        .dropped_views
        .drain(..)
        .for_each(|view| p.memory.drop_pages(view));
}

/// A rank is about to unmap a range. `is_raw` says that it bypasses the C library to do so.
pub fn unmap(p: &mut Parts, rank: usize, range: Range<u64>, is_raw: bool, place: Place) {
    for key in p.pins.over(rank, &range) {
        let pin = &p.pins[key];
        let misses = p.domains[pin.domain]
            .profile
            .settings
            .monitor_misses_system_calls;
        if is_raw && misses && pin.is_cached {
            lose(p, key, &range, LostBy::MissedUnmap, place);
            continue;
        } else if pin.users > 0 {
            lose(p, key, &range, LostBy::Unmap, place);
        }
        p.pins.evict(key);
    }
    free_views(p);
}

/// A rank is about to fork.
pub fn fork(p: &mut Parts, rank: usize) {
    const ALL: Range<u64> = 0..u64::MAX;
    for key in p.pins.over(rank, &ALL) {
        if p.domains[p.pins[key].domain]
            .profile
            .settings
            .fork_moves_pages
        {
            lose(p, key, &ALL, LostBy::Fork, p.ranks.place());
        }
    }
}

fn lose(p: &mut Parts, key: PinKey, range: &Range<u64>, by: LostBy, place: Place) {
    let pin = &p.pins[key];
    let pages = pages_in(&(pin.range.start.max(range.start)..pin.range.end.min(range.end)));
    let view = pin.loss.map(|it| it.view);
    if let Some(view) = p
        .memory
        .keep_pages(pin.rank as usize, view, pages, by == LostBy::Fork)
    {
        p.pins.note_loss(key, Loss { by, place, view });
    }
}

/// Points a buffer at the pages that the NIC has for it, if its process has lost those.
/// Returns whether it has.
pub fn redirect(p: &mut Parts, key: PinKey, buffer: &mut Segment, origin: &Origin) -> bool {
    let pin = &p.pins[key];
    let is_lost = |it: &Loss| {
        p.memory
            .has_lost_pages(pin.rank as usize, it.view, buffer.range())
    };
    let Some(loss) = pin.loss.filter(is_lost) else {
        return false;
    };
    let causes = &p.domains[pin.domain].profile.settings.causes;
    p.history.pinning.note_stale_use(StaleUse {
        origin: *origin,
        owner: (pin.rank as usize, pin.place),
        loss,
        rule: match loss.by {
            LostBy::Unmap => None,
            LostBy::MissedUnmap => causes.monitor_misses_system_calls,
            LostBy::Fork => causes.fork_moves_pages,
        },
    });
    buffer.address = buffer.address.wrapping_add(loss.view);
    true
}
