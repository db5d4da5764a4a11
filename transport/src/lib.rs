//! Muslin's transport trait, its vocabulary and the futures above it.
//!
//! A program is an `async fn` that takes a [`Job`]. It reaches the fabric through handles
//! ([`Endpoint`], [`Cq`], [`Region`], …), which are thin wrappers around one [`Transport`]: the
//! simulator, or real libfabric. Names and shapes are libfabric's.
//!
//! Handles are cheap to clone and are not `Send`: a rank is one thread, as under
//! `FI_THREAD_DOMAIN`. An object closes when its last handle is dropped.

mod cost;
mod few;
mod handles;
mod layer;
mod op;
mod owner;
mod pool_level;
mod region;
mod report;
mod tags;

mod transport;
mod vocabulary;

pub use cost::Cost;
pub use handles::{
    Av, Counter, Cq, Domain, Endpoint, EventQueue, Job, Listener, Pending, Setup, Submitted,
};
pub use layer::Layer;
pub use muslin_memory::{Memory, OutOfBounds};
pub use op::{Atomic, Op, OpKind};
#[doc(hidden)]
pub use owner::is_drop;
pub use pool_level::PoolLevel;
pub use region::{Region, Span};
pub use report::{Blame, Evidence, Finding, Outcome, Report, Standing};
pub use tags::{TagError, TagField, TagLayout};
pub use transport::{Awaited, Binding, EndpointOption, RegionSpec, Registration, Transport};
pub use vocabulary::{
    Access, Addr, AddrFormat, AtomicOp, AvId, AvType, Buf, Caps, Code, Completion, Count,
    CounterId, CqId, Datatype, DomainId, EndpointId, EndpointType, EqId, Error, Event, EventKind,
    Flags, Gathered, Hints, Iface, Info, ListenerId, Mode, MrMode, Object, Order, Progress,
    RegionId, RemoteSpan, RequestId, Result, Site, Threading, UnknownName, Version, WireProtocol,
    full_provider_name,
};
