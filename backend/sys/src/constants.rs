//! The constants whose value is the same in every release from 1.17 to 2.6. C's enums are `u32`.

use std::ffi::c_int;

constants! {
    // Capabilities, and the flags of operations
    u64 {
        FI_MSG = 1 << 1, FI_RMA = 1 << 2, FI_TAGGED = 1 << 3, FI_ATOMIC = 1 << 4,
        FI_MULTICAST = 1 << 5, FI_COLLECTIVE = 1 << 6, FI_READ = 1 << 8, FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10, FI_SEND = 1 << 11, FI_TRANSMIT = 1 << 11, FI_REMOTE_READ = 1 << 12,
        FI_REMOTE_WRITE = 1 << 13, FI_MULTI_RECV = 1 << 16, FI_REMOTE_CQ_DATA = 1 << 17,
        FI_MORE = 1 << 18, FI_PEEK = 1 << 19, FI_TRIGGER = 1 << 20, FI_FENCE = 1 << 21,
        FI_COMPLETION = 1 << 24, FI_EVENT = 1 << 24, FI_INJECT = 1 << 25,
        FI_INJECT_COMPLETE = 1 << 26, FI_TRANSMIT_COMPLETE = 1 << 27,
        FI_DELIVERY_COMPLETE = 1 << 28, FI_AFFINITY = 1 << 29, FI_COMMIT_COMPLETE = 1 << 30,
        FI_MATCH_COMPLETE = 1 << 31, FI_HMEM = 1 << 47, FI_RMA_PMEM = 1 << 49,
        FI_SOURCE_ERR = 1 << 50, FI_LOCAL_COMM = 1 << 51, FI_REMOTE_COMM = 1 << 52,
        FI_SHARED_AV = 1 << 53, FI_PROV_ATTR_ONLY = 1 << 54, FI_NUMERICHOST = 1 << 55,
        FI_RMA_EVENT = 1 << 56, FI_SOURCE = 1 << 57, FI_NAMED_RX_CTX = 1 << 58,
        FI_DIRECTED_RECV = 1 << 59, FI_CLAIM = 1 << 59, FI_DISCARD = 1 << 58,
        FI_SELECTIVE_COMPLETION = 1 << 59, FI_SYNC_ERR = 1 << 58, FI_FETCH_ATOMIC = 1 << 58,
        FI_COMPARE_ATOMIC = 1 << 59,
    }
    // Mode bits
    u64 {
        FI_CONTEXT = 1 << 59, FI_MSG_PREFIX = 1 << 58, FI_ASYNC_IOV = 1 << 57,
        FI_RX_CQ_DATA = 1 << 56, FI_LOCAL_MR = 1 << 55, FI_CONTEXT2 = 1 << 52,
    }
    // Ordering
    u64 {
        FI_ORDER_RAR = 1 << 0, FI_ORDER_RAW = 1 << 1, FI_ORDER_RAS = 1 << 2, FI_ORDER_WAR = 1 << 3,
        FI_ORDER_WAW = 1 << 4, FI_ORDER_WAS = 1 << 5, FI_ORDER_SAR = 1 << 6, FI_ORDER_SAW = 1 << 7,
        FI_ORDER_SAS = 1 << 8, FI_ORDER_DATA = 1 << 16, FI_ORDER_RMA_RAR = 1 << 32,
        FI_ORDER_RMA_RAW = 1 << 33, FI_ORDER_RMA_WAR = 1 << 34, FI_ORDER_RMA_WAW = 1 << 35,
        FI_ORDER_ATOMIC_RAR = 1 << 36, FI_ORDER_ATOMIC_RAW = 1 << 37, FI_ORDER_ATOMIC_WAR = 1 << 38,
        FI_ORDER_ATOMIC_WAW = 1 << 39, FI_ORDER_STRICT = 0x1ff,
    }
    // Absent addresses and keys
    u64 {
        FI_ADDR_UNSPEC = u64::MAX, FI_ADDR_NOTAVAIL = u64::MAX, FI_KEY_NOTAVAIL = u64::MAX,
    }
    // mr_mode
    c_int {
        FI_MR_BASIC = 1 << 0, FI_MR_SCALABLE = 1 << 1, FI_MR_LOCAL = 1 << 2, FI_MR_RAW = 1 << 3,
        FI_MR_VIRT_ADDR = 1 << 4, FI_MR_ALLOCATED = 1 << 5, FI_MR_PROV_KEY = 1 << 6,
        FI_MR_MMU_NOTIFY = 1 << 7, FI_MR_RMA_EVENT = 1 << 8, FI_MR_ENDPOINT = 1 << 9,
        FI_MR_HMEM = 1 << 10, FI_MR_COLLECTIVE = 1 << 11,
    }
    // Address formats and protocols
    u32 {
        FI_FORMAT_UNSPEC = 0, FI_SOCKADDR = 1, FI_SOCKADDR_IN = 2, FI_SOCKADDR_IN6 = 3,
        FI_SOCKADDR_IB = 4, FI_ADDR_STR = 9, FI_PROTO_UNSPEC = 0,
    }
    // Attributes
    u32 {
        FI_EP_UNSPEC = 0, FI_EP_MSG = 1, FI_EP_DGRAM = 2, FI_EP_RDM = 3, FI_AV_UNSPEC = 0,
        FI_AV_MAP = 1, FI_AV_TABLE = 2, FI_PROGRESS_UNSPEC = 0, FI_PROGRESS_AUTO = 1,
        FI_PROGRESS_MANUAL = 2, FI_THREAD_UNSPEC = 0, FI_THREAD_SAFE = 1, FI_THREAD_FID = 2,
        FI_THREAD_DOMAIN = 3, FI_THREAD_COMPLETION = 4, FI_THREAD_ENDPOINT = 5, FI_RM_UNSPEC = 0,
        FI_RM_DISABLED = 1, FI_RM_ENABLED = 2, FI_LINK_UP = 2,
    }
    // Queues and counters
    u32 {
        FI_WAIT_NONE = 0, FI_WAIT_UNSPEC = 1, FI_WAIT_SET = 2, FI_WAIT_FD = 3,
        FI_WAIT_MUTEX_COND = 4, FI_WAIT_YIELD = 5, FI_WAIT_POLLFD = 6, FI_CQ_FORMAT_UNSPEC = 0,
        FI_CQ_FORMAT_CONTEXT = 1, FI_CQ_FORMAT_MSG = 2, FI_CQ_FORMAT_DATA = 3,
        FI_CQ_FORMAT_TAGGED = 4, FI_CQ_COND_NONE = 0, FI_CQ_COND_THRESHOLD = 1,
        FI_CNTR_EVENTS_COMP = 0, FI_NOTIFY = 0, FI_CONNREQ = 1, FI_CONNECTED = 2, FI_SHUTDOWN = 3,
        FI_MR_COMPLETE = 4, FI_AV_COMPLETE = 5,
    }
    // fid.fclass
    usize {
        FI_CLASS_UNSPEC = 0, FI_CLASS_FABRIC = 1, FI_CLASS_DOMAIN = 2, FI_CLASS_EP = 3,
        FI_CLASS_SEP = 4, FI_CLASS_RX_CTX = 5, FI_CLASS_SRX_CTX = 6, FI_CLASS_TX_CTX = 7,
        FI_CLASS_STX_CTX = 8, FI_CLASS_PEP = 9, FI_CLASS_INTERFACE = 10, FI_CLASS_AV = 11,
        FI_CLASS_MR = 12, FI_CLASS_EQ = 13, FI_CLASS_CQ = 14, FI_CLASS_CNTR = 15,
        FI_CLASS_WAIT = 16, FI_CLASS_POLL = 17, FI_CLASS_CONNREQ = 18, FI_CLASS_NIC = 20,
        FI_NAME_MAX = 64, FI_SHARED_CONTEXT = usize::MAX,
    }
    // Commands of fi_control, and options
    c_int {
        FI_GETFIDFLAG = 0, FI_SETFIDFLAG = 1, FI_GETOPSFLAG = 2, FI_SETOPSFLAG = 3, FI_ALIAS = 4,
        FI_GETWAIT = 5, FI_ENABLE = 6, FI_BACKLOG = 7, FI_GET_RAW_MR = 8, FI_MAP_RAW_MR = 9,
        FI_UNMAP_KEY = 10, FI_DUP = 15, FI_GETWAITOBJ = 16,
        FI_OPT_ENDPOINT = 0, FI_OPT_MIN_MULTI_RECV = 0,
        FI_OPT_CM_DATA_SIZE = 1,
    }
    // Error codes, with their values on Linux
    c_int {
        FI_SUCCESS = 0, FI_EPERM = 1, FI_ENOENT = 2, FI_EINTR = 4, FI_EIO = 5, FI_E2BIG = 7,
        FI_EBADF = 9, FI_EAGAIN = 11, FI_ENOMEM = 12, FI_EACCES = 13, FI_EFAULT = 14, FI_EBUSY = 16,
        FI_ENODEV = 19, FI_EINVAL = 22, FI_EMFILE = 24, FI_ENOSPC = 28, FI_ENOSYS = 38,
        FI_ENOMSG = 42, FI_ENODATA = 61, FI_EOVERFLOW = 75, FI_EMSGSIZE = 90, FI_ENOPROTOOPT = 92,
        FI_EOPNOTSUPP = 95, FI_EADDRINUSE = 98, FI_EADDRNOTAVAIL = 99, FI_ECONNABORTED = 103,
        FI_ECONNRESET = 104, FI_EISCONN = 106, FI_ENOTCONN = 107, FI_ESHUTDOWN = 108,
        FI_ETIMEDOUT = 110, FI_ECONNREFUSED = 111, FI_EHOSTUNREACH = 113, FI_EALREADY = 114,
        FI_EREMOTEIO = 121, FI_ECANCELED = 125, FI_EKEYREJECTED = 129, FI_EOTHER = 256,
        FI_ETOOSMALL = 257, FI_EOPBADSTATE = 258, FI_EAVAIL = 259, FI_EBADFLAGS = 260,
        FI_ENOEQ = 261, FI_EDOMAIN = 262, FI_ENOCQ = 263, FI_ECRC = 264, FI_ETRUNC = 265,
        FI_ENOKEY = 266, FI_ENOAV = 267, FI_EOVERRUN = 268, FI_ENORX = 269,
    }
}
