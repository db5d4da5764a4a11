//! What a program asks of the adapter, and what it is told.

use muslin_wire::{wire_enums, wire_structs};

use crate::Handle;
use crate::attributes::{
    AhAttr, DeviceAttr, EfaAttr, Gid, PortAttr, QpAttr, QpCap, Sge, SrqAttr, Wc,
};
use crate::codes::opcode;
use crate::connections::{CmCall, CmEvent, Route};

/// The most buffers in a request, on any device.
pub const MOST_SGES: usize = 64;
/// The most requests in one call, and completions in one reply. More would not fit in the mailbox.
pub const MOST_REQUESTS: usize = 16;
pub const MOST_COMPLETIONS: usize = 64;
/// What a context gives as `num_comp_vectors`.
pub const COMPLETION_VECTORS: u32 = 8;
/// The bytes before the payload of a received UD message.
pub const GRH_BYTES: usize = 40;

wire_structs! {
    /// One of a host's adapters.
    Listing {
        name: String,
        guid: u64,
        is_efa: bool,
        /// The network interface that goes with it, and its IPv4 address. efa has none.
        interface: Option<(String, u32)>,
    }

    /// `ibv_send_wr`, with all its unions spread out.
    SendRequest {
        wr_id: u64, opcode: u32, flags: u32, imm_data: u32,
        /// What the program said. `sges` is empty if that is more than [`MOST_SGES`].
        num_sge: usize,
        sges: Vec<Sge>,
        remote_addr: u64, rkey: u32, compare_add: u64, swap: u64,
        ah: Handle, remote_qpn: u32, remote_qkey: u32,
    }

    /// `ibv_recv_wr`
    RecvRequest { wr_id: u64, num_sge: usize, sges: Vec<Sge> }

    /// A completion, with what only efa's calls can read.
    #[derive(Copy)]
    Completion {
        wc: Wc,
        /// The sender's address, if the receiver has no address handle for it.
        sgid: Option<Gid>,
        /// Whether it consumed no receive.
        is_unsolicited: bool,
    }

    /// `ibv_qp_init_attr_ex`
    #[derive(Copy)]
    QpSpec {
        pd: Handle, send_cq: Handle, recv_cq: Handle, srq: Option<Handle>, cap: QpCap, qp_type: u32,
        signals_all: bool,
        /// A bit for each opcode that the extended calls will post.
        opcodes: u64,
        /// Whether a write with immediate data needs no receive.
        takes_unsolicited_writes: bool,
    }

    /// The arguments of `ibv_reg_mr_iova2`.
    #[derive(Copy)]
    RegionSpec {
        pd: Handle, address: u64, len: u64, iova: u64, access: u32,
        /// The process's `RLIMIT_MEMLOCK`, if the job has set one of its own.
        locked_limit: Option<u64>,
    }
}

wire_enums! {
    #[derive(Copy, PartialEq, Eq)]
    Kind { Context, Pd, Mr, Channel, Cq, Srq, Qp, Ah, CmChannel, CmId }

    /// What comes from a completion channel, a context or the connection manager's channel.
    Event {
        Completion { cq: Handle },
        /// `object` is a queue pair, a CQ, a shared receive queue or a port's number.
        Async { kind: u32, object: u32 },
        Cm { event: Box<CmEvent> },
    }

    Call {
        List,
        Open { adapter: usize },
        QueryDevice { context: Handle },
        QueryEfa { context: Handle },
        QueryPort { context: Handle, port: u32 },
        QueryGid { context: Handle, port: u32, index: u32 },
        AllocPd { context: Handle },
        /// `former` is given by `ibv_rereg_mr`. The new region takes its place, with its handle and key.
        Register { spec: RegionSpec, former: Option<Handle> },
        CreateChannel { context: Handle },
        CreateCq { context: Handle, size: u32, channel: Option<Handle>, vector: u32, ignores_overrun: bool },
        ResizeCq { cq: Handle, size: u32 },
        CreateSrq { pd: Handle, attr: SrqAttr },
        /// With an empty mask it is a query.
        ModifySrq { srq: Handle, attr: SrqAttr, mask: u32 },
        CreateQp { spec: QpSpec },
        ModifyQp { qp: Handle, attr: Box<QpAttr>, mask: u32 },
        QueryQp { qp: Handle },
        CreateAh { pd: Handle, attr: AhAttr },
        Destroy { kind: Kind, handle: Handle },
        /// `batch` is given by `ibv_wr_complete`: so many requests are posted, or none is.
        PostSend { qp: Handle, requests: Vec<SendRequest>, batch: Option<usize> },
        /// `queue` is a queue pair, or a shared receive queue.
        PostRecv { queue: Handle, is_shared: bool, requests: Vec<RecvRequest> },
        Poll { cq: Handle, count: usize },
        Notify { cq: Handle, is_solicited_only: bool },
        /// Never blocks.
        NextEvent { kind: Kind, source: Handle },
        /// The caller is about to wait, since so many events of an object are not acknowledged. With
        /// a count of 0, that wait is over.
        AwaitAcks { kind: Kind, count: u32 },
        CreateCmChannel,
        CreateCmId { channel: Handle, port_space: u32, qp_type: u32 },
        Cm { id: Handle, call: CmCall },
        /// The library itself fails a call that is not simulated.
        Unsupported { name: String },
    }

    Reply {
        Done,
        Failed { errno: i32 },
        Listings { adapters: Vec<Listing> },
        Device { attr: Box<DeviceAttr>, firmware: String },
        Efa { attr: EfaAttr },
        Port { attr: PortAttr },
        /// An unused index has a GID of zeros.
        Gid { gid: Gid, kind: u32 },
        /// `number` is a region's key, a CQ's size or an address handle's number.
        Created { handle: Handle, number: u32 },
        Srq { handle: Handle, attr: SrqAttr },
        Qp { handle: Handle, number: u32, attr: Box<QpAttr>, signals_all: bool },
        /// So many requests were posted before one failed.
        Refused { posted: usize, errno: i32 },
        Completions { entries: Vec<Completion>, has_more: bool },
        Event { event: Option<Event> },
        /// With the state of the id's queue pair, if it has one.
        Route { route: Box<Route>, qp_state: Option<u32> },
        QpAttr { attr: Box<QpAttr>, mask: u32 },
    }
}

