//! The parts of a model file.

mod offer;
mod spread;
mod timing;

pub use offer::{CompletionOrder, Offer, Utility, Variant};
pub(crate) use offer::{
    INITIATOR_ROLES, MESSAGE_ROLES, MESSAGING, ONE_SIDED, OfferPatch, TARGET_ROLES, with_roles,
};
pub use spread::Spread;
pub use timing::{Path, Piece, Timing};
