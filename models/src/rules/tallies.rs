//! Deciding `nth`, `every` and `chance`, for a clause whose other conditions hold.

use rustc_hash::FxHashMap;

use super::evaluate::CompiledClause;
use super::random::{Purpose, Random, Serial};

/// The event on which a clause is tried.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// The operation. A post that is retried keeps its serial.
    pub serial: Serial,
    /// The endpoint and its peer, in the caller's own numbering. Each pair has a count of its own.
    pub pair: (u64, Option<u64>),
    /// Whether it is a call that the program may be repeating, as after `FI_EAGAIN`.
    pub may_be_retry: bool,
}

/// How often each clause has matched, for each pair of endpoints.
#[derive(Debug, Default)]
pub struct Tallies(FxHashMap<(u32, (u64, Option<u64>)), Tally>);

#[derive(Debug, Default)]
struct Tally {
    matches: u64,
    /// The number of the last operation that matched, and whether the clause fired on it.
    last: Option<(u64, bool)>,
}

impl Tallies {
    /// Whether a matching clause fires. A retried call is counted once, and is refused at most once.
    #[inline(always)]
    pub fn is_due(&mut self, clause: &CompiledClause, trial: &Trial, random: Random) -> bool {
        if !clause.is_occasional {
            return true;
        }
        let number = random.draw(trial.serial, Purpose::Chance(clause.number));
        let when = &*clause.when;
        if when.nth.is_none() && when.every.is_none() {
            // A retry draws the same number. Only a refusal needs a tally, to let its retry pass.
            let is_hit = when.chance.is_none_or(|chance| chance.hits(number));
            if !is_hit || clause.then.refuse.is_none() {
                return is_hit;
            }
        }
        self.count(clause, trial, number)
    }

    fn count(&mut self, clause: &CompiledClause, trial: &Trial, random: u64) -> bool {
        let tally = self.0.entry((clause.number, trial.pair)).or_default();
        let operation = trial.serial.number;
        if let Some((_, fired)) = tally
            .last
            .filter(|last| trial.may_be_retry && last.0 == operation)
        {
            return fired && clause.then.refuse.is_none();
        }
        tally.matches += 1;
        let fired = clause.is_due(tally.matches, random);
        tally.last = Some((operation, fired));
        fired
    }
}
