//! Binding the connection manager's ids, and resolving their destinations.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use muslin_models::device::LinkLayer;
use muslin_verbs::errno::{EADDRINUSE, EADDRNOTAVAIL, EHOSTUNREACH, EINVAL, ENODEV};
use muslin_verbs::{Handle, cm_event};

use super::{Engine, cm_wire, notes, paths, query};
use crate::nic::{Adapter, Caller, Phase, Result, Topic};

fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback()
}

fn is_wildcard(ip: IpAddr) -> bool {
    ip.to_canonical().is_unspecified()
}

/// Fails unless an id is in one of these phases.
pub fn expect(e: &Engine, handle: Handle, phases: &[Phase]) -> Result<()> {
    let doing = match e.nic.cm_ids[handle].phase {
        phase if phases.contains(&phase) => return Ok(()),
        Phase::Idle | Phase::Bound => "has no resolved address",
        Phase::Listening => "is listening",
        Phase::AddrResolved => "has an address, and no resolved route",
        Phase::RouteResolved => "has a route, and no connection",
        Phase::Connecting | Phase::Responded | Phase::Accepted => "is connecting",
        Phase::Requested => "is a request that has not been accepted",
        Phase::Established => "is connected",
        Phase::Disconnecting | Phase::PeerDisconnected | Phase::Closed => {
            "has been disconnected or rejected"
        }
    };
    Err(Topic::FailedCall.refusal(EINVAL, format!("the id {doing}")))
}

/// A rank's adapter of this index, if the connection manager can use it.
fn own_adapter(e: &Engine, rank: usize, index: u32) -> Result<Adapter> {
    let is_managed = e.nic.device.identity.link_layer != LinkLayer::Efa;
    let adapter = query::adapters(e, rank)
        .nth(index as usize)
        .filter(|_| is_managed);
    adapter
        .ok_or_else(|| Topic::FailedCall.refusal(ENODEV, "this adapter has no connection manager"))
}

/// A loopback address stands for the host's first adapter.
pub fn bind(e: &mut Engine, caller: Caller, handle: Handle, mut address: SocketAddr) -> Result<()> {
    expect(e, handle, &[Phase::Idle])?;
    let (ip, first) = (address.ip(), own_adapter(e, caller.rank, 0)?);
    let port = match Adapter::with_ip(ip, &e.nic.device).filter(|it| it.host == first.host) {
        _ if is_wildcard(ip) => None,
        _ if is_loopback(ip) => Some(first),
        None => {
            return Err(Topic::FailedCall.refusal(
                EADDRNOTAVAIL,
                format!("{ip} is not this host's address, which is {}", first.ip()),
            ));
        }
        own => own,
    };
    let space = e.nic.cm_ids[handle].port_space;
    let is_taken = |e: &Engine, number: u16| {
        e.nic.cm_ids.iter().any(|(_, it)| {
            (
                it.owns_port,
                it.port_space,
                it.adapter.host,
                it.source.map(|it| it.port()),
            ) == (true, space, first.host, Some(number))
                && (port.is_none() || it.port.is_none() || it.port == port)
        })
    };
    let mut number = Some(address.port()).filter(|it| *it != 0 && !is_taken(e, *it));
    for _ in (0..u16::MAX).take_while(|_| address.port() == 0) {
        number = Some(e.nic.ports.next_ip_port()).filter(|it| !is_taken(e, *it));
        if number.is_some() {
            break;
        }
    }
    address.set_port(number.ok_or_else(|| {
        Topic::FailedCall.refusal(
            // Linux has another error for the wildcard.
            if port.is_some() {
                EADDRINUSE
            } else {
                EADDRNOTAVAIL
            },
            format!("another id on this host has port {}", address.port()),
        )
    })?);
    let id = &mut e.nic.cm_ids[handle];
    (id.phase, id.port, id.source, id.owns_port) = (Phase::Bound, port, Some(address), true);
    Ok(())
}

pub fn listen(e: &mut Engine, caller: Caller, handle: Handle) -> Result<()> {
    if e.nic.cm_ids[handle].phase == Phase::Idle {
        bind(e, caller, handle, (Ipv4Addr::UNSPECIFIED, 0).into())?;
    }
    expect(e, handle, &[Phase::Bound, Phase::Listening])?;
    e.nic.cm_ids[handle].phase = Phase::Listening;
    Ok(())
}

/// A loopback address with a port means whoever in the job listens on that port, and first of all the
/// caller's own host.
pub fn aim_at_listener(e: &mut Engine, handle: Handle) {
    let id = &e.nic.cm_ids[handle];
    let (Some(own), Some(destination)) = (id.port, id.destination) else {
        return;
    };
    if is_loopback(destination.ip()) || is_wildcard(destination.ip()) {
        let listeners = e
            .nic
            .cm_ids
            .iter()
            .filter(|(_, it)| it.phase == Phase::Listening);
        let mut candidates = [own].into_iter().chain(listeners.map(|(_, it)| {
            it.port.unwrap_or(Adapter {
                host: it.adapter.host,
                ..own
            })
        }));
        let peer = candidates.find(|it| cm_wire::listener(e, id, *it).is_some());
        drop(candidates);
        e.nic.cm_ids[handle].peer_port = peer.or(Some(own));
    }
}

pub fn resolve(
    e: &mut Engine,
    caller: Caller,
    handle: Handle,
    source: Option<SocketAddr>,
    destination: SocketAddr,
) -> Result<()> {
    if e.nic.cm_ids[handle].phase == Phase::Idle {
        bind(
            e,
            caller,
            handle,
            source.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()),
        )?;
    }
    expect(e, handle, &[Phase::Bound])?;
    let ip = destination.ip();
    let peer = Adapter::with_ip(ip, &e.nic.device).filter(|it| paths::exists(e, *it));
    if peer.is_none() && !is_loopback(ip) && !is_wildcard(ip) {
        let what = format!(
            "'s rdma_resolve_addr failed, since no host of the job has the address {ip}. A loopback address reaches whoever listens on its port"
        );
        notes::of_rank(e, caller, Topic::Unreachable, &what);
        cm_wire::tell(e, handle, cm_event::ADDR_ERROR, -EHOSTUNREACH);
        return Ok(());
    }
    let own = own_adapter(e, caller.rank, peer.map_or(0, |it| it.index))?;
    let id = &mut e.nic.cm_ids[handle];
    let own = *id.port.get_or_insert(own);
    if let Some(source) = id.source.as_mut().filter(|it| is_wildcard(it.ip())) {
        source.set_ip(match peer {
            None => ip,
            Some(_) if ip.is_ipv4() => own.ip().into(),
            Some(_) => own.ip().to_ipv6_mapped().into(),
        });
    }
    (id.phase, id.destination, id.peer_port) = (Phase::AddrResolved, Some(destination), peer);
    aim_at_listener(e, handle);
    cm_wire::tell(e, handle, cm_event::ADDR_RESOLVED, 0);
    Ok(())
}
