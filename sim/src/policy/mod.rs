//! Rules, pools and faults. Given the facts of an operation, they decide what happens to it. They
//! change only that operation's own record, and leave all else to the caller.

mod arrival;
mod call;
mod effect;
mod entry;
mod faults;
mod peaks;
mod pools;
mod post;
mod profile;
mod rulebook;
mod rules;

use std::collections::BTreeMap;
use std::rc::Rc;

pub use arrival::{ArrivalEnd, Occasion, Treatment};
pub use call::{Ruling, SetupCall};
pub use effect::Effect;
pub use entry::{Action, Actions, Draft, Subject, is_unwanted};
pub use faults::Faults;
pub use peaks::{Gauge, Peak};
pub use pools::{Claim, Holder, Owner, Pools};
pub use post::{End, PostDecision};
pub use profile::{Profile, UntilProgress};
pub use rulebook::Rulebook;
pub use rules::{CallFailure, CallOutcome, Rules};

pub mod decide {
    //! One function for each point at which rules act.
    pub use super::arrival::on_arrival;
    pub use super::call::{on_call, on_cq_read, on_entry_read};
    pub use super::entry::{on_entry, on_usual_entry};
    pub use super::post::{on_post, on_receive};
}

pub struct Policy {
    pub rulebook: Rc<Rulebook>,
    /// By rank, the same model with the values that the rank's environment gives its parameters.
    pub own_rulebooks: BTreeMap<usize, Rc<Rulebook>>,
    pub rules: Rules,
    pub pools: Pools,
    pub faults: Faults,
}

impl Policy {
    pub fn rulebook_of(&self, rank: usize) -> &Rulebook {
        self.own_rulebooks.get(&rank).unwrap_or(&self.rulebook)
    }
}
