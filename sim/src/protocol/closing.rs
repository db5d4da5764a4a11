//! `fi_close`, and the end of a process.

use muslin_models::rules::{Call, Death, Fact};
use muslin_transport::{Code, Error, MrMode, Object, Result};

use super::completion::cancel_receives;
use super::record::{accuse_call, die};
use super::{
    addresses, call_rules, connection, lookup, opening, pinning, progress, receive, registration,
    wire,
};
use crate::base::{CqKey, DomainKey, Ep};
use crate::endpoint::Child;
use crate::history::Misuse;
use crate::ledger::Pending;
use crate::parts::Parts;
use crate::policy::Holder;

const CALL: &str = "fi_close";

fn unless_busy(is_busy: bool, why: &str) -> Result {
    if is_busy {
        Err(Error::refused(CALL, Code::EBUSY, why))
    } else {
        Ok(())
    }
}

pub fn close(p: &mut Parts, rank: usize, object: Object) -> Result {
    p.enter(rank);
    if let Some(rule) = p.ranks.take_heap_corruption(rank) {
        return Err(die(
            p,
            (Death::Abort, Some(rule)),
            rank,
            CALL,
            p.ranks.place(),
        ));
    }
    match object {
        Object::Domain(id) => return close_domain(p, lookup::domain(p, rank, id, CALL)?),
        Object::Listener(id) => {
            return lookup::listener(p, rank, id, CALL).map(|key| p.listeners.close(key));
        }
        Object::Eq(id) => {
            let key = lookup::eq(p, rank, id, CALL)?;
            let has_listener = p
                .listeners
                .listeners()
                .iter()
                .any(|(_, it)| it.is_open && it.eq == key);
            return unless_busy(
                !p.queues[key].bound.is_empty() || has_listener,
                "an endpoint is bound to it",
            )
            .map(|()| p.queues.close_eq(key));
        }
        Object::Av(id) => {
            let key = lookup::av(p, rank, id, CALL)?;
            let domain = p.addresses[key].domain;
            admit(
                p,
                Call::CloseAv,
                domain,
                None,
                !addresses::users_of(p, key).is_empty(),
            )?;
            p.addresses.close(key);
            p.domains.remove_child(domain, Child::Av(key));
        }
        Object::Counter(id) => {
            let key = lookup::counter(p, rank, id, CALL)?;
            let (domain, user) = (p.queues[key].domain, p.queues[key].bound.first().copied());
            admit(p, Call::CloseCounter, domain, user, user.is_some())?;
            unless_busy(p.queues[key].regions > 0, "a region is bound to it")?;
            p.queues.close_counter(key);
            p.domains.remove_child(domain, Child::Counter(key));
        }
        Object::Region(id) => registration::close_region(p, rank, id)?,
        Object::Cq(id) => close_cq(p, lookup::cq(p, rank, id, CALL)?)?,
        Object::Endpoint(id) => {
            let ep = lookup::endpoint(p, rank, id, CALL)?;
            call_rules::goes_ahead(
                p,
                call_rules::on_endpoint(p, ep, (Call::CloseEndpoint, CALL)),
            )?;
            receive::walk_to_end(p, &call_rules::origin(p, ep, CALL));
            check_no_region_is_bound(p, rank, ep)?;
            let mut siblings = p.domains[p.endpoints[ep].domain].endpoints.iter();
            unless_busy(
                siblings.any(|it| *it != ep && p.endpoints[*it].receiver == ep),
                "an endpoint is bound to the shared receive context",
            )?;
            close_endpoint(p, ep);
        }
        _ => return Err(Error::call(CALL, Code::ENOSYS)),
    }
    p.ranks.advance(rank);
    Ok(())
}

pub fn end_rank(p: &mut Parts, rank: usize) {
    p.enter(rank);
    p.ranks.end(rank);
    let endpoints = p
        .endpoints
        .table()
        .iter()
        .filter(|(_, it)| it.is_open && it.rank as usize == rank);
    endpoints
        .map(|(ep, _)| ep)
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|ep| close_endpoint(p, ep));
    p.listeners.close_all_of(rank);
    if let Some(mut engine) = crate::verbs::Engine::of(p) {
        crate::verbs::end_rank(&mut engine, rank);
    }
}

/// Runs the rules on closing an object that endpoints can be bound to. `user` is one such endpoint.
fn admit(p: &mut Parts, call: Call, domain: DomainKey, user: Option<Ep>, is_bound: bool) -> Result {
    let call = match user {
        Some(ep) => call_rules::on_endpoint(p, ep, (call, CALL)),
        None => call_rules::on_domain(p, domain, (call, CALL)),
    };
    let call = call
        .with(Fact::Unfetched, p.domains[domain].has_unfetched)
        .with(Fact::Retried, p.domains[domain].was_refused);
    call_rules::apply(p, &call.with(Fact::InUse, is_bound))?;
    unless_busy(is_bound, "an endpoint is still open and depends on it")
}

