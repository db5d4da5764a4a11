//! What a provider does, step by step. The steps keep no state: each reads and changes the parts
//! through their methods.
//!
//! A module calls only those that are listed before it. Where a late step causes an early one, as
//! when a completion lets a fenced transfer start, it leaves a [`FollowUp`](crate::parts::FollowUp).

// What every step uses.
pub mod lookup;

mod situation;

mod record;

// From the end of an operation back to its start.
mod nic_buffers;
mod payload;
pub mod pinning;

mod wire;

mod device_memory;
mod entries;

mod completion;

mod connection;

mod arrival_rules;

mod rma;

mod delivery;

mod matching;

mod launch;

mod requests;

mod pooling;
mod progress;

mod descriptors;

mod receive;

mod transmit;

// What drivers call.
mod call_rules;

pub mod addresses;
pub mod authorization;
pub mod closing;
pub mod connecting;
pub mod events;
pub mod opening;
pub mod post;
pub mod reads;
pub mod registration;
pub mod scheduling;
