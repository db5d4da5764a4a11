//! The legal freedoms that an audited model took last. They are leads for a program that fails a
//! check of its own, and no more: nothing shows that it relied on any of them.

use std::collections::BTreeMap;

use muslin_models::rules::RuleId;
use muslin_transport::{Blame, Finding, Mode};

use super::ledger::Origin;
use super::{Fabric, Memory};

/// A rank that posted more than this afterwards was presumably not upset.
const RECENT_POSTS: u64 = 64;

/// The last operation that each mechanism changed in a way that a program can see.
pub(super) type Freedoms = BTreeMap<RuleId, Origin>;

impl<M: Memory> Fabric<M> {
    #[inline]
    pub(super) fn note_freedom(&mut self, rule: Option<RuleId>, origin: &Origin) {
        if let Some(rule) = rule.filter(|_| self.is_watched && self.is_audited(origin)) {
            self.freedoms.insert(rule, *origin);
        }
    }

    pub(super) fn recent_freedoms(&self) -> Option<Finding> {
        let is_recent = |(_, origin): &(&RuleId, &Origin)| {
            let operations = self.ranks[origin.serial.rank as usize].operations;
            operations.saturating_sub(origin.serial.number) <= RECENT_POSTS
        };
        let describe = |(rule, origin): (&RuleId, &Origin)| {
            let (name, rank) = (&self.rulebook.rule(*rule).name, origin.serial.rank as usize);
            format!(
                " It took `{name}` with rank {rank}'s {}{}.",
                origin.call,
                self.posted_at(rank, origin.place)
            )
        };
        let mut leads: String = self
            .freedoms
            .iter()
            .filter(is_recent)
            .map(describe)
            .collect();
        let mut infos = self.endpoints.iter().map(|(_, it)| &it.profile.info);
        if let Some(info) = infos.find(|it| {
            self.place.is_raw() && it.mode.contains(Mode::MSG_PREFIX) && it.prefix_size > 0
        }) {
            leads += &format!(
                " Under FI_MSG_PREFIX, the first {} bytes of each message's buffer are not sent or received.",
                info.prefix_size
            );
        }
        let message = format!(
            "No operation is known to have failed. The model used freedoms that the man pages give it, which may have nothing to do with the failure.{leads}"
        );
        let mut finding = Finding::new("freedoms", Blame::Unspecified, message);
        finding.advice = Some("Run the same seed --without each rule in turn, to see whether the program relies on its absence.".into());
        (!leads.is_empty()).then_some(finding)
    }
}
