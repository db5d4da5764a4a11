//! Whether to believe an advertised `FI_PROGRESS_AUTO`. Before libfabric 2.1, efa advertised it and
//! moved nothing outside the program's calls.

use muslin_transport::{EndpointType, Progress};

use super::entries::{Entry, Key};
use crate::model::Model;

/// Where an entry gives its data progress. libfabric 2 renamed the field.
pub fn key(entry: &Entry) -> Key {
    let old = ("fi_domain_attr", "data_progress");
    match entry.text(old) {
        Some(_) => old,
        None => ("fi_domain_attr", "progress"),
    }
}

/// A `[[rule]]` table for each endpoint whose automatic progress the built-in model contradicts.
pub fn rules(
    chosen: &[(EndpointType, &Entry)],
    base: Option<&Model>,
    notes: &mut Vec<String>,
) -> String {
    let mut text = String::new();
    for &(endpoint, entry) in chosen {
        let progress = entry.text(key(entry)).unwrap_or_default();
        if !progress.to_ascii_uppercase().ends_with("AUTO") {
            continue;
        }
        let known = base.and_then(|base| {
            let mut own = base.offers().iter().filter(|offer| offer.layered.is_none());
            Some((base, own.find(|offer| offer.endpoint == endpoint)?))
        });
        match known {
            Some((_, offer)) if offer.auto_progress || offer.progress == Progress::Auto => {}
            Some((base, _)) => {
                notes.push(format!(
                    "Its {endpoint} advertises FI_PROGRESS_AUTO, which {} does not have. A rule \
                     keeps its progress manual.",
                    base.name()
                ));
                text += &manual_rule(endpoint, base);
            }
            None => notes.push(format!(
                "Its {endpoint} advertises FI_PROGRESS_AUTO, and the model believes that. Some \
                 providers do not keep it: --with auto-progress-needs-polling shows whether a \
                 program depends on it."
            )),
        }
    }
    text
}

fn manual_rule(endpoint: EndpointType, base: &Model) -> String {
    let kind = endpoint.to_string().replace("FI_EP_", "").to_lowercase();
    let (base, link) = (base.name(), base.link().unwrap_or_default());
    format!(
        r#"
[[rule]]
name = "{kind}-auto-progress-is-only-advertised"
summary = "The provider advertises FI_PROGRESS_AUTO, but as in {base}, nothing moves outside the program's calls."
advice = "Read a CQ on every rank, as under manual progress."
standing = "bug"
evidence = "source"
link = "{link}"
when = {{ is = "{kind}" }}
then = {{ set = {{ automatic = [] }} }}
"#
    )
}
