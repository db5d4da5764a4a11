//! Explaining a run from the engine's state. Nothing here changes that state.

mod adapter;
mod errors;
mod findings;
mod hang;
mod invariants;
mod livelock;
mod misuse;
mod pinning;
mod pools;
mod receives;
mod transfers;
mod unmatched;
mod words;

pub use errors::explain_error;
pub use findings::{altered_receives, findings, judge};
pub use hang::explain_hang;
pub use invariants::check;
pub use livelock::{explain_limit, is_wait_worth_explaining};
pub use pools::pool_levels;
pub use unmatched::{Unmatched, is_settled, unmatched};
