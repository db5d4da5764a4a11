//! A deterministic simulator of libfabric providers, and the same API on the real ones.
//!
//! A program is an `async fn` that takes a [`Job`]. A [`Target`] says where it runs.

mod check;
mod target;

pub use check::Check;
pub use muslin_backend::{Libfabric, OpenError};
pub use muslin_latency::{Basis, Error as RecordError, Measurement, Record, Recorder, Timed};
pub use muslin_models::{Model, ModelError};
pub use muslin_sim::{Fault, FaultError, Replay, ReplayError, Replayed, Sim, Summary, Trace};
pub use muslin_transport::*;
pub use target::{Target, TargetError};

/// Runs the Rust examples of the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/measure.md")]
    struct Measure;
    #[doc = include_str!("../docs/models.md")]
    struct Models;
    #[doc = include_str!("../docs/reproduce.md")]
    struct Reproduce;
    #[doc = include_str!("../docs/search.md")]
    struct Search;
    #[doc = include_str!("../docs/timeline.md")]
    struct Timeline;
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
}
