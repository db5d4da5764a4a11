//! Findings on how the program used the provider: what the audit caught, retries that cannot work,
//! and leads for a failure with no known cause.

use muslin_models::rules::{Fact, RuleId};
use muslin_text::counted;
use muslin_transport::{Blame, Finding};

use super::transfers::unresolved_refusal;
use super::words::{finding, man_page, posted_at};
use crate::endpoint::Refusal;
use crate::history::{Accusation, Misuse};
use crate::parts::Parts;

/// How many retries, and how many unfinished batches, are reported.
const MOST_ENDPOINTS: usize = 8;
/// A rank that posted more than this after a freedom was taken was presumably not upset by it.
const RECENT_POSTS: u64 = 64;

fn with_manual(mut finding: Finding, misuse: Misuse) -> Finding {
    let [_, cause, advice, page] = misuse.words();
    (finding.cause, finding.advice, finding.link) = (
        Some(cause.into()),
        Some(advice.into()),
        Some(man_page(page)),
    );
    finding
}

pub fn misuses(p: &Parts) -> Vec<Finding> {
    let was_misled = p.history.incidents.may_have_misled(None);
    let report = |it: &Accusation, count: usize| {
        let rank = it.serial.rank as usize;
        let mut message = format!(
            "Rank {rank}'s {} {}{}.",
            it.call,
            it.detail,
            posted_at(p, rank, it.other)
        );
        if count > 1 {
            message += &format!(
                " The like happened {} more.",
                counted(count - 1, "time", "times")
            );
        }
        let mut finding = finding(p, it.misuse.words()[0], None, message, (rank, it.place));
        // A program that was given a wrong entry may have reused its memory in good faith.
        if it.misuse != Misuse::KeyRevoked && !(was_misled && it.misuse.is_early_reuse()) {
            finding.blame = Blame::Program;
        }
        with_manual(finding, it.misuse)
    };
    // A batch is abandoned once its rank goes on to poll, or to close the endpoint.
    let batches = p.endpoints.table().iter().filter_map(|(ep, endpoint)| {
        let batch = endpoint.batch.as_ref().filter(|_| !p.was_killed(ep))?;
        let is_abandoned =
            !endpoint.is_open || endpoint.inbox.last_progress() != batch.last_progress;
        is_abandoned.then(|| {
            Accusation::of_post(
                Misuse::UnfinishedBatch,
                &batch.last,
                "had FI_MORE, and no post followed it".into(),
            )
        })
    });
    let caught = p
        .history
        .misuses
        .iter()
        .map(|(it, count)| report(it, *count));
    caught
        .chain(batches.take(MOST_ENDPOINTS).map(|it| report(&it, 1)))
        .collect()
}

/// The posts whose context held data when the provider overwrote it.
pub fn overwritten_contexts(p: &Parts) -> impl Iterator<Item = Finding> {
    p.history.audit.overwritten().iter().map(|origin| {
        let (rank, size) = (origin.rank(), p.endpoints[origin.ep].profile.context_size);
        let message = format!(
            "The provider overwrote the {size} bytes at the context of rank {rank}'s {}, which were not empty. \
             That is harmless only if they are a struct fi_context{}.",
            origin.call,
            if size > 32 { "2" } else { "" }
        );
        with_manual(finding(p, "context-overwritten", None, message, (rank, origin.place)), Misuse::BadContext)
    })
}

/// The posts whose `FI_EAGAIN` was the last thing that their rank heard, in a run that failed.
pub fn retries(p: &Parts, told: &[Finding]) -> Vec<Finding> {
    let findings = p.endpoints.table().iter().filter_map(|(ep, endpoint)| {
        let (refusal, rank) = (unresolved_refusal(p, ep)?, endpoint.rank as usize);
        let about_rank = || told.iter().filter(|it| it.rank == Some(rank));
        // Another rank's failure, or a fault, may have stopped it in the middle of a sound retry.
        let has_failed = !p.was_killed(ep) && (about_rank().next().is_some() || !endpoint.is_open);
        let has_polled = endpoint
            .inbox
            .last_progress()
            .is_some_and(|time| time >= refusal.since);
        let is_blind =
            refusal.is_repeated && !endpoint.facts.has(Fact::AutoProgress) && !has_polled;
        (has_failed && (is_blind || about_rank().all(|it| it.kind != "hang")))
            .then(|| retry_finding(p, refusal, is_blind))
    });
    findings.take(MOST_ENDPOINTS).collect()
}

/// `is_blind` says that the rank retried without driving progress.
fn retry_finding(p: &Parts, refusal: &Refusal, is_blind: bool) -> Finding {
    let (origin, rank) = (refusal.origin, refusal.origin.rank());
    let (kind, end) = match (is_blind, refusal.is_repeated) {
        (true, _) => (
            "futile-retry",
            "It was retried with no read of a CQ in between, so the provider could not go on",
        ),
        (false, true) => ("futile-retry", "No retry succeeded"),
        (false, false) => ("not-retried", "It was not posted again"),
    };
    let message = format!(
        "Rank {rank}'s {} got FI_EAGAIN because {}. {end}.",
        origin.call,
        refusal.reason.text()
    );
    let mut finding = finding(
        p,
        kind,
        refusal.rule.filter(|_| !is_blind),
        message,
        (rank, origin.place),
    );
    if is_blind {
        finding.blame = Blame::Program;
        finding.cause = Some("Under manual progress a program must read its transmit and receive CQs after FI_EAGAIN.".into());
    }
    finding
        .advice
        .get_or_insert_with(|| "Retry, and read the CQs between tries.".into());
    finding
        .link
        .get_or_insert_with(|| man_page("fi_msg.3.md#errors"));
    finding
}

/// The legal freedoms that an audited model took last. Nothing shows that the program relied on any.
pub fn recent_freedoms(p: &Parts) -> Option<Finding> {
    let taken = (0..)
        .map(RuleId)
        .zip(&p.history.freedoms)
        .filter_map(|(rule, origin)| Some((rule, (*origin)?)));
    let recent = taken.filter(|(_, origin)| {
        p.ranks[origin.rank()]
            .operations
            .saturating_sub(origin.serial.number)
            <= RECENT_POSTS
    });
    let mut leads: String = recent
        .map(|(rule, origin)| {
            let (name, rank) = (&p.rule(rule).name, origin.rank());
            format!(
                " It took `{name}` with rank {rank}'s {}{}.",
                origin.call,
                posted_at(p, rank, origin.place)
            )
        })
        .collect();
    if let Some(prefix) = p
        .endpoints
        .table()
        .iter()
        .map(|(_, it)| it.profile.prefix)
        .find(|it| *it > 0)
    {
        leads += &format!(
            " Under FI_MSG_PREFIX, the first {prefix} bytes of each message's buffer are not sent or received."
        );
    }
    let message = format!(
        "No operation is known to have failed. The model used freedoms that the man pages give it, which may have nothing to do with the failure.{leads}"
    );
    let mut finding = Finding::new("freedoms", Blame::Unspecified, message);
    finding.advice = Some("Run the same seed --without each rule in turn, to see whether the program relies on its absence.".into());
    (!leads.is_empty()).then_some(finding)
}
