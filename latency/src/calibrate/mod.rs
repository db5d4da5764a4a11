//! Fits a model's timing to records.

mod curve;
mod data;
mod errors;
mod fit;
mod outliers;
mod runs;
mod spread;

use std::fmt;
use std::sync::Arc;

use data::Data;
pub use data::HoldOut;
use errors::Residual;
use muslin_models::Model;
use muslin_models::schema::Timing;
pub use runs::Progress;
use runs::{Runs, thinned};
use serde_json::{Value, json};

use crate::bench;
use crate::bench::Plan;
use crate::compare::Comparison;
use crate::error::{Error, Result, refuse};
use crate::record::{Basis, Measurement, Record};
use crate::units::{one_line, size_text};

/// The most sizes of a record, fitted and held out each, at which the model's error is taken.
const MAX_ASSESSED_SIZES: usize = 32;
/// Enough for a p99, and for a mean where the record has nothing else.
const ASSESSED_ITERATIONS: [u64; 2] = [2000, 30];
/// Nothing crosses a network in less, so a quicker message stayed within its host.
const SHORTEST_NETWORK_NS: f64 = 450.0;

/// A fitted model and its errors. `Display` gives them as a table.
pub struct Calibration {
    base: Model,
    timing: Timing,
    /// If all records are from one host, the timing with that host's figures on every path.
    one_host: Option<Timing>,
    switches: Vec<u64>,
    bends: Vec<u64>,
    residuals: Vec<Residual>,
    notes: Vec<String>,
}

impl Calibration {
    /// Records from one host fit the path within a host, and all others the network.
    pub fn new(records: &[Record], base: &Model, hold_out: &HoldOut) -> Result<Self> {
        Self::with_progress(records, base, hold_out, Arc::new(|_| ()))
    }

    /// As [`Self::new`], and reports to `progress` how far the fit has come.
    pub fn with_progress(
        records: &[Record],
        base: &Model,
        hold_out: &HoldOut,
        progress: Progress,
    ) -> Result<Self> {
        hold_out.check(records)?;
        let is_simulated = |record: &Record| record.basis == Basis::Simulated;
        if records.iter().any(is_simulated) && !records.iter().all(is_simulated) {
            refuse!("simulated and measured records cannot be fitted together");
        }
        let (local, remote): (Vec<_>, Vec<_>) =
            (records.iter()).partition(|record| is_on_one_host(record, base));
        if let Some(record) = remote.first().filter(|_| !bench::spans_hosts(base)) {
            let (target, base) = (&record.target, base.name());
            refuse!("the record of {target} is across hosts, and {base} works only within one");
        }
        let mut paths = Vec::new();
        for (records, is_on_one_host) in [(&local, true), (&remote, false)] {
            if !records.is_empty() {
                paths.push((Data::choose(records, is_on_one_host, hold_out)?, records));
            }
        }
        let fits: usize = paths.iter().map(|(data, _)| fit::runs(data)).sum();
        let runs = Runs::new(fits + records.len(), progress);
        let mut calibration = Self {
            base: base.clone(),
            timing: base.timing().clone(),
            one_host: None,
            switches: fit::switches(base),
            bends: Vec::new(),
            residuals: Vec::new(),
            notes: Vec::new(),
        };
        for (data, records) in &paths {
            calibration.fit_path(data, records, remote.is_empty(), &runs)?;
        }
        for (data, records) in &paths {
            let mut each = records.iter();
            each.try_for_each(|record| calibration.assess(record, data, hold_out, &runs))?;
        }
        errors::check_fit(&calibration.residuals, base)?;
        let left_out = paths.iter().flat_map(|(data, _)| data.left_out.clone());
        calibration.describe(records, left_out.collect());
        Ok(calibration)
    }

