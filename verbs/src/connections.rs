//! The calls and events of the connection manager, which librdmacm is the interface to.

use std::net::SocketAddr;

use muslin_wire::{wire_enums, wire_structs};

use crate::{AhAttr, Gid, Handle};

/// The queue key of datagram queue pairs that the connection manager sets up.
pub const UDP_QKEY: u32 = 0x0123_4567;

wire_structs! {
    /// `rdma_conn_param`
    ConnParam {
        private_data: Vec<u8>, responder_resources: u8, initiator_depth: u8, flow_control: u8,
        retry_count: u8, rnr_retry_count: u8, srq: u8, qp_num: u32,
    }

    /// What an id knows of its two ends.
    Route {
        /// Which of its host's adapters it is bound to.
        adapter: Option<usize>,
        source: Option<SocketAddr>,
        destination: Option<SocketAddr>,
        sgid: Gid,
        slid: u16,
        /// How to reach the peer, once the route is resolved.
        path: Option<AhAttr>,
        mtu: u8,
    }

    /// `rdma_cm_event`
    CmEvent {
        id: Handle,
        /// For a connection request. `id` is then a new one.
        listener: Option<Handle>,
        kind: u32,
        status: i32,
        param: ConnParam,
        route: Route,
        /// The state of the id's queue pair, if it has one.
        qp_state: Option<u32>,
    }
}

wire_enums! {
    /// A call on an id.
    CmCall {
        Bind { address: SocketAddr },
        ResolveAddr { source: Option<SocketAddr>, destination: SocketAddr },
        ResolveRoute,
        Listen,
        /// The id takes charge of a new queue pair's state.
        Attach { qp: Handle },
        Connect { param: ConnParam },
        Accept { param: Option<ConnParam> },
        Reject { private_data: Vec<u8> },
        Establish,
        Notify,
        Disconnect,
        Migrate { channel: Handle },
        InitQpAttr { state: u32 },
        SetAckTimeout { timeout: u8 },
    }
}

impl CmCall {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Bind { .. } => "rdma_bind_addr",
            Self::ResolveAddr { .. } => "rdma_resolve_addr",
            Self::ResolveRoute => "rdma_resolve_route",
            Self::Listen => "rdma_listen",
            Self::Attach { .. } => "rdma_create_qp",
            Self::Connect { .. } => "rdma_connect",
            Self::Accept { .. } => "rdma_accept",
            Self::Reject { .. } => "rdma_reject",
            Self::Establish => "rdma_establish",
            Self::Notify => "rdma_notify",
            Self::Disconnect => "rdma_disconnect",
            Self::Migrate { .. } => "rdma_migrate_id",
            Self::InitQpAttr { .. } => "rdma_init_qp_attr",
            Self::SetAckTimeout { .. } => "rdma_set_option",
        }
    }
}
