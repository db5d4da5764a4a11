//! Choosing what a report says.

use std::mem::discriminant;

use muslin_models::Model;
use muslin_models::rules::{Call, FailOn, Point, Rule, RuleId};
use muslin_text::counted;
use muslin_transport::{Blame, Finding, Hints, Outcome, Report, Standing};
use rustc_hash::FxHashMap;

use super::words::{
    blames_program, describe, describe_call, finding, incident_finding, man_page, name_cq, reason,
};
use super::{adapter, errors, misuse, pinning, pools};
use crate::base::IncidentKey;
use crate::history::{CallIncident, Fatality, Incident, Record};
use crate::parts::Parts;
use crate::policy::Effect;

/// How many CQs are listed whose unread errors have one rule and one place.
const MOST_ALIKE: usize = 8;
/// A rank that posted more than this after a rule changed an entry was not upset by the change.
const RECENT_POSTS: u64 = 64;

/// What is known of why a run failed, before the rules that acted are looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    None,
    /// A wait, an error or a crash has been traced to its cause.
    Traced,
    /// A rank found something wrong, and only it knows what.
    Untraced,
}

pub fn findings(p: &Parts, went_well: bool, mut told: Vec<Finding>) -> Vec<Finding> {
    if let Some(nic) = &p.nic {
        // What went wrong on the adapter comes before the exits and waits that it led to.
        told.splice(..0, adapter::findings(p, nic, went_well));
        return told;
    }
    let failure = if went_well {
        Failure::None
    } else {
        trace_failure(p, &mut told)
    };
    told.extend(misuse::misuses(p));
    told.extend(pinning::findings(p, went_well));
    told.extend(p.history.fatality.map(|it| fatality_finding(p, it)));
    told.extend(unread_errors(p));
    let is_told = |told: &[Finding], rule: RuleId| {
        told.iter()
            .any(|it| it.rule.as_ref() == Some(&p.rule(rule).name))
    };
    let records = p.history.incidents.iter().filter(|it| {
        is_worth_telling(p, it, failure)
            && !it.incident.rule.is_some_and(|rule| is_told(&told, rule))
    });
    let groups = grouped(records.map(|it| (it, it.count)));
    told.extend(
        groups
            .into_iter()
            .map(|(first, total)| group_finding(p, first, total - first.count)),
    );
    for (it, count) in p.history.calls.incidents() {
        if is_call_worth_telling(p, it, failure) && !is_told(&told, it.rule) {
            told.push(finding(
                p,
                "quirk",
                Some(it.rule),
                describe_call(it, *count) + ".",
                (it.rank, it.place),
            ));
        }
    }
    if failure == Failure::Untraced
        && told
            .iter()
            .all(|it| it.blame == Blame::Unspecified && it.rule.is_none())
    {
        told.extend(misuse::recent_freedoms(p));
    }
    // A refusal of hints matters if it was the last word, and hints that were not met if a result is wrong.
    let was_refused = !went_well
        && p.history
            .calls
            .failures()
            .values()
            .flatten()
            .any(|it| it.call == "fi_getinfo");
    if was_refused || failure == Failure::Untraced {
        told.extend(
            p.history
                .calls
                .hints()
                .iter()
                .flat_map(|it| findings_on_hints(p.policy.rulebook.model(), it, !was_refused)),
        );
    }
    pools::add_logged_lines(p, &mut told);
    told
}

/// Fails a run that would end `ok`, if its findings and its model call for that.
pub fn judge(p: &Parts, report: &mut Report) {
    if !report.is_ok() || report.findings.is_empty() {
        return;
    }
    let fail_on = p.policy.rulebook.model().compiled().settings().fail_on;
    let is_accused = report.findings.iter().any(|it| it.blame == Blame::Program);
    let breaks_mode = p
        .history
        .misuses
        .iter()
        .any(|(it, _)| it.misuse.breaks_mode());
    if fail_on == FailOn::Findings || (is_accused && (fail_on == FailOn::Misuse || breaks_mode)) {
        report.outcome = Outcome::Wrong;
    }
}

