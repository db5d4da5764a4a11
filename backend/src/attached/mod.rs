//! A job of one rank on the caller's thread, for any executor to poll. Nothing supervises it.

mod idling;
mod reactor;
mod transport;

pub(crate) use transport::attach;
