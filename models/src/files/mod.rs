//! Reading text and TOML files, the numbers in them, and reporting their mistakes.

pub(crate) mod data;
pub(crate) mod error;
pub(crate) mod formula;
pub(crate) mod list;
pub(crate) mod parameters;
pub(crate) mod reader;
#[doc(hidden)]
pub mod source;
#[doc(hidden)]
pub mod units;
