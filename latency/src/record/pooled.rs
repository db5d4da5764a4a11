//! Joins the results of several runs, or of several pairs.

use std::collections::BTreeMap;

use super::{Measurement, Record, Run, Tally};
use crate::pairs::Pair;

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

impl Measurement {
    /// The result of both sets of samples. What has no histogram is a mean, weighted by the counts.
    pub(crate) fn joined(self, other: &Self) -> Self {
        let share = other.count as f64 / (self.count as f64 + other.count as f64).max(1.0);
        let mean = |figure: fn(&Self) -> Option<f64>| {
            Some(figure(&self)? * (1.0 - share) + figure(other)? * share)
        };
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        let mut tally = Tally::of(&self);
        tally.add(&Tally::of(other));
        tally.describe(Self {
            post_ns: mean(|it| Some(it.post_ns? as f64)).map(|ns| ns.round() as u64),
            messages_per_s: mean(|it| Some(it.messages_per_s?.recip()))
                .map(|it| rounded(it.recip())),
            sender_cpu: mean(|it| it.sender_cpu).map(rounded),
            receiver_cpu: mean(|it| it.receiver_cpu).map(rounded),
            runs: [&self.runs[..], &other.runs].concat(),
            ..self.clone()
        })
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
