//! Turning what the fabric has noted into findings.

use std::mem::discriminant;

use muslin_models::rules::RuleId;
use muslin_transport::text::counted;
use muslin_transport::{Blame, Finding, Standing};
use rustc_hash::FxHashMap;

use super::incidents::{Effect, Incident};
use super::table::CqKey;
use super::{Fabric, Memory, Place};

/// How many CQs are listed whose unread errors have one rule and one place.
const MOST_ALIKE: usize = 8;

/// Incidents that differ only in their ranks. The first stands for the rest.
struct Group {
    first: Incident,
    count: usize,
    elsewhere: usize,
}

/// The link to a page of libfabric's manual.
pub(super) fn man_page(page: &str) -> String {
    format!("https://github.com/ofiwg/libfabric/blob/v2.6.0/man/{page}")
}

fn grouped(incidents: impl Iterator<Item = (Incident, usize)>) -> Vec<Group> {
    let likeness = |it: &Incident| {
        let code = match it.effect {
            Effect::Refused(code) | Effect::Failed(code) => Some(code),
            _ => None,
        };
        (it.rule, discriminant(&it.effect), code, it.call, it.place)
    };
    let mut groups: Vec<Group> = Vec::new();
    for (incident, count) in incidents {
        let is_alike = |group: &&mut Group| likeness(&group.first) == likeness(&incident);
        match groups.iter_mut().find(is_alike) {
            Some(group) => group.elsewhere += count,
            None => groups.push(Group {
                first: incident,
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
        let incidents =
            errors.filter_map(|queued| Some((self.incidents.counted[queued.incident?].0, 1)));
        let rank = self.cqs[cq].rank as usize;
        let finding = |group: Group| {
            let (incident, count) = (group.first, group.count + group.elsewhere);
            let Effect::Failed(code) = incident.effect else {
                return None;
            };
            let entries = counted(
                count,
                &format!("unread {code} entry"),
                &format!("unread {code} entries"),
            );
            let message = format!(
                "Rank {rank}'s {} holds {entries}, for {}.",
                self.name_cq(cq),
                incident.call
            );
            let mut finding = self.finding(
                "unread-errors",
                incident.rule,
                Blame::Unspecified,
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

    /// All findings but for those of a hang, which the driver passes as `told`.
    ///
    /// A run that went well mentions only outright bugs and false successes. One that did not
    /// mentions every rule that acted, since any may be its cause.
    pub fn findings(&self, went_well: bool, mut told: Vec<Finding>) -> Vec<Finding> {
        if !went_well {
            told.extend(self.retry_findings(&told));
        }
        told.extend(self.misuse_findings());
        let unread = self.cqs.iter().flat_map(|(cq, _)| self.unread_errors(cq));
        told.extend(abridged(self.findings.iter().cloned().chain(unread)));
        let is_told = |rule: RuleId| {
            told.iter()
                .any(|finding| finding.rule.as_ref() == Some(&self.rulebook.rule(rule).name))
        };
        let is_worth_telling = |incident: &Incident| match (incident.effect, incident.rule) {
            (Effect::FalseSuccess | Effect::Unchecked, rule) => !rule.is_some_and(is_told),
            (_, Some(rule)) => {
                !is_told(rule)
                    && (!went_well || self.rulebook.rule(rule).standing == Some(Standing::Bug))
            }
            (_, None) => false,
        };
        let incidents = self.incidents.counted.iter().map(|(_, counted)| *counted);
        let groups = grouped(incidents.filter(|(it, _)| is_worth_telling(it)));
        told.extend(groups.iter().map(|group| self.group_finding(group)));
        if !went_well {
            let asked = self.incidents.hints.borrow();
            told.extend(
                asked
                    .iter()
                    .flat_map(|hints| self.rulebook.findings_on(hints)),
            );
        }
        told
    }

    fn group_finding(&self, group: &Group) -> Finding {
        let Incident {
            effect,
            rule,
            ep,
            place,
            ..
        } = group.first;
        let mut message = self.describe(&group.first, group.count) + ".";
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
        let mut finding = self.finding(kind, rule, Blame::Unspecified, message, rank, place);
        if rule.is_none() {
            finding.cause = Some("Without FI_DELIVERY_COMPLETE a completion may come before the target has checked the key and the range.".into());
            finding.advice = Some("Post with FI_DELIVERY_COMPLETE to get the error.".into());
            finding.link = Some(man_page("fi_cq.3.md"));
        }
        finding
    }
}
