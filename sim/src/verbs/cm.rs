//! The connection manager's calls, and what they do to an id's queue pair.

use std::collections::VecDeque;

use muslin_models::device::Transport;
use muslin_models::random::mix;
use muslin_verbs::errno::EINVAL;
use muslin_verbs::{
    CmCall, CmEvent, ConnParam, Event, Handle, QpAttr, Reply, UDP_QKEY, access, cm_event, mask,
    port_space, qp_type, state,
};

use super::cm_addresses::{self, expect};
use super::cm_wire::{self, REJECTED_BY_PROGRAM, private_lengths};
use super::{Engine, modify, paths, query};
use crate::nic::{Adapter, Caller, CmId, CmMessage, Held, Phase, Result, Topic, transitions};

/// As an offer of reads, this asks for as many as the adapter has.
const AS_MANY_AS_POSSIBLE: u8 = u8::MAX;
/// Linux's for RoCE: about half a second.
const ACK_TIMEOUT: u8 = 17;

fn held<T>(e: &Engine, maker: Caller, item: T) -> Held<T> {
    Held {
        maker,
        adapter: Adapter {
            host: e.ranks[maker.rank].host,
            index: 0,
        },
        context: 0,
        item,
    }
}

pub fn create_channel(e: &mut Engine, caller: Caller) -> Reply {
    let handle = e.nic.handles.next();
    e.nic
        .cm_channels
        .insert(handle, held(e, caller, VecDeque::new()));
    Reply::Created { handle, number: 0 }
}

pub fn create_id(
    e: &mut Engine,
    caller: Caller,
    channel: Handle,
    port_space: u32,
    qp_type: u32,
) -> Result {
    e.nic.cm_channels.find(caller, channel)?;
    if port_space::NAMES.iter().all(|it| it.0 != port_space) {
        return Err(Topic::FailedCall.refusal(EINVAL, format!("{port_space:#x} is no port space")));
    }
    let handle = e.nic.handles.next();
    e.nic.cm_ids.insert(
        handle,
        held(
            e,
            caller,
            CmId {
                channel,
                port_space,
                qp_type,
                ..CmId::default()
            },
        ),
    );
    Ok(Reply::Created { handle, number: 0 })
}

/// What a queue pair of an id needs to reach a state.
fn attributes(e: &Engine, handle: Handle, qp_type: u32, to: u32) -> Result<(QpAttr, u32)> {
    let id = &e.nic.cm_ids[handle];
    let transport = Transport::of(qp_type).ok_or(EINVAL)?;
    let from = to
        .checked_sub(1)
        .filter(|_| to <= state::RTS)
        .ok_or(EINVAL)?;
    let (required, _) = transitions::attributes(transport, from, to).ok_or(EINVAL)?;
    if id.port.is_none() || transport.is_connected() && to > state::INIT && id.peer.is_none() {
        return Err(Topic::FailedCall.refusal(
            EINVAL,
            "the id has no connection to take the attributes from",
        ));
    }
    // Before it accepts, the passive side goes by what it was asked for.
    let own = if id.phase == Phase::Requested && id.own.qp_num == 0 {
        &id.theirs
    } else {
        &id.own
    };
    let first_psn = |id: Handle| mix(0, id.into()) as u32 & 0xff_ffff;
    let (is_active, is_known) = (id.owns_port, id.peer.is_some());
    let responder_resources = if is_active && is_known {
        id.theirs.responder_resources
    } else {
        own.responder_resources
    };
    let fetches = if responder_resources > 0 {
        access::REMOTE_READ | access::REMOTE_ATOMIC
    } else {
        0
    };
    let attr = QpAttr {
        qp_state: to,
        port_num: 1,
        qkey: UDP_QKEY,
        qp_access_flags: if is_known {
            access::REMOTE_WRITE | fetches
        } else {
            0
        },
        ah_attr: id.peer_port.map(|it| paths::to(e, it)).unwrap_or_default(),
        path_mtu: query::mtu_code(e),
        dest_qp_num: id.theirs.qp_num,
        rq_psn: first_psn(handle),
        sq_psn: id.peer.map_or(0, first_psn),
        max_dest_rd_atomic: responder_resources,
        max_rd_atomic: if is_active {
            id.theirs.initiator_depth
        } else {
            own.initiator_depth
        },
        timeout: id.ack_timeout.unwrap_or(ACK_TIMEOUT),
        retry_cnt: if is_active {
            id.own.retry_count
        } else {
            id.theirs.retry_count
        }
        .min(7),
        rnr_retry: id.theirs.rnr_retry_count.min(7),
        ..QpAttr::default()
    };
    Ok((attr, mask::STATE | required))
}

/// Takes an id's queue pair, if it has one, through these states.
fn advance_qp(e: &mut Engine, caller: Caller, handle: Handle, states: &[u32]) -> Result<()> {
    let Some((qp, kind)) = e.nic.cm_ids[handle]
        .qp
        .and_then(|it| Some((it, e.nic.qps.get(it)?.spec.qp_type)))
    else {
        return Ok(());
    };
    states.iter().try_for_each(|to| {
        let (attr, bits) = match *to {
            state::ERR => (
                QpAttr {
                    qp_state: state::ERR,
                    ..QpAttr::default()
                },
                mask::STATE,
            ),
            to => attributes(e, handle, kind, to)?,
        };
        modify::queue_pair(e, caller, qp, &attr, bits).map(drop)
    })
}

