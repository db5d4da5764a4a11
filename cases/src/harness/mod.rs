//! The harness for the cases that only observe.
//!
//! One rank owns a few nodes: [`A`] initiates, [`B`] is the target, and [`C`] and [`D`] are further
//! peers. Each has its own domain, so polling one never drives another. Posts and CQ reads are raw,
//! and every wait is bounded by a number of polling rounds, so "never" is an answer too.

mod config;
mod connect;
pub(crate) mod format;
mod node;
mod polling;
mod setup;
mod state;

pub(crate) use config::Config;
pub(crate) use node::{A, B, BIG, C, D, Node, NodeId, Queue};
pub(crate) use state::Harness;
