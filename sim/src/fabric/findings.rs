//! Turning what the fabric has noted into findings.

use muslin_models::rules::RuleId;
use muslin_transport::text::counted;
use muslin_transport::{Blame, Finding, Standing};

use super::edits::FIELDS;
use super::incidents::{Effect, Incident};
use super::table::{CqKey, IncidentKey};
use super::{Fabric, Memory, Place};

/// The mask of an edit that changed only the last of [`FIELDS`].
const ONLY_QUEUE: u16 = 1 << (FIELDS.len() - 1);
const FI_CQ: &str = "https://ofiwg.github.io/libfabric/v1.17.0/man/fi_cq.3.html";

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

    /// What became of some operations, as a sentence without its full stop.
    pub(super) fn describe(&self, incident: &Incident, count: usize) -> String {
        let rank = self.rank_of(incident.ep);
        let is_receive = incident.call.contains("recv");
        let peer = incident.peer.map_or_else(String::new, |peer| {
            format!(
                " {} rank {}",
                if is_receive { "from" } else { "to" },
                self.rank_of(peer)
            )
        });
        let calls = if count == 1 {
            incident.call.to_owned()
        } else {
            format!("{count} {} calls", incident.call)
        };
        format!(
            "Rank {rank}'s {calls}{peer} {}",
            fate(incident.effect, count)
        )
    }

    /// The error entries that lie unread in a CQ, by cause.
    pub(super) fn unread_errors(&self, cq: CqKey) -> Vec<Finding> {
        let mut tallies: Vec<(IncidentKey, usize)> = Vec::new();
        let errors = self.cqs[cq]
            .entries
            .iter()
            .filter(|queued| queued.entry.completion.error.is_some());
        for key in errors.filter_map(|queued| queued.incident) {
            match tallies.iter_mut().find(|(known, _)| *known == key) {
                Some((_, count)) => *count += 1,
                None => tallies.push((key, 1)),
            }
        }
        let rank = self.cqs[cq].rank as usize;
        let finding = |(key, count): (IncidentKey, usize)| {
            let (incident, _) = self.incidents.counted[key];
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
                finding.link = Some(FI_CQ.into());
            }
            Some(finding)
        };
        tallies.into_iter().filter_map(finding).collect()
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
        told.extend(self.findings.iter().cloned());
        told.extend(self.cqs.iter().flat_map(|(cq, _)| self.unread_errors(cq)));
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
        // One finding for each rule, effect and place: the first pair of ranks stands for the rest.
        let mut groups: Vec<(Incident, usize, usize)> = Vec::new();
        for (_, (incident, count)) in self
            .incidents
            .counted
            .iter()
            .filter(|(_, (it, _))| is_worth_telling(it))
        {
            let likeness = |it: &Incident| {
                (
                    it.rule,
                    std::mem::discriminant(&it.effect),
                    it.call,
                    it.place,
                )
            };
            match groups
                .iter_mut()
                .find(|(first, ..)| likeness(first) == likeness(incident))
            {
                Some((_, _, elsewhere)) => *elsewhere += count,
                None => groups.push((*incident, *count, 0)),
            }
        }
        told.extend(groups.into_iter().map(|(incident, count, elsewhere)| {
            let mut message = self.describe(&incident, count) + ".";
            if elsewhere > 0 {
                message += &format!(
                    " The same goes for {} between other ranks.",
                    counted(elsewhere, "call", "calls")
                );
            }
            let is_false = matches!(incident.effect, Effect::FalseSuccess | Effect::Unchecked);
            let is_own_fault = |rule| self.rulebook.rule(rule).blame == Some(Blame::Program);
            let kind = match incident.effect {
                _ if is_false => "false-success",
                Effect::Refused(_) if incident.rule.is_some_and(is_own_fault) => "refused",
                _ => "quirk",
            };
            let (rule, rank) = (incident.rule, self.rank_of(incident.ep));
            let mut finding = self.finding(kind, rule, Blame::Unspecified, message, rank, incident.place);
            if rule.is_none() {
                finding.cause = Some("Without FI_DELIVERY_COMPLETE a completion may come before the target has checked the key and the range.".into());
                finding.advice = Some("Post with FI_DELIVERY_COMPLETE to get the error.".into());
                finding.link = Some(FI_CQ.into());
            }
            finding
        }));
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
}

pub(super) fn fate(effect: Effect, count: usize) -> String {
    let was = if count == 1 { "was" } else { "were" };
    match effect {
        Effect::Refused(code) => format!("returned {code}"),
        Effect::Failed(code) => format!("{was} accepted and then failed with {code}"),
        Effect::Forgotten => "returned 0 and did nothing".into(),
        Effect::Lost => format!("{was} lost on the way"),
        Effect::FalseSuccess => "completed as a success, and had no effect at the target".into(),
        Effect::PeerClosed => "found the peer's endpoint closed".into(),
        Effect::ConnectionLost => format!("{was} lost with the connection"),
        Effect::BrokeConnection => "broke the connection".into(),
        Effect::BrokeCq => "left the CQ unusable".into(),
        Effect::NoEntry => "ended, and no entry says so".into(),
        Effect::NoTargetEntry => "landed, and the target got no entry".into(),
        Effect::ExtraEntry => "got an entry that the man pages do not call for".into(),
        Effect::Edited(ONLY_QUEUE) => format!("{was} reported on the wrong CQ"),
        Effect::Retagged => "had bits of the tag changed".into(),
        Effect::Edited(mask) => {
            let fields: Vec<_> = (0..)
                .zip(FIELDS)
                .filter(|(bit, _)| mask >> bit & 1 != 0)
                .map(|(_, name)| name)
                .collect();
            format!(
                "gave an entry with a wrong or missing {}",
                fields.join(", ")
            )
        }
        Effect::Miscounted => format!("{was} counted wrongly"),
        Effect::Delayed => format!("{was} delayed"),
        Effect::Held => format!("{was} held back for ever"),
        Effect::Starved => "did not take up the packets that were waiting".into(),
        Effect::Damaged => "did not deliver the bytes as sent".into(),
        Effect::Unchecked => format!("{was} carried out despite a bad key, range or access"),
        Effect::CompletedEarly => "completed earlier than was asked".into(),
        Effect::Paused => "was paused".into(),
        Effect::CutOff => "was cut off by a partition".into(),
        Effect::Killed => "was killed".into(),
        Effect::ReleasedEarly => {
            "had the buffer released while a message was still arriving".into()
        }
        Effect::ReadLate => "had the buffer read after the call had returned".into(),
        Effect::FetchedEarly => "read the old value before the target had taken it up".into(),
        Effect::Overfilled => format!("{was} accepted with tx_attr->size operations unfinished"),
        Effect::Altered => format!("{was} not carried out as posted"),
    }
}
