//! `fi_getinfo` on a model, and the explanation of any provider's refusal.

mod explain;
mod getinfo;
mod matching;
mod real;
mod search;

pub use explain::{Candidate, Mismatch, Negotiation, Refusal};
pub use real::explain_by_probing;
pub use search::{Change, lenient};

pub use crate::schema::field::Field;
