//! The numbers of verbs' enumerations and flags, without their `IBV_` or `RDMA_` prefixes.

/// Declares a module of constants, and `NAMES` for reports.
macro_rules! codes {
    ($($(#[$doc:meta])* $module:ident: $type:ty, $prefix:literal { $($name:ident = $value:expr),* $(,)? })*) => {$(
        $(#[$doc])*
        pub mod $module {
            $(pub const $name: $type = $value;)*

            /// Each constant, with its name in C.
            pub const NAMES: &[($type, &str)] = &[$(($name, concat!($prefix, stringify!($name)))),*];

            /// A constant's name in C.
            pub fn name(value: $type) -> &'static str {
                NAMES.iter().find(|it| it.0 == value).map_or("an unknown value", |it| it.1)
            }
        }
    )*};
}

codes! {
    /// Linux's error numbers.
    errno: i32, "" {
        ENOENT = 2, EIO = 5, EAGAIN = 11, ENOMEM = 12, EFAULT = 14, EBUSY = 16, ENODEV = 19, EINVAL = 22,
        ENOSYS = 38, ENODATA = 61, EOPNOTSUPP = 95, EAFNOSUPPORT = 97, EADDRINUSE = 98, EADDRNOTAVAIL = 99,
        ETIMEDOUT = 110, ECONNREFUSED = 111, EHOSTUNREACH = 113,
    }
    /// How a work request ended.
    status: u32, "IBV_WC_" {
        SUCCESS = 0, LOC_LEN_ERR = 1, LOC_QP_OP_ERR = 2, LOC_PROT_ERR = 4, WR_FLUSH_ERR = 5,
        LOC_ACCESS_ERR = 8, REM_INV_REQ_ERR = 9, REM_ACCESS_ERR = 10, REM_OP_ERR = 11, RETRY_EXC_ERR = 12,
        RNR_RETRY_EXC_ERR = 13, REM_INV_RD_REQ_ERR = 15, RESP_TIMEOUT_ERR = 20, GENERAL_ERR = 21,
    }
    /// What a completion is for.
    completed: u32, "IBV_WC_" {
        SEND = 0, RDMA_WRITE = 1, RDMA_READ = 2, COMP_SWAP = 3, FETCH_ADD = 4, RECV = 128,
        RECV_RDMA_WITH_IMM = 129,
    }
    completion_flag: u32, "IBV_WC_" { GRH = 1, WITH_IMM = 2 }
    /// What a send request does.
    opcode: u32, "IBV_WR_" {
        RDMA_WRITE = 0, RDMA_WRITE_WITH_IMM = 1, SEND = 2, SEND_WITH_IMM = 3, RDMA_READ = 4,
        ATOMIC_CMP_AND_SWP = 5, ATOMIC_FETCH_AND_ADD = 6,
    }
    send_flag: u32, "IBV_SEND_" { FENCE = 1, SIGNALED = 2, SOLICITED = 4, INLINE = 8 }
    access: u32, "IBV_ACCESS_" {
        LOCAL_WRITE = 1, REMOTE_WRITE = 2, REMOTE_READ = 4, REMOTE_ATOMIC = 8, MW_BIND = 16, ZERO_BASED = 32,
        ON_DEMAND = 64, HUGETLB = 128,
    }
    /// `DRIVER` is efa's SRD.
    qp_type: u32, "IBV_QPT_" { RC = 2, UC = 3, UD = 4, DRIVER = 0xff }
    state: u32, "IBV_QPS_" { RESET = 0, INIT = 1, RTR = 2, RTS = 3, SQD = 4, SQE = 5, ERR = 6 }
    /// The bits of `ibv_modify_qp`'s mask.
    mask: u32, "IBV_QP_" {
        STATE = 1, CUR_STATE = 1 << 1, EN_SQD_ASYNC_NOTIFY = 1 << 2, ACCESS_FLAGS = 1 << 3,
        PKEY_INDEX = 1 << 4, PORT = 1 << 5, QKEY = 1 << 6, AV = 1 << 7, PATH_MTU = 1 << 8, TIMEOUT = 1 << 9,
        RETRY_CNT = 1 << 10, RNR_RETRY = 1 << 11, RQ_PSN = 1 << 12, MAX_QP_RD_ATOMIC = 1 << 13,
        ALT_PATH = 1 << 14, MIN_RNR_TIMER = 1 << 15, SQ_PSN = 1 << 16, MAX_DEST_RD_ATOMIC = 1 << 17,
        PATH_MIG_STATE = 1 << 18, CAP = 1 << 19, DEST_QPN = 1 << 20, RATE_LIMIT = 1 << 25,
    }
    srq_mask: u32, "IBV_SRQ_" { MAX_WR = 1, LIMIT = 2 }
    /// Asynchronous events.
    event: u32, "IBV_EVENT_" {
        CQ_ERR = 0, QP_FATAL = 1, QP_REQ_ERR = 2, QP_ACCESS_ERR = 3, COMM_EST = 4, SQ_DRAINED = 5,
        PORT_ACTIVE = 9, PORT_ERR = 10, SRQ_LIMIT_REACHED = 15, QP_LAST_WQE_REACHED = 16,
    }
    gid_type: u32, "IBV_GID_TYPE_" { IB = 0, ROCE_V1 = 1, ROCE_V2 = 2 }
    /// The connection manager's events.
    cm_event: u32, "RDMA_CM_EVENT_" {
        ADDR_RESOLVED = 0, ADDR_ERROR = 1, ROUTE_RESOLVED = 2, ROUTE_ERROR = 3, CONNECT_REQUEST = 4,
        CONNECT_RESPONSE = 5, CONNECT_ERROR = 6, UNREACHABLE = 7, REJECTED = 8, ESTABLISHED = 9,
        DISCONNECTED = 10, DEVICE_REMOVAL = 11, MULTICAST_JOIN = 12, MULTICAST_ERROR = 13, ADDR_CHANGE = 14,
        TIMEWAIT_EXIT = 15,
    }
    port_space: u32, "RDMA_PS_" { IPOIB = 2, TCP = 0x106, UDP = 0x111, IB = 0x13f }
}
