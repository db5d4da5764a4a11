//! Muslin's models of libfabric providers, and their rules.
//!
//! [`Model`] is the public API. The hidden modules serve Muslin's other crates.
//!
//! Each folder uses only those before it: `files`, `rules`, `schema`, `model`, `device`, `negotiate`, `import`.

#[doc(hidden)]
pub mod device;
#[doc(hidden)]
pub mod diff;
mod files;
#[doc(hidden)]
pub mod hints;
#[doc(hidden)]
pub mod import;
mod model;
#[doc(hidden)]
pub mod negotiate;
pub mod nics;
#[doc(hidden)]
pub mod rules;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod symptoms;
#[doc(hidden)]
pub mod tags;

pub use files::error::ModelError;
#[doc(hidden)]
pub use files::{parameters::Parameter, source, units};
pub use model::Model;
#[doc(hidden)]
pub use model::{catalogue, variables};
#[doc(hidden)]
pub use negotiate::Refusal;
#[doc(hidden)]
pub use rules::random;
