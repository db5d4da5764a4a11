//! The error entries and failed calls that ranks were given, and why, for a run that then fails.

use std::collections::BTreeMap;

use muslin_models::rules::{Fact, RuleId};
use muslin_text::counted;
use muslin_transport::{Blame, Code, Error, Finding, OpKind};

use super::ending::Ending;
use super::incidents::{Effect, Record, Why};
use super::table::{Ep, IncidentKey};
use super::{Fabric, Memory, Place};

/// A rank that posted more than this after an error has presumably handled it.
const RECENT_POSTS: u64 = 8;
/// How many errors a report explains.
const MOST_ERRORS: usize = 8;
/// How many different failed calls are kept for each rank.
const KEPT_CALLS: usize = 4;

#[derive(Clone)]
struct FailedCall {
    call: &'static str,
    code: Code,
    reason: Option<Box<str>>,
    place: Place,
    rule: Option<RuleId>,
    peer: Option<Ep>,
    /// The rank's [work](super::Rank::work) at the call.
    work: u64,
    is_post: bool,
}

#[derive(Default)]
pub(super) struct FailedCalls {
    /// Each rank's latest, oldest first.
    by_rank: BTreeMap<usize, Vec<FailedCall>>,
    /// The rule and the peer of the call that is failing now.
    rule: Option<RuleId>,
    peer: Option<Ep>,
}

impl FailedCalls {
    /// Adds to what is known of the call that the driver is about to report as failed.
    pub fn expect(&mut self, rule: Option<RuleId>, peer: Option<Ep>) {
        (self.rule, self.peer) = (rule.or(self.rule), peer.or(self.peer));
    }

    /// A later try has succeeded.
    pub fn forget(&mut self, rank: usize, call: &str) {
        if let Some(own) = self.by_rank.get_mut(&rank) {
            own.retain(|it| it.call != call);
        }
    }

    pub fn has_failed(&self, call: &str) -> bool {
        self.by_rank.values().flatten().any(|it| it.call == call)
    }
}

impl<M: Memory> Fabric<M> {
    /// The driver is giving a rank this error, for the call at `place`.
    #[cold]
    pub fn note_failed_call(&mut self, rank: usize, error: &Error, place: Place, is_post: bool) {
        let (rule, peer) = (self.failed_calls.rule.take(), self.failed_calls.peer.take());
        let &Error::Call {
            call,
            code,
            ref reason,
            ..
        } = error
        else {
            return;
        };
        // These are answers, not failures.
        let is_answer = [Code::EAGAIN, Code::EAVAIL].contains(&code);
        if is_answer || self.death.is_some() || self.is_killed(rank) {
            return;
        }
        let (reason, work) = (reason.clone(), self.ranks[rank].work());
        let own = self.failed_calls.by_rank.entry(rank).or_default();
        own.retain(|it| (it.call, it.code, it.place) != (call, code, place));
        if own.len() == KEPT_CALLS {
            // The first is the likeliest cause of the rest.
            own.remove(1);
        }
        own.push(FailedCall {
            call,
            code,
            reason,
            place,
            rule,
            peer,
            work,
            is_post,
        });
    }

    /// A call that programs repeat has succeeded, so that its earlier failures do not matter.
    pub fn forget_failure(&mut self, rank: usize, call: &str) {
        self.failed_calls.forget(rank, call);
    }

    /// Records an error entry, with the reason for it.
    #[cold]
    pub(super) fn record_error(&mut self, ending: &Ending, code: Code) -> IncidentKey {
        let effect = Effect::Failed(code);
        let key = match ending.message.filter(|_| ending.op != OpKind::Recv) {
            Some(tx) => self.record_on(tx, effect, ending.cause),
            None => self.record(effect, ending.cause, &self.origin_of(ending), ending.peer),
        };
        self.give_reason(key, |fabric| fabric.reason_for(ending, code));
        key
    }

    fn reason_for(&self, ending: &Ending, code: Code) -> Option<Why> {
        let peer = ending.peer?;
        let (rank, size) = (self.rank_of(peer), ending.truth.size);
        let is_truncated = ending.facts.has(Fact::Truncated);
        let text = if is_truncated && ending.op == OpKind::Recv {
            let room = size.saturating_sub(ending.entry.completion.olen) as u64;
            let room = if room < size as u64 {
                room
            } else {
                ending.truth.posted.0
            };
            let message = self.name_transfer(&self.transfers[ending.message?]);
            format!("{message} has {size} bytes, and the buffer had room for {room}")
        } else if is_truncated {
            format!("Its {size} bytes are more than rank {rank}'s receive had room for")
        } else if self.is_killed(rank) {
            format!("Rank {rank} had been killed")
        } else if self.ranks[rank].has_ended {
            format!("Rank {rank}'s process had ended")
        } else if !self.endpoints[peer].is_open {
            format!("Rank {rank} had closed its endpoint")
        } else if code == Code::EADDRNOTAVAIL && ending.facts.has(Fact::Stranger) {
            format!("Rank {rank} is not in the address vector, and the endpoint has FI_SOURCE_ERR")
        } else if [Code::ECANCELED, Code::ENOTCONN].contains(&code) {
            format!("The connection to rank {rank} had been broken or shut down")
        } else {
            return None;
        };
        let is_mistake = is_truncated;
        Some(Why { text, is_mistake })
    }

