//! One rank's libfabric objects, behind ids that are checked.
//!
//! Every raw pointer in a table came from the provider and is open for as long as it is there.
//! That is what the `unsafe` blocks of this module rest on.

/// Calls an entry of a provider's table, or answers `-FI_ENOSYS` if there is none. It must stand in
/// an `unsafe` block, and gives the call's name and what it returned.
macro_rules! invoke {
    ($pulse:expr, $name:literal, $table:expr, $entry:ident($($arg:expr),* $(,)?)) => {{
        let table = $table;
        let entry = if table.is_null() { None } else { (*table).$entry };
        let value = match entry {
            Some(entry) => $pulse.during(&$name, || entry($($arg),*)) as isize,
            None => -muslin_sys::FI_ENOSYS as isize,
        };
        crate::fabric::Returned { call: $name, value }
    }};
}

mod addresses;
mod calls;
mod closing;
mod connections;
mod contact;
mod deferred;
mod destination;
mod discovery;
mod domains;
mod endpoints;
mod failures;
mod guards;
mod info;
mod library;
mod memory;
#[cfg(test)]
mod mock;
mod operations;
mod posting;
mod providers;
mod pulse;
mod quarantine;
mod queues;
mod regions;
mod table;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use muslin_transport::{Code, Error, Result};

pub(crate) use discovery::{Device, Provider};
pub(crate) use failures::Failure;
pub(crate) use library::Library;
pub(crate) use memory::remove_shm_files;
pub(crate) use providers::{Quirk, Quirks};
pub(crate) use pulse::{Beat, Pulse};

use table::Table;

/// All that one rank has open.
pub(crate) struct Fabric {
    library: &'static Library,
    device: Device,
    is_guarded: bool,
    pulse: Arc<Pulse>,
    answers: Vec<discovery::Answer>,
    domains: Table<domains::Domain>,
    avs: Table<addresses::Av>,
    cqs: Table<queues::Cq>,
    counters: Table<queues::Counter>,
    eqs: Table<connections::Eq>,
    endpoints: Table<endpoints::Endpoint>,
    listeners: Table<connections::Listener>,
    requests: Table<connections::Request>,
    regions: regions::Regions,
    operations: operations::Operations,
    failures: failures::Failures,
    parked: deferred::Parked,
    /// What the provider would not close.
    refused: RefCell<BTreeSet<*mut muslin_sys::fid>>,
}

impl Fabric {
    pub fn new(device: Device, is_guarded: bool, pulse: Arc<Pulse>) -> Result<Self> {
        Ok(Self {
            library: device.library,
            device,
            is_guarded,
            pulse,
            answers: Vec::new(),
            domains: Table::new("domain"),
            avs: Table::new("address vector"),
            cqs: Table::new("completion queue"),
            counters: Table::new("counter"),
            eqs: Table::new("event queue"),
            endpoints: Table::new("endpoint"),
            listeners: Table::new("listener"),
            requests: Table::new("connection request"),
            regions: regions::Regions::new(),
            operations: operations::Operations::new()?,
            failures: failures::Failures::default(),
            parked: deferred::Parked::default(),
            refused: RefCell::default(),
        })
    }

    /// Refuses a misuse that a provider need not survive, unless the guards are off.
    fn guard(&self, holds: bool, call: &'static str, code: Code, reason: &str) -> Result {
        require(holds || !self.is_guarded, call, code, reason)
    }
}

fn require(holds: bool, call: &'static str, code: Code, reason: &str) -> Result {
    if holds {
        Ok(())
    } else {
        Err(Error::refused(call, code, reason))
    }
}

/// What a call into the provider returned.
#[must_use]
struct Returned {
    call: &'static str,
    value: isize,
}

impl Returned {
    #[inline]
    fn is(&self, code: Code) -> bool {
        self.value == -(code.0 as isize)
    }

    /// For a call that returns a count, or a negative code.
    #[inline]
    fn count(self) -> Result<usize> {
        usize::try_from(self.value).map_err(|_| self.error())
    }

    /// For a call that returns 0. Some providers forget the sign of their code.
    #[inline]
    fn ok(self) -> Result {
        match self.value {
            0 => Ok(()),
            _ => Err(self.error()),
        }
    }

    /// For a call that opens `object`.
    fn opened<T>(self, object: *mut T) -> Result<*mut T> {
        let call = self.call;
        self.ok()?;
        let reason = "the provider reported success and opened nothing";
        require(!object.is_null(), call, Code::EOTHER, reason).map(|()| object)
    }

    #[inline]
    fn error(&self) -> Error {
        Error::call(self.call, Code(self.value.unsigned_abs() as i32))
    }
}
