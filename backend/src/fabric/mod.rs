//! One rank's libfabric objects, behind ids that are checked.
//!
//! Each kind of object has its own file, with the calls that need only that object. [`Fabric`] holds
//! their tables. `posting` and `closing` have the two tasks that span them all.
//!
//! Every raw pointer in a table came from the provider and is open for as long as it is there. The
//! `unsafe` blocks of this module rely on that.

/// Calls an entry of a provider's table, or answers `-FI_ENOSYS` if there is none. It must stand in
/// an `unsafe` block, and gives the call's name and what it returned.
macro_rules! invoke {
    ($activity:expr, $name:literal, $table:expr, $entry:ident($($arg:expr),* $(,)?)) => {{
        let table = $table;
        let entry = if table.is_null() { None } else { (*table).$entry };
        let value = match entry {
            Some(entry) => $activity.during(&$name, || entry($($arg),*)) as isize,
            None => -muslin_sys::FI_ENOSYS as isize,
        };
        crate::fabric::returned::Returned { call: $name, value }
    }};
}

mod activity;
mod addresses;
mod calls;
mod closing;
mod connections;
mod contact;
mod deferred;
mod device;
mod discovery;
mod domains;
mod endpoints;
mod events;
mod failures;
mod gpu;
mod guards;
mod info;
mod invoker;
mod library;
mod lingering;
mod memory;
#[cfg(test)]
pub(crate) mod mock;
mod neighbours;
mod operations;
mod parked;
mod placeholder;
mod posting;
mod providers;
mod quarantine;
mod queues;
mod reads;
mod regions;
mod registration;
mod returned;
mod state;
mod table;
mod waiting;

pub(crate) use activity::{Activity, Heartbeat};
pub(crate) use device::{Device, Provider};
pub(crate) use failures::Failure;
pub(crate) use gpu::Runtime as GpuRuntime;
pub(crate) use library::Library;
pub(crate) use memory::remove_shm_files;
pub(crate) use providers::{Quirk, Quirks};
pub(crate) use state::Fabric;
pub(crate) use waiting::{Descriptor, Readiness};