/// Adds the errors and the retries that a failure may come down to.
fn trace_failure(p: &Parts, told: &mut Vec<Finding>) -> Failure {
    let mut causes = errors::recent_errors(p);
    let has_place = |it: &Finding| {
        ["hang", "spin", "blocked", "livelock", "error", "refused"].contains(&&*it.kind)
            && it.site.is_some()
    };
    let is_traced = !causes.is_empty()
        || p.history.fatality.is_some()
        || told
            .iter()
            .any(|it| has_place(it) || (it.kind == "hang" && it.rank.is_some()));
    causes.retain(|cause| told.iter().all(|it| it.message != cause.message));
    causes.extend(misuse::retries(p, told));
    told.extend(causes);
    if is_traced {
        return Failure::Traced;
    }
    told.extend(errors::earlier_errors(p));
    told.extend(misuse::overwritten_contexts(p));
    Failure::Untraced
}

fn fatality_finding(
    p: &Parts,
    Fatality {
        death,
        rule,
        is_bad_address,
        rank,
        call,
        place,
    }: Fatality,
) -> Finding {
    let (kind, blame, message) = if is_bad_address {
        (
            "bad-address",
            Blame::Program,
            format!("Rank {rank}'s {call} reached memory that is not mapped."),
        )
    } else {
        let kind = if death == muslin_models::rules::Death::Hang {
            "stuck"
        } else {
            "crash"
        };
        (
            kind,
            Blame::Provider,
            format!(
                "On the real provider, rank {rank} {} over this {call}.",
                death.verb()
            ),
        )
    };
    let mut finding = finding(p, kind, rule, message, (rank, place));
    if rule.is_none() {
        finding.blame = blame;
    }
    finding
}

/// Groups the incidents that differ only in their ranks. Returns the first of each, and the total count.
fn grouped<'a>(records: impl Iterator<Item = (&'a Record, usize)>) -> Vec<(&'a Record, usize)> {
    let likeness = |Record { incident: it, .. }: &Record| {
        let code = match it.effect {
            Effect::Refused(code) | Effect::Failed(code) => Some(code),
            _ => None,
        };
        (
            it.rule,
            discriminant(&it.effect),
            code,
            it.call,
            it.place,
            it.access,
        )
    };
    let mut groups: Vec<(&Record, usize)> = Vec::new();
    for (record, count) in records {
        match groups
            .iter_mut()
            .find(|(first, _)| likeness(first) == likeness(record))
        {
            Some((_, total)) => *total += count,
            None => groups.push((record, count)),
        }
    }
    groups
}

/// The error entries that lie unread in a CQ, or did when it closed.
fn unread_errors(p: &Parts) -> Vec<Finding> {
    let closed = p
        .history
        .unread_at_close
        .iter()
        .flat_map(|(rank, keys)| unread_in(p, *rank, "CQ", keys.iter().copied()));
    let open = p
        .queues
        .cqs()
        .iter()
        .filter(|(_, cq)| !cq.entries.is_empty());
    let open = open
        .flat_map(|(key, cq)| unread_in(p, cq.rank as usize, name_cq(p, key), cq.unread_errors()));
    // In a large job every rank has the same to tell.
    let mut counts = FxHashMap::default();
    let (mut kept, omitted): (Vec<_>, Vec<_>) = closed.chain(open).partition(|it| {
        let count = counts
            .entry((it.rule.clone(), it.site.clone()))
            .or_insert(0);
        *count += 1;
        *count <= MOST_ALIKE
    });
    if !omitted.is_empty() {
        let more = counted(
            omitted.len(),
            "more such finding is",
            "more such findings are",
        );
        kept.push(Finding::new(
            "unread-errors",
            Blame::Unspecified,
            format!("{more} not shown."),
        ));
    }
    kept
}

fn unread_in(
    p: &Parts,
    rank: usize,
    cq: &str,
    errors: impl Iterator<Item = IncidentKey>,
) -> Vec<Finding> {
    let report = |(first, count): (&Record, usize)| {
        let Incident {
            effect: Effect::Failed(code),
            call,
            rule,
            ..
        } = first.incident
        else {
            return None;
        };
        let entries = counted(
            count,
            &format!("unread {code} entry"),
            &format!("unread {code} entries"),
        );
        let mut finding = incident_finding(
            p,
            "unread-errors",
            first,
            format!(
                "Rank {rank}'s {cq} holds {entries}, for {call}{}.",
                reason(p, first)
            ),
        );
        finding.rank = Some(rank);
        if rule.is_none() {
            finding.advice = Some("Read every CQ, and call fi_cq_readerr after FI_EAVAIL.".into());
            finding.link = Some(man_page("fi_cq.3.md"));
        }
        Some(finding)
    };
    grouped(errors.map(|key| (&p.history.incidents[key], 1)))
        .into_iter()
        .filter_map(report)
        .collect()
}

