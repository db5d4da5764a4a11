//! Compiles what earlier releases documented against today's crate. Nothing here runs.
//!
//! Each folder is a copy of one release's `examples/`. `.ci/api --add` adds a release.

#![allow(
    warnings,
    clippy::all,
    reason = "the copies stay as they were released"
)]

mod prose;

#[path = "b414dc9/all_reduce.rs"]
mod all_reduce_b414dc9;
#[path = "b414dc9/credits.rs"]
mod credits_b414dc9;
#[path = "b414dc9/key_value.rs"]
mod key_value_b414dc9;
#[path = "b414dc9/lock.rs"]
mod lock_b414dc9;
#[path = "b414dc9/lost_completion.rs"]
mod lost_completion_b414dc9;
#[path = "b414dc9/one_sided.rs"]
mod one_sided_b414dc9;
#[path = "b414dc9/ping_pong.rs"]
mod ping_pong_b414dc9;
#[path = "b414dc9/scaling.rs"]
mod scaling_b414dc9;
#[path = "b414dc9/tags.rs"]
mod tags_b414dc9;
#[path = "b414dc9/throughput.rs"]
mod throughput_b414dc9;
