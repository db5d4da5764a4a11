//! What a case observed on one target, in a form to compare and to store.

use std::fmt;

use indexmap::IndexMap;
use muslin_transport::Report;
use serde::Serialize;

use crate::Case;
use crate::harness::format::STAGE;

const DIED: &str = "died";

impl Case {
    /// Removes the `stage` observation from a report. If the provider died, it is kept in `died`,
    /// as in `died = crash@enable`.
    pub fn tidy(&self, report: Report) -> Report {
        let mut tidied = Report::new(&report.target, report.seed, report.outcome);
        for (name, value) in report.observations() {
            match (name, report.observed(STAGE)) {
                (STAGE, _) => {}
                (DIED, Some(stage)) => tidied.observe(name, format!("{value}@{stage}")),
                _ => tidied.observe(name, value),
            }
        }
        tidied.evidence = report.evidence;
        tidied.findings = report.findings;
        tidied.digest = report.digest;
        tidied.pools = report.pools;
        tidied
    }

    /// The answer in a report from [`Self::tidy`]. It includes the outcome, unless the other keys
    /// imply it.
    pub fn answer(&self, report: &Report) -> Answer {
        let word = |text: &str| text.replace(char::is_whitespace, "_");
        let pairs = report.observations();
        let mut answer = Answer(
            pairs
                .map(|(name, value)| (word(name), word(value)))
                .collect(),
        );
        let is_explained = answer.get(DIED).or(answer.get("failed")).is_some();
        if !is_explained && (!self.group.only_observes() || !report.is_ok()) {
            answer
                .0
                .insert("outcome".into(), report.outcome.to_string());
        }
        answer
    }
}

/// Keys and their values. It prints as `key=value key=value`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Answer(pub(crate) IndexMap<String, String>);

impl Answer {
    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Whether `fi_getinfo` refused the case's hints.
    pub fn is_skip(&self) -> bool {
        self.get("skip").is_some()
    }

    /// How and where the provider died, if it did.
    pub fn death(&self) -> Option<&str> {
        self.get(DIED)
    }

    /// The keys whose values differ, or that only one side has.
    ///
    /// Whether corrupt memory ends in a crash or an abort, and how soon, is luck. So two deaths
    /// differ only if one is a hang and the other is not.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let only_theirs = other.0.keys().filter(|key| !self.0.contains_key(*key));
        let differs = |key: &&str| match (*key, self.get(key), other.get(key)) {
            (DIED, Some(ours), Some(theirs)) => {
                ours.starts_with("hang") != theirs.starts_with("hang")
            }
            (_, ours, theirs) => ours != theirs,
        };
        let keys = self.0.keys().chain(only_theirs).map(String::as_str);
        keys.filter(differs).collect()
    }

    /// Whether nothing differs.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.differences(other).is_empty()
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pairs = self.0.iter().map(|(key, value)| format!("{key}={value}"));
        f.write_str(&pairs.collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use muslin_transport::Outcome;

    use super::*;

    fn answer(outcome: Outcome, observed: &[(&str, &str)]) -> Answer {
        let mut report = Report::new("sim:ideal", 0, outcome);
        observed
            .iter()
            .for_each(|(name, value)| report.observe(*name, *value));
        let case = crate::find("cancel").unwrap();
        case.answer(&case.tidy(report))
    }

    #[test]
    fn the_stage_shows_only_in_a_death() {
        let lived = answer(Outcome::Ok, &[("stage", "close"), ("rx", "ok")]);
        let died = answer(Outcome::Error, &[("stage", "run"), ("died", "crash")]);
        assert_eq!(lived.to_string(), "rx=ok");
        assert_eq!(died.to_string(), "died=crash@run");
    }

    #[test]
    fn an_unexplained_failure_is_a_difference() {
        let (ok, wrong) = (answer(Outcome::Ok, &[]), answer(Outcome::Wrong, &[]));
        assert_eq!(ok.differences(&wrong), ["outcome"]);
    }

    #[test]
    fn a_crash_is_like_an_abort_and_unlike_a_hang() {
        let [crash, abort, hang] =
            ["crash", "abort", "hang"].map(|how| answer(Outcome::Error, &[("died", how)]));
        assert!(crash.agrees_with(&abort));
        assert!(!crash.agrees_with(&hang));
    }
}
