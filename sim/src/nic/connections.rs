//! The connection manager's ids, and the messages between them.

use std::net::SocketAddr;

use muslin_verbs::{ConnParam, Handle};

use super::adapter::Adapter;
use crate::base::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Idle,
    Bound,
    Listening,
    AddrResolved,
    RouteResolved,
    /// It has asked for a connection.
    Connecting,
    /// Its request has been accepted, and it has yet to confirm that.
    Responded,
    /// It stands for a request that a listener got.
    Requested,
    Accepted,
    Established,
    /// It has asked to disconnect.
    Disconnecting,
    /// Its peer has, and awaits the answer.
    PeerDisconnected,
    Closed,
}

#[derive(Default)]
pub struct CmId {
    pub channel: Handle,
    pub port_space: u32,
    pub qp_type: u32,
    pub phase: Phase,
    /// Absent while it is bound to no address, or to the wildcard.
    pub port: Option<Adapter>,
    pub source: Option<SocketAddr>,
    /// Whether it has its source's port to itself. An id for a request shares its listener's.
    pub owns_port: bool,
    pub destination: Option<SocketAddr>,
    pub peer: Option<Handle>,
    pub peer_port: Option<Adapter>,
    pub qp: Option<Handle>,
    /// What each side has offered.
    pub own: ConnParam,
    pub theirs: ConnParam,
    pub ack_timeout: Option<u8>,
    /// When its last message arrives.
    pub last_arrival: Time,
}

pub enum CmMessage {
    Request,
    Reply,
    ReadyToUse,
    Reject {
        reason: i32,
        private_data: Vec<u8>,
    },
    DisconnectRequest,
    DisconnectReply,
    /// A timer: the queue pair's old packets have left the network.
    TimewaitOver,
}