fn qp_state(e: &Engine, handle: Handle) -> Option<u32> {
    Some(e.nic.qps.get(e.nic.cm_ids.get(handle)?.qp?)?.state())
}

fn check_private_data(len: usize, most: usize) -> Result<()> {
    (len <= most).then_some(()).ok_or_else(|| {
        Topic::FailedCall.refusal(
            EINVAL,
            format!("it has {len} bytes of private data, and the limit is {most}"),
        )
    })
}

/// Checks and keeps what this side offers. `message` is an index into [`private_lengths`].
fn offer(e: &mut Engine, handle: Handle, mut param: ConnParam, message: usize) -> Result<()> {
    let (id, limits) = (&e.nic.cm_ids[handle], &e.nic.device.limits);
    check_private_data(param.private_data.len(), private_lengths(id)[message])?;
    let depths = [
        (
            "responder_resources",
            &mut param.responder_resources,
            ("max_qp_rd_atom", limits.max_qp_rd_atom.0),
            id.theirs.responder_resources,
        ),
        (
            "initiator_depth",
            &mut param.initiator_depth,
            ("max_qp_init_rd_atom", limits.max_qp_init_rd_atom.0),
            id.theirs.initiator_depth,
        ),
    ];
    for (name, depth, limit, asked) in depths {
        if *depth == AS_MANY_AS_POSSIBLE {
            *depth = (limit.1 as u8).min(if id.phase == Phase::Requested {
                asked
            } else {
                u8::MAX
            });
        }
        modify::check_size(name, (*depth).into(), 0, limit)?;
    }
    if let Some(qp) = id.qp.and_then(|it| e.nic.qps.get(it)) {
        (param.qp_num, param.srq) = (qp.address.1, qp.spec.srq.is_some().into());
    }
    e.nic.cm_ids[handle].own = param;
    Ok(())
}

fn send(
    e: &mut Engine,
    caller: Caller,
    call: &CmCall,
    handle: Handle,
    phase: Phase,
    message: CmMessage,
) {
    e.nic.cm_ids[handle].phase = phase;
    cm_wire::send(e, caller, call.name(), handle, message);
}

fn accept(
    e: &mut Engine,
    caller: Caller,
    handle: Handle,
    param: Option<&ConnParam>,
) -> Result<Phase> {
    expect(e, handle, &[Phase::Requested])?;
    let usual = ConnParam {
        responder_resources: AS_MANY_AS_POSSIBLE,
        initiator_depth: AS_MANY_AS_POSSIBLE,
        rnr_retry_count: 7,
        ..ConnParam::default()
    };
    offer(e, handle, param.cloned().unwrap_or(usual), 1)?;
    if e.nic.cm_ids[handle].qp_type == qp_type::UD {
        return Ok(Phase::Closed);
    }
    advance_qp(e, caller, handle, &[state::INIT, state::RTR, state::RTS]).map(|()| Phase::Accepted)
}

fn migrate(e: &mut Engine, caller: Caller, handle: Handle, channel: Handle) -> Result<()> {
    e.nic.cm_channels.find(caller, channel)?;
    let former = std::mem::replace(&mut e.nic.cm_ids[handle].channel, channel);
    let Some(former) = e.nic.cm_channels.get_mut(former) else {
        return Ok(());
    };
    let is_its = |it: &Event| matches!(it, Event::Cm { event } if event.id == handle || event.listener == Some(handle));
    let (moved, kept) = former.drain(..).partition(is_its);
    former.item = kept;
    e.nic.cm_channels[channel].extend::<VecDeque<_>>(moved);
    Ok(())
}

