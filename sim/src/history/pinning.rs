//! What went wrong with pinned memory: transfers that reached old pages, and the limit on it.

use muslin_models::rules::RuleId;

use crate::base::{Origin, Place};
use crate::memory::Loss;

/// How many different places are reported.
const MOST_PLACES: usize = 8;

/// A transfer for which the NIC used pages that their process no longer has.
pub struct StaleUse {
    pub origin: Origin,
    /// The rank that registered the pages, and where.
    pub owner: (usize, Place),
    pub loss: Loss,
    pub rule: Option<RuleId>,
}

/// A call that would have pinned more than its process may.
pub struct OverLimit {
    pub rank: usize,
    pub call: &'static str,
    pub place: Place,
    pub wanted: u64,
    pub pinned: u64,
    pub limit: u64,
}

#[derive(Default)]
pub struct Pinning {
    /// The first at each place, and how many there were.
    pub stale_uses: Vec<(StaleUse, usize)>,
    /// The first that was refused.
    pub over_limit: Option<OverLimit>,
}

impl Pinning {
    pub fn note_stale_use(&mut self, new: StaleUse) {
        let likeness = |it: &StaleUse| (it.origin.place, it.loss.by, it.loss.place);
        let uses = &mut self.stale_uses;
        match uses
            .iter()
            .position(|(it, _)| likeness(it) == likeness(&new))
        {
            Some(index) => uses[index].1 += 1,
            None if uses.len() < MOST_PLACES => uses.push((new, 1)),
            None => {}
        }
    }
}