    fn fit_path(
        &mut self,
        data: &Data,
        records: &[&Record],
        is_only_local: bool,
        runs: &Runs,
    ) -> Result {
        let fitted = fit::fit(&self.base, data, runs)?;
        self.bends.extend(fitted.bends);
        if data.windowed.is_empty() {
            let note = "no window was fitted, so message rates are a guess; try --window 1,64";
            self.notes.push(note.to_owned());
        }
        let setups = records.iter().filter_map(|record| record.setup.as_ref());
        let first_ns = setups.filter_map(|setup| setup.first_contact_ns).min();
        let connect = first_ns.map_or(self.timing.connect, |first_ns| {
            // The simulator charges the handshake and the first round trip by itself.
            let samples = if data.plan.op.is_fetch() { 1.0 } else { 2.0 };
            let round_trip_ns = samples * data.single[0].typical_ns().unwrap_or(0.0);
            fit::picos(first_ns as f64 - 2.0 * round_trip_ns)
        });
        if !data.is_on_one_host {
            (self.timing.network, self.timing.connect) = (fitted.pieces, connect);
            return Ok(());
        }
        let one_host = Timing {
            own: Vec::new(),
            host: Vec::new(),
            network: fitted.pieces.clone(),
            connect,
            ..self.timing.clone()
        };
        if bench::spans_hosts(&self.base) {
            (self.timing.own, self.timing.host) = (Vec::new(), fitted.pieces);
            self.one_host = is_only_local.then_some(one_host);
        } else {
            self.timing = one_host;
        }
        Ok(())
    }

    /// Repeats a record's run on the fitted model, one operation at a time.
    fn assess(&mut self, record: &Record, data: &Data, hold_out: &HoldOut, runs: &Runs) -> Result {
        let model = (self.base.with_timing(self.timing.clone())).map_err(Error::new)?;
        let ranks_per_host = record.ranks_per_host().unwrap_or(data.ranks_per_host());
        for results in crate::grouped(&record.results, |one| one.op.clone()) {
            let mut part = record.clone();
            part.results = results.into_iter().cloned().collect();
            let simulated = Plan::repeating(&part).and_then(|plan| {
                let plan = self.shortened(plan, &part, hold_out);
                runs.simulate(&model, plan, ranks_per_host)
            });
            match simulated {
                Ok(simulated) => {
                    let sides = Comparison::new(("the record", &part), ("the model", &simulated))?;
                    let residuals = sides.rows.iter().map(|row| Residual::new(*row, data));
                    self.residuals.extend(residuals);
                }
                Err(error) => (self.notes).push(format!("a record could not be repeated: {error}")),
            }
        }
        Ok(())
    }

    /// Keeps the time of a repeated run from growing with the number of sizes.
    fn shortened(&mut self, mut plan: Plan, record: &Record, hold_out: &HoldOut) -> Plan {
        let all = plan.sizes.len();
        let (held, fitted): (Vec<u64>, Vec<u64>) =
            (plan.sizes.iter()).partition(|size| hold_out.sizes.contains(size));
        plan.sizes = [held, fitted]
            .map(|sizes| thinned(&sizes, MAX_ASSESSED_SIZES))
            .concat();
        let [for_tails, for_means] = ASSESSED_ITERATIONS;
        if plan.sizes.len() < all {
            let kept = plan.sizes.len();
            self.notes
                .push(format!("the error was taken at {kept} of {all} sizes"));
            let widest = plan.windows.last().map_or(1, |&window| window.into());
            let most = (for_tails / widest).max(for_means);
            plan.iters = Some(plan.iters.map_or(most, |iters| iters.min(most)));
        }
        if record.results.iter().all(|one| one.p50_ns.is_none()) {
            plan.iters = Some(for_means);
        }
        plan
    }

    /// Records in the timing what it was fitted to, and any warnings about that data.
    fn describe(&mut self, records: &[Record], left_out: Vec<String>) {
        let of_record = |record: &Record| {
            let target = one_line(&record.target);
            let warnings = record.warnings().into_iter();
            warnings.map(move |warning| format!("in the record of {target}, {warning}"))
        };
        let mut warnings: Vec<_> = records.iter().flat_map(of_record).chain(left_out).collect();
        self.notes.splice(..0, warnings.clone());
        let mut basis = basis(records, &self.residuals);
        if let Some(one_host) = &mut self.one_host {
            (one_host.basis, one_host.warnings) = (basis.clone(), warnings.clone());
            let (base, timing) = (self.base.name(), self.base.timing());
            self.notes.push(format!(
                "the ranks shared a host, so only the timing within a host was fitted, and the \
                 network's is still that of {base}; use the model with --ranks-per-host, or add a \
                 record from two hosts"
            ));
            basis += &format!(
                " That is within a host. Between hosts, as in {base}: {}",
                timing.basis
            );
            warnings.extend(timing.warnings.iter().cloned());
        }
        (self.timing.basis, self.timing.warnings) = (basis, warnings);
    }

