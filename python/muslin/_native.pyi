from collections.abc import Awaitable, Callable, Generator, Sequence
from os import PathLike
from types import GenericAlias
from typing import Any, Generic, Literal, Self, TypeVar, final

from typing_extensions import Buffer

from ._constants import Access, Addr, AtomicOp, Caps, Code, Datatype, Flags, Order
from ._hints import Hints, Setup

__all__ = [
    "Av",
    "Completion",
    "Counter",
    "Cq",
    "Domain",
    "Endpoint",
    "Event",
    "EventQueue",
    "Info",
    "Job",
    "Listener",
    "Op",
    "Pending",
    "Record",
    "Recorder",
    "Region",
    "RemoteSpan",
    "Replay",
    "Run",
    "Span",
    "Target",
    "command",
    "constant",
    "first",
    "gather",
    "notebooks",
]

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_Program = Callable[[Job], Awaitable[object]]

@final
class Pending(Generic[_T_co]):
    """An operation or a wait. Awaiting it gives its result, as often as you like."""
    def __await__(self) -> Generator[Any, None, _T_co]: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Self: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...
    def cancel(self) -> None:
        """`fi_cancel`. If it succeeds, awaiting the operation raises `FI_ECANCELED`."""

def gather(*awaitables: Awaitable[_T]) -> Pending[list[_T]]:
    """Awaits them all at once, and gives their results in order. The first exception ends it."""

def first(*awaitables: Awaitable[_T]) -> Pending[tuple[int, _T]]:
    """The index and result of the first to end. Other coroutines close; operations go on."""

@final
class Job:
    """One rank's handle on its job, and the way to everything else. Times are in seconds."""
    def rank(self) -> int:
        """This rank's number, from 0."""
    def size(self) -> int:
        """How many ranks the job has."""
    def seed(self) -> int:
        """The seed of this run, for a program that makes choices of its own."""
    def restarts(self) -> int:
        """How often a `restart` fault has started this rank again."""
    def now(self) -> float:
        """The time since the rank started: virtual on a model."""
    def observe(self, name: str, value: object) -> None:
        """Adds a named value to the report, or replaces it."""
    def open(self, setup: Caps | Hints | Setup) -> Pending[Endpoint]:
        """Opens an endpoint that knows every rank. All ranks must call it."""
    def endpoint(self, setup: Caps | Hints | Setup) -> Endpoint:
        """Opens an endpoint alone, with an empty address vector."""
    def get_info(self, hints: Caps | Hints) -> Info:
        """`fi_getinfo`: the provider's best answer."""
    def domain(self, info: Info) -> Domain: ...
    def exchange(self, data: Buffer) -> Pending[list[bytes]]:
        """Gives every rank the bytes of every rank, outside the fabric."""
    def barrier(self) -> Pending[None]:
        """Waits for all ranks. `Endpoint.barrier` also drives progress."""
    def share(self, region: Region) -> Pending[list[RemoteSpan]]:
        """Exchanges addresses and keys: gives every rank's region."""
    def publish(self, key: str, value: Buffer) -> None:
        """Makes a value known to every rank, and waits for none."""
    def lookup(self, key: str) -> Pending[bytes]:
        """The latest value under this key. It waits for the first."""
    def sleep(self, seconds: float) -> Pending[None]:
        """Lets time pass, as computation would."""
    def idle(self) -> Pending[None]:
        """Ends one turn of a polling loop. Every such loop must await it."""
    def timeout(self, seconds: float, awaitable: Awaitable[_T]) -> Pending[_T]:
        """Raises `TimeoutError` if it takes longer. A coroutine closes; an operation goes on."""
    def serve(self, server: Awaitable[object]) -> Pending[None]:
        """Runs an endless server until every other rank has ended or serves too."""

