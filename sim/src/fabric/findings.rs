//! Turning what the fabric has noted into findings.

use std::mem::discriminant;

use muslin_models::rules::{Call, RuleId};
use muslin_text::counted;
use muslin_transport::{Blame, Finding, Standing};
use rustc_hash::FxHashMap;

use super::calls::CallIncident;
use super::fates::fate;
use super::incidents::{Effect, Incident, Record};
use super::table::CqKey;
use super::{Fabric, Memory, Place};

/// How many CQs are listed whose unread errors have one rule and one place.
const MOST_ALIKE: usize = 8;

/// A rank that posted more than this after a rule changed an entry was not upset by the change.
const RECENT_POSTS: u64 = 64;

/// Incidents that differ only in their ranks. The first stands for the rest.
struct Group<'a> {
    first: &'a Record,
    count: usize,
    elsewhere: usize,
}

/// What is known of why a run failed, before the rules that acted are looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    None,
    /// A wait, an error or a crash has been traced to its cause.
    Traced,
    /// A rank found something wrong, and only it knows what.
    Untraced,
}

/// The link to a page of libfabric's manual.
pub(super) fn man_page(page: &str) -> String {
    format!("https://github.com/ofiwg/libfabric/blob/v2.6.0/man/{page}")
}

fn grouped<'a>(records: impl Iterator<Item = (&'a Record, usize)>) -> Vec<Group<'a>> {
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
    let mut groups: Vec<Group> = Vec::new();
    for (first, count) in records {
        match groups
            .iter_mut()
            .find(|group| likeness(group.first) == likeness(first))
        {
            Some(group) => group.elsewhere += count,
            None => groups.push(Group {
                first,
                count,
                elsewhere: 0,
            }),
        }
    }
    groups
}

/// In a large job every rank has the same to tell.
fn abridged(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let (mut kept, mut omitted) = (Vec::new(), 0);
    let mut counts = FxHashMap::default();
    for finding in findings {
        let likeness = (finding.rule.clone(), finding.site.clone());
        let count = counts.entry(likeness).or_insert(0);
        *count += 1;
        match *count <= MOST_ALIKE {
            true => kept.push(finding),
            false => omitted += 1,
        }
    }
    if omitted > 0 {
        let more = counted(omitted, "more such finding is", "more such findings are");
        let message = format!("{more} not shown.");
        kept.push(Finding::new("unread-errors", Blame::Unspecified, message));
    }
    kept
}

impl<M: Memory> Fabric<M> {
    /// A finding, with all that is known of its rule. `blame` holds where there is no rule.
    pub(super) fn finding(
        &self,
        kind: &str,
        rule: Option<RuleId>,
        blame: Blame,
        message: String,
        rank: usize,
        place: Place,
    ) -> Finding {
        let mut finding = match rule {
            Some(rule) => self.rulebook.rule(rule).finding(kind, message),
            None => Finding::new(kind, blame, message),
        };
        finding.rank = Some(rank);
        finding.site = self.name_place(rank, place);
        finding
    }

    /// A place, as a user would look for it.
    pub fn name_place(&self, rank: usize, place: Place) -> Option<String> {
        match place {
            Place::Unknown => None,
            Place::Source(site) => Some(format!("{}:{}", site.file(), site.line())),
            Place::Code(address) => (self.name_code)(rank, address),
        }
    }

    /// ` (posted at …)`, or nothing.
    pub(super) fn posted_at(&self, rank: usize, place: Place) -> String {
        self.name_place(rank, place)
            .map_or_else(String::new, |place| format!(" (posted at {place})"))
    }

