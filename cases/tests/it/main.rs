//! The catalogue's cases on the simulator, and its page.

mod ablation;
mod catalogue;

mod digests;
mod page;
mod swarm;
mod verbs;
