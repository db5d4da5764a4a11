"""What a program asks of its provider."""

from dataclasses import KW_ONLY, dataclass

from ._constants import Caps, EndpointType, Flags, Order, Progress

_NO_FLAGS = Flags(0)


@dataclass(frozen=True)
class Hints:
    """What to ask of `fi_getinfo`. As in libfabric, 0 asks for nothing."""

    caps: Caps
    _: KW_ONLY
    endpoint: EndpointType = EndpointType.RDM
    order: Order | None = None
    """By default sends keep their order, except as datagrams."""
    progress: Progress | None = None
    tx_flags: Flags = _NO_FLAGS
    rx_flags: Flags = _NO_FLAGS
    inject_size: int = 0
    tx_size: int = 0
    rx_size: int = 0
    iov_limit: int = 0
    rma_iov_limit: int = 0
    cq_data_size: int = 0
    max_msg_size: int = 0
    tag_format: int = 0
    nic: int = 0
    """Which of the host's NICs to use."""


@dataclass(frozen=True)
class Setup:
    """The further choices that `Job.open` offers."""

    hints: Hints | Caps
    _: KW_ONLY
    cq_size: int = 0
    selective: Flags = _NO_FLAGS
    """The directions, `SEND` and `RECV`, whose CQ is bound with `FI_SELECTIVE_COMPLETION`."""
    min_multi_recv: int | None = None