    /// The entry or the failed call that a rank's program has returned as its error.
    pub fn explain_error(&self, rank: usize, error: &Error) -> Option<Finding> {
        if let Error::Call { call, code, .. } = *error {
            let mut own = self.failed_calls.by_rank.get(&rank).into_iter().flatten();
            let failed = own.rfind(|it| (it.call, it.code) == (call, code))?;
            return Some(self.call_finding(rank, failed));
        }
        let is_it = |it: &&Record| {
            Some(it.incident.effect) == error.code().map(Effect::Failed)
                && self.rank_of(it.incident.ep) == rank
        };
        let own = match error {
            Error::Entry(entry) => entry
                .context
                .and_then(|it| self.incidents.with_context(it).find(is_it)),
            _ => None,
        };
        let latest = || self.errors_read().filter(is_it).max_by_key(|it| it.read_at);
        Some(self.entry_finding(own.or_else(latest)?, true))
    }

    fn errors_read(&self) -> impl Iterator<Item = &Record> {
        let is_error = |it: &&Record| matches!(it.incident.effect, Effect::Failed(_));
        (self.incidents.iter().filter(is_error)).filter(|it| it.read_at.is_some())
    }

    /// How much a rank has done since it had done `work`.
    fn work_since(&self, rank: usize, work: u64) -> u64 {
        self.ranks[rank].work().saturating_sub(work)
    }

    /// The errors after which a rank did little or nothing more.
    pub(super) fn recent_errors(&self) -> Vec<Finding> {
        let calls = self.failed_calls.by_rank.iter().flat_map(|(&rank, own)| {
            // Programs ask for options and features, and go on without them.
            let window = |it: &FailedCall| if it.is_post { RECENT_POSTS } else { 0 };
            let recent = own
                .iter()
                .filter(move |it| self.work_since(rank, it.work) <= window(it));
            recent.map(move |it| self.call_finding(rank, it))
        });
        let entries = self
            .errors_read()
            .filter(|it| self.posts_since(it) <= RECENT_POSTS);
        let entries = entries.map(|it| self.entry_finding(it, true));
        entries.chain(calls).take(MOST_ERRORS).collect()
    }

    /// The errors that ranks were given and then went on from. None names its rule.
    pub(super) fn earlier_errors(&self) -> Vec<Finding> {
        let earlier = self
            .errors_read()
            .filter(|it| self.posts_since(it) > RECENT_POSTS);
        let calls = self.failed_calls.by_rank.iter().filter_map(|(&rank, own)| {
            let last = own
                .last()
                .filter(|it| self.work_since(rank, it.work) <= RECENT_POSTS)?;
            let mut finding = self.call_finding(
                rank,
                &FailedCall {
                    rule: None,
                    ..last.clone()
                },
            );
            finding.message += " The rank went on, so it may have handled that.";
            Some(finding)
        });
        earlier
            .map(|it| self.entry_finding(it, false))
            .chain(calls)
            .take(MOST_ERRORS)
            .collect()
    }

    fn posts_since(&self, record: &Record) -> u64 {
        self.work_since(
            self.rank_of(record.incident.ep),
            record.read_at.unwrap_or(0),
        )
    }

    /// The program's, for a mistake of its own that no earlier wrong entry can have led it into.
    pub(super) fn blame_for(&self, record: &Record) -> Blame {
        match record.reason.as_ref().is_some_and(|it| it.is_mistake)
            && !self.was_misled(Some(&record.incident))
        {
            true => Blame::Program,
            false => Blame::Unspecified,
        }
    }

    fn entry_finding(&self, record: &Record, is_recent: bool) -> Finding {
        let (incident, rank) = (record.incident, self.rank_of(record.incident.ep));
        let mut message = self.describe_record(record) + ".";
        if !is_recent {
            let calls = counted(self.posts_since(record) as usize, "more call", "more calls");
            message += &format!(" The rank read that and made {calls}, so it may have handled it.");
            return self.finding(
                "error-entry",
                None,
                Blame::Unspecified,
                message,
                rank,
                incident.place,
            );
        }
        let blame = self.blame_for(record);
        let mut finding = self.finding(
            "error-entry",
            incident.rule,
            blame,
            message,
            rank,
            incident.place,
        );
        // A rule may choose how a mistake is reported, and it is the program's mistake still.
        if blame == Blame::Program {
            finding.blame = blame;
        }
        finding
    }

    fn call_finding(&self, rank: usize, failed: &FailedCall) -> Finding {
        let &FailedCall {
            call, code, rule, ..
        } = failed;
        let peer =
            (failed.peer).map_or_else(String::new, |ep| format!(" to rank {}", self.rank_of(ep)));
        let reason = failed.reason.as_ref().filter(|_| rule.is_none());
        let reason = reason.map_or_else(String::new, |why| {
            format!(": {}", why.trim_end_matches('.'))
        });
        let message = format!("Rank {rank}'s {call}{peer} returned {code}{reason}.");
        let is_own_fault =
            rule.is_some_and(|it| self.rulebook.rule(it).blame == Some(Blame::Program));
        let kind = if is_own_fault {
            "refused"
        } else {
            "failed-call"
        };
        self.finding(kind, rule, Blame::Unspecified, message, rank, failed.place)
    }
}