fn close_domain(p: &mut Parts, key: DomainKey) -> Result {
    let user = p.domains[key].endpoints.first().copied();
    let admitted = admit(p, Call::CloseDomain, key, user, user.is_some());
    if admitted.is_err() && user.is_none() {
        p.domains.note_refused_close(key);
    }
    admitted?;
    unless_busy(
        !p.domains[key].children.is_empty() || p.regions.usage(key).regions > 0,
        "objects of the domain are still open",
    )?;
    pinning::flush(p, key);
    p.domains.close(key);
    Ok(())
}

fn close_cq(p: &mut Parts, key: CqKey) -> Result {
    let (domain, user) = (p.queues[key].domain, p.queues[key].bound.first().copied());
    admit(p, Call::CloseCq, domain, user, user.is_some())?;
    let unread: Vec<_> = p.queues[key].unread_errors().collect();
    if !unread.is_empty() {
        p.history
            .unread_at_close
            .push((p.queues[key].rank as usize, unread));
    }
    p.queues.close_cq(key);
    p.domains.remove_child(domain, Child::Cq(key));
    Ok(())
}

/// Under `FI_MR_ENDPOINT`, an endpoint cannot close while a region is bound to it. Muslin's Rust
/// handles see to that themselves.
fn check_no_region_is_bound(p: &mut Parts, rank: usize, ep: Ep) -> Result {
    let is_bound = p.ranks.place().is_raw()
        && p.endpoints[ep]
            .profile
            .info
            .mr_mode
            .contains(MrMode::ENDPOINT)
        && p.regions.is_any_bound_to(ep);
    if is_bound {
        let detail = "of an endpoint came while a region was bound to it, and returned FI_EBUSY";
        accuse_call(p, Misuse::EndpointFirst, rank, CALL, detail.into());
    }
    unless_busy(is_bound, "a region is still bound to the endpoint")
}

/// As `fi_endpoint(3)` says, unfinished operations are discarded without an entry, unless a setting
/// cancels them while the endpoint is still open.
fn close_endpoint(p: &mut Parts, ep: Ep) {
    let (profile, links) = (
        p.endpoints[ep].profile.clone(),
        p.channels.outgoing(ep).to_vec(),
    );
    for rx in p.endpoints[ep].matching.receives() {
        p.ledger[rx].facts = p.ledger[rx].facts.with(Fact::Closing, true);
    }
    if profile.settings.close_cancels {
        cancel_receives(p, ep);
    }
    if profile.settings.close_cancels_transfers {
        for &link in &links {
            for tx in Vec::from_iter(p.ledger.transfers_on(link).map(|(tx, _)| tx)) {
                let is_unfinished = !p.ledger.is_complete(tx);
                p.ledger[tx].add_fact(Fact::Closing, is_unfinished);
            }
            connection::cancel_transfers(p, link);
        }
    }
    p.endpoints.close(ep);
    p.policy.pools.release(Holder::Endpoint(ep));
    p.policy.pools.release(Holder::Connections(ep));
    links
        .iter()
        .for_each(|link| p.channels.set_fact(link.reverse(), Fact::Dead, true));
    links
        .iter()
        .for_each(|link| connection::break_link(p, *link, None, false));
    while let Some(packet) = p.endpoints.inbox(ep).pop() {
        wire::discard(p, packet);
    }
    p.pins.unpin_for_endpoint(ep);
    cancel_receives(p, ep);
    drop_messages(p, ep);
    let endpoint = &p.endpoints[ep];
    p.queues.unbind(
        ep,
        endpoint.cqs,
        endpoint.counters.iter().map(|(_, counter)| *counter),
        endpoint.eq,
    );
    p.domains.remove_endpoint(endpoint.domain, ep);
    endpoint
        .cqs
        .into_iter()
        .flatten()
        .for_each(|cq| opening::plan_reads(p, cq));
    progress::follow_up(p);
}

fn drop_messages(p: &mut Parts, ep: Ep) {
    let (unexpected, claimed) = p
        .endpoints
        .matching(ep)
        .take_messages(|tx| p.ledger[tx].to == ep);
    unexpected
        .iter()
        .for_each(|tx| wire::return_to_pools(p, *tx, p.ledger[*tx].pools.unexpected));
    for tx in unexpected.into_iter().chain(claimed) {
        p.channels
            .count_matched(p.ledger.finish(tx, Pending::MATCH).link);
    }
}
