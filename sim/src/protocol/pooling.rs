//! The pools that belong to a receiver or an object, and those that progress replenishes.

use muslin_models::rules::{Call, Fact, PoolSet, WhenEmpty};
use muslin_transport::{Flags, OpKind, Result};

use super::{call_rules, wire};
use crate::base::{Ep, Origin, Tx};
use crate::channel::State;
use crate::ledger::{Receive, Transfer};
use crate::parts::Parts;
use crate::policy::{Claim, Holder, SetupCall};

#[inline(never)]
pub fn take_at_post(p: &mut Parts, it: &Transfer, which: PoolSet) {
    let pools = &p.endpoints[it.origin.ep].profile.of(it.kind).pools;
    p.policy.pools.take_until_progress(pools, &it.into(), which);
    p.endpoints.inbox(it.origin.ep).awaits_replenishing = true;
}

#[inline(never)]
pub fn take_at_target(p: &mut Parts, tx: Tx, is_unexpected: bool) {
    let it = &p.ledger[tx];
    let applicable = p.endpoints[it.origin.ep].profile.of(it.kind);
    let which = match is_unexpected {
        true => applicable.until_progress.if_unexpected,
        false => applicable.until_progress.at_target,
    };
    p.policy
        .pools
        .take_until_progress(&applicable.pools, &it.into(), which);
    p.endpoints.inbox(it.to).awaits_replenishing = true;
}

#[inline(never)]
pub fn take_for_receive(p: &mut Parts, origin: &Origin, which: PoolSet) {
    let pools = &p.endpoints[origin.ep].profile.of(OpKind::Recv).pools;
    p.policy
        .pools
        .take_until_progress(pools, &origin.into(), which);
    p.endpoints.inbox(origin.ep).awaits_replenishing = true;
}

#[inline(never)]
pub fn replenish(p: &mut Parts, ep: Ep) {
    p.endpoints.inbox(ep).awaits_replenishing = false;
    p.policy.pools.replenish(ep);
    if p.endpoints[ep].refusal.is_some() {
        p.ranks.wake(p.endpoints.rank_of(ep));
    }
}

/// Makes room for a message that is about to become unexpected.
#[inline(never)]
pub fn evict_for_message(p: &mut Parts, tx: Tx) {
    let it = &p.ledger[tx];
    let pools = &p.endpoints[it.origin.ep].profile.of(it.kind).pools;
    if let Some(pool) = p
        .policy
        .pools
        .first_empty(pools, &it.into(), WhenEmpty::Evict)
    {
        let has_evicted = evict(p, it.to, PoolSet::of(pool.id));
        p.ledger[tx].add_fact(Fact::Evicted, has_evicted);
    }
}

/// Makes room for a receive, if it is going to wait.
pub fn evict_for_receive(p: &mut Parts, it: &mut Receive) {
    let pools = &p.endpoints[it.origin.ep].profile.of(OpKind::Recv).pools;
    let will_wait =
        !it.facts.has(Fact::Matchable) && !it.flags.intersects(Flags::PEEK | Flags::CLAIM);
    if will_wait
        && let Some(pool) = p
            .policy
            .pools
            .first_empty(pools, &Claim::from(&*it), WhenEmpty::Evict)
    {
        let has_evicted = evict(p, it.origin.ep, PoolSet::of(pool.id));
        it.facts = it.facts.with(Fact::Evicted, has_evicted);
    }
}

/// Returns whether any of the endpoint's unexpected messages held a unit.
#[cold]
fn evict(p: &mut Parts, ep: Ep, pool: PoolSet) -> bool {
    let messages = p.endpoints.matching_of(ep).messages();
    let holds = |tx: &Tx| !p.ledger[*tx].pools.unexpected.intersection(pool).is_empty();
    let holders: Vec<_> = messages.filter(holds).collect();
    for tx in &holders {
        wire::return_to_pools(p, *tx, pool);
        let held = &mut p.ledger[*tx].pools.unexpected;
        *held = held.without(pool);
    }
    !holders.is_empty()
}

/// Tells the rules of a set-up call which pools have no room for its object.
pub fn with_empty_pools(p: &Parts, mut call: SetupCall, origin: &Origin) -> SetupCall {
    let pools = p.endpoints[origin.ep].profile.pools_held_by(call.call);
    call.situation.empty_pools = p.policy.pools.levels(&pools, &origin.into()).0;
    call
}

pub fn hold(p: &mut Parts, holder: Holder, origin: &Origin) {
    let call = match holder {
        Holder::Endpoint(_) => Call::Enable,
        Holder::Region(_) => Call::EnableRegion,
        Holder::Connections(_) => Call::Connect,
    };
    let pools = p.endpoints[origin.ep].profile.pools_held_by(call);
    p.policy.pools.hold(holder, &pools, origin);
}

/// Lets the rules refuse the connection that a transfer is about to start, and charges both ends.
pub fn admit_connection(p: &mut Parts, it: &Transfer) -> Result {
    let (from, to) = (it.origin.ep, it.to);
    let is_new = p.channels[it.link.reverse()].state == State::Idle && p.endpoints[to].is_open;
    if !is_new || p.endpoints[from].profile.connection_pools == 0 {
        return Ok(());
    }
    let call = call_rules::on_endpoint(p, from, (Call::Connect, it.origin.call));
    call_rules::apply(p, &with_empty_pools(p, call, &it.origin))?;
    for ep in [from, to] {
        hold(p, Holder::Connections(ep), &Origin { ep, ..it.origin });
    }
    Ok(())
}