@final
class Endpoint:
    """What a rank sends and receives through. It posts at the call, not at the `await`."""
    def buffer(self, len: int) -> Region:
        """Registers zeroed bytes for this rank's own operations."""
    def register(self, len: int, access: Access) -> Region:
        """Registers zeroed bytes for these uses."""
    def send(self, span: Region | Span, to: int) -> Pending[Completion]:
        """`fi_send`"""
    def recv(self, span: Region | Span) -> Pending[Completion]:
        """`fi_recv`, from any peer."""
    def tsend(self, span: Region | Span, to: int, tag: int) -> Pending[Completion]:
        """`fi_tsend`"""
    def trecv(self, span: Region | Span, tag: int) -> Pending[Completion]:
        """`fi_trecv`, from any peer."""
    def write(self, span: Region | Span, to: int, target: RemoteSpan) -> Pending[Completion]:
        """`fi_write`"""
    def read(self, span: Region | Span, peer: int, origin: RemoteSpan) -> Pending[Completion]:
        """`fi_read`"""
    def start(self, op: Op) -> Pending[Completion]:
        """Posts, retries after `FI_EAGAIN`, and gives the completion."""
    def submit(self, op: Op) -> Pending[None]:
        """Posts, and retries until that is accepted. The completion stays in the CQ."""
    def post(self, op: Op) -> None:
        """Posts once, and may raise `FI_EAGAIN`. The completion stays in the CQ."""
    def cancel(self, context: int) -> None:
        """`fi_cancel`, of an operation that was posted with this context."""
    def barrier(self) -> Pending[None]:
        """Waits for all ranks, and meanwhile drives progress."""
    def info(self) -> Info: ...
    def name(self) -> bytes:
        """What a peer inserts into its address vector."""
    def domain(self) -> Domain: ...
    def av(self) -> Av: ...
    def tx_cq(self) -> Cq:
        """The queue of what it sends, writes and reads."""
    def rx_cq(self) -> Cq:
        """The queue of what it receives, and of remote CQ data."""
    def bind_av(self, av: Av) -> None: ...
    def bind_cq(self, cq: Cq, directions: Flags) -> None: ...
    def bind_selective_cq(self, cq: Cq, directions: Flags) -> None: ...
    def bind_counter(self, counter: Counter, operations: Flags) -> None: ...
    def bind_eq(self, eq: EventQueue) -> None: ...
    def enable(self) -> None: ...
    def connect(self, name: Buffer, data: Buffer) -> None: ...
    def accept(self, data: Buffer) -> None: ...
    def shutdown(self) -> None: ...
    def close(self) -> None: ...

@final
class Region:
    """Registered memory. `region[8:16]` is a span of it. It closes when its last reference goes."""
    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Span: ...
    def span(self, start: int = 0, end: int | None = None) -> Span: ...
    def remote(self) -> RemoteSpan:
        """How a peer names the whole of it."""
    def write(self, offset: int, data: Buffer) -> None:
        """Copies bytes in."""
    def read(self, offset: int = 0, len: int | None = None) -> bytes:
        """Copies bytes out: by default, all from `offset` on."""
    def write_u64(self, offset: int, value: int) -> None:
        """Copies in a number of 8 bytes."""
    def read_u64(self, offset: int) -> int:
        """Copies out a number of 8 bytes."""
    def close(self) -> None: ...

@final
class Span:
    """Some bytes of a region: what an operation reads or writes."""
    def __len__(self) -> int: ...
    def offset(self) -> int: ...
    def remote(self) -> RemoteSpan:
        """How a peer names it."""
    def to_bytes(self) -> bytes:
        """Copies its bytes out."""

@final
class RemoteSpan:
    """Bytes of a peer's registered memory."""
    def __new__(cls, addr: int, len: int, key: int) -> Self: ...
    @property
    def addr(self) -> int: ...
    @property
    def len(self) -> int: ...
    @property
    def key(self) -> int: ...
    def at(self, offset: int, len: int) -> RemoteSpan:
        """`len` bytes, from `offset` into this span."""
    def to_bytes(self) -> bytes:
        """A form to send to a peer."""
    @staticmethod
    def from_bytes(data: Buffer) -> RemoteSpan: ...

@final
class Op:
    """One operation, ready to post. Start with a constructor, and add what it needs."""
    @staticmethod
    def send(span: Region | Span, to: int) -> Op: ...
    @staticmethod
    def inject(data: Buffer, to: int) -> Op:
        """A small send whose bytes are copied at once. It has no completion, so `submit` it."""
    @staticmethod
    def recv(span: Region | Span) -> Op: ...
    @staticmethod
    def write(span: Region | Span, to: int, target: RemoteSpan) -> Op: ...
    @staticmethod
    def inject_write(data: Buffer, to: int, target: RemoteSpan) -> Op: ...
    @staticmethod
    def read(span: Region | Span, peer: int, origin: RemoteSpan) -> Op: ...
    @staticmethod
    def atomic(
        op: AtomicOp, datatype: Datatype, operands: Region | Span, to: int, target: RemoteSpan
    ) -> Op: ...
    def fetch(self, result: Region | Span) -> Op:
        """Makes an atomic return the old values."""
    def compare(self, expected: Region | Span, result: Region | Span) -> Op:
        """Makes an atomic compare, and return the old values."""
    def and_(self, span: Region | Span) -> Op:
        """Adds a local span, to scatter or gather."""
    def and_remote(self, span: RemoteSpan) -> Op: ...
    def tag(self, tag: int) -> Op:
        """Makes a send or receive a tagged one."""
    def ignore(self, mask: int) -> Op:
        """Makes a tagged receive ignore these bits."""
    def from_(self, peer: int) -> Op:
        """Makes a receive accept only this peer, under `Caps.DIRECTED_RECV`."""
    def data(self, data: int) -> Op:
        """Adds remote CQ data."""
    def flags(self, flags: Flags) -> Op:
        """Gives it these flags in place of the endpoint's defaults."""
    def context(self, context: int) -> Op:
        """Sets what the completion will carry, for `post` and `submit`."""

