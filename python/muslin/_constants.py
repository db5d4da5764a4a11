"""libfabric's constants, without their `FI_` prefix."""

from __future__ import annotations

from enum import IntEnum, IntFlag
from typing import ClassVar


class Addr(int):
    """A peer, as an address vector names it. After `Job.open`, a rank's number is its address."""

    UNSPEC: ClassVar[Addr]
    """Any peer, or the peer of a connected endpoint."""
    NOTAVAIL: ClassVar[Addr]
    """The provider does not know the source."""

    @classmethod
    def rank(cls, rank: int) -> Addr:
        """The address of a rank, in a table that holds all ranks in order."""
        return cls(rank)


Addr.UNSPEC = Addr.NOTAVAIL = Addr(2**64 - 1)


class Caps(IntFlag):
    """What an endpoint can do. See fi_getinfo(3)."""

    MSG = 1 << 1
    RMA = 1 << 2
    TAGGED = 1 << 3
    ATOMIC = 1 << 4
    MULTICAST = 1 << 5
    COLLECTIVE = 1 << 6
    READ = 1 << 8
    WRITE = 1 << 9
    RECV = 1 << 10
    SEND = 1 << 11
    REMOTE_READ = 1 << 12
    REMOTE_WRITE = 1 << 13
    MULTI_RECV = 1 << 16
    TRIGGER = 1 << 20
    FENCE = 1 << 21
    AV_USER_ID = 1 << 41
    PEER = 1 << 43
    HMEM = 1 << 47
    RMA_PMEM = 1 << 49
    SOURCE_ERR = 1 << 50
    LOCAL_COMM = 1 << 51
    REMOTE_COMM = 1 << 52
    SHARED_AV = 1 << 53
    RMA_EVENT = 1 << 56
    SOURCE = 1 << 57
    NAMED_RX_CTX = 1 << 58
    DIRECTED_RECV = 1 << 59


class Flags(IntFlag):
    """The flags of an operation or of its completion. See fi_msg(3) and fi_cq(3)."""

    MSG = 1 << 1
    TAGGED = 1 << 3
    RMA = 1 << 2
    ATOMIC = 1 << 4
    SEND = 1 << 11
    RECV = 1 << 10
    READ = 1 << 8
    WRITE = 1 << 9
    REMOTE_READ = 1 << 12
    REMOTE_WRITE = 1 << 13
    REMOTE_CQ_DATA = 1 << 17
    MULTI_RECV = 1 << 16
    MORE = 1 << 18
    FENCE = 1 << 21
    COMPLETION = 1 << 24
    INJECT = 1 << 25
    INJECT_COMPLETE = 1 << 26
    TRANSMIT_COMPLETE = 1 << 27
    DELIVERY_COMPLETE = 1 << 28
    MATCH_COMPLETE = 1 << 31
    PEEK = 1 << 19
    CLAIM = 1 << 59
    DISCARD = 1 << 58


class Access(IntFlag):
    """The uses for which memory is registered. See fi_mr(3)."""

    SEND = 1 << 11
    RECV = 1 << 10
    READ = 1 << 8
    WRITE = 1 << 9
    REMOTE_READ = 1 << 12
    REMOTE_WRITE = 1 << 13
    LOCAL = SEND | RECV | READ | WRITE
    REMOTE = REMOTE_READ | REMOTE_WRITE


class Order(IntFlag):
    """Which operations to one peer keep their order. `SAW` is send after write."""

    RAR = 1 << 0
    RAW = 1 << 1
    RAS = 1 << 2
    WAR = 1 << 3
    WAW = 1 << 4
    WAS = 1 << 5
    SAR = 1 << 6
    SAW = 1 << 7
    SAS = 1 << 8
    RMA_RAR = 1 << 32
    RMA_RAW = 1 << 33
    RMA_WAR = 1 << 34
    RMA_WAW = 1 << 35
    ATOMIC_RAR = 1 << 36
    ATOMIC_RAW = 1 << 37
    ATOMIC_WAR = 1 << 38
    ATOMIC_WAW = 1 << 39


class AtomicOp(IntEnum):
    """What an atomic does to each element. See fi_atomic(3)."""

    MIN = 0
    MAX = 1
    SUM = 2
    PROD = 3
    LOR = 4
    LAND = 5
    BOR = 6
    BAND = 7
    LXOR = 8
    BXOR = 9
    ATOMIC_READ = 10
    ATOMIC_WRITE = 11
    CSWAP = 12
    CSWAP_NE = 13
    CSWAP_LE = 14
    CSWAP_LT = 15
    CSWAP_GE = 16
    CSWAP_GT = 17
    MSWAP = 18


class Datatype(IntEnum):
    """The type of the elements that an atomic acts on."""

    INT8 = 0
    UINT8 = 1
    INT16 = 2
    UINT16 = 3
    INT32 = 4
    UINT32 = 5
    INT64 = 6
    UINT64 = 7
    FLOAT = 8
    DOUBLE = 9
    FLOAT_COMPLEX = 10
    DOUBLE_COMPLEX = 11
    LONG_DOUBLE = 12
    LONG_DOUBLE_COMPLEX = 13
    INT128 = 14
    UINT128 = 15


class EndpointType(IntEnum):
    """Connected, datagram, or reliable and unconnected."""

    MSG = 1
    DGRAM = 2
    RDM = 3


class Progress(IntEnum):
    """Whether transfers advance by themselves, or only inside calls."""

    AUTO = 1
    MANUAL = 2


class Code(IntEnum):
    """An error code. See fi_errno(3)."""

    EPERM = 1
    ENOENT = 2
    EINTR = 4
    EIO = 5
    E2BIG = 7
    EBADF = 9
    EAGAIN = 11
    ENOMEM = 12
    EACCES = 13
    EFAULT = 14
    EBUSY = 16
    ENODEV = 19
    EINVAL = 22
    EMFILE = 24
    ENOSPC = 28
    ENOSYS = 38
    ENOMSG = 42
    ENODATA = 61
    EOVERFLOW = 75
    EMSGSIZE = 90
    ENOPROTOOPT = 92
    EOPNOTSUPP = 95
    EADDRINUSE = 98
    EADDRNOTAVAIL = 99
    ENETDOWN = 100
    ENETUNREACH = 101
    ECONNABORTED = 103
    ECONNRESET = 104
    ENOBUFS = 105
    EISCONN = 106
    ENOTCONN = 107
    ESHUTDOWN = 108
    ETIMEDOUT = 110
    ECONNREFUSED = 111
    EHOSTDOWN = 112
    EHOSTUNREACH = 113
    EALREADY = 114
    EINPROGRESS = 115
    EREMOTEIO = 121
    ECANCELED = 125
    EKEYREJECTED = 129
    EOTHER = 256
    ETOOSMALL = 257
    EOPBADSTATE = 258
    EAVAIL = 259
    EBADFLAGS = 260
    ENOEQ = 261
    EDOMAIN = 262
    ENOCQ = 263
    ECRC = 264
    ETRUNC = 265
    ENOKEY = 266
    ENOAV = 267
    EOVERRUN = 268
    ENORX = 269

    @classmethod
    def _missing_(cls, value: object) -> Code | None:
        # Providers also report codes that libfabric has no name for, and some with the wrong sign.
        if not isinstance(value, int):
            return None
        code = int.__new__(cls, value)
        code._name_, code._value_ = f"errno{value}", value
        return code
