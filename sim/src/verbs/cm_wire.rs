//! The connection manager's messages, and the events that they become.

use muslin_verbs::errno::ECONNREFUSED;
use muslin_verbs::{CmEvent, ConnParam, Event, Handle, Route, cm_event, qp_type};

use super::{Engine, notes, paths, query, wire};
use crate::base::Time;
use crate::faults::Stage;
use crate::nic::{Adapter, Caller, CmId, CmMessage, Held, Packet, Phase, Topic};

const SECOND: Time = 1_000_000_000_000;
/// The reasons for a rejection, from chapter 12 of the InfiniBand specification.
pub const REJECTED_BY_PROGRAM: i32 = 28;
const NO_LISTENER: i32 = 8;

/// The most private data of a request, a reply and a rejection. Each arrives padded to that length.
pub fn private_lengths(id: &CmId) -> [usize; 3] {
    if id.qp_type == qp_type::UD {
        [180, 136, 136]
    } else {
        [56, 196, 148]
    }
}

pub fn route(e: &Engine, id: &CmId) -> Route {
    let (device, path) = (&e.nic.device, id.peer_port.map(|peer| paths::to(e, peer)));
    let own = id.port.map(|own| paths::to(e, own));
    Route {
        adapter: id.port.map(|it| it.index as usize),
        source: id.source,
        destination: id.destination,
        sgid: own.map(|it| it.grh.dgid).unwrap_or_default(),
        slid: id.port.map_or(0, |it| it.lid(device)),
        path,
        mtu: query::mtu_code(e) as u8,
    }
}

fn push(e: &mut Engine, handle: Handle, event: CmEvent) {
    let id = &e.nic.cm_ids[handle];
    let event = Box::new(CmEvent {
        id: handle,
        route: route(e, id),
        ..event
    });
    e.ranks.wake(id.rank());
    if let Some(channel) = e.nic.cm_channels.get_mut(id.channel) {
        channel.push_back(Event::Cm { event });
    }
}

pub fn tell(e: &mut Engine, handle: Handle, kind: u32, status: i32) {
    push(
        e,
        handle,
        CmEvent {
            kind,
            status,
            ..CmEvent::default()
        },
    );
}

/// What the peer has offered, as this side sees it.
fn as_received(mut param: ConnParam, len: usize) -> ConnParam {
    param.private_data.resize(len, 0);
    ConnParam {
        responder_resources: param.initiator_depth,
        initiator_depth: param.responder_resources,
        ..param
    }
}

/// The manager retries for long, so an outage only delays its messages.
pub fn send(e: &mut Engine, caller: Caller, call: &'static str, from: Handle, message: CmMessage) {
    let id = &e.nic.cm_ids[from];
    let (Some(own), Some(other), to, after) = (id.port, id.peer_port, id.peer, id.last_arrival)
    else {
        return;
    };
    let peer = to.and_then(|it| e.nic.cm_ids.get(it)).map(Held::rank);
    let ends = ((own, caller.rank), (other, peer.unwrap_or(caller.rank)));
    let serial = notes::count(e, caller, call, peer.map(|it| it as u32), 0);
    let after = after.max(wire::outage(e, ends).map_or(0, |(_, until)| until));
    let arrival = wire::arrival(e, ends, 0, (serial, Stage::Post), true, after);
    e.nic.cm_ids[from].last_arrival = arrival;
    wire::schedule(e, arrival, Packet::Cm { from, to, message });
}

fn set_timer(e: &mut Engine, id: Handle, length: Time, message: CmMessage) {
    wire::schedule(
        e,
        e.net.now().saturating_add(length),
        Packet::Cm {
            from: id,
            to: Some(id),
            message,
        },
    );
}

/// The id that listens for an id's destination on an adapter.
pub fn listener(e: &Engine, id: &CmId, adapter: Adapter) -> Option<Handle> {
    let port = id.destination?.port();
    let listens = |it: &Held<CmId>| {
        (it.phase, it.port_space, it.source.map(|it| it.port()))
            == (Phase::Listening, id.port_space, Some(port))
            && it.adapter.host == adapter.host
            && it.port.is_none_or(|own| own == adapter)
    };
    e.nic
        .cm_ids
        .iter()
        .find(|(_, it)| listens(it))
        .map(|(handle, _)| handle)
}

