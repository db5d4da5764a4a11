//! Muslin's models of libfabric providers, and their rules.
//!
//! [`Model`] is the public API. The hidden modules serve Muslin's other crates.

#[doc(hidden)]
pub mod catalogue;
mod data;
#[doc(hidden)]
pub mod diff;
mod error;
#[doc(hidden)]
pub mod hints;
#[doc(hidden)]
pub mod import;
mod load;
mod model;
#[doc(hidden)]
pub mod negotiate;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod rules;

#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod source;
#[doc(hidden)]
pub mod tags;
#[doc(hidden)]
pub mod units;

pub use error::ModelError;
pub use model::Model;
#[doc(hidden)]
pub use negotiate::Refusal;
