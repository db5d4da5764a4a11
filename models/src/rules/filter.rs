//! Skipping the clauses that cannot fire, at a cost that does not grow with their number.

use std::cell::Cell;

use muslin_transport::Flags;

use super::evaluate::{CompiledClause, Facts};
use super::facts::Fact;
use crate::files::units::Range;

/// The clauses for one kind of operation at one point. Consecutive operations are mostly alike, so
/// it caches its last answer, with everything that the answer depended on.
#[derive(Debug)]
pub struct ClauseFilter {
    fact_mask: u64,
    flag_mask: u64,
    last: Cell<Answer>,
    clauses: Box<[CompiledClause]>,
}

#[derive(Clone, Copy, Debug)]
struct Answer {
    facts: u64,
    flags: u64,
    sizes: Range,
    candidates: (u32, u32),
}

impl ClauseFilter {
    /// A filter for these clauses.
    pub fn new(clauses: &[CompiledClause]) -> Self {
        let union =
            |mask: fn(&CompiledClause) -> u64| clauses.iter().fold(0, |all, it| all | mask(it));
        let silent = Facts::listed(&[Fact::Silent]).0;
        let sizes = if clauses.is_empty() {
            Range::ALL
        } else {
            // An empty range, so that the first lookup misses the cache.
            Range { min: 1, max: 0 }
        };
        Self {
            fact_mask: union(|it| it.fact_mask) | silent,
            flag_mask: union(|it| it.flag_mask),
            last: Cell::new(Answer {
                facts: 0,
                flags: 0,
                sizes,
                candidates: (0, 0),
            }),
            clauses: clauses.into(),
        }
    }

    /// All its clauses, in order.
    #[inline(always)]
    pub fn all(&self) -> &[CompiledClause] {
        &self.clauses
    }

    /// Whether any clause tests this fact.
    #[inline(always)]
    pub fn asks_for(&self, fact: Fact) -> bool {
        Facts(self.fact_mask).has(fact)
    }

    /// The indices from the first to the last clause that may fire on an operation with no error.
    #[inline(always)]
    pub fn candidates(&self, facts: Facts, flags: Flags, size: usize) -> std::ops::Range<usize> {
        let (facts, flags) = (facts.0 & self.fact_mask, flags.bits() & self.flag_mask);
        let last = self.last.get();
        let is_cached =
            facts == last.facts && flags == last.flags && last.sizes.contains(size as u64);
        let (first, end) = if is_cached {
            last.candidates
        } else {
            self.search(facts, flags, size as u64)
        };
        first as usize..end as usize
    }

    #[inline(never)]
    fn search(&self, facts: u64, flags: u64, size: u64) -> (u32, u32) {
        let (mut found, mut sizes) = (None, Range::ALL);
        for (index, clause) in (0..).zip(&self.clauses) {
            let is_blind = Facts(facts).has(Fact::Silent) && !clause.sees_silent;
            let fits = facts & clause.fact_mask == clause.fact_bits
                && flags & clause.flag_mask == clause.flag_bits;
            if is_blind || !fits || !clause.allows_status(None) {
                continue;
            }
            if size < clause.size.min {
                sizes.max = sizes.max.min(clause.size.min - 1);
            } else if size > clause.size.max {
                sizes.min = sizes.min.max(clause.size.max + 1);
            } else {
                sizes.min = sizes.min.max(clause.size.min);
                sizes.max = sizes.max.min(clause.size.max);
                found.get_or_insert((index, 0)).1 = index + 1;
            }
        }
        let candidates = found.unwrap_or_default();
        self.last.set(Answer {
            facts,
            flags,
            sizes,
            candidates,
        });
        candidates
    }
}
