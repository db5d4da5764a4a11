//! One operation at one size.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Histogram;

/// What one sample is the time of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Timed {
    /// Half the time from a post to the arrival of a reply of the same size.
    HalfRoundTrip,
    /// The whole time from a post to the arrival of its result.
    RoundTrip,
    /// The time of one window, from all senders, divided by its messages.
    PerMessage,
    /// From the first attempt at a post until its entry was read.
    PostToCompletion,
    /// Whatever the program gave to [`Recorder::add`](crate::Recorder::add).
    ByProgram,
    /// A one-sided MPI call, and the flush, unlock or fence that completes it.
    Synchronized,
}

impl fmt::Display for Timed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::HalfRoundTrip => "half a round trip",
            Self::RoundTrip => "a whole round trip",
            Self::PerMessage => "time per message",
            Self::PostToCompletion => "post to completion",
            Self::ByProgram => "timed by the program",
            Self::Synchronized => "a call and its synchronization",
        })
    }
}

/// The times of one operation at one size. A figure that its source did not give is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The operation, such as `tagged`.
    pub op: String,
    /// Bytes per message.
    pub size: u64,
    /// Messages that each sender had in flight.
    pub window: u32,
    /// Ranks that sent to the one receiver.
    pub senders: u32,
    /// Windows per second, if they were sent on a schedule.
    pub rate: Option<u64>,
    /// Whether both ranks sent at once. The messages of both then count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bidirectional: bool,
    /// What a sample is the time of.
    pub timed: Timed,
    /// How many samples, or 0 if that is not known.
    pub count: u64,
    /// The shortest.
    pub min_ns: Option<u64>,
    /// The mean.
    pub mean_ns: Option<f64>,
    /// The median.
    pub p50_ns: Option<u64>,
    /// The 90th percentile.
    pub p90_ns: Option<u64>,
    /// The 99th percentile.
    pub p99_ns: Option<u64>,
    /// The 99.9th percentile.
    pub p999_ns: Option<u64>,
    /// The longest.
    pub max_ns: Option<u64>,
    /// The median time that one post took to return.
    pub post_ns: Option<u64>,
    /// Messages per second, from all senders together.
    pub messages_per_s: Option<f64>,
    /// Posts that were answered with `FI_EAGAIN` at least once.
    pub retries: u64,
    /// The time from their first refusal to their acceptance. It is part of the samples.
    pub retry_ns: u64,
    /// How often the operating system took a rank off its core.
    pub preemptions: u64,
    /// Operations that ended with an error entry. They are not among the samples.
    pub errors: u64,
    /// Operations whose completion never came. They are not among the samples.
    pub unfinished: u64,
    /// The cores' worth of processor time that a sender's process used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sender_cpu: Option<f64>,
    /// The same for the receiver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receiver_cpu: Option<f64>,
    /// The benchmark that printed it, in a record that was imported from several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) benchmark: Option<String>,
    /// The figures of each run, if there were several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) runs: Vec<Run>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) histogram: Option<Histogram>,
}

/// The figures of one run. Their spread is the noise that a comparison must exceed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub mean_ns: Option<f64>,
    pub p50_ns: Option<u64>,
    pub p90_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub p999_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub messages_per_s: Option<f64>,
}

impl Run {
    pub fn of(result: &Measurement) -> Self {
        Self {
            mean_ns: result.mean_ns,
            p50_ns: result.p50_ns,
            p90_ns: result.p90_ns,
            p99_ns: result.p99_ns,
            p999_ns: result.p999_ns,
            max_ns: result.max_ns,
            messages_per_s: result.messages_per_s,
        }
    }
}

impl Measurement {
    pub(crate) fn new(op: &str, size: u64, timed: Timed) -> Self {
        Self {
            op: op.to_owned(),
            size,
            window: 1,
            senders: 1,
            rate: None,
            bidirectional: false,
            benchmark: None,
            timed,
            count: 0,
            min_ns: None,
            mean_ns: None,
            p50_ns: None,
            p90_ns: None,
            p99_ns: None,
            p999_ns: None,
            max_ns: None,
            post_ns: None,
            messages_per_s: None,
            retries: 0,
            retry_ns: 0,
            preemptions: 0,
            errors: 0,
            unfinished: 0,
            sender_cpu: None,
            receiver_cpu: None,
            runs: Vec::new(),
            histogram: None,
        }
    }

    /// The time that this share of the samples, from 0 to 1, did not exceed. It needs a histogram.
    pub fn quantile_ns(&self, quantile: f64) -> Option<u64> {
        let ns = self.histogram.as_ref()?.0.value_at_quantile(quantile);
        Some(ns.max(self.min_ns?).min(self.max_ns?))
    }

    /// Bytes per second, from all senders together.
    pub fn bytes_per_s(&self) -> Option<f64> {
        Some(self.messages_per_s? * self.size as f64)
    }

    /// The median, or the mean where there is no other figure.
    pub(crate) fn typical_ns(&self) -> Option<f64> {
        self.p50_ns.map(|ns| ns as f64).or(self.mean_ns)
    }

    /// Its operation and load, without the size, such as `tagged, window 16`.
    pub(crate) fn series(&self) -> String {
        format!("{}{}", self.op, self.load())
    }

    /// How it departs from a plain ping-pong.
    pub(crate) fn load(&self) -> String {
        let parts = [
            (self.window > 1).then(|| format!(", window {}", self.window)),
            (self.senders > 1).then(|| format!(", {} senders", self.senders)),
            self.bidirectional.then(|| ", both ways".to_owned()),
            self.rate.map(|rate| format!(", {rate}/s")),
        ];
        parts.into_iter().flatten().collect()
    }

    /// The share of all time that went on samples far above the median.
    pub(crate) fn stalled_share(&self) -> f64 {
        /// Shorter than any scheduler's slice, and longer than an interrupt.
        const STALL_NS: u64 = 200_000;
        let (Some(histogram), Some(p50_ns)) = (&self.histogram, self.p50_ns) else {
            return 0.0;
        };
        let stall_ns = STALL_NS / u64::from(self.window.max(1));
        let limit_ns = p50_ns.saturating_mul(5).saturating_add(stall_ns);
        let (mut stalled, mut total) = (0.0, f64::MIN_POSITIVE);
        for bin in histogram.0.iter_recorded() {
            let time = bin.value_iterated_to() as f64 * bin.count_at_value() as f64;
            total += time;
            if bin.value_iterated_to() > limit_ns {
                stalled += time;
            }
        }
        stalled / total
    }
}
