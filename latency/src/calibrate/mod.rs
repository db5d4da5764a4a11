//! Fits a model's timing to records.

mod curve;
mod data;
mod errors;
mod fit;
mod spread;

use std::fmt;

use muslin_models::Model;
use muslin_models::schema::Timing;
use muslin_sim::Sim;
use serde_json::{Value, json};

use crate::bench::{self, Local, Plan};
use crate::compare::Comparison;
use crate::error::{Error, Result, refuse};
use crate::record::{Basis, Measurement, Record};
use crate::units::{one_line, size_text};
use data::Data;
use errors::Miss;

/// Results to keep from the fit, so that its error on them is a fair test.
#[derive(Clone, Debug, Default)]
pub struct HoldOut {
    /// Sizes, in bytes.
    pub sizes: Vec<u64>,
    /// Windows.
    pub windows: Vec<u32>,
}

impl HoldOut {
    fn covers(&self, result: &Measurement) -> bool {
        self.sizes.contains(&result.size) || self.windows.contains(&result.window)
    }

    fn check(&self, records: &[Record]) -> Result {
        let results = || records.iter().flat_map(|record| &record.results);
        if let Some(&size) =
            (self.sizes.iter()).find(|&&size| results().all(|one| one.size != size))
        {
            refuse!(
                "size {} cannot be held out: no record has it",
                size_text(size)
            );
        }
        if let Some(window) =
            (self.windows.iter()).find(|&&window| results().all(|one| one.window != window))
        {
            refuse!("window {window} cannot be held out: no record has it");
        }
        Ok(())
    }
}

/// A fitted model and its errors. `Display` gives them as a table.
pub struct Calibration {
    base: Model,
    timing: Timing,
    switches: Vec<u64>,
    bends: Vec<u64>,
    misses: Vec<Miss>,
    notes: Vec<String>,
}

impl Calibration {
    /// Records from one host fit the path within a host, and all others the network.
    pub fn new(records: &[Record], base: &Model, hold_out: &HoldOut) -> Result<Self> {
        hold_out.check(records)?;
        let is_simulated = |record: &Record| record.basis == Basis::Simulated;
        if records.iter().any(is_simulated) && !records.iter().all(is_simulated) {
            refuse!("simulated and measured records cannot be fitted together");
        }
        let is_local =
            |record: &&Record| record.is_on_one_host().unwrap_or(!bench::spans_hosts(base));
        let (local, remote): (Vec<_>, Vec<_>) = records.iter().partition(is_local);
        let mut calibration = Self {
            base: base.clone(),
            timing: base.timing().clone(),
            switches: fit::switches(base),
            bends: Vec::new(),
            misses: Vec::new(),
            notes: records.iter().flat_map(Record::warnings).collect(),
        };
        let mut paths = Vec::new();
        for (records, is_on_one_host) in [(&local, true), (&remote, false)] {
            if !records.is_empty() {
                let data = Data::choose(records, is_on_one_host, hold_out)?;
                calibration.fit_path(&data, records, remote.is_empty())?;
                paths.push((data, records));
            }
        }
        for (data, records) in &paths {
            records
                .iter()
                .try_for_each(|record| calibration.assess(record, data))?;
        }
        calibration.timing.basis = basis(records, &calibration.misses);
        Ok(calibration)
    }

    fn fit_path(&mut self, data: &Data, records: &[&Record], is_only_local: bool) -> Result {
        let fitted = fit::fit(&self.base, data)?;
        self.bends.extend(fitted.bends);
        if data.is_on_one_host {
            (self.timing.own, self.timing.host) = (Vec::new(), Vec::new());
        }
        if data.is_on_one_host && !is_only_local {
            self.timing.host = fitted.pieces;
        } else {
            self.timing.network = fitted.pieces;
        }
        if is_only_local && bench::spans_hosts(&self.base) {
            let note = "all was measured on one host, so the network gets the same timing";
            self.notes.push(note.to_owned());
        }
        if data.windowed.is_empty() {
            let note = "no window was fitted, so message rates are a guess; try --window 1,64";
            self.notes.push(note.to_owned());
        }
        let setups = records.iter().filter_map(|record| record.setup.as_ref());
        if let Some(first_ns) = setups.filter_map(|setup| setup.first_contact_ns).min() {
            // The simulator charges the handshake and the first round trip by itself.
            let samples = if data.plan.op.is_fetch() { 1.0 } else { 2.0 };
            let round_trip_ns = samples * data.single[0].typical_ns().unwrap_or(0.0);
            self.timing.connect = fit::picos(first_ns as f64 - 2.0 * round_trip_ns);
        }
        Ok(())
    }

    /// Repeats a record's run on the fitted model.
    fn assess(&mut self, record: &Record, data: &Data) -> Result {
        let model = self
            .base
            .with_timing(self.timing.clone())
            .map_err(Error::new)?;
        let ranks_per_host = record.ranks_per_host().unwrap_or(data.ranks_per_host());
        let simulated =
            Plan::repeating(record).and_then(|plan| simulate(&model, plan, ranks_per_host));
        match simulated {
            Ok(simulated) => {
                let rows = Comparison::new(("the record", record), ("the model", &simulated))?.rows;
                let miss = |row: &crate::compare::Row| Miss::new(*row, data.was_fitted_to(row.a));
                self.misses.extend(rows.iter().map(miss));
            }
            Err(error) => self
                .notes
                .push(format!("a record could not be repeated: {error}")),
        }
        Ok(())
    }

    /// The model's file. It extends a built-in base, and holds the whole of any other.
    pub fn model_toml(&self, name: &str) -> Result<String> {
        let summary = format!("{}, with calibrated timing.", self.base.name());
        let renamed = self.base.renamed(name, &summary);
        if Model::named(self.base.name()).is_ok_and(|built_in| built_in == self.base) {
            let (name, base, timing) = (renamed.name(), self.base.name(), &self.timing);
            let file = Extension {
                format: 1,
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

    /// The timing alone, as the files of the built-in models have it.
    pub fn timing_toml(&self) -> Result<String> {
        toml::to_string(&self.timing).map_err(Error::new)
    }

    /// What `muslin calibrate --json` prints.
    pub fn json(&self) -> Value {
        json!({
            "base": self.base.name(),
            "switches": self.switches,
            "bends": self.bends,
            "fitted": errors::medians(&self.misses, true),
            "held_out": errors::medians(&self.misses, false),
            "rows": self.misses,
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

/// What the model says of its own timing.
fn basis(records: &[Record], misses: &[Miss]) -> String {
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
    let verdicts = errors::verdicts(misses).join(" ");
    format!("Fitted to {}. {verdicts}", origins.join(" and "))
}

fn simulate(model: &Model, plan: Plan, ranks_per_host: usize) -> Result<Record> {
    let plan = plan.checked()?;
    let local = Local {
        simulated_ranks_per_host: Some(ranks_per_host),
        ..Local::default()
    };
    let sim = Sim::new(model.clone())
        .ranks(plan.ranks())
        .ranks_per_host(ranks_per_host);
    let record = bench::collect(&sim.run(|job| bench::run(job, plan.clone(), local.clone())))?;
    match &record.incomplete {
        Some(reason) => refuse!("the run on {} ended early: {reason}", record.target),
        None => Ok(record),
    }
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
        writeln!(f, "{}", errors::as_table(&self.misses))?;
        f.write_str(&errors::verdicts(&self.misses).join("\n"))?;
        (self.notes.iter()).try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
