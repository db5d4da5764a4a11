//! A rule as a file gives it.

use muslin_transport::{Blame, Evidence, Finding, Standing};
use serde::{Deserialize, Serialize};

use super::points::Point;
use super::pools::PoolPatch;
use super::settings::SettingsPatch;
use super::then::Then;
use super::when::When;
use crate::files::list::List;
use crate::files::parameters::{Formulas, Parameters};

/// One named behaviour of a provider, with the evidence for it.
///
/// A mechanism is a rule that describes how the provider normally works. Reports mention one only
/// where it explains a hang.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// What `--with`, `--without` and models call it.
    pub name: String,
    /// What the provider does, and why.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// How a program can avoid it.
    pub advice: Option<String>,
    /// Whether the man pages allow it.
    pub standing: Option<Standing>,
    /// Whose fault its consequences are. By default the provider's for a bug, and else unspecified.
    pub blame: Option<Blame>,
    /// Whether it was measured, read in the source, or only reported.
    pub evidence: Option<Evidence>,
    /// The public source.
    pub link: Option<String>,
    /// The providers and versions that have it, in words.
    pub versions: Option<String>,
    /// The fields of the hints that `fi_getinfo` accepts without checking or granting them.
    #[serde(default, skip_serializing_if = "List::is_empty")]
    pub lax: List<String>,
    /// The parameters that its formulas use, besides the model's.
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
    /// The settings that it gives every endpoint.
    pub set: Option<SettingsPatch>,
    /// Where its first clause acts.
    pub at: Option<Point>,
    /// The conditions of its first clause.
    pub when: Option<When>,
    /// The effects of its first clause.
    pub then: Option<Then>,
    /// Further clauses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Clause>,
    /// Whether it was declared as a `[[mechanism]]`.
    #[serde(skip)]
    pub is_mechanism: bool,
    /// The formulas that the file had where the other fields have their results.
    #[serde(skip)]
    pub formulas: Formulas,
}

/// Effects that apply at one point, if all the conditions hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clause {
    /// Where it acts. By default, the first point where its conditions and effects all have meaning.
    pub at: Option<Point>,
    /// Its conditions.
    #[serde(default)]
    pub when: When,
    /// Its effects.
    pub then: Then,
}

impl Rule {
    /// All its clauses, with `set` as the first.
    pub fn clauses(&self) -> impl Iterator<Item = Clause> {
        let settings = self.set.clone().map(|set| Clause {
            then: Then {
                set: Some(set),
                ..Then::default()
            },
            ..Clause::default()
        });
        let first = self.then.clone().map(|then| Clause {
            at: self.at,
            when: self.when.clone().unwrap_or_default(),
            then,
        });
        settings
            .into_iter()
            .chain(first)
            .chain(self.also.iter().cloned())
    }

    /// Each of its tables under `pools`, with the pool's name.
    pub(crate) fn pool_patches(&self) -> impl Iterator<Item = (&String, &PoolPatch)> {
        let effects = self
            .then
            .iter()
            .chain(self.also.iter().map(|clause| &clause.then));
        let patches = self.set.iter().chain(effects.flat_map(|then| &then.set));
        patches.flat_map(|patch| &patch.pools)
    }

    /// A finding that names this rule as its cause.
    pub fn finding(&self, kind: &str, message: String) -> Finding {
        let by_standing = match self.standing {
            Some(Standing::Bug) => Blame::Provider,
            _ => Blame::Unspecified,
        };
        let mut finding = Finding::new(kind, self.blame.unwrap_or(by_standing), message);
        finding.rule = Some(self.name.clone());
        finding.cause = Some(self.summary.clone()).filter(|summary| !summary.is_empty());
        finding.advice.clone_from(&self.advice);
        finding.standing = self.standing;
        finding.evidence = self.evidence;
        finding.link.clone_from(&self.link);
        finding
    }
}
