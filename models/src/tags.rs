//! Whether a tag layout works on a provider.

use muslin_transport::{Caps, EndpointType, Hints, Info, Result, TagField, TagLayout};

use crate::negotiate::lenient;

/// The bytes of remote CQ data that carry a rank.
const RANK_BYTES: usize = 4;

/// The result of checking a tag layout.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// The layout, with its communicator narrowed if the provider reserves tag bits.
    pub layout: TagLayout,
    /// The `prov_name` of the answer, if the provider has tagged messages.
    pub provider: Option<String>,
    /// Its `mem_tag_format`.
    pub tag_format: Option<u64>,
    /// Why it cannot work.
    pub problems: Vec<String>,
    /// What a library must do for it to work.
    pub notes: Vec<String>,
}

/// Checks a layout without a provider.
pub fn check(layout: TagLayout) -> Verdict {
    Verdict {
        layout,
        provider: None,
        tag_format: None,
        problems: layout.problems(),
        notes: Vec::new(),
    }
}

/// Checks a layout on a provider. `ask` calls its `fi_getinfo`.
///
/// Like Open MPI, it asks for remote CQ data first. Some providers then have fewer tag bits.
pub fn check_on(layout: TagLayout, ask: &dyn Fn(&Hints) -> Result<Info>) -> Verdict {
    let mut verdict = check(layout);
    let mut plain = lenient();
    (plain.endpoint, plain.caps) = (Some(EndpointType::Rdm), Caps::TAGGED);
    let mut with_data = plain.clone();
    with_data.caps |= Caps::DIRECTED_RECV;
    with_data.cq_data_size = RANK_BYTES;
    let (with_data, plain) = (ask(&with_data).ok(), ask(&plain).ok());
    let Some(info) = with_data.as_ref().or(plain.as_ref()) else {
        verdict
            .problems
            .push("the provider has no RDM endpoint with FI_TAGGED".into());
        return verdict;
    };
    verdict.provider = Some(info.provider.clone());
    verdict.tag_format = Some(info.tag_format);
    if layout.width(TagField::Source) == 0 && with_data.is_none() {
        verdict.problems.push(format!(
            "with no source bits, the provider needs FI_DIRECTED_RECV and {RANK_BYTES} bytes of CQ data"
        ));
    }
    match layout.fitted_to(info.tag_format) {
        Ok(fitted) if fitted == layout => {}
        Ok(fitted) => {
            let [before, after] = [layout, fitted].map(|layout| layout.width(TagField::Comm));
            verdict.notes.push(format!(
                "the provider's reserved bits come out of comm, which must shrink from {before} to {after} bits, as it does in Open MPI 4.1 and later"
            ));
            verdict.layout = fitted;
        }
        Err(clash) => verdict.problems.push(clash.to_string()),
    }
    if let Some(plain) = plain
        .as_ref()
        .filter(|plain| plain.tag_format != info.tag_format)
    {
        verdict.notes.push(format!(
            "hints that ask for no CQ data get the mem_tag_format {:#018x} instead",
            plain.tag_format
        ));
    }
    verdict
}