@final
class Completion:
    """An entry of a completion queue, exactly as the provider gave it."""
    @property
    def context(self) -> int | None: ...
    @property
    def flags(self) -> Flags: ...
    @property
    def len(self) -> int: ...
    @property
    def olen(self) -> int: ...
    @property
    def data(self) -> int: ...
    @property
    def tag(self) -> int: ...
    @property
    def source(self) -> Addr: ...
    @property
    def error(self) -> Code | None: ...
    def offset_in(self, region: Region) -> int | None:
        """Where the data was put, if that is in this region."""

@final
class Cq:
    """A completion queue. It gives the entries that no pending operation awaits."""
    def poll(self) -> Completion | None:
        """The next entry, be it a success or an error, if there is one now."""
    def next(self) -> Pending[Completion]:
        """Waits for the next entry, be it a success or an error."""
    def progress(self) -> None:
        """Drives progress, and keeps the entries for later."""
    def close(self) -> None: ...

@final
class Counter:
    """Counts completed operations. Reading it drives progress."""
    def read(self) -> tuple[int, int]:
        """The successes and the errors."""
    def set(self, successes: int, errors: int) -> None: ...
    def reach(self, successes: int) -> Pending[None]: ...
    def close(self) -> None: ...

@final
class EventQueue:
    def poll(self) -> Event | None: ...
    def next(self) -> Pending[Event]: ...
    def close(self) -> None: ...

@final
class Event:
    @property
    def kind(self) -> Literal["request", "connected", "shutdown", "error"]: ...
    @property
    def info(self) -> Info | None: ...
    @property
    def error(self) -> Code | None: ...
    @property
    def data(self) -> bytes: ...

@final
class Domain:
    def endpoint(self, info: Info) -> Endpoint: ...
    def av(self) -> Av: ...
    def cq(self, size: int = 0) -> Cq: ...
    def counter(self) -> Counter: ...
    def event_queue(self) -> EventQueue: ...
    def listen(self, eq: EventQueue) -> Listener: ...
    def register(self, len: int, access: Access) -> Region: ...
    def close(self) -> None: ...

@final
class Av:
    """An address vector. It turns endpoints' names into the addresses that operations take."""
    def insert(self, name: Buffer) -> Addr: ...
    def remove(self, addr: int) -> None: ...
    def close(self) -> None: ...

@final
class Listener:
    def name(self) -> bytes: ...
    def reject(self, request: Info, data: Buffer) -> None: ...
    def close(self) -> None: ...

@final
class Info:
    """What `fi_getinfo` granted."""
    @property
    def provider(self) -> str: ...
    @property
    def domain(self) -> str: ...
    @property
    def caps(self) -> Caps: ...
    @property
    def order(self) -> Order: ...
    @property
    def inject_size(self) -> int: ...
    @property
    def tx_size(self) -> int: ...
    @property
    def rx_size(self) -> int: ...
    @property
    def iov_limit(self) -> int: ...
    @property
    def rma_iov_limit(self) -> int: ...
    @property
    def cq_data_size(self) -> int: ...
    @property
    def max_msg_size(self) -> int: ...
    @property
    def tag_format(self) -> int: ...

# The rest serves the package's own modules.

@final
class Target:
    def __new__(cls, name: str) -> Self: ...
    @staticmethod
    def of_model(text: str) -> Target: ...
    def change(self, setting: str, value: object) -> Target: ...
    def run(self, program: _Program) -> Run: ...
    def search(
        self, seeds: tuple[int, int], stops: bool, program: _Program
    ) -> tuple[int, int, int | None]: ...
    def shrink(self, program: _Program, test: tuple[str, int] | None) -> Replay | None: ...

@final
class Run:
    @property
    def exception(self) -> BaseException | None: ...
    @property
    def ranks(self) -> int: ...
    def json(self) -> str: ...
    def html(self) -> str | None: ...
    def perfetto(self) -> str | None: ...

@final
class Replay:
    def __new__(cls, path: str | PathLike[str]) -> Self: ...
    def seed(self) -> int: ...
    def causes(self) -> list[str]: ...
    def test(self) -> tuple[str, int] | None: ...
    def to_toml(self) -> str: ...
    def run(self, program: _Program) -> tuple[Run, str | None]: ...

@final
class Record:
    def __new__(cls, path: str | PathLike[str]) -> Self: ...
    def save(self, path: str | PathLike[str]) -> None: ...
    def json(self) -> str: ...
    def html(self) -> str: ...
    def quantile_ns(self, result: int, quantile: float) -> int | None: ...
    def compare(self, name: str, other: Record, others_name: str) -> tuple[str, str]: ...

@final
class Recorder:
    def __new__(cls) -> Self: ...
    def wrap(self, job: Job) -> Job: ...
    def add(self, name: str, size: int, seconds: float) -> None: ...
    def record(self, target: str) -> Record: ...

def command(again: Sequence[str], arguments: Sequence[str]) -> int: ...
def constant(kind: str, name: str) -> int: ...
def notebooks() -> list[tuple[str, str]]: ...
