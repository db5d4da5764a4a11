//! The catalogue's cases on the simulator, and its page.

mod catalogue;
mod digests;
mod page;
