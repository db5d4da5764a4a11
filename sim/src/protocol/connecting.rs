//! The calls of connected endpoints: listen, connect, accept, reject and shut down.

use muslin_models::rules::{Call, Fact, Settings};
use muslin_transport::{
    Code, EndpointId, EndpointType, EqId, Error, Info, ListenerId, RequestId, Result,
};

use super::opening::{enable, find_request};
use super::{call_rules, completion, connection, lookup, requests, wire};
use crate::base::{Ep, TableKey};
use crate::channel::{Kind, State};
use crate::endpoint::{Answer, Name};
use crate::parts::Parts;

/// The data of a connect, accept or reject, as it arrives.
fn carried(data: &[u8], settings: &Settings, call: &'static str) -> Result<Vec<u8>> {
    let most = settings.cm_data_size.0 as usize;
    if data.len() > most {
        return Err(Error::refused(
            call,
            Code::EINVAL,
            format!("it carries at most {most} bytes of data"),
        ));
    }
    let mut carried = data.to_vec();
    if settings.cm_data_padded {
        carried.resize(most, 0);
    }
    Ok(carried)
}

pub fn listen(p: &mut Parts, rank: usize, info: &Info, eq: EqId) -> Result<ListenerId> {
    let eq = lookup::eq(p, rank, eq, "fi_listen")?;
    if info.endpoint != EndpointType::Msg {
        return Err(Error::refused(
            "fi_passive_ep",
            Code::ENOSYS,
            "only connected endpoints have listeners",
        ));
    }
    Ok(ListenerId(
        p.listeners
            .open(rank, eq, p.policy.rulebook_of(rank).profile(info))
            .number(),
    ))
}

/// Finds a connected endpoint and enables it, as each of these calls does.
fn enabled_endpoint(p: &mut Parts, rank: usize, id: EndpointId, call: &'static str) -> Result<Ep> {
    let ep = lookup::endpoint(p, rank, id, call)?;
    if !p.endpoints[ep].facts.has(Fact::Msg) {
        return Err(Error::refused(
            call,
            Code::ENOSYS,
            "it is not a connected endpoint",
        ));
    }
    enable(p, rank, id)?;
    p.ranks.advance(rank);
    Ok(ep)
}

pub fn connect(p: &mut Parts, rank: usize, id: EndpointId, name: &[u8], data: &[u8]) -> Result {
    const CALL: &str = "fi_connect";
    let ep = enabled_endpoint(p, rank, id, CALL)?;
    if p.endpoints[ep].request.is_some() {
        return Err(Error::refused(
            CALL,
            Code::EOPBADSTATE,
            "an endpoint connects only once",
        ));
    }
    let data = carried(data, &p.endpoints[ep].profile.settings, CALL)?;
    let found = Name::Listener
        .number_in(name)
        .and_then(|number| p.listeners.listeners().find(number));
    let (listener, locality) = found
        .map(|(key, it)| (key, lookup::locality(p, ep, it.rank as usize)))
        .unzip();
    if call_rules::goes_ahead(
        p,
        call_rules::on_endpoint(p, ep, (Call::Connect, CALL))
            .with_facts(locality.unwrap_or_default()),
    )? {
        let request = p.listeners.request(ep, listener, data);
        p.endpoints.set_request(ep, request);
        requests::send(p, request, p.policy.rulebook.model().timing().connect.0);
    }
    Ok(())
}

pub fn accept(p: &mut Parts, rank: usize, id: EndpointId, data: &[u8]) -> Result {
    const CALL: &str = "fi_accept";
    let ep = enabled_endpoint(p, rank, id, CALL)?;
    let key = find_request(
        p,
        rank,
        RequestId(p.endpoints[ep].request.map_or(u64::MAX, TableKey::number)),
        CALL,
    )?;
    let data = carried(data, &p.endpoints[ep].profile.settings, CALL)?;
    if !call_rules::goes_ahead(p, call_rules::on_endpoint(p, ep, (Call::Accept, CALL)))? {
        return Ok(());
    }
    p.listeners.answer(key, Answer::Accepted, data);
    let client = p.listeners[key].client;
    let link = lookup::link(p, ep, client);
    p.channels.set_state(link.reverse(), State::Connecting);
    wire::send(p, link, Kind::Accept, 0, 0);
    requests::establish(p, link);
    if !p.endpoints[client].is_open {
        connection::tear_down(p, link, 1);
    }
    Ok(())
}

pub fn reject(
    p: &mut Parts,
    rank: usize,
    listener: ListenerId,
    request: RequestId,
    data: &[u8],
) -> Result {
    const CALL: &str = "fi_reject";
    let (listener, key) = (
        lookup::listener(p, rank, listener, CALL)?,
        find_request(p, rank, request, CALL)?,
    );
    let data = carried(data, &p.listeners[listener].profile.settings, CALL)?;
    p.listeners.answer(key, Answer::Refused, data);
    p.enter(rank);
    requests::send(p, key, 0);
    Ok(())
}

pub fn shutdown(p: &mut Parts, rank: usize, id: EndpointId) -> Result {
    const CALL: &str = "fi_shutdown";
    let ep = enabled_endpoint(p, rank, id, CALL)?;
    if call_rules::goes_ahead(p, call_rules::on_endpoint(p, ep, (Call::Shutdown, CALL)))?
        && let Some(&link) = p
            .channels
            .outgoing(ep)
            .first()
            .filter(|link| p.channels[**link].state != State::Broken)
    {
        // Only a link that is up when it is torn down gives its endpoint `FI_SHUTDOWN`.
        if !p.endpoints[ep].profile.settings.shutdown_echo {
            p.channels.set_state(link, State::Broken);
        }
        connection::break_link(p, link, None, false);
        p.endpoints.add_fact(ep, Fact::Disconnected);
        completion::cancel_receives(p, ep);
    }
    Ok(())
}

pub fn peer_name(p: &mut Parts, rank: usize, id: EndpointId) -> Result<Vec<u8>> {
    const CALL: &str = "fi_getpeer";
    let ep = lookup::endpoint(p, rank, id, CALL)?;
    let link = p
        .channels
        .outgoing(ep)
        .first()
        .filter(|_| p.endpoints[ep].facts.has(Fact::Msg));
    Ok(
        Name::Endpoint.of(p.channels[*link.ok_or(Error::call(CALL, Code::ENOTCONN))?]
            .to
            .0),
    )
}

pub fn requester_name(p: &mut Parts, id: RequestId) -> Option<Vec<u8>> {
    p.listeners
        .requests()
        .find(id.0)
        .map(|(_, request)| Name::Endpoint.of(request.client.0))
}
