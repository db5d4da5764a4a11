//! Muslin's models of libfabric providers, and their rules.

#[doc(hidden)]
pub mod rules;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod units;
