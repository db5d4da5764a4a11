//! What the observing cases do, by topic. `groups` says on which nodes each scenario runs.
//!
//! A key's value is what a call returned, how an entry ended (`ok`, a code, or `none` if it never
//! came), or a count of bytes found in memory. `next_*` is an ordinary message sent after a fault.

pub(crate) mod atomics;
pub(crate) mod connections;
pub(crate) mod datagrams;
pub(crate) mod matching;
pub(crate) mod messages;
pub(crate) mod peeking;
pub(crate) mod peers;
pub(crate) mod progress;
pub(crate) mod queues;
mod recovery;
pub(crate) mod rma;
pub(crate) mod setup;
pub(crate) mod sizes;
pub(crate) mod two_ranks;