pub fn call(e: &mut Engine, caller: Caller, handle: Handle, call: &CmCall) -> Result {
    let phase = e.nic.cm_ids.find(caller, handle)?.phase;
    match call {
        CmCall::Bind { address } => cm_addresses::bind(e, caller, handle, *address)?,
        CmCall::Listen => cm_addresses::listen(e, caller, handle)?,
        CmCall::ResolveAddr {
            source,
            destination,
        } => cm_addresses::resolve(e, caller, handle, *source, *destination)?,
        CmCall::ResolveRoute => {
            expect(e, handle, &[Phase::AddrResolved])?;
            e.nic.cm_ids[handle].phase = Phase::RouteResolved;
            cm_wire::tell(e, handle, cm_event::ROUTE_RESOLVED, 0);
        }
        CmCall::Attach { qp } => {
            let is_connected = e.nic.qps.find(caller, *qp)?.transport.is_connected();
            e.nic.cm_ids[handle].qp = Some(*qp);
            advance_qp(
                e,
                caller,
                handle,
                &[state::INIT, state::RTR, state::RTS][..if is_connected { 1 } else { 3 }],
            )?;
        }
        CmCall::Connect { param } => {
            expect(e, handle, &[Phase::RouteResolved])?;
            offer(e, handle, param.clone(), 0)?;
            cm_addresses::aim_at_listener(e, handle);
            e.nic.cm_ids[handle].maker = caller;
            send(
                e,
                caller,
                call,
                handle,
                Phase::Connecting,
                CmMessage::Request,
            );
        }
        CmCall::Accept { param } => {
            let phase = accept(e, caller, handle, param.as_ref())?;
            send(e, caller, call, handle, phase, CmMessage::Reply);
        }
        CmCall::Reject { private_data } => {
            expect(e, handle, &[Phase::Requested, Phase::Responded])?;
            check_private_data(
                private_data.len(),
                private_lengths(&e.nic.cm_ids[handle])[2],
            )?;
            send(
                e,
                caller,
                call,
                handle,
                Phase::Closed,
                CmMessage::Reject {
                    reason: REJECTED_BY_PROGRAM,
                    private_data: private_data.clone(),
                },
            );
        }
        CmCall::Establish => {
            expect(e, handle, &[Phase::Responded])?;
            send(
                e,
                caller,
                call,
                handle,
                Phase::Established,
                CmMessage::ReadyToUse,
            );
        }
        CmCall::Notify => cm_wire::arrive(e, handle, Some(handle), CmMessage::ReadyToUse),
        CmCall::Disconnect => {
            advance_qp(e, caller, handle, &[state::ERR])?;
            match phase {
                Phase::Accepted | Phase::Established => send(
                    e,
                    caller,
                    call,
                    handle,
                    Phase::Disconnecting,
                    CmMessage::DisconnectRequest,
                ),
                Phase::PeerDisconnected => {
                    cm_wire::send(e, caller, call.name(), handle, CmMessage::DisconnectReply);
                    cm_wire::close(e, handle);
                }
                _ => expect(
                    e,
                    handle,
                    &[
                        Phase::Connecting,
                        Phase::Responded,
                        Phase::Requested,
                        Phase::Disconnecting,
                        Phase::Closed,
                    ],
                )?,
            }
        }
        CmCall::Migrate { channel } => migrate(e, caller, handle, *channel)?,
        CmCall::InitQpAttr { state } => {
            let (attr, mask) = attributes(e, handle, e.nic.cm_ids[handle].qp_type, *state)?;
            return Ok(Reply::QpAttr {
                attr: Box::new(attr),
                mask,
            });
        }
        CmCall::SetAckTimeout { timeout } => e.nic.cm_ids[handle].ack_timeout = Some(*timeout & 31),
    }
    Ok(Reply::Route {
        route: Box::new(cm_wire::route(e, &e.nic.cm_ids[handle])),
        qp_state: qp_state(e, handle),
    })
}

/// What librdmacm does as it hands an event over. So a connection is confirmed only once the program
/// that asked for it reads its channel.
pub fn take_event(e: &mut Engine, caller: Caller, event: &mut CmEvent) {
    let (handle, has_qp) = (event.id, qp_state(e, event.id).is_some());
    match event.kind {
        cm_event::CONNECT_RESPONSE if has_qp => {
            match advance_qp(e, caller, handle, &[state::INIT, state::RTR, state::RTS]) {
                Ok(()) => {
                    event.kind = cm_event::ESTABLISHED;
                    if e.nic.cm_ids[handle].phase == Phase::Responded {
                        send(
                            e,
                            caller,
                            &CmCall::Establish,
                            handle,
                            Phase::Established,
                            CmMessage::ReadyToUse,
                        );
                    }
                }
                Err(refusal) => {
                    (event.kind, event.status) = (cm_event::CONNECT_ERROR, -refusal.errno)
                }
            }
        }
        cm_event::REJECTED => drop(advance_qp(e, caller, handle, &[state::ERR])),
        _ => {}
    }
    event.qp_state = qp_state(e, handle);
}

/// The kernel tells an id's peer, even when a process has died.
pub fn destroy_id(e: &mut Engine, caller: Caller, handle: Handle) {
    let Some(id) = e.nic.cm_ids.get(handle) else {
        return;
    };
    let (channel, message) = (
        id.channel,
        match id.phase {
            Phase::Established => Some(CmMessage::DisconnectRequest),
            Phase::PeerDisconnected => Some(CmMessage::DisconnectReply),
            Phase::Connecting | Phase::Responded | Phase::Requested | Phase::Accepted => {
                Some(CmMessage::Reject {
                    reason: REJECTED_BY_PROGRAM,
                    private_data: Vec::new(),
                })
            }
            _ => None,
        },
    );
    if let Some(message) = message {
        cm_wire::send(e, caller, "rdma_destroy_id", handle, message);
    }
    e.nic.cm_ids.remove(handle);
    let mut unseen = Vec::new();
    if let Some(events) = e.nic.cm_channels.get_mut(channel) {
        events.retain(|it| {
            let Event::Cm { event } = it else { return true };
            unseen.extend((event.listener == Some(handle)).then_some(event.id));
            event.id != handle
        });
    }
    unseen
        .into_iter()
        .for_each(|request| destroy_id(e, caller, request));
}