    /// The model's file. It extends a built-in base, and holds the whole of any other.
    pub fn model_toml(&self, name: &str) -> Result<String> {
        let summary = format!("{}, with calibrated timing.", self.base.name());
        let renamed = self.base.renamed(name, &summary);
        if Model::named(self.base.name()).is_ok_and(|built_in| built_in == self.base) {
            let (name, base, timing) = (renamed.name(), self.base.name(), &self.timing);
            let file = Extension {
                format: muslin_models::source::FORMAT,
                name,
                summary: &summary,
                extends: base,
                timing,
            };
            return toml::to_string(&file).map_err(Error::new);
        }
        let model = renamed.with_timing(self.timing.clone());
        Ok(model.map_err(Error::new)?.to_toml())
    }

    /// The timing alone, as the files of the built-in models have it. Those of software providers
    /// are from loopback and say so, and have one timing for all paths.
    pub fn timing_toml(&self) -> Result<String> {
        toml::to_string(self.one_host.as_ref().unwrap_or(&self.timing)).map_err(Error::new)
    }

    /// What `muslin calibrate --json` prints.
    pub fn json(&self) -> Value {
        json!({
            "base": self.base.name(),
            "switches": self.switches,
            "bends": self.bends,
            "fitted": errors::medians(&self.residuals, true),
            "held_out": errors::medians(&self.residuals, false),
            "rows": self.residuals,
            "notes": self.notes,
        })
    }
}

#[derive(serde::Serialize)]
struct Extension<'a> {
    format: u32,
    name: &'a str,
    summary: &'a str,
    extends: &'a str,
    timing: &'a Timing,
}

/// The `basis` text of the fitted timing.
fn basis(records: &[Record], residuals: &[Residual]) -> String {
    let origin = |record: &Record| {
        let rank = record.setup.as_ref().and_then(|setup| setup.ranks.first());
        let place = |is_local| if is_local { "one host" } else { "across hosts" };
        let facts = [
            Some(record.basis.to_string()),
            record.is_on_one_host().map(place).map(String::from),
            rank.and_then(|rank| Some(format!("libfabric {}", rank.library.as_ref()?))),
            rank.and_then(|rank| rank.cpu.clone()),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        one_line(&format!("{} ({})", record.target, facts.join(", ")))
    };
    let mut origins: Vec<_> = records.iter().map(origin).collect();
    origins.dedup();
    let summaries = errors::summaries(residuals).join(" ");
    format!("Fitted to {}. {summaries}", origins.join(" and "))
}

/// Another tool's output does not say where it ran, and is taken to be across hosts if it can be.
fn is_on_one_host(record: &Record, base: &Model) -> bool {
    let is_too_quick = |one: &Measurement| {
        let ns = one.typical_ns().filter(|_| one.window == 1);
        ns.is_some_and(|ns| ns > 0.0 && ns < SHORTEST_NETWORK_NS)
    };
    let by_times = || record.basis != Basis::Simulated && record.results.iter().any(is_too_quick);
    (record.is_on_one_host()).unwrap_or_else(|| !bench::spans_hosts(base) || by_times())
}

impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let list = |sizes: &[u64]| match sizes {
            [] => "none".to_owned(),
            _ => sizes
                .iter()
                .map(|&size| size_text(size))
                .collect::<Vec<_>>()
                .join(", "),
        };
        let last_sizes: Vec<_> = self.switches.iter().map(|first| first - 1).collect();
        writeln!(
            f,
            "sizes after which {} switches protocol: {}",
            self.base.name(),
            list(&last_sizes)
        )?;
        writeln!(
            f,
            "further sizes at which the data bends: {}\n",
            list(&self.bends)
        )?;
        writeln!(f, "{}", errors::as_table(&self.residuals))?;
        f.write_str(&errors::summaries(&self.residuals).join("\n"))?;
        (self.notes.iter()).try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
