//! The state that rules keep during a run, and the effects that they have at every point.

use muslin_models::random::{Purpose, Random, Serial};
use muslin_models::rules::{CompiledClause, Death, Kill, RuleId, Situation, Tallies, Trial};
use muslin_transport::Code;
use rustc_hash::FxHashMap;

use crate::base::{Ep, TableKey};

pub struct Rules {
    pub random: Random,
    tallies: Tallies,
    /// How often each clause has matched a call that is not a post, by rank and endpoint.
    call_matches: FxHashMap<(u32, usize, Option<Ep>), u64>,
    pub logged: Vec<Logged>,
}

/// A line that the provider has logged, and how often.
pub struct Logged {
    pub rule: RuleId,
    pub line: String,
    pub count: usize,
}

/// The event on which a clause is tried.
#[inline(always)]
pub(super) fn trial(serial: Serial, ep: Ep, peer: Option<Ep>, may_be_retry: bool) -> Trial {
    Trial {
        serial,
        pair: (ep.number(), peer.map(Ep::number)),
        may_be_retry,
    }
}

impl Rules {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Random::new(seed),
            tallies: Tallies::default(),
            call_matches: FxHashMap::default(),
            logged: Vec::new(),
        }
    }

    /// Whether a clause fires whose facts, flags, size and status match.
    #[inline(always)]
    pub(super) fn fires(
        &mut self,
        clause: &CompiledClause,
        trial: &Trial,
        situation: impl FnOnce() -> Situation,
    ) -> bool {
        let fires = clause.other_conditions_hold(situation)
            && self.tallies.is_due(clause, trial, self.random);
        if fires {
            self.log(clause);
        }
        fires
    }

    /// Keeps the line of a clause that fires, if it has one.
    #[inline(always)]
    pub(super) fn log(&mut self, clause: &CompiledClause) {
        if let Some(line) = &clause.then.log {
            self.count_line(clause.rule, line);
        }
    }

    #[cold]
    fn count_line(&mut self, rule: RuleId, line: &str) {
        match self
            .logged
            .iter_mut()
            .find(|it| it.rule == rule && it.line == line)
        {
            Some(known) => known.count += 1,
            None => self.logged.push(Logged {
                rule,
                line: line.to_owned(),
                count: 1,
            }),
        }
    }

    /// Decides `nth`, `every` and `chance` for a call that has no serial. Its count keys the draw.
    pub(super) fn is_due_on_call(
        &mut self,
        clause: &CompiledClause,
        rank: usize,
        ep: Option<Ep>,
    ) -> bool {
        if !clause.is_occasional {
            return true;
        }
        let count = self
            .call_matches
            .entry((clause.number, rank, ep))
            .or_default();
        *count += 1;
        let serial = Serial {
            rank: rank as u32,
            number: *count,
        };
        clause.is_due(
            *count,
            self.random.draw(serial, Purpose::Chance(clause.number)),
        )
    }
}

/// What the rules do to a call itself, or to the process that makes it.
#[derive(Clone, Copy, Default)]
pub struct CallOutcome {
    pub corrupts_heap: Option<RuleId>,
    pub failure: Option<(CallFailure, RuleId)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallFailure {
    Die(Death),
    Refuse {
        code: Code,
        /// Whether the same call may succeed if it is repeated at once.
        is_occasional: bool,
    },
}

impl CallOutcome {
    /// Adds a clause that has fired. Returns whether the call fails.
    #[inline]
    pub(super) fn add(&mut self, clause: &CompiledClause) -> bool {
        let then = &*clause.then;
        if then.kill == Some(Kill::Heap) {
            self.corrupts_heap = Some(clause.rule);
        }
        let refusal = then.refuse.map(|code| CallFailure::Refuse {
            code,
            is_occasional: clause.is_occasional,
        });
        self.failure = then
            .die
            .map(CallFailure::Die)
            .or(refusal)
            .map(|it| (it, clause.rule));
        self.failure.is_some()
    }
}
