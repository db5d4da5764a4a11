//! What the simulated adapter does, as functions over `nic` and the parts that it shares with models.
//!
//! Each file calls only those before it here: `notes`, `access`, `wire`, `completion`, `requester`,
//! `execution`, `responder`, `paths`, `post`, `modify`, `query`, `opening`, `cm_wire`, `cm_addresses`,
//! `cm`, `closing`, `dispatch`.

mod access;
mod closing;
mod cm;
mod cm_addresses;
mod cm_wire;
mod completion;
mod dispatch;
mod execution;
mod modify;
mod notes;
mod opening;
mod paths;
mod post;
mod query;
mod requester;
mod responder;
mod wire;

use crate::history::History;
use crate::memory::Memory;
use crate::net::Net;
use crate::nic::Nic;
use crate::parts::Parts;
use crate::policy::Policy;
use crate::ranks::Ranks;

pub use access::detach;
pub use closing::end_rank;
pub use dispatch::{Effect, call, handle, strike_rank};
pub use notes::title;

/// The parts that an adapter works on.
pub struct Engine<'a> {
    pub nic: &'a mut Nic,
    pub net: &'a mut Net<crate::channel::Event>,
    pub ranks: &'a mut Ranks,
    pub policy: &'a mut Policy,
    pub history: &'a mut History,
    pub memory: &'a mut dyn Memory,
}

impl<'a> Engine<'a> {
    /// Absent in a job on a model.
    pub fn of(p: &'a mut Parts) -> Option<Self> {
        Some(Self {
            nic: p.nic.as_deref_mut()?,
            net: &mut p.net,
            ranks: &mut p.ranks,
            policy: &mut p.policy,
            history: &mut p.history,
            memory: &mut *p.memory,
        })
    }
}
