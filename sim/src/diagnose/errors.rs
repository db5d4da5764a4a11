//! The error entries and failed calls that ranks were given, for a run that then fails.

use muslin_text::counted;
use muslin_transport::{Blame, Error, Finding};

use super::words::{blames_program, describe, finding, incident_finding, is_own_mistake, reason};
use crate::history::{FailedCall, Record};
use crate::parts::Parts;
use crate::policy::Effect;

/// A rank that posted more than this after an error has presumably handled it.
const RECENT_POSTS: u64 = 8;
/// How many errors a report explains.
const MOST_ERRORS: usize = 8;

pub fn explain_error(p: &Parts, rank: usize, error: &Error) -> Option<Finding> {
    if let Error::Call { call, code, .. } = *error {
        let failed = p
            .history
            .calls
            .failures()
            .get(&rank)?
            .iter()
            .rfind(|it| (it.call, it.code) == (call, code))?;
        return Some(call_finding(p, rank, failed));
    }
    let is_it = |it: &&Record| {
        Some(it.incident.effect) == error.code().map(Effect::Failed)
            && p.endpoints.rank_of(it.incident.ep) == rank
    };
    let own = match error {
        Error::Entry(entry) => entry
            .context
            .and_then(|it| p.history.incidents.with_context(it).find(is_it)),
        _ => None,
    };
    let record = own.or_else(|| {
        errors_read(p)
            .map(|(it, _)| it)
            .filter(is_it)
            .max_by_key(|it| it.read_at)
    })?;
    Some(entry_finding(p, record))
}

/// Each kind of error entry that a rank has read, with how much that rank has done since.
fn errors_read(p: &Parts) -> impl Iterator<Item = (&Record, u64)> {
    let errors = p
        .history
        .incidents
        .iter()
        .filter(|it| matches!(it.incident.effect, Effect::Failed(_)));
    errors.filter_map(|it| {
        Some((
            it,
            work_since(p, p.endpoints.rank_of(it.incident.ep), it.read_at?),
        ))
    })
}

fn work_since(p: &Parts, rank: usize, work: u64) -> u64 {
    p.ranks[rank].work().saturating_sub(work)
}

/// The errors after which a rank did little or nothing more.
pub fn recent_errors(p: &Parts) -> Vec<Finding> {
    let entries = errors_read(p)
        .filter(|(_, since)| *since <= RECENT_POSTS)
        .map(|(it, _)| entry_finding(p, it));
    let calls = p.history.calls.failures().iter().flat_map(|(&rank, own)| {
        // Programs ask for options and features, and go on without them.
        let is_recent = move |it: &&FailedCall| {
            work_since(p, rank, it.work) <= if it.is_post { RECENT_POSTS } else { 0 }
        };
        own.iter()
            .filter(is_recent)
            .map(move |it| call_finding(p, rank, it))
    });
    entries.chain(calls).take(MOST_ERRORS).collect()
}

/// The errors that ranks were given and then went on from. They may be unrelated, so none names its rule.
pub fn earlier_errors(p: &Parts) -> Vec<Finding> {
    let entries = errors_read(p)
        .filter(|(_, since)| *since > RECENT_POSTS)
        .map(|(it, since)| {
            let calls = counted(since as usize, "more call", "more calls");
            let message = format!(
                "{}{}. The rank read that and made {calls}, so it may have handled it.",
                describe(p, it),
                reason(p, it)
            );
            finding(
                p,
                "error-entry",
                None,
                message,
                (p.endpoints.rank_of(it.incident.ep), it.incident.place),
            )
        });
    let calls = p
        .history
        .calls
        .failures()
        .iter()
        .filter_map(|(&rank, own)| {
            let last = own
                .last()
                .filter(|it| work_since(p, rank, it.work) <= RECENT_POSTS)?;
            let mut finding = call_finding(
                p,
                rank,
                &FailedCall {
                    rule: None,
                    ..last.clone()
                },
            );
            finding.message += " The rank went on, so it may have handled that.";
            Some(finding)
        });
    entries.chain(calls).take(MOST_ERRORS).collect()
}

fn entry_finding(p: &Parts, record: &Record) -> Finding {
    let mut finding = incident_finding(
        p,
        "error-entry",
        record,
        describe(p, record) + &reason(p, record) + ".",
    );
    // A rule may choose how a mistake is reported, but the mistake is still the program's.
    if is_own_mistake(p, record) {
        finding.blame = Blame::Program;
    }
    finding
}

fn call_finding(p: &Parts, rank: usize, it: &FailedCall) -> Finding {
    let peer = it.peer.map_or_else(String::new, |ep| {
        format!(" to rank {}", p.endpoints.rank_of(ep))
    });
    let reason = it.reason.as_ref().filter(|_| it.rule.is_none());
    let reason = reason.map_or_else(String::new, |why| {
        format!(": {}", why.trim_end_matches('.'))
    });
    let kind = if blames_program(p, it.rule) {
        "refused"
    } else {
        "failed-call"
    };
    finding(
        p,
        kind,
        it.rule,
        format!(
            "Rank {rank}'s {}{peer} returned {}{reason}.",
            it.call, it.code
        ),
        (rank, it.place),
    )
}
