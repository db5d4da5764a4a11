//! The calls on names and address vectors.

use std::rc::Rc;

use muslin_models::rules::{AfterBreak, AfterRemove, Call, Connect, Fact};
use muslin_transport::{Addr, AvId, AvType, Code, DomainId, EndpointId, Error, Object, Result};

use super::call_rules::{self, count_setup};
use super::{lookup, record};
use crate::base::{AvKey, Ep, TableKey};
use crate::channel::State;
use crate::endpoint::{Child, Name, Roster};
use crate::history::Misuse;
use crate::ledger::Stage;
use crate::parts::Parts;

const INSERT: &str = "fi_av_insert";

pub fn name(p: &mut Parts, rank: usize, object: Object) -> Result<Vec<u8>> {
    const CALL: &str = "fi_getname";
    match object {
        Object::Endpoint(id) => Ok(Name::Endpoint.of(lookup::endpoint(p, rank, id, CALL)?.0)),
        Object::Listener(id) => Ok(Name::Listener.of(lookup::listener(p, rank, id, CALL)?.0)),
        _ => Err(Error::refused(
            CALL,
            Code::EINVAL,
            "only endpoints and listeners have names",
        )),
    }
}

pub fn name_of_absent_peer(p: &mut Parts, rank: usize, id: AvId) -> Result<Vec<u8>> {
    let domain = p.addresses[lookup::av(p, rank, id, INSERT)?].domain;
    let ep = p.endpoints.open(
        (rank, p.nic_of(rank, 0)),
        domain,
        p.domains[domain].profile.clone(),
        None,
    );
    p.endpoints.close(ep);
    Ok(Name::Endpoint.of(ep.0))
}

fn endpoint_named(p: &Parts, name: &[u8]) -> Result<Ep> {
    let found = Name::Endpoint
        .number_in(name)
        .and_then(|number| p.endpoints.table().find(number));
    found
        .map(|(ep, _)| ep)
        .ok_or_else(|| Error::refused(INSERT, Code::EINVAL, "no endpoint ever had this name"))
}

pub fn open_av(
    p: &mut Parts,
    rank: usize,
    id: DomainId,
    kind: Option<AvType>,
    count: usize,
) -> Result<AvId> {
    const CALL: &str = "fi_av_open";
    let domain = lookup::domain(p, rank, id, CALL)?;
    call_rules::apply(
        p,
        &call_rules::on_domain(p, domain, (Call::OpenAv, CALL)).with_size(count as u64),
    )?;
    count_setup(p, rank);
    let profile = &p.domains[domain].profile;
    let is_opaque =
        profile.settings.opaque_addresses && kind.or(profile.info.av_type) == Some(AvType::Map);
    let key = p.addresses.open(rank, domain, is_opaque);
    p.domains.add_child(domain, Child::Av(key));
    Ok(AvId(key.number()))
}

pub fn av_insert(p: &mut Parts, rank: usize, id: AvId, name: &[u8]) -> Result<Addr> {
    let (key, ep) = (lookup::av(p, rank, id, INSERT)?, endpoint_named(p, name)?);
    insert(p, key, ep)
}

fn insert(p: &mut Parts, key: AvKey, ep: Ep) -> Result<Addr> {
    let av = &p.addresses[key];
    let call = call_rules::on_domain(p, av.domain, (Call::AvInsert, INSERT));
    let call = call
        .with_outstanding(av.len() as u64)
        .with(Fact::Duplicate, av.addr_of(ep).is_some());
    call_rules::apply(p, &call)?;
    count_setup(p, call.rank);
    Ok(p.addresses.insert(key, ep))
}

pub fn roster(p: &mut Parts, names: &mut dyn Iterator<Item = &[u8]>) -> Result<Rc<Roster>> {
    let mut roster = Roster::default();
    for name in names {
        roster.push(endpoint_named(p, name)?);
    }
    Ok(Rc::new(roster))
}

pub fn av_insert_roster(p: &mut Parts, rank: usize, id: AvId, roster: &Rc<Roster>) -> Result {
    let key = lookup::av(p, rank, id, INSERT)?;
    let has_rules =
        call_rules::on_domain(p, p.addresses[key].domain, (Call::AvInsert, INSERT)).has_rules();
    if !has_rules && p.addresses.share(key, roster) {
        return Ok(());
    }
    roster
        .endpoints()
        .iter()
        .try_for_each(|ep| insert(p, key, *ep).map(drop))
}

pub fn av_lookup(p: &mut Parts, rank: usize, id: AvId, addr: Addr) -> Result<Vec<u8>> {
    const CALL: &str = "fi_av_lookup";
    let ep = p.addresses[lookup::av(p, rank, id, CALL)?].endpoint(addr);
    Ok(Name::Endpoint.of(ep.ok_or_else(|| lookup::unknown_address(CALL, addr))?.0))
}

