//! Joins the results of several runs, or of several pairs.

use std::collections::BTreeMap;

use super::{Measurement, Pair, Record, Run};

/// The results so far, by window and size.
#[derive(Default)]
pub(crate) struct Pooled(BTreeMap<(u32, u64), Measurement>);

impl Pooled {
    pub fn add(&mut self, result: Measurement) {
        let key = (result.window, result.size);
        let joined = match self.0.remove(&key) {
            Some(earlier) => earlier.joined(&result),
            None => result,
        };
        self.0.insert(key, joined);
    }

    pub fn results(self) -> Vec<Measurement> {
        self.0.into_values().collect()
    }
}

impl Record {
    /// Adds a further run of the same plan. Each result keeps the figures of each run.
    #[doc(hidden)]
    pub fn add_run(&mut self, next: Self) {
        let mut pooled = Pooled::default();
        for mut result in std::mem::take(&mut self.results)
            .into_iter()
            .chain(next.results)
        {
            if result.runs.is_empty() {
                result.runs.push(Run::of(&result));
            }
            pooled.add(result);
        }
        self.results = pooled.results();
        self.pairs = Pair::joined(std::mem::take(&mut self.pairs), next.pairs);
        self.incomplete = next.incomplete;
    }
}
