//! Finding an object by the id or the address that a rank holds.

use muslin_models::rules::{Fact, Facts};
use muslin_models::schema::Path;
use muslin_transport::{
    Addr, AvId, Code, CounterId, CqId, DomainId, EndpointId, EqId, Error, ListenerId, RegionId,
    Result,
};

use crate::base::{
    AvKey, CounterKey, CqKey, DomainKey, Ep, EqKey, LinkKey, ListenerKey, RegionKey,
};
use crate::channel::Link;
use crate::memory::Region;
use crate::net::Route;
use crate::parts::Parts;

#[cold]
fn not_open(call: &'static str, what: &str) -> Error {
    Error::refused(
        call,
        Code::EINVAL,
        format!("this rank has no such {what} open"),
    )
}

macro_rules! lookups {
    ($($name:ident: $id:ty => $part:ident.$table:ident[$key:ty], $what:literal;)*) => {$(
        #[inline(always)]
        pub fn $name(p: &Parts, rank: usize, id: $id, call: &'static str) -> Result<$key> {
            match p.$part.$table().find(id.0) {
                Some((key, it)) if it.is_open && it.rank as usize == rank => Ok(key),
                _ => Err(not_open(call, $what)),
            }
        }
    )*};
}

lookups! {
    domain: DomainId => domains.table[DomainKey], "domain";
    av: AvId => addresses.table[AvKey], "address vector";
    cq: CqId => queues.cqs[CqKey], "completion queue";
    counter: CounterId => queues.counters[CounterKey], "counter";
    eq: EqId => queues.eqs[EqKey], "event queue";
    endpoint: EndpointId => endpoints.table[Ep], "endpoint";
    listener: ListenerId => listeners.listeners[ListenerKey], "listener";
}

#[inline(always)]
pub fn region<'a>(
    p: &'a Parts,
    rank: usize,
    id: RegionId,
    call: &'static str,
) -> Result<&'a Region> {
    p.regions
        .find(rank, RegionKey::from(id))
        .ok_or_else(|| not_open(call, "region"))
}

#[cold]
pub(super) fn unknown_address(call: &'static str, addr: Addr) -> Error {
    Error::refused(
        call,
        Code::EINVAL,
        format!("address {addr} is not in the address vector"),
    )
}

/// The endpoint that `ep` knows by this address.
#[inline]
pub(super) fn peer_at(p: &Parts, ep: Ep, addr: Addr, call: &'static str) -> Result<Ep> {
    let peer = p.endpoints[ep]
        .av
        .and_then(|av| p.addresses[av].endpoint(addr));
    peer.ok_or_else(|| unknown_address(call, addr))
}

/// The address by which `ep` knows a peer.
#[inline]
pub(super) fn addr_of(p: &Parts, ep: Ep, peer: Ep) -> Option<Addr> {
    p.addresses[p.endpoints[ep].av?].addr_of(peer)
}

/// The source that the receiver of a link reports for what arrives on it.
pub(super) fn source_on(p: &Parts, key: LinkKey) -> Option<Addr> {
    let key = p.channels.sources.apparent_answer_link(key);
    let answer = &p.channels[key];
    addr_of(p, answer.from, answer.to).or_else(|| p.channels.sources.kept_address(key))
}

/// Whether the sender of a link is missing from its receiver's address vector.
pub(super) fn is_from_stranger(p: &Parts, key: LinkKey) -> bool {
    p.endpoints[p.channels[key].to].av.is_some() && source_on(p, key).is_none()
}

/// The link by which an endpoint reaches the peer with this address.
#[inline(always)]
pub(super) fn route(p: &mut Parts, ep: Ep, peer: Addr, call: &'static str) -> Result<LinkKey> {
    match p.endpoints[ep].last_route {
        Some((last, link)) if last == peer => Ok(link),
        _ => find_route(p, ep, peer, call),
    }
}

#[inline(never)]
fn find_route(p: &mut Parts, ep: Ep, peer: Addr, call: &'static str) -> Result<LinkKey> {
    let key = if p.endpoints[ep].facts.has(Fact::Msg) {
        let unconnected =
            || Error::refused(call, Code::ENOTCONN, "the endpoint is not connected yet");
        p.channels
            .outgoing(ep)
            .first()
            .copied()
            .ok_or_else(unconnected)?
    } else {
        let to = peer_at(p, ep, peer, call)?;
        link(p, ep, to)
    };
    super::authorization::judge(p, ep, key);
    p.endpoints.set_route(ep, Some((peer, key)));
    Ok(key)
}

/// The link from one endpoint to another, which is made on first use.
pub(super) fn link(p: &mut Parts, from: Ep, to: Ep) -> LinkKey {
    if let Some(key) = p.channels.between(from, to) {
        return key;
    }
    let facts = locality(p, from, p.endpoints.rank_of(to)).with(Fact::Own, from == to);
    let pair = [(from, to), (to, from)].map(|(from, to)| {
        let route = route_between(p, facts, end_of(p, from), end_of(p, to));
        let facts = facts.with(Fact::Dead, !p.endpoints[to].is_open);
        let settings = &p.endpoints[from].profile.settings;
        let mut link = Link::new((from, to), route, facts, settings.reorder);
        link.joins_one_queue = settings.one_queue;
        link
    });
    p.channels.add_pair(pair)
}

/// The facts `SameProcess` and `SameHost`, for an endpoint and a rank.
pub(super) fn locality(p: &Parts, ep: Ep, rank: usize) -> Facts {
    let endpoint = &p.endpoints[ep];
    (Facts::default().with(Fact::SameProcess, endpoint.rank as usize == rank)).with(
        Fact::SameHost,
        p.ranks[endpoint.rank as usize].host == p.ranks[rank].host,
    )
}

/// A rank, and the NIC through which it sends and receives.
type End = (usize, usize);

pub(super) fn end_of(p: &Parts, ep: Ep) -> End {
    (p.endpoints.rank_of(ep), p.endpoints[ep].nic as usize)
}

pub(super) fn route_between(p: &mut Parts, locality: Facts, from: End, to: End) -> Route {
    let path = match (locality.has(Fact::Own), locality.has(Fact::SameHost)) {
        (true, _) => Path::Own,
        (false, true) => Path::Host,
        (false, false) => Path::Network,
    };
    p.net.route(path, from, to)
}
