//! Skipping the clauses that cannot fire, at a cost that does not grow with their number.

use std::cell::Cell;

use muslin_transport::Flags;

use super::evaluate::{CompiledClause, Facts};
use super::facts::Fact;
use crate::files::units::Range;

/// The clauses for one call at one point. Operations mostly repeat, so it remembers its last answer
/// and all that the answer depended on.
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
    first: usize,
    is_alone: bool,
}

impl ClauseFilter {
    /// A sieve for these clauses.
    pub fn new(clauses: &[CompiledClause]) -> Self {
        let all =
            |mask: fn(&CompiledClause) -> u64| clauses.iter().map(mask).fold(0, |all, it| all | it);
        let (facts, flags, first, is_alone) = (0, 0, 0, false);
        let sizes = Range { min: 1, max: 0 };
        Self {
            fact_mask: all(|it| it.fact_mask) | Facts::default().with(Fact::Silent, true).0,
            flag_mask: all(|it| it.flag_mask),
            last: Cell::new(Answer {
                facts,
                flags,
                sizes,
                first,
                is_alone,
            }),
            clauses: clauses.into(),
        }
    }

    /// All its clauses, in order.
    #[inline]
    pub fn all(&self) -> &[CompiledClause] {
        &self.clauses
    }

    /// Whether any clause tests one of these facts.
    #[inline]
    pub fn asks_for(&self, facts: &[Fact]) -> bool {
        self.fact_mask & Facts::listed(facts).0 != 0
    }

    /// The clauses from the first that may fire on an operation with no error.
    #[inline(always)]
    pub fn sift(&self, facts: Facts, flags: Flags, size: u64) -> &[CompiledClause] {
        self.sift_closely(facts, flags, size).0
    }

    /// The same, and whether the first of them is the only one that may.
    #[inline(always)]
    pub fn sift_closely(&self, facts: Facts, flags: Flags, size: u64) -> (&[CompiledClause], bool) {
        if self.clauses.is_empty() {
            return (&[], false);
        }
        let last = self.last.get();
        let is_known = facts.0 & self.fact_mask == last.facts
            && flags.bits() & self.flag_mask == last.flags
            && last.sizes.contains(size);
        let (first, is_alone) = match is_known {
            true => (last.first, last.is_alone),
            false => self.search(facts, flags, size),
        };
        (self.clauses.get(first..).unwrap_or_default(), is_alone)
    }

    #[cold]
    fn search(&self, facts: Facts, flags: Flags, size: u64) -> (usize, bool) {
        let (mut first, mut count, mut sizes) = (self.clauses.len(), 0, Range::ALL);
        for (index, clause) in self.clauses.iter().enumerate() {
            let is_blind = facts.has(Fact::Silent) && !clause.sees_silent;
            if is_blind || !clause.may_end_so(None) || !clause.fits(facts, flags) {
                continue;
            }
            if size < clause.size.min {
                sizes.max = sizes.max.min(clause.size.min - 1);
            } else if size > clause.size.max {
                sizes.min = sizes.min.max(clause.size.max + 1);
            } else {
                sizes.min = sizes.min.max(clause.size.min);
                sizes.max = sizes.max.min(clause.size.max);
                (first, count) = (first.min(index), count + 1);
            }
        }
        self.last.set(Answer {
            facts: facts.0 & self.fact_mask,
            flags: flags.bits() & self.flag_mask,
            sizes,
            first,
            is_alone: count == 1,
        });
        (first, count == 1)
    }
}
