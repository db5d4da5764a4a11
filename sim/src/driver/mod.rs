//! The in-process driver: every rank is a future, and all share one thread and one address space.

mod exchange;
mod executor;
mod failures;
mod heap;
mod posts;
mod rank;
mod regions;
mod servers;
mod watchdog;
mod world;

pub(crate) use executor::{Plan, run};
