//! Rules and mechanisms: what they may test, what they may do, and their evaluation.

mod check;
mod edit;
mod entry;
mod evaluate;
mod filter;
mod fit;
mod points;
mod pools;
pub mod random;
mod settings;
mod tallies;
mod then;
mod when;

use muslin_transport::{Blame, Evidence, Finding, Standing};
use serde::{Deserialize, Serialize};

pub use edit::{Edit, Field, Posted, Queue, Value};
pub use entry::{Entry, EntryFields, Original};
pub use evaluate::{CompiledClause, Facts, RuleId, RuleSet, Situation};
pub use filter::ClauseFilter;
pub use pools::{Held, Per, Pool, PoolId, PoolSet, TakenBy, Unit, WhenEmpty};
pub use settings::{
    AfterBreak, Causes, Connect, CqCheck, Limit, Release, RxScope, Scope, Settings, SettingsPatch,
    Traffic,
};
pub use tallies::{Tallies, Trial};
pub use then::{Counted, Death, Hold, Kill, Level, Loss, Payload, Protocol, Status, Then};
pub use when::{Call, Fact, List, Point, Verdict, When};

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
    /// How a program gets round it.
    pub advice: Option<String>,
    /// How it stands against the man pages.
    pub standing: Option<Standing>,
    /// Whose fault its consequences are. By default the provider's for a bug, and else unspecified.
    pub blame: Option<Blame>,
    /// How it is known.
    pub evidence: Option<Evidence>,
    /// The public source.
    pub link: Option<String>,
    /// The providers and versions that have it, in words.
    pub versions: Option<String>,
    /// The fields of the hints that `fi_getinfo` accepts without checking or granting them.
    #[serde(default, skip_serializing_if = "List::is_empty")]
    pub lax: List<String>,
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
}

/// When all conditions hold at some point, apply some effects.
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
