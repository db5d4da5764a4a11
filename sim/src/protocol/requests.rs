//! Connection requests on their way, and connections coming up.

use muslin_models::random::{Purpose, Serial};
use muslin_models::rules::Fact;
use muslin_transport::{Code, EventKind, ListenerId, Object, RequestId};

use super::connection::notify;
use super::{launch, lookup};
use crate::base::{LinkKey, RequestKey, TableKey, Time};
use crate::channel::Event;
use crate::endpoint::Answer;
use crate::parts::Parts;

/// Sends a request or its refusal, for which there is no link yet.
pub fn send(p: &mut Parts, key: RequestKey, delay: Time) {
    let request = &p.listeners[key];
    let client = p.endpoints.rank_of(request.client);
    let server = request
        .listener
        .map_or(client, |key| p.listeners[key].rank as usize);
    let route = lookup::route_between(
        p,
        lookup::locality(p, request.client, server),
        lookup::end_of(p, request.client),
        (server, p.nic_of(server, 0) as usize),
    );
    let serial = Serial {
        rank: client as u32,
        number: key.number(),
    };
    let arrival = p.net.transmit(
        route,
        0,
        p.policy.rules.random.draw(serial, Purpose::Delay(5)),
    );
    p.net
        .schedule(arrival.saturating_add(delay), Event::Request(key));
}

/// A request reaches its listener, or a refusal its client.
pub fn arrive(p: &mut Parts, key: RequestKey) {
    let data = p.listeners.take_data(key);
    let request = &p.listeners[key];
    if request.answer == Answer::Refused {
        return notify(
            p,
            request.client,
            EventKind::Error(Code::ECONNREFUSED),
            data,
        );
    }
    let Some(listening) = request.listener.filter(|key| p.listeners[*key].is_open) else {
        p.listeners.answer(key, Answer::Refused, Vec::new());
        return send(p, key, 0);
    };
    p.listeners.answer(key, Answer::Awaited, Vec::new());
    let listener = &p.listeners[listening];
    let mut info = listener.profile.info.clone();
    info.request = Some(RequestId(key.number()));
    let object = Object::Listener(ListenerId(listening.number()));
    p.queues.push_event(
        listener.eq,
        muslin_transport::Event::new(EventKind::Request(Box::new(info)), Some(object), data),
    );
    p.ranks.wake(listener.rank as usize);
}

/// A handshake has reached the sender of a link.
pub fn establish(p: &mut Parts, key: LinkKey) {
    p.channels.establish(key);
    let ep = p.channels[key].from;
    if p.endpoints[ep].facts.has(Fact::Msg) {
        let own_request = p.endpoints[ep]
            .request
            .filter(|key| p.listeners[*key].client == ep);
        let data = own_request.map(|key| p.listeners.take_data(key));
        notify(p, ep, EventKind::Connected, data.unwrap_or_default());
    }
    p.ranks.wake(p.endpoints.rank_of(ep));
    launch::drain_backlog(p, key);
}