impl Kind {
    /// The call that destroys one.
    pub fn destroyer(self) -> &'static str {
        match self {
            Self::Context => "ibv_close_device",
            Self::Pd => "ibv_dealloc_pd",
            Self::Mr => "ibv_dereg_mr",
            Self::Channel => "ibv_destroy_comp_channel",
            Self::Cq => "ibv_destroy_cq",
            Self::Srq => "ibv_destroy_srq",
            Self::Qp => "ibv_destroy_qp",
            Self::Ah => "ibv_destroy_ah",
            Self::CmChannel => "rdma_destroy_event_channel",
            Self::CmId => "rdma_destroy_id",
        }
    }

    /// The call that takes an event from one.
    pub fn reader(self) -> &'static str {
        match self {
            Self::Context => "ibv_get_async_event",
            Self::CmChannel => "rdma_get_cm_event",
            _ => "ibv_get_cq_event",
        }
    }
}

impl SendRequest {
    /// The bytes in its local buffers.
    pub fn size(&self) -> u64 {
        total_length(&self.sges)
    }

    pub fn is_send(&self) -> bool {
        matches!(self.opcode, opcode::SEND | opcode::SEND_WITH_IMM)
    }

    pub fn is_atomic(&self) -> bool {
        matches!(
            self.opcode,
            opcode::ATOMIC_CMP_AND_SWP | opcode::ATOMIC_FETCH_AND_ADD
        )
    }

    /// Whether bytes come back into its local buffers.
    pub fn fetches(&self) -> bool {
        self.opcode == opcode::RDMA_READ || self.is_atomic()
    }

    pub fn has_immediate(&self) -> bool {
        matches!(
            self.opcode,
            opcode::SEND_WITH_IMM | opcode::RDMA_WRITE_WITH_IMM
        )
    }

    /// What a report calls it.
    pub fn name(&self) -> &'static str {
        match self.opcode {
            opcode::RDMA_WRITE => "RDMA write",
            opcode::RDMA_WRITE_WITH_IMM => "RDMA write with immediate data",
            opcode::RDMA_READ => "RDMA read",
            opcode::ATOMIC_CMP_AND_SWP => "compare-and-swap",
            opcode::ATOMIC_FETCH_AND_ADD => "fetch-and-add",
            _ => "send",
        }
    }
}

pub fn total_length(sges: &[Sge]) -> u64 {
    sges.iter().map(|it| u64::from(it.length)).sum()
}

impl Call {
    /// The function that programs usually make it through.
    pub fn name(&self) -> &'static str {
        match self {
            Self::List => "ibv_get_device_list",
            Self::Open { .. } => "ibv_open_device",
            Self::QueryDevice { .. } => "ibv_query_device",
            Self::QueryEfa { .. } => "efadv_query_device",
            Self::QueryPort { .. } => "ibv_query_port",
            Self::QueryGid { .. } => "ibv_query_gid",
            Self::AllocPd { .. } => "ibv_alloc_pd",
            Self::Register { former: None, .. } => "ibv_reg_mr",
            Self::Register { .. } => "ibv_rereg_mr",
            Self::CreateChannel { .. } => "ibv_create_comp_channel",
            Self::CreateCq { .. } => "ibv_create_cq",
            Self::ResizeCq { .. } => "ibv_resize_cq",
            Self::CreateSrq { .. } => "ibv_create_srq",
            Self::ModifySrq { mask: 0, .. } => "ibv_query_srq",
            Self::ModifySrq { .. } => "ibv_modify_srq",
            Self::CreateQp { .. } => "ibv_create_qp",
            Self::ModifyQp { .. } => "ibv_modify_qp",
            Self::QueryQp { .. } => "ibv_query_qp",
            Self::CreateAh { .. } => "ibv_create_ah",
            Self::Destroy { kind, .. } | Self::AwaitAcks { kind, .. } => kind.destroyer(),
            Self::PostSend { batch: None, .. } => "ibv_post_send",
            Self::PostSend { .. } => "ibv_wr_complete",
            Self::PostRecv {
                is_shared: true, ..
            } => "ibv_post_srq_recv",
            Self::PostRecv { .. } => "ibv_post_recv",
            Self::Poll { .. } => "ibv_poll_cq",
            Self::Notify { .. } => "ibv_req_notify_cq",
            Self::NextEvent { kind, .. } => kind.reader(),
            Self::CreateCmChannel => "rdma_create_event_channel",
            Self::CreateCmId { .. } => "rdma_create_id",
            Self::Cm { call, .. } => call.name(),
            Self::Unsupported { .. } => "a call of verbs",
        }
    }
}
