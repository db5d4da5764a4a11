//! The result of a negotiation, and how it is printed.

use std::fmt;

use muslin_text::paragraph;
use muslin_transport::{Caps, Code, EndpointType, Error, Hints, Info};
use serde::Serialize;

use super::search::Change;
use crate::files::units::Number;
use crate::rules::Rule;
use crate::schema::bits::{INITIATOR_ROLES, MESSAGE_ROLES, MESSAGING, ONE_SIDED, TARGET_ROLES};
use crate::schema::field::Field;

/// One field that a candidate refuses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mismatch {
    /// The field, unless a rule refuses the hints as a whole.
    pub field: Option<Field>,
    /// What was asked.
    pub asked: String,
    /// What the provider has, or for a mode what it demands.
    pub offered: String,
    /// Why the two do not agree, where the two values do not show it.
    pub why: Option<String>,
    /// The utility provider that asked this of the core provider, if the program did not.
    pub asked_by: Option<&'static str>,
    /// The rule that refuses.
    pub rule: Option<String>,
    #[serde(skip)]
    pub(super) code: Code,
}

impl Mismatch {
    pub(super) fn new(field: Field, hints: &Hints, offered: impl ToString) -> Self {
        Self {
            field: Some(field),
            asked: field.value(hints),
            offered: offered.to_string(),
            why: None,
            asked_by: None,
            rule: None,
            code: Code::ENODATA,
        }
    }

    pub(super) fn because(mut self, why: String) -> Self {
        self.why = Some(why);
        self
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { asked, offered, .. } = self;
        let why = self.why.as_deref().unwrap_or_default();
        let Some(field) = self.field else {
            let rule = self.rule.as_deref().unwrap_or_default();
            return write!(f, "rule {rule} answers {}. {why}", self.code);
        };
        write!(f, "{field}: ")?;
        if !why.is_empty() {
            write!(f, "{why}; ")?;
        }
        if let Some(layer) = self.asked_by {
            write!(f, "{layer} ")?;
        }
        write!(f, "asked {asked}, offered {offered}")
    }
}

/// One entry that `fi_getinfo` might have returned.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    /// Its `prov_name`.
    pub provider: String,
    /// Its type of endpoint.
    pub endpoint: Option<EndpointType>,
    /// Its answer, if it accepts the hints.
    pub granted: Option<Info>,
    /// Why it refuses the hints, if it does.
    pub mismatches: Vec<Mismatch>,
    /// The smallest change that it would accept. Empty if it accepts the hints, or if none helps.
    pub changes: Vec<Change>,
    /// What it accepts but does not grant.
    pub warnings: Vec<String>,
}

impl Candidate {
    /// Each mismatch as a line that names the candidate, and then the smallest change.
    pub fn reasons(&self) -> impl Iterator<Item = String> {
        let mismatches = self.mismatches.iter().map(Mismatch::to_string);
        let remedy = self
            .remedy()
            .map(|remedy| format!("smallest change: {remedy}"));
        mismatches
            .chain(remedy)
            .map(|line| format!("{}: {line}", self.title()))
    }

    fn title(&self) -> String {
        match self.endpoint {
            Some(endpoint) => format!("{} ({endpoint})", self.provider),
            None => self.provider.clone(),
        }
    }

    fn remedy(&self) -> Option<String> {
        let steps: Vec<_> = self
            .changes
            .iter()
            .map(|change| change.text.as_str())
            .collect();
        (!steps.is_empty()).then(|| steps.join(", and "))
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verdict = if self.granted.is_some() {
            "accepts"
        } else {
            "refuses"
        };
        f.write_str(&paragraph("", &format!("{} {verdict}", self.title())))?;
        let mut line =
            |lead: &str, text: &str| write!(f, "\n{}", paragraph(lead, &breakable(text)));
        if let Some(info) = &self.granted {
            line("  caps: ", &info.caps.to_string())?;
            line("  mode: ", &info.mode.to_string())?;
            line("  mr_mode: ", &info.mr_mode.to_string())?;
            line("  order: ", &info.order.to_string())?;
            line("  progress: ", &info.progress.to_string())?;
            let sizes = format!(
                "inject_size {}, tx_size {}, rx_size {}, cq_data_size {}, tag_format {:#018x}",
                info.inject_size, info.tx_size, info.rx_size, info.cq_data_size, info.tag_format
            );
            line("  sizes: ", &sizes)?;
            let vectors = format!(
                "iov_limit {}, rx_iov_limit {}, rma_iov_limit {}",
                info.iov_limit, info.rx_iov_limit, info.rma_iov_limit
            );
            line("  vectors: ", &vectors)?;
            if info.caps.intersects(ONE_SIDED) {
                let [raw, war, waw] = [
                    info.max_order_raw_size,
                    info.max_order_war_size,
                    info.max_order_waw_size,
                ]
                .map(Number);
                line(
                    "  max_order sizes: ",
                    &format!("RAW {raw}, WAR {war}, WAW {waw}"),
                )?;
            }
        }
        for mismatch in &self.mismatches {
            line("  - ", &mismatch.to_string())?;
        }
        for warning in &self.warnings {
            line("  warning: ", warning)?;
        }
        let is_other_type = |mismatch: &Mismatch| mismatch.field == Some(Field::Endpoint);
        match self.remedy() {
            Some(remedy) => line("  smallest change: ", &remedy),
            None if self.mismatches.iter().all(is_other_type) => Ok(()),
            None => line(
                "  ",
                "no change to the hints would get what they ask for: the provider must change",
            ),
        }
    }
}

