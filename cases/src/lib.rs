//! Small programs that each show one behaviour of a libfabric provider, on any transport.
//!
//! This crate serves the `muslin` command, and is not part of Muslin's public API.

mod answer;
mod bugs;
mod case;
mod catalogue;
mod comparison;
mod groups;
mod harness;
mod mistakes;
mod planted;
pub mod random;
mod recording;
mod scenarios;

use std::sync::LazyLock;

pub use answer::Answer;
pub use case::{Case, Group, Program};
pub use comparison::{Comparison, Row, Score};
use muslin_text::suggestion;
use muslin_transport::{EndpointType, Result};
pub use recording::{Recording, RecordingError};

/// Every case, group by group.
pub fn all() -> &'static [Case] {
    static ALL: LazyLock<Vec<Case>> = LazyLock::new(|| {
        [
            bugs::cases(),
            mistakes::cases(),
            catalogue::cases(),
            groups::cases(),
        ]
        .concat()
    });
    &ALL
}

/// The protocols with a planted bug. They show no provider's behaviour, so [`all`] leaves them out.
pub fn planted() -> &'static [Case] {
    static PLANTED: LazyLock<Vec<Case>> = LazyLock::new(planted::cases);
    &PLANTED
}

/// A name that no case has.
#[derive(Debug, thiserror::Error)]
#[error("unknown case `{name}`{suggestion} (`muslin repro` lists the cases)")]
pub struct UnknownCase {
    name: String,
    suggestion: String,
}

impl UnknownCase {
    /// Also suggests the names of groups.
    fn or_group(mut self) -> Self {
        let cases = all().iter().map(|case| case.name.as_str());
        self.suggestion = suggestion(&self.name, cases.chain(Group::ALL.map(Group::name)));
        self
    }
}

/// The case of this name. Hyphens and underscores stand for each other.
pub fn find(name: &str) -> Result<&'static Case, UnknownCase> {
    let plain = |name: &str| name.replace('_', "-").to_ascii_lowercase();
    let known = || all().iter().chain(planted());
    let found = known().find(|case| plain(&case.name) == plain(name));
    found.ok_or_else(|| UnknownCase {
        name: name.to_owned(),
        suggestion: suggestion(name, known().map(|case| case.name.as_str())),
    })
}

/// The cases that `only` names, except those that `except` names. A name is a case's or a group's.
/// An empty `only` means all cases but the catalogue's and the mistakes.
pub fn select(only: &[String], except: &[String]) -> Result<Vec<&'static Case>, UnknownCase> {
    let named = |names: &[String]| {
        let mut cases = Vec::new();
        for name in names {
            match Group::ALL.into_iter().find(|group| group.name() == name) {
                Some(group) => cases.extend(all().iter().filter(|case| case.group == group)),
                None => cases.push(find(name).map_err(UnknownCase::or_group)?),
            }
        }
        Ok(move |case: &Case| cases.iter().any(|named| named.name == case.name))
    };
    let (is_wanted, is_excepted) = (named(only)?, named(except)?);
    let is_usual = |case: &Case| !matches!(case.group, Group::Catalogue | Group::Mistakes);
    let is_selected =
        |case: &&Case| (only.is_empty() && is_usual(case) || is_wanted(case)) && !is_excepted(case);
    // A case that needs faults says nothing about a provider.
    let faultless = all().iter().filter(|case| case.faults.is_empty());
    Ok(faultless.filter(is_selected).collect())
}

impl Group {
    /// A case that is skipped only if the provider has no endpoint of this group's type.
    pub fn gate(self) -> &'static Case {
        let name = match self.endpoint() {
            EndpointType::Msg => "msg_capabilities",
            EndpointType::Dgram => "dgram_capabilities",
            _ => "rdm_capabilities",
        };
        find(name).expect("each type of endpoint has this case")
    }
}
