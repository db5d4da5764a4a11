//! Chooses the measurements that one path is fitted to.

use std::collections::BTreeMap;

use muslin_models::schema::Path;

use super::outliers::remove_outliers;
use crate::bench::{Operation, Plan};
use crate::error::{Result, refuse};
use crate::import::ON_DEVICE;
use crate::record::{Measurement, Record, Timed};
use crate::units::size_text;

/// The measurements of one operation on one path, each list sorted by size.
pub(super) struct Data {
    pub is_on_one_host: bool,
    /// How to measure the same in the simulator.
    pub plan: Plan,
    /// One message at a time. Never empty.
    pub single: Vec<Measurement>,
    /// The widest window, if any.
    pub windowed: Vec<Measurement>,
    /// Which results were found to be wrong, and why.
    pub left_out: Vec<String>,
}

impl Data {
    /// Takes the plainest operation that the records hold.
    pub fn choose(records: &[&Record], is_on_one_host: bool, hold_out: &HoldOut) -> Result<Self> {
        let is_usable = |one: &&Measurement| {
            let is_plain = one.senders == 1
                && one.rate.is_none()
                && !one.bidirectional
                && one.timed != Timed::Synchronized;
            one.typical_ns().is_some() && is_plain && !hold_out.covers(one)
        };
        let mut all = records.iter().flat_map(|record| &record.results);
        if all.any(|one| one.op.ends_with(ON_DEVICE)) {
            refuse!(
                "a benchmark ran with GPU or other device memory, and a model's timing is that of \
                 host memory; measure again with buffers on the host"
            );
        }
        for &op in Operation::ALL {
            let name = op.to_string();
            let is_wanted = |one: &&Measurement| one.op == name && is_usable(one);
            let has_single = |record: &&&Record| {
                (record.results.iter().filter(is_wanted)).any(|one| one.window == 1)
            };
            let Some(&model_record) = records.iter().find(has_single) else {
                continue;
            };
            let results = || {
                records
                    .iter()
                    .flat_map(|record| &record.results)
                    .filter(is_wanted)
            };
            let widest = results()
                .map(|one| one.window)
                .max()
                .filter(|&window| window > 1);
            let mut single = by_size(results().filter(|one| one.window == 1));
            return Ok(Self {
                left_out: remove_outliers(&mut single, model_record)?,
                is_on_one_host,
                plan: Plan::new(op).set_up_as(model_record)?,
                single,
                windowed: by_size(results().filter(|one| Some(one.window) == widest)),
            });
        }
        refuse!(
            "there is nothing to fit: that needs a `bench` result with one sender, a window of 1 \
             and no --rate, at a size that is not held out"
        )
    }

    pub fn path(&self) -> Path {
        if self.is_on_one_host {
            Path::Host
        } else {
            Path::Network
        }
    }

    pub fn ranks_per_host(&self) -> usize {
        if self.is_on_one_host {
            self.plan.ranks()
        } else {
            1
        }
    }

    /// Whether exactly this result, not another run at its size, is among the fitted ping-pongs.
    pub fn has_single(&self, result: &Measurement) -> bool {
        self.single.contains(result)
    }

    pub fn was_fitted_to(&self, result: &Measurement) -> bool {
        let key = |one: &Measurement| (one.size, one.window, one.senders, one.rate);
        let mut fitted = self.single.iter().chain(&self.windowed);
        fitted.any(|one| one.op == result.op && key(one) == key(result))
    }
}

/// Of several runs at one size, the one with the middle median, which no disturbed run can move.
fn by_size<'a>(results: impl Iterator<Item = &'a Measurement>) -> Vec<Measurement> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for result in results {
        runs.entry(result.size).or_default().push(result);
    }
    let middle = |mut runs: Vec<&Measurement>| {
        runs.sort_by_key(|run| run.typical_ns().map(|ns| ns as u64));
        runs[(runs.len() - 1) / 2].clone()
    };
    runs.into_values().map(middle).collect()
}

/// Results to keep from the fit, so that its error on them is a fair test.
#[derive(Clone, Debug, Default)]
pub struct HoldOut {
    /// Sizes, in bytes.
    pub sizes: Vec<u64>,
    /// Windows.
    pub windows: Vec<u32>,
}

impl HoldOut {
    pub(super) fn covers(&self, result: &Measurement) -> bool {
        self.sizes.contains(&result.size) || self.windows.contains(&result.window)
    }

    pub(super) fn check(&self, records: &[Record]) -> Result {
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
