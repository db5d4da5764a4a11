//! What a driver tells the fabric for the report, and what it asks when a run has ended.

use std::rc::Rc;

use muslin_transport::{Awaited, Code, Error, Finding, Report};

use super::run::Fabric;
use crate::base::Place;
use crate::diagnose;
use crate::faults::Journal;
use crate::history::FailedCall;
use crate::memory::Memory;
use crate::policy::Rulebook;

impl<M: Memory> Fabric<M> {
    /// The driver is giving a rank this error, for the call at `place`.
    #[cold]
    pub fn note_failed_call(&mut self, rank: usize, error: &Error, place: Place, is_post: bool) {
        let (rule, peer) = self.parts.history.calls.take_explanation();
        // `FI_EAGAIN` and `FI_EAVAIL` are answers, and not failures.
        if let &Error::Call {
            call,
            code,
            ref reason,
            ..
        } = error
            && ![Code::EAGAIN, Code::EAVAIL].contains(&code)
            && self.death().is_none()
            && !self.is_killed(rank)
        {
            let (reason, work) = (reason.clone(), self.parts.ranks[rank].work());
            self.parts.history.calls.note_failure(
                rank,
                FailedCall {
                    call,
                    code,
                    reason,
                    place,
                    rule,
                    peer,
                    work,
                    is_post,
                },
            );
        }
    }

    /// A call that programs repeat has succeeded, so that its earlier failures do not matter.
    pub fn forget_failure(&mut self, rank: usize, call: &str) {
        self.parts.history.calls.forget_failure(rank, call);
    }

    /// Adds to the digest something that the driver has told a rank.
    pub fn add_to_digest(&mut self, rank: usize, value: u64) {
        self.parts.ranks.add_to_digest(rank, value);
    }

    /// Gives a rank that has opened nothing the same model with other values for its parameters.
    pub fn set_rulebook(&mut self, rank: usize, rulebook: Rc<Rulebook>) {
        self.parts.policy.own_rulebooks.insert(rank, rulebook);
    }

    /// A hash of everything that the ranks were told, and when.
    pub fn digest(&self) -> u64 {
        self.parts.ranks.digest()
    }

    /// A place, as a user would look for it.
    pub fn name_place(&self, rank: usize, place: Place) -> Option<String> {
        place.name(|address| self.parts.memory.name_code(rank, address))
    }

    /// One finding for each thing that a rank waits for. `waits` is in the order of the ranks.
    ///
    /// A driver that cannot tell what a rank awaits passes [`Awaited::Change`].
    pub fn explain_hang(&self, waits: &[(usize, Awaited, Place)]) -> Vec<Finding> {
        diagnose::explain_hang(&self.parts, waits)
    }

    /// The receives and the messages that wait for a partner.
    pub fn unmatched(&self) -> Vec<diagnose::Unmatched> {
        diagnose::unmatched(&self.parts)
    }

    /// Whether nothing but those is unfinished, and nothing was lost.
    pub fn is_settled(&self) -> bool {
        diagnose::is_settled(&self.parts)
    }

    /// The provider's bugs that have changed a receive, and so may lie behind a later hang.
    pub fn altered_receives(&self) -> Vec<Finding> {
        diagnose::altered_receives(&self.parts)
    }

    /// Which limit was reached, if any, and the calls that the job was repeating.
    pub fn explain_limit(&self) -> Vec<Finding> {
        diagnose::explain_limit(&self.parts)
    }

    /// Whether a wait is worth explaining once a limit is reached. Timers are not, and nor are the
    /// operations of a rank that keeps posting, which were merely still under way.
    pub fn is_wait_worth_explaining(&self, rank: usize, awaited: Awaited) -> bool {
        diagnose::is_wait_worth_explaining(&self.parts, rank, awaited)
    }

    /// The entry or the failed call that a rank's program has returned as its error.
    pub fn explain_error(&self, rank: usize, error: &Error) -> Option<Finding> {
        diagnose::explain_error(&self.parts, rank, error)
    }

    /// All findings. `told` are the driver's own: how a rank failed, and what ranks wait for.
    ///
    /// A run that went well mentions outright bugs and false successes. One that did not names a
    /// rule only if that touched an operation which failed or is awaited.
    pub fn findings(&self, went_well: bool, told: Vec<Finding>) -> Vec<Finding> {
        diagnose::findings(&self.parts, went_well, told)
    }

    /// Finishes a report with its verdict and its faults, and returns the journal of the run.
    pub fn close_journal(&mut self, report: &mut Report) -> Journal {
        diagnose::judge(&self.parts, report);
        report.pools = diagnose::pool_levels(&self.parts);
        let (ranks, p) = (self.parts.ranks.count(), &mut self.parts);
        let name = |rank, place: Place| place.name(|address| p.memory.name_code(rank, address));
        let mut journal = p.policy.faults.close_journal(report, ranks, name);
        journal.trace = p
            .history
            .recorder
            .take()
            .map(|recorder| recorder.finish(report, ranks, name));
        journal
    }
}
