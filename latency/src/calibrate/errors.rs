//! How far a model is from the measurements.

use muslin_models::Model;
use serde::Serialize;

use super::Data;
use crate::compare::{Row, Statistic};
use crate::error::{Result, refuse};
use crate::units::{size_text, table, time_text};

/// The largest factor by which a model may differ from any ping-pong that it was fitted to.
const WIDEST_MISS: f64 = 1.5;
/// The largest median of those factors.
const WIDEST_USUAL_MISS: f64 = 1.2;

/// The model against one measurement. An error of 0.05 is a simulated figure 5% above the real one.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Residual {
    op: String,
    size: u64,
    window: u32,
    senders: u32,
    pub fitted: bool,
    /// Whether it is one of the ping-pongs that gave the latency.
    #[serde(skip)]
    gave_latency: bool,
    #[serde(skip)]
    series: String,
    measured_ns: Option<f64>,
    simulated_ns: Option<f64>,
    /// Whether the measurement has no median, so that its mean stands in.
    is_mean: bool,
    p50_error: Option<f64>,
    p99_error: Option<f64>,
    bandwidth_error: Option<f64>,
}

/// The medians of the absolute errors.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Medians {
    p50_error: Option<f64>,
    p99_error: Option<f64>,
    bandwidth_error: Option<f64>,
}

impl Residual {
    /// Row A is measured, and B simulated.
    pub fn new(row: Row, data: &Data) -> Self {
        let is_windowed = row.a.window > 1;
        let error = |statistic| Some(row.ratio(statistic)? - 1.0).filter(|_| !is_windowed);
        let rates = row.a.messages_per_s.zip(row.b.messages_per_s);
        Self {
            op: row.a.op.clone(),
            size: row.a.size,
            window: row.a.window,
            senders: row.a.senders,
            fitted: data.was_fitted_to(row.a),
            gave_latency: data.has_single(row.a),
            series: row.a.series(),
            measured_ns: row.typical().of(row.a),
            simulated_ns: row.typical().of(row.b),
            is_mean: row.typical() == Statistic::Mean,
            p50_error: error(row.typical()),
            p99_error: error(Statistic::P99),
            bandwidth_error: rates.filter(|_| is_windowed).map(|(a, b)| b / a - 1.0),
        }
    }
}

/// Fails if the model does not reproduce the measurements that it was fitted to.
pub(super) fn check_fit(residuals: &[Residual], base: &Model) -> Result {
    let fitted = residuals.iter().filter(|miss| miss.gave_latency);
    let with_factor = fitted.filter_map(|miss| {
        let ratio = miss.p50_error? + 1.0;
        Some((ratio.max(1.0 / ratio), miss))
    });
    let mut factors: Vec<_> = with_factor.collect();
    factors.sort_by(|a, b| a.0.total_cmp(&b.0));
    if let Some(&(widest, miss)) = factors.last()
        && (widest > WIDEST_MISS || factors[(factors.len() - 1) / 2].0 > WIDEST_USUAL_MISS)
    {
        let [measured, simulated] =
            [miss.measured_ns, miss.simulated_ns].map(|ns| time_text(ns.unwrap_or(0.0)));
        refuse!(
            "the fit misses its own input: size {} took {measured}, and takes {simulated} on the \
             fitted model; the measurement may be disturbed, or {} the wrong --base for it",
            size_text(miss.size),
            base.name()
        );
    }
    Ok(())
}

pub(super) fn medians(residuals: &[Residual], fitted: bool) -> Option<Medians> {
    let chosen = || residuals.iter().filter(|miss| miss.fitted == fitted);
    let median = |error: fn(&Residual) -> Option<f64>| {
        let mut sizes: Vec<_> = chosen().filter_map(error).map(f64::abs).collect();
        sizes.sort_by(f64::total_cmp);
        let upper = *sizes.get(sizes.len() / 2)?;
        Some(f64::midpoint(sizes[(sizes.len() - 1) / 2], upper))
    };
    chosen().next().map(|_| Medians {
        p50_error: median(|miss| miss.p50_error),
        p99_error: median(|miss| miss.p99_error),
        bandwidth_error: median(|miss| miss.bandwidth_error),
    })
}

fn typical_name(residuals: &[Residual]) -> &'static str {
    match residuals.iter().filter(|miss| miss.is_mean).count() {
        0 => "p50",
        means if means == residuals.len() => "mean",
        _ => "p50 or mean",
    }
}

/// A sentence for the fitted results, and one for the others.
pub(super) fn summaries(residuals: &[Residual]) -> Vec<String> {
    let summary = |(fitted, which)| {
        let Medians {
            p50_error,
            p99_error,
            bandwidth_error,
        } = medians(residuals, fitted)?;
        let named = [
            (typical_name(residuals), p50_error),
            ("p99", p99_error),
            ("bandwidth", bandwidth_error),
        ];
        let text =
            |(name, error): (&str, Option<f64>)| Some(format!("{name} {:.1}%", error? * 100.0));
        let figures: Vec<_> = named.into_iter().filter_map(text).collect();
        Some(format!("Median error on {which}: {}.", figures.join(", ")))
    };
    let kinds = [
        (true, "what was fitted"),
        (false, "what the fit did not see"),
    ];
    kinds.into_iter().filter_map(summary).collect()
}

pub(super) fn as_table(residuals: &[Residual]) -> String {
    let header = [
        "",
        "size",
        "fitted",
        "measured",
        "simulated",
        typical_name(residuals),
        "p99",
        "bandwidth",
    ];
    let row = |miss: &Residual| {
        let times = [miss.measured_ns, miss.simulated_ns].map(|ns| ns.map(time_text));
        let errors = [miss.p50_error, miss.p99_error, miss.bandwidth_error];
        let errors = errors.map(|error| Some(format!("{:+.1}%", error? * 100.0)));
        let figures = times
            .into_iter()
            .chain(errors)
            .map(|cell| cell.unwrap_or("-".into()));
        let fitted = if miss.fitted { "yes" } else { "no" };
        let names = [miss.series.clone(), size_text(miss.size), fitted.to_owned()];
        names.into_iter().chain(figures).collect()
    };
    let rows = std::iter::once(header.map(String::from).to_vec()).chain(residuals.iter().map(row));
    table(&rows.collect::<Vec<_>>())
}
