//! Generated programs, for `muslin conform --random`.
//!
//! [`Script::generate`] makes a legal libfabric program from a seed. [`play`] runs scripts on any
//! transport and observes what does not depend on timing, [`answers`] reads that from the report,
//! and [`shrink`] cuts a script on which two targets differ down to a few calls.

mod difference;
mod generate;
mod listing;
mod play;
mod script;
mod shrink;

pub use difference::{Difference, Place, Verdict, consensus};
pub use generate::endpoint_types;
pub use play::{Pace, answers, play};
pub use script::Script;
pub use shrink::shrink;
