//! A deterministic simulator of libfabric providers, and the same API on the real ones.
//!
//! A program is an `async fn` that takes a [`Job`]. A [`Target`] says where it runs, and a
//! [`Report`] says how it ended.
//!
//! ```
//! use muslin::{Addr, Caps, Job, Target};
//!
//! let target: Target = "sim:tcp-rxm".parse()?; // or "ofi:tcp-rxm"
//! let report = target.run(async |job: Job| {
//!     let endpoint = job.open(Caps::MSG).await?;
//!     let buffer = endpoint.buffer(8)?;
//!     if job.rank() == 0 {
//!         buffer.write_u64(0, 42)?;
//!         endpoint.send(&buffer, Addr::rank(1)).await?;
//!     } else {
//!         endpoint.recv(&buffer).await?;
//!         job.observe("received", buffer.read_u64(0)?);
//!     }
//!     endpoint.barrier().await
//! });
//! assert_eq!(report.observed("received"), Some("42"));
//! # Ok::<(), muslin::TargetError>(())
//! ```
//!
//! | To | Start from |
//! |---|---|
//! | Write a program | [`Job`], [`Endpoint`], [`Op`], [`Region`], [`Cq`] |
//! | Run it | [`Target`], or [`Sim`] with a [`Model`], or [`Libfabric`] |
//! | Find a bug | [`Check`], [`Fault`], [`Sim::search`], [`Replay`], [`Trace`] |
//! | Ship it in a service | [`Libfabric::attach`], [`Memory`], [`Handle`], [`Job::serve`] |
//! | Measure it | [`Recorder`], [`Record`] |
//! | Watch or change its calls | [`transport`] |
//!
//! Handles are cheap to clone and are not `Send`: a rank is one thread, as under
//! `FI_THREAD_DOMAIN`. An object closes when its last handle is dropped.

mod check;
mod handle;
mod target;

pub use check::Check;
pub use handle::{Handle, Reply};
pub use muslin_backend::{Libfabric, LibfabricError};
pub use muslin_latency::{Basis, Error as RecordError, Measurement, Record, Recorder, Timed};
pub use muslin_models::{Model, ModelError};
pub use muslin_sim::{Fault, FaultError, Replay, ReplayError, Replayed, SearchSummary, Sim, Trace};
pub use muslin_transport::{
    Access, Addr, Atomic, AtomicOp, Av, AvType, Blame, Buf, Caps, Code, Completion, Cost, Count,
    Counter, Cq, Datatype, Domain, Endpoint, EndpointOption, EndpointType, Error, Event, EventKind,
    EventQueue, Evidence, Finding, Flags, Gathered, Hints, Iface, Info, Job, Listener, Memory,
    Mode, MrMode, Object, Op, OpKind, Order, OutOfBounds, Outcome, Pending, PoolLevel, Progress,
    Region, RegionSpec, RemoteSpan, Report, Result, Setup, Span, Standing, Submitted, TagError,
    TagField, TagLayout, Threading, UnknownName, Version, ensure,
};
pub use target::{Target, TargetError};

/// The interface under the handles. The simulator and the real backend implement
/// [`Transport`](transport::Transport), and a [`Layer`](transport::Layer) wraps one to watch or change
/// its calls. Both refer to objects by the IDs here.
pub mod transport {
    pub use muslin_transport::{
        AvId, Awaited, Binding, CounterId, CqId, DomainId, EndpointId, EqId, Layer, ListenerId,
        RegionId, Registration, RequestId, Site, Transport,
    };
}

/// Runs the Rust examples of the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide/measure.md")]
    struct Measure;
    #[doc = include_str!("../docs/reference/models.md")]
    struct Models;
    #[doc = include_str!("../docs/guide/prototype.md")]
    struct Prototype;
    #[doc = include_str!("../docs/reference/findings.md")]
    struct Findings;
    #[doc = include_str!("../docs/guide/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../docs/reference/memory.md")]
    struct Memory;
    #[doc = include_str!("../docs/reference/service.md")]
    struct Service;
}

/// Runs the Rust examples that earlier releases documented.
#[cfg(doctest)]
#[doc = include_str!("../tests/api/docs.md")]
struct Promised;
