//! Explaining a real provider's answer to `fi_getinfo`, with no knowledge of its offers.

use muslin_transport::{Hints, Info, Result};

use super::explain::{Candidate, Mismatch, Negotiation, as_hints, warnings};
use super::search::{self, Change};
use crate::schema::field::Field;

/// Explains a provider's answer by asking it again with parts of the hints left out.
///
/// `ask` is a plain `fi_getinfo` for that provider. Accepted hints cost one call, and refused ones
/// a few dozen.
pub fn explain_by_probing(
    provider: &str,
    hints: &Hints,
    ask: &dyn Fn(&Hints) -> Result<Info>,
) -> Negotiation {
    let mut candidate = Candidate {
        provider: provider.to_owned(),
        endpoint: hints.endpoint,
        granted: ask(hints).ok(),
        mismatches: Vec::new(),
        changes: Vec::new(),
        warnings: Vec::new(),
    };
    if let Some(info) = &candidate.granted {
        candidate.provider.clone_from(&info.provider);
        candidate.endpoint = Some(info.endpoint);
        candidate.warnings = warnings(hints, info, |_| None);
    } else if let Some(passing) = search::nearest(hints, &|hints| ask(hints).is_ok())
        && let Ok(info) = ask(&passing)
    {
        // Hints without capabilities are answered with every capability that the provider grants unasked.
        let fullest = ask(&Field::Caps.set(&passing, 0)).map_or(info.caps, |all| all.caps);
        let mut offered = as_hints(&info);
        offered.caps |= fullest;
        (offered.tx_caps, offered.rx_caps) = (offered.caps, offered.caps);
        candidate.changes = search::changes(hints, &passing, info.api);
        let mismatch = |change: &Change| mismatch(change.field, hints, &passing, &offered);
        candidate.mismatches = candidate.changes.iter().map(mismatch).collect();
    } else {
        let why = "the provider refuses even hints that ask for nothing".to_owned();
        candidate.mismatches = vec![Mismatch::new(Field::Caps, hints, "nothing").because(why)];
    }
    Negotiation {
        candidates: vec![candidate],
    }
}

fn mismatch(field: Field, asked: &Hints, passing: &Hints, offered: &Hints) -> Mismatch {
    if let Some(most) = field.size(passing) {
        return Mismatch::new(field, asked, format!("at most {most}"));
    }
    let mismatch = match field {
        Field::Threading
        | Field::ResourceMgmt
        | Field::AvType
        | Field::TxFlags
        | Field::RxFlags => Mismatch::new(field, asked, "something else"),
        _ => Mismatch::new(field, asked, field.value(offered)),
    };
    match field.bits(asked).zip(field.bits(passing)) {
        Some((old, new)) if old & !new != 0 => mismatch.because(format!(
            "the provider refuses {}",
            field.flag_names(old & !new)
        )),
        Some((old, new)) => mismatch.because(format!(
            "the provider demands {}",
            field.flag_names(new & !old)
        )),
        None => mismatch,
    }
}
