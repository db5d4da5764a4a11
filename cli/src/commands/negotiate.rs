//! `muslin negotiate`: whether a provider would accept some hints, and why not.

use muslin::{Hints, Info, Target};
use muslin_models::hints;
use muslin_models::negotiate::{Candidate, Negotiation, explain_by_probing, lenient};
use serde_json::{Value, json};

use crate::args::{On, Variation};
use crate::exit::{Result, Status, bail};
use crate::output::Format;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    on: On,
    /// A TOML file of hints, or a preset: openmpi-4.0 or openmpi-5.0
    #[arg(long, value_name = "FILE|PRESET")]
    hints: String,
    /// Add a rule from the catalogue
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    with: Vec<String>,
    /// Switch a rule off
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    without: Vec<String>,
    #[command(flatten)]
    tuning: crate::tuning::Tuning,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status> {
    let hints = hints::load(&args.hints)?;
    let variation = Variation {
        seed: 0,
        with: args.with,
        without: args.without,
        tuning: args.tuning,
    };
    let target = variation.apply(args.on.target()?)?;
    let negotiation = match target.model() {
        Some(model) => model.negotiate(&hints),
        None => explain_by_probing(
            target.to_string().trim_start_matches("ofi:"),
            &hints,
            &asker(&target)?,
        ),
    };
    let verdict = match negotiation.granted() {
        Some(info) => format!("accepts these hints, as {}", info.provider),
        None => "refuses these hints".into(),
    };
    let text = format!("{target} {verdict}\n\n{negotiation}");
    args.format
        .print(&described(&target.to_string(), &negotiation), text)?;
    Ok(Status::from_check(negotiation.granted().is_some()))
}

/// A target's plain `fi_getinfo`. A device that does not exist is bad usage, not a refusal.
pub fn asker(target: &Target) -> Result<impl Fn(&Hints) -> muslin::Result<Info>> {
    if target
        .libfabric()
        .is_some_and(|real| real.get_info(&lenient()).is_err())
    {
        bail!(
            "{target} has no device with that --fabric, --domain and --bind; `fi_info` lists its devices"
        );
    }
    Ok(|hints: &Hints| match (target.model(), target.libfabric()) {
        (Some(model), _) => Ok(model.get_info(hints)?),
        (_, Some(real)) => real.get_info(hints),
        _ => unreachable!("a target is simulated or real"),
    })
}

fn described(target: &str, negotiation: &Negotiation) -> Value {
    let candidates = || negotiation.candidates.iter();
    let chosen = candidates().find(|candidate| candidate.granted.is_some());
    let reasons = candidates()
        .filter(|_| chosen.is_none())
        .flat_map(Candidate::reasons);
    json!({
        "target": target,
        "accepted": chosen.is_some(),
        "reasons": reasons.collect::<Vec<_>>(),
        "warnings": chosen.map_or(&[][..], |candidate| &candidate.warnings),
        "candidates": candidates().map(described_candidate).collect::<Vec<_>>(),
    })
}

fn described_candidate(candidate: &Candidate) -> Value {
    json!({
        "provider": candidate.provider,
        "endpoint": candidate.endpoint,
        "granted": candidate.granted.as_ref().map(described_info),
        "mismatches": candidate.mismatches,
        "changes": candidate.changes,
        "warnings": candidate.warnings,
    })
}

fn described_info(info: &Info) -> Value {
    json!({
        "caps": info.caps,
        "mode": info.mode,
        "mr_mode": info.mr_mode,
        "order": info.order,
        "progress": info.progress,
        "inject_size": info.inject_size,
        "tx_size": info.tx_size,
        "rx_size": info.rx_size,
        "iov_limit": info.iov_limit,
        "rx_iov_limit": info.rx_iov_limit,
        "rma_iov_limit": info.rma_iov_limit,
        "cq_data_size": info.cq_data_size,
        "max_order_raw_size": info.max_order_raw_size,
        "max_order_war_size": info.max_order_war_size,
        "max_order_waw_size": info.max_order_waw_size,
        "tag_format": format!("{:#018x}", info.tag_format),
    })
}
