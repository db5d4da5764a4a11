//! One ordinary program for each quirk of the catalogue. It fails with the quirk's rule, and
//! passes without it.

mod clusters;
mod connected;
mod device_memory;
mod flow;
mod limits;
mod matching;
mod messages;
mod one_sided;
mod peers;
mod refusals;
mod table;

use muslin_transport::{Job, Result};

use crate::{Case, Group, Program};

/// The cases of the `bugs` group that show a rule of their model, with that rule.
const IN_BUGS: [(&str, &str); 4] = [
    ("gni-remote-cq-data", "write-needs-fi-write"),
    ("gni-dropped-source", "cq-data-entry-is-bare"),
    ("tx-only-endpoint", "enable-needs-rx-cq"),
    ("same-host-connect", "same-host-connect-garbles-match-bits"),
];

/// A case is named after its rule. These are second cases of a rule, with that rule.
const RENAMED: [(&str, &str); 1] = [("dead-peer-is-retried", "lazy-connection")];

pub(crate) use table::cases;

impl Case {
    /// The rule or mechanism that makes it fail, if it is one of the catalogue's cases.
    pub fn rule(&self) -> Option<&str> {
        let mut named = IN_BUGS.into_iter().chain(RENAMED);
        let named = named.find(|(case, _)| *case == self.name);
        let own = (self.group == Group::Catalogue).then_some(self.name.as_str());
        named.map(|(_, rule)| rule).or(own)
    }
}

/// A case of two ranks, each on its own host.
fn quirk(
    name: &str,
    target: &'static str,
    run: impl AsyncFn(Job) -> Result + Send + Sync + 'static,
    summary: &str,
) -> Case {
    Case {
        name: name.to_owned(),
        summary: summary.to_owned(),
        group: Group::Catalogue,
        target,
        ranks: 2,
        ranks_per_host: 1,
        program: Program::new(run),
        fixed: None,
        faults: &[],
        settings: &[],
    }
}