    pub(super) fn name_cq(&self, cq: CqKey) -> &'static str {
        let serves = |side: usize| {
            self.cqs[cq]
                .bound
                .iter()
                .any(|ep| self.endpoints[*ep].cqs[side] == Some(cq))
        };
        match (serves(0), serves(1)) {
            (true, false) => "transmit CQ",
            (false, true) => "receive CQ",
            _ => "CQ",
        }
    }

    /// The error entries that lie unread in a CQ, by cause.
    pub(super) fn unread_errors(&self, cq: CqKey) -> Vec<Finding> {
        let errors = self.cqs[cq]
            .entries
            .iter()
            .filter(|queued| queued.entry.completion.error.is_some());
        let incidents = errors.filter_map(|queued| Some((&self.incidents[queued.incident?], 1)));
        let rank = self.cqs[cq].rank as usize;
        let finding = |group: Group| {
            let (incident, count) = (group.first.incident, group.count + group.elsewhere);
            let Effect::Failed(code) = incident.effect else {
                return None;
            };
            let entries = counted(
                count,
                &format!("unread {code} entry"),
                &format!("unread {code} entries"),
            );
            let mut message = format!(
                "Rank {rank}'s {} holds {entries}, for {}.",
                self.name_cq(cq),
                incident.call
            );
            message.extend(
                group
                    .first
                    .reason
                    .iter()
                    .map(|why| format!(" {}.", why.text)),
            );
            let mut finding = self.finding(
                "unread-errors",
                incident.rule,
                self.blame_for(group.first),
                message,
                rank,
                incident.place,
            );
            if incident.rule.is_none() {
                finding.advice =
                    Some("Read every CQ, and call fi_cq_readerr after FI_EAVAIL.".into());
                finding.link = Some(man_page("fi_cq.3.md"));
            }
            Some(finding)
        };
        grouped(incidents).into_iter().filter_map(finding).collect()
    }

    /// All findings. `told` are the driver's own: how a rank failed, and what ranks wait for.
    ///
    /// A run that went well mentions outright bugs and false successes. One that did not names a
    /// rule only if it touched an operation that failed or is awaited.
    pub fn findings(&self, went_well: bool, mut told: Vec<Finding>) -> Vec<Finding> {
        let failure = match went_well {
            true => Failure::None,
            false => self.trace_failure(&mut told),
        };
        told.extend(self.misuse_findings());
        let unread = self.cqs.iter().flat_map(|(cq, _)| self.unread_errors(cq));
        told.extend(abridged(self.findings.iter().cloned().chain(unread)));
        let is_told = |told: &[Finding], rule: RuleId| {
            let name = &self.rulebook.rule(rule).name;
            told.iter()
                .any(|finding| finding.rule.as_ref() == Some(name))
        };
        let records = self.incidents.iter().filter(|it| {
            self.is_worth_telling(it, failure)
                && !it.incident.rule.is_some_and(|rule| is_told(&told, rule))
        });
        let groups = grouped(records.map(|it| (it, it.count)));
        told.extend(groups.iter().map(|group| self.group_finding(group)));
        for &(incident, count) in self.calls.incidents() {
            if self.is_call_worth_telling(&incident, failure) && !is_told(&told, incident.rule) {
                let message = self.describe_call(&incident, count) + ".";
                let CallIncident {
                    rule, rank, place, ..
                } = incident;
                told.push(self.finding(
                    "quirk",
                    Some(rule),
                    Blame::Unspecified,
                    message,
                    rank,
                    place,
                ));
            }
        }
        if failure == Failure::Untraced
            && told
                .iter()
                .all(|it| it.blame == Blame::Unspecified && it.rule.is_none())
        {
            told.extend(self.recent_freedoms());
        }
        // A refusal matters if it was the last word, and hints that were not met if a result is wrong.
        let was_refused = !went_well && self.failed_calls.has_failed("fi_getinfo");
        if was_refused || failure == Failure::Untraced {
            let asked = self.incidents.hints.borrow();
            told.extend(
                asked
                    .iter()
                    .flat_map(|it| self.rulebook.findings_on(it, !was_refused)),
            );
        }
        told
    }

    /// Adds the errors and the retries that a failure may come down to.
    fn trace_failure(&self, told: &mut Vec<Finding>) -> Failure {
        let mut causes = self.recent_errors();
        let is_traced = !causes.is_empty()
            || self.death.is_some()
            || told.iter().any(|it| {
                ["hang", "spin", "blocked", "livelock", "error", "refused"].contains(&&*it.kind)
                    && it.site.is_some()
            })
            || told.iter().any(|it| it.kind == "hang" && it.rank.is_some());
        causes.retain(|cause| !told.iter().any(|it| it.message == cause.message));
        causes.extend(self.retry_findings(told));
        told.extend(causes);
        if is_traced {
            return Failure::Traced;
        }
        told.extend(self.earlier_errors());
        told.extend(self.overwritten_contexts());
        Failure::Untraced
    }

    fn is_bug(&self, rule: RuleId) -> bool {
        self.rulebook.rule(rule).standing == Some(Standing::Bug)
    }

    fn is_worth_telling(&self, record: &Record, failure: Failure) -> bool {
        let Incident {
            effect,
            rule,
            ep,
            peer,
            ..
        } = record.incident;
        let is_recent = || {
            let ranks = [ep, peer.unwrap_or(ep)].map(|ep| &self.ranks[self.rank_of(ep)]);
            (ranks.iter().zip(record.work))
                .any(|(rank, then)| rank.work().saturating_sub(then) <= RECENT_POSTS)
        };
        match (effect, rule, failure) {
            (Effect::FalseSuccess | Effect::Unchecked, ..) => true,
            (_, None, _) => false,
            (_, Some(rule), Failure::None) => self.is_bug(rule),
            // The user allowed these faults, and wants to know which struck.
            (_, Some(rule), _) if self.rulebook.is_fault(rule) => true,
            (_, _, Failure::Traced) => false,
            // An error entry has a finding of its own, whether or not it was read.
            (Effect::Failed(_), ..) => false,
            (Effect::Refused(_), ..) => is_recent(),
            _ => effect.is_lasting() || effect.strands() || is_recent(),
        }
    }

    fn is_call_worth_telling(&self, incident: &CallIncident, failure: Failure) -> bool {
        match failure {
            Failure::None => self.is_bug(incident.rule),
            Failure::Traced => false,
            // An ignored option is recorded again with each receive that it changes.
            Failure::Untraced => incident.call != Call::Setopt,
        }
    }

    pub(super) fn describe_call(&self, incident: &CallIncident, count: usize) -> String {
        let CallIncident {
            rank, name, effect, ..
        } = *incident;
        match count {
            1 => format!("Rank {rank}'s {name} {}", fate(effect, 1)),
            _ => format!("Rank {rank}'s {count} {name} calls {}", fate(effect, count)),
        }
    }

    fn group_finding(&self, group: &Group) -> Finding {
        let Incident {
            effect,
            rule,
            ep,
            place,
            ..
        } = group.first.incident;
        let mut message = self.describe_record(group.first) + ".";
        if group.elsewhere > 0 && effect.befalls_rank() {
            let times = counted(group.elsewhere, "time", "times");
            message += &format!(" That also happened {times} to other ranks.");
        } else if group.elsewhere > 0 {
            let calls = counted(group.elsewhere, "call", "calls");
            message += &format!(" The same goes for {calls} between other ranks.");
        }
        let is_own_fault = |rule| self.rulebook.rule(rule).blame == Some(Blame::Program);
        let kind = match effect {
            Effect::FalseSuccess | Effect::Unchecked => "false-success",
            Effect::Refused(_) if rule.is_some_and(is_own_fault) => "refused",
            _ => "quirk",
        };
        let rank = self.rank_of(ep);
        let mut finding = self.finding(
            kind,
            rule,
            self.blame_for(group.first),
            message,
            rank,
            place,
        );
        if rule.is_none() {
            finding.cause = Some("Without FI_DELIVERY_COMPLETE a completion may come before the target has checked the key and the range.".into());
            finding.advice = Some("Post with FI_DELIVERY_COMPLETE to get the error.".into());
            finding.link = Some(man_page("fi_cq.3.md"));
        }
        finding
    }
}