fn is_bug(p: &Parts, rule: RuleId) -> bool {
    p.rule(rule).standing == Some(Standing::Bug)
}

fn is_worth_telling(p: &Parts, record: &Record, failure: Failure) -> bool {
    let Incident {
        effect,
        rule,
        ep,
        peer,
        ..
    } = record.incident;
    let is_recent = || {
        let work_now = [ep, peer.unwrap_or(ep)].map(|ep| p.ranks[p.endpoints.rank_of(ep)].work());
        work_now
            .into_iter()
            .zip(record.work)
            .any(|(now, then)| now.saturating_sub(then) <= RECENT_POSTS)
    };
    match (effect, rule, failure) {
        (Effect::FalseSuccess | Effect::Unchecked, ..) => true,
        (_, None, _) => false,
        (_, Some(rule), Failure::None) => is_bug(p, rule),
        // The user allowed these faults, and wants to know which struck.
        (_, Some(rule), _) if p.policy.rulebook.is_fault(rule) => true,
        (_, _, Failure::Traced) => false,
        // An error entry has a finding of its own, whether or not it was read.
        (Effect::Failed(_), ..) => false,
        (Effect::Refused(_), ..) => is_recent(),
        _ => effect.is_lasting() || effect.can_hang() || is_recent(),
    }
}

fn is_call_worth_telling(p: &Parts, incident: &CallIncident, failure: Failure) -> bool {
    match failure {
        Failure::None => is_bug(p, incident.rule),
        Failure::Traced => false,
        // An ignored option is recorded again with each receive that it changes.
        Failure::Untraced => incident.call != Call::Setopt,
    }
}

/// `elsewhere` counts the like incidents between other ranks.
fn group_finding(p: &Parts, first: &Record, elsewhere: usize) -> Finding {
    let Incident { effect, rule, .. } = first.incident;
    let mut message = describe(p, first) + &reason(p, first) + ".";
    if elsewhere > 0 && effect.is_on_rank() {
        message += &format!(
            " That also happened {} to other ranks.",
            counted(elsewhere, "time", "times")
        );
    } else if elsewhere > 0 {
        message += &format!(
            " The same goes for {} between other ranks.",
            counted(elsewhere, "call", "calls")
        );
    }
    let kind = match effect {
        Effect::FalseSuccess | Effect::Unchecked => "false-success",
        Effect::Refused(_) if blames_program(p, rule) => "refused",
        _ => "quirk",
    };
    let mut finding = incident_finding(p, kind, first, message);
    if rule.is_none() {
        finding.cause = Some("Without FI_DELIVERY_COMPLETE a completion may come before the target has checked the key and the range.".into());
        finding.advice = Some("Post with FI_DELIVERY_COMPLETE to get the error.".into());
        finding.link = Some(man_page("fi_cq.3.md"));
    }
    finding
}

/// A finding for each rule without which `fi_getinfo` would have given the opposite answer.
fn findings_on_hints(model: &Model, hints: &Hints, were_accepted: bool) -> Vec<Finding> {
    let accepts = |model: &Model| model.answers(hints).next().is_some();
    let acts_on_hints = |rule: &&Rule| {
        !rule.lax.is_empty() || rule.clauses().any(|it| it.point() == Ok(Point::Getinfo))
    };
    let decides = |rule: &&Rule| {
        accepts(model) == were_accepted
            && model
                .without(&rule.name)
                .is_ok_and(|rest| accepts(&rest) != were_accepted)
    };
    let message = match were_accepted {
        true => "fi_getinfo accepted hints that the provider does not meet.",
        false => "fi_getinfo refused hints that the provider could meet.",
    };
    model
        .rules()
        .iter()
        .filter(acts_on_hints)
        .filter(decides)
        .map(|rule| rule.finding("quirk", message.into()))
        .collect()
}

/// For each rule that has changed what a receive matches or takes, its first incident. Middleware
/// may wait in vain long after one, for a message that went to the wrong receive.
pub fn altered_receives(p: &Parts) -> Vec<Finding> {
    let mut rules = Vec::new();
    let altered = p.history.incidents.iter().filter(|record| {
        let it = record.incident;
        let is_new = it.is_receive
            && matches!(it.effect, Effect::Altered | Effect::Retagged)
            && it.rule.is_some_and(|rule| is_bug(p, rule))
            && !rules.contains(&it.rule);
        rules.extend(is_new.then_some(it.rule));
        is_new
    });
    altered.map(|it| group_finding(p, it, 0)).collect()
}
