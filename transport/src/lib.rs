//! Muslin's transport trait, its vocabulary and the futures above it.
//!
//! A program is an `async fn` that takes a [`Job`]. It reaches the fabric through handles
//! ([`Endpoint`], [`Cq`], [`Region`], …), which are thin wrappers around one [`Transport`]: the
//! simulator, or real libfabric. Names and shapes are libfabric's.
//!
//! Handles are cheap to clone and are not `Send`: a rank is one thread, as under
//! `FI_THREAD_DOMAIN`. An object closes when its last handle is dropped.

mod error;
mod handles;
mod layer;
mod report;
mod tags;

mod transport;
mod vocabulary;

pub use error::{Error, Result};
#[doc(hidden)]
pub use handles::is_drop;
pub use handles::{
    Av, Counter, Cq, Domain, Endpoint, EventQueue, Gathered, Job, Listener, Pending, Region, Setup,
    Span, Submitted,
};
pub use layer::Layer;
pub use report::{Blame, Evidence, Finding, Outcome, Report, Standing};
pub use tags::{TagError, TagField, TagLayout};
pub use transport::{
    AvId, Awaited, Binding, CounterId, CqId, DomainId, EndpointId, EndpointOption, EqId,
    ListenerId, Object, RegionId, RegionSpec, Registration, RequestId, Site, Transport,
};
pub use vocabulary::{
    Access, Addr, AddrFormat, Atomic, AtomicOp, AvType, Buf, Caps, Code, Completion, Count,
    Datatype, EndpointType, Event, EventKind, Flags, Hints, Info, Mode, MrMode, Op, OpKind, Order,
    Progress, RemoteSpan, Threading, UnknownName, Version, WireProtocol,
};