/// Spaces out the sets of flags that are too long for a line, so that they wrap.
fn breakable(text: &str) -> String {
    const LONG: usize = 80;
    let spaced = |word: &str| word.replace('|', if word.len() > LONG { " | " } else { "|" });
    text.split(' ').map(spaced).collect::<Vec<_>>().join(" ")
}

/// Every candidate's answer to some hints.
#[derive(Clone, Debug, PartialEq)]
pub struct Negotiation {
    /// The candidates, in the provider's order.
    pub candidates: Vec<Candidate>,
}

impl Negotiation {
    /// What `fi_getinfo` returns first.
    pub fn granted(&self) -> Option<&Info> {
        self.candidates
            .iter()
            .find_map(|candidate| candidate.granted.as_ref())
    }
}

impl fmt::Display for Negotiation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Programs take the first answer, so the others get a line each.
        let chosen = self.granted();
        let part = |candidate: &Candidate| match &candidate.granted {
            Some(info) if Some(info) != chosen => {
                paragraph("", &format!("{} accepts too", candidate.title()))
            }
            _ => candidate.to_string(),
        };
        let parts: Vec<_> = self.candidates.iter().map(part).collect();
        f.write_str(&parts.join("\n"))
    }
}

/// Why `fi_getinfo` returned nothing. It displays the whole explanation.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("no endpoint suits these hints\n{negotiation}")]
pub struct Refusal {
    /// What the call returns: `FI_ENODATA`, `FI_ENOSYS` for too new an API, or a rule's code.
    pub code: Code,
    /// Each candidate's reasons.
    pub negotiation: Negotiation,
}

impl Refusal {
    pub(super) fn new(negotiation: Negotiation) -> Self {
        let mismatches = negotiation
            .candidates
            .iter()
            .flat_map(|one| &one.mismatches);
        let special = mismatches
            .map(|one| one.code)
            .find(|code| *code != Code::ENODATA);
        Self {
            code: special.unwrap_or(Code::ENODATA),
            negotiation,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::refused("fi_getinfo", refusal.code, refusal.to_string())
    }
}

/// Where an answer gives less than the hints asked for, or less than they seem to.
/// `cause` gives the rule, if any, that leaves a field unchecked.
pub(super) fn warnings<'a>(
    hints: &Hints,
    info: &Info,
    cause: impl Fn(Field) -> Option<&'a Rule>,
) -> Vec<String> {
    let mut found = Vec::new();
    let granted = as_hints(info);
    for &field in Field::ALL {
        let is_demand = matches!(field, Field::Mode | Field::MrMode);
        let missing = field
            .bits(hints)
            .zip(field.bits(&granted))
            .map(|(a, b)| a & !b);
        let asked = match missing {
            Some(bits) if bits != 0 && !is_demand => field.flag_names(bits),
            None if field.size(hints) > field.size(&granted) => field.value(hints),
            None if field == Field::Progress
                && hints.progress.is_some_and(|p| p != info.progress) =>
            {
                field.value(hints)
            }
            _ => continue,
        };
        let granted = field.value(&granted);
        let rule = cause(field).map_or(String::new(), |rule| format!(" (rule {})", rule.name));
        found.push(format!(
            "{field}: {asked} was accepted but not granted; the answer has {granted}{rule}"
        ));
    }
    for (kinds, roles) in [
        (MESSAGING, MESSAGE_ROLES),
        (ONE_SIDED, INITIATOR_ROLES | TARGET_ROLES),
    ] {
        let (kinds, named, left_out) = (hints.caps & kinds, hints.caps & roles, roles - info.caps);
        let lost = left_out - named;
        if kinds.is_empty() || lost.is_empty() {
            continue;
        }
        found.push(if named == Caps::empty() {
            format!(
                "caps: {kinds} was granted without {lost}; see that mr_mode has the provider's bits"
            )
        } else {
            format!("caps: naming {named} narrows {kinds}, so the endpoint lacks {lost}")
        });
    }
    found
}

/// An answer in the form of hints, so that a [`Field`] can read it.
pub(super) fn as_hints(info: &Info) -> Hints {
    let mut hints = Hints::default();
    (hints.api, hints.endpoint) = (Some(info.api), Some(info.endpoint));
    (hints.caps, hints.tx_caps, hints.rx_caps) = (info.caps, info.caps, info.caps);
    (hints.mode, hints.mr_mode, hints.order) = (info.mode, info.mr_mode, info.order);
    (hints.tx_flags, hints.rx_flags) = (info.tx_flags, info.rx_flags);
    (hints.progress, hints.av_type) = (Some(info.progress), info.av_type);
    (hints.tx_size, hints.rx_size) = (info.tx_size, info.rx_size);
    (hints.iov_limit, hints.rma_iov_limit) = (info.iov_limit, info.rma_iov_limit);
    hints.rx_iov_limit = Some(info.rx_iov_limit);
    hints.max_order_raw_size = info.max_order_raw_size;
    hints.max_order_war_size = info.max_order_war_size;
    hints.max_order_waw_size = info.max_order_waw_size;
    (hints.inject_size, hints.cq_data_size) = (info.inject_size, info.cq_data_size);
    (hints.max_msg_size, hints.tag_format) = (info.max_msg_size, info.tag_format);
    hints
}
