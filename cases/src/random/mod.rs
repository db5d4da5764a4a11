//! Generated programs, for `muslin conform --random`.
//!
//! [`Script::generate`] makes a legal libfabric program from a seed. [`execute`] runs scripts on any
//! transport and observes what does not depend on timing, [`answers`] reads that from the report,
//! and [`shrink`] cuts a script on which two targets differ down to a few calls.

mod difference;
mod execute;
mod generate;
mod listing;
mod script;
mod shrink;

pub use difference::{Difference, Place, Verdict, consensus};
pub use execute::{Pace, answers, execute};
pub use generate::endpoint_types;
pub use script::Script;
pub use shrink::shrink;