pub fn av_set_user_id(p: &mut Parts, rank: usize, id: AvId, addr: Addr, user_id: Addr) -> Result {
    const CALL: &str = "fi_av_set_user_id";
    let key = lookup::av(p, rank, id, CALL)?;
    (p.addresses[key].endpoint(addr)).ok_or_else(|| lookup::unknown_address(CALL, addr))?;
    p.addresses.set_user_id(key, addr, user_id);
    Ok(())
}

/// The open endpoints that are bound to an address vector.
pub(super) fn users_of(p: &Parts, key: AvKey) -> Vec<Ep> {
    let siblings = p.domains[p.addresses[key].domain].endpoints.iter().copied();
    siblings
        .filter(|ep| p.endpoints[*ep].av == Some(key))
        .collect()
}

pub fn av_remove(p: &mut Parts, rank: usize, id: AvId, addr: Addr) -> Result {
    const CALL: &str = "fi_av_remove";
    let key = lookup::av(p, rank, id, CALL)?;
    if !call_rules::goes_ahead(
        p,
        call_rules::on_domain(p, p.addresses[key].domain, (Call::AvRemove, CALL)),
    )? {
        return Ok(());
    }
    let peer = p
        .addresses
        .remove(key, addr)
        .ok_or_else(|| lookup::unknown_address(CALL, addr))?;
    for ep in users_of(p, key) {
        p.endpoints.set_route(ep, None);
        p.channels.end_watches(ep);
        part_from(p, ep, peer, addr);
    }
    Ok(())
}

/// What removing `addr`, which named `peer`, does to an endpoint's link with that peer.
fn part_from(p: &mut Parts, ep: Ep, peer: Ep, addr: Addr) {
    let (Some(key), profile) = (
        p.channels.between(ep, peer),
        p.endpoints[ep].profile.clone(),
    ) else {
        return;
    };
    // The program cannot be expected to wait for an operation that has landed, or that gives no entry.
    let transfers = p
        .ledger
        .transfers_on(key)
        .map(|(_, it)| it)
        .filter(|it| !it.is_complete());
    let under_way = transfers.filter(|it| {
        matches!(it.stage, Stage::Posted | Stage::Sent)
            && !it.facts.has_any(&[Fact::Inject, Fact::Selective])
    });
    if let Some(origin) = under_way
        .last()
        .map(|it| it.origin)
        .filter(|_| profile.settings.audit)
    {
        let detail = format!(
            "to rank {} had not completed when its address was removed",
            p.endpoints.rank_of(peer)
        );
        record::accuse(p, Misuse::AddressRemoved, &origin, detail);
    }
    if profile.settings.after_remove == AfterRemove::Disconnect {
        for key in [key, key.reverse()] {
            p.channels.set_state(key, State::Idle);
            p.channels.set_fact(key, Fact::Accepted, false);
        }
    }
    let is_in_use = p.channels[key].state == State::Up || p.channels[key.reverse()].unexpected > 0;
    if profile.settings.after_remove == AfterRemove::KeepSource && is_in_use {
        p.channels.sources.keep_address(key, addr);
    }
}

pub fn take_over_name(p: &mut Parts, old: &[u8], new: &[u8]) {
    let (Ok(old), Ok(new)) = (endpoint_named(p, old), endpoint_named(p, new)) else {
        return;
    };
    let holders = p
        .addresses
        .table()
        .iter()
        .filter(|(_, av)| av.is_open && av.addr_of(old).is_some());
    for key in holders.map(|(key, _)| key).collect::<Vec<_>>() {
        p.addresses.redirect(key, old, new);
        users_of(p, key)
            .into_iter()
            .for_each(|ep| redirect(p, ep, old, new));
    }
}

fn redirect(p: &mut Parts, ep: Ep, old: Ep, new: Ep) {
    p.endpoints.set_route(ep, None);
    let endpoint = &p.endpoints[ep];
    for rx in endpoint.matching.receives() {
        let source = &mut p.ledger[rx].source;
        *source = source.map(|it| if it == old { new } else { it });
    }
    let seems_up = p
        .channels
        .between(ep, old)
        .is_some_and(|link| p.channels[link].state == State::Up);
    if seems_up && endpoint.profile.settings.after_break == AfterBreak::Unnoticed {
        let link = lookup::link(p, ep, new);
        p.channels.set_fact(link, Fact::Restarted, true);
    }
    p.channels.end_watches(ep);
    p.ranks.wake(p.endpoints.rank_of(ep));
}

pub fn watch_connection(p: &mut Parts, rank: usize, id: EndpointId, peer: Addr) -> bool {
    let Ok(ep) = lookup::endpoint(p, rank, id, "") else {
        return false;
    };
    let refuses_posts = p.endpoints[ep].profile.settings.connect == Connect::Refuse;
    let link = lookup::route(p, ep, peer, "")
        .ok()
        .filter(|link| refuses_posts && p.channels[*link].state == State::Connecting);
    link.map(|link| p.channels.watches.add(link, rank, peer))
        .is_some()
}

pub fn next_connected(p: &mut Parts, rank: usize) -> Option<(EndpointId, Addr)> {
    p.channels
        .watches
        .next_ended(rank)
        .map(|(ep, peer)| (EndpointId(ep.number()), peer))
}
