//! Turns the observations of a run into a record.

use muslin_transport::Report;

use super::{DATE, PAIR, RESULT, SETUP, has_virtual_clock};
use crate::error::{Error, Result};
use crate::record::{Basis, Measurement, Pair, Pooled, Record};

/// The record of a run of [`run`](super::run). If it failed before measuring anything, the reason.
pub fn collect(report: &Report) -> Result<Record> {
    let garbage = |error| Error::new(format_args!("a rank reported garbage: {error}"));
    let (mut pooled, mut pairs) = (Pooled::default(), Vec::new());
    for (name, text) in report.observations() {
        if name.starts_with(RESULT) {
            pooled.add(serde_json::from_str(text).map_err(garbage)?);
        } else if name.starts_with(PAIR) {
            let (ranks, result): (_, Measurement) = serde_json::from_str(text).map_err(garbage)?;
            pairs.push(Pair::new(ranks, &result));
            pooled.add(result);
        }
    }
    pairs.sort_by_key(Pair::key);
    let results = pooled.results();
    let Some(setup) = report.observed(SETUP).filter(|_| !results.is_empty()) else {
        let (target, why) = (&report.target, explain(report));
        return Err(Error::new(format_args!(
            "nothing was measured on {target}: {why}"
        )));
    };
    let basis = if report.digest.is_some() || has_virtual_clock() {
        Basis::Simulated
    } else {
        Basis::Measured
    };
    let mut record = Record::new(&report.target, basis, results);
    record.setup = Some(serde_json::from_str(setup).map_err(garbage)?);
    record.pairs = pairs;
    record.date = report.observed(DATE).map(String::from);
    record.incomplete = (!report.is_ok()).then(|| explain(report));
    record.check()?;
    Ok(record)
}

/// The first finding, and the rules behind any.
fn explain(report: &Report) -> String {
    let Some(first) = report.findings.first() else {
        return format!("its outcome was `{}`", report.outcome);
    };
    let ruled = report
        .findings
        .iter()
        .find(|finding| finding.rule.is_some());
    match ruled {
        Some(finding) => format!("{}\n\n{finding}", first.message),
        None => first.message.clone(),
    }
}