fn take_request(e: &mut Engine, from: Handle) {
    let Some(id) = e
        .nic
        .cm_ids
        .get(from)
        .filter(|it| it.phase == Phase::Connecting)
    else {
        return;
    };
    let (Some(own), Some(other), Some(source), Some(destination)) =
        (id.port, id.peer_port, id.source, id.destination)
    else {
        return;
    };
    let Some(listener) = listener(e, id, other) else {
        notes::of_rank(
            e,
            id.maker,
            Topic::Unreachable,
            &format!("'s connection to {destination} was rejected, since nobody listened there"),
        );
        return take_rejection(e, from, NO_LISTENER, Vec::new());
    };
    let (listening, handle) = (&e.nic.cm_ids[listener], e.nic.handles.next());
    let new = CmId {
        channel: listening.channel,
        port_space: id.port_space,
        qp_type: id.qp_type,
        phase: Phase::Requested,
        port: Some(other),
        source: Some(destination),
        destination: Some(source),
        peer: Some(from),
        peer_port: Some(own),
        theirs: as_received(id.own.clone(), private_lengths(id)[0]),
        ..CmId::default()
    };
    let param = new.theirs.clone();
    e.nic
        .cm_ids
        .insert(handle, listening.beside(listening.maker, new));
    e.nic.cm_ids[from].peer = Some(handle);
    push(
        e,
        handle,
        CmEvent {
            kind: cm_event::CONNECT_REQUEST,
            listener: Some(listener),
            param,
            ..CmEvent::default()
        },
    );
}

fn take_rejection(e: &mut Engine, handle: Handle, reason: i32, mut private_data: Vec<u8>) {
    let id = &mut e.nic.cm_ids[handle];
    id.phase = Phase::Closed;
    private_data.resize(private_lengths(id)[2], 0);
    let (kind, status) = if id.qp_type == qp_type::UD {
        (cm_event::UNREACHABLE, -ECONNREFUSED)
    } else {
        (cm_event::REJECTED, reason)
    };
    push(
        e,
        handle,
        CmEvent {
            kind,
            status,
            param: ConnParam {
                private_data,
                ..ConnParam::default()
            },
            ..CmEvent::default()
        },
    );
}

/// A connection has ended on this side.
pub fn close(e: &mut Engine, handle: Handle) {
    e.nic.cm_ids[handle].phase = Phase::Closed;
    set_timer(e, handle, 2 * SECOND, CmMessage::TimewaitOver);
}

pub fn arrive(e: &mut Engine, from: Handle, to: Option<Handle>, message: CmMessage) {
    use Phase::*;
    let Some((handle, phase)) = to.and_then(|it| Some((it, e.nic.cm_ids.get(it)?.phase))) else {
        let sender = e.nic.cm_ids.get(from).map(|it| it.phase);
        // The kernel answers for an id that has gone.
        match (message, sender) {
            (CmMessage::Request, _) => take_request(e, from),
            (CmMessage::Reply, Some(Accepted)) => {
                take_rejection(e, from, REJECTED_BY_PROGRAM, Vec::new())
            }
            (CmMessage::DisconnectRequest, Some(_)) => {
                arrive(e, from, Some(from), CmMessage::DisconnectReply)
            }
            _ => {}
        }
        return;
    };
    match (message, phase) {
        (CmMessage::Reply, Connecting) => {
            let Some(offer) = e.nic.cm_ids.get(from).map(|it| it.own.clone()) else {
                return;
            };
            let id = &mut e.nic.cm_ids[handle];
            let (param, is_datagram) = (
                as_received(offer, private_lengths(id)[1]),
                id.qp_type == qp_type::UD,
            );
            (id.phase, id.theirs) = (if is_datagram { Closed } else { Responded }, param.clone());
            let kind = if is_datagram {
                cm_event::ESTABLISHED
            } else {
                cm_event::CONNECT_RESPONSE
            };
            push(
                e,
                handle,
                CmEvent {
                    kind,
                    param,
                    ..CmEvent::default()
                },
            );
        }
        (CmMessage::ReadyToUse, Accepted) => {
            e.nic.cm_ids[handle].phase = Established;
            tell(e, handle, cm_event::ESTABLISHED, 0);
        }
        (
            CmMessage::Reject {
                reason,
                private_data,
            },
            Connecting | Responded | Requested | Accepted | Established,
        ) => {
            take_rejection(e, handle, reason, private_data);
        }
        (CmMessage::DisconnectRequest, Responded | Accepted | Established) => {
            e.nic.cm_ids[handle].phase = PeerDisconnected;
            tell(e, handle, cm_event::DISCONNECTED, 0);
            // The requester gives up after 16 tries, if this side never answers.
            set_timer(e, from, 69 * SECOND, CmMessage::DisconnectReply);
        }
        (CmMessage::DisconnectRequest | CmMessage::DisconnectReply, Disconnecting) => {
            tell(e, handle, cm_event::DISCONNECTED, 0);
            close(e, handle);
        }
        (CmMessage::TimewaitOver, _) => tell(e, handle, cm_event::TIMEWAIT_EXIT, 0),
        _ => {}
    }
}
