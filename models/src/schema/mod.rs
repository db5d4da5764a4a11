//! The parts of a model other than its rules: its offers, its layers and its timing.

pub(crate) mod bits;
pub(crate) mod field;
mod identity;
pub(crate) mod layer;
pub(crate) mod offer;
mod spread;
mod timing;

pub use identity::{Identity, Nic, OptionCalls, ProviderOption};
pub use offer::{CompletionOrder, Offer, Utility, Variant};
pub use spread::Spread;
pub use timing::{Path, Piece, Timing};
