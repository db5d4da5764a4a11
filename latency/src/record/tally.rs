//! Samples as they are being taken.

use serde::{Deserialize, Serialize};

use super::{Histogram, Measurement};

/// A histogram, with the exact extremes and sum, and counts of retries and preemptions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tally {
    histogram: Histogram,
    min_ns: u64,
    max_ns: u64,
    total_ns: f64,
    pub retries: u64,
    pub retry_ns: u64,
    pub preemptions: u64,
}

impl Tally {
    pub fn new(histogram: Histogram) -> Self {
        Self {
            histogram,
            min_ns: u64::MAX,
            max_ns: 0,
            total_ns: 0.0,
            retries: 0,
            retry_ns: 0,
            preemptions: 0,
        }
    }

    /// The samples behind a measurement.
    pub fn of(result: &Measurement) -> Self {
        Self {
            histogram: result.histogram.clone().unwrap_or_else(Histogram::growing),
            min_ns: result.min_ns.unwrap_or(u64::MAX),
            max_ns: result.max_ns.unwrap_or(0),
            total_ns: result.mean_ns.unwrap_or(0.0) * result.count as f64,
            retries: result.retries,
            retry_ns: result.retry_ns,
            preemptions: result.preemptions,
        }
    }

    #[inline]
    pub fn record(&mut self, ns: f64) {
        let rounded = (ns + 0.5) as u64;
        self.histogram.record(rounded);
        self.min_ns = self.min_ns.min(rounded);
        self.max_ns = self.max_ns.max(rounded);
        self.total_ns += ns;
    }

    pub fn add(&mut self, other: &Self) {
        self.histogram.add(&other.histogram);
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.total_ns += other.total_ns;
        self.retries = self.retries.saturating_add(other.retries);
        self.retry_ns = self.retry_ns.saturating_add(other.retry_ns);
        self.preemptions = self.preemptions.saturating_add(other.preemptions);
    }

    pub fn longest_ns(&self) -> u64 {
        self.max_ns
    }

    /// Fills in the figures of `measurement`.
    pub fn describe(&self, mut measurement: Measurement) -> Measurement {
        let samples = &self.histogram.0;
        measurement.count = samples.len();
        measurement.retries = self.retries;
        measurement.retry_ns = self.retry_ns;
        measurement.preemptions = self.preemptions;
        if samples.is_empty() {
            return measurement;
        }
        let at = |quantile| {
            let ns = samples.value_at_quantile(quantile);
            Some(ns.max(self.min_ns).min(self.max_ns))
        };
        let mean_ns = (self.total_ns / samples.len() as f64 * 100.0).round() / 100.0;
        Measurement {
            min_ns: Some(self.min_ns),
            mean_ns: Some(mean_ns.max(self.min_ns as f64).min(self.max_ns as f64)),
            p50_ns: at(0.5),
            p90_ns: at(0.9),
            p99_ns: at(0.99),
            p999_ns: at(0.999),
            max_ns: Some(self.max_ns),
            histogram: Some(self.histogram.clone()),
            ..measurement
        }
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
