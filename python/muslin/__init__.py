"""A deterministic simulator of libfabric providers, and the same API on the real ones.

A program is an `async def` that takes a `Job`. A `Target` says where it runs, and a `Report` says
how it ended. The names are those of the Rust API.
"""

from ._check import Check, CheckFailed
from ._constants import (
    Access,
    Addr,
    AtomicOp,
    Caps,
    Code,
    Datatype,
    EndpointType,
    Flags,
    Order,
    Progress,
)
from ._errors import Error, Wrong, ensure
from ._hints import Hints, Setup
from ._native import (
    Av,
    Completion,
    Counter,
    Cq,
    Domain,
    Endpoint,
    Event,
    EventQueue,
    Info,
    Job,
    Listener,
    Op,
    Pending,
    Region,
    RemoteSpan,
    Span,
    first,
    gather,
)
from ._records import Comparison, Measurement, Record, Recorder, bench, command, compare
from ._report import Cost, Finding, Report
from ._target import Program, Replay, Replayed, SearchSummary, Target

__all__ = [
    "Access",
    "Addr",
    "AtomicOp",
    "Av",
    "Caps",
    "Check",
    "CheckFailed",
    "Code",
    "Comparison",
    "Completion",
    "Cost",
    "Counter",
    "Cq",
    "Datatype",
    "Domain",
    "Endpoint",
    "EndpointType",
    "Error",
    "Event",
    "EventQueue",
    "Finding",
    "Flags",
    "Hints",
    "Info",
    "Job",
    "Listener",
    "Measurement",
    "Op",
    "Order",
    "Pending",
    "Program",
    "Progress",
    "Record",
    "Recorder",
    "Region",
    "RemoteSpan",
    "Replay",
    "Replayed",
    "Report",
    "SearchSummary",
    "Setup",
    "Span",
    "Target",
    "Wrong",
    "bench",
    "command",
    "compare",
    "ensure",
    "first",
    "gather",
]
