//! One pair's share of a result.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Histogram, Measurement, Timed};

/// The most results of pairs in one record: all pairs of 256 ranks, at two sizes.
pub(crate) const MAX_PAIRS: usize = 1 << 16;

/// The times between two ranks at one size and window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pair {
    /// The receiver, and the rank that timed.
    pub ranks: [usize; 2],
    pub size: u64,
    pub window: u32,
    pub count: u64,
    pub min_ns: u64,
    pub mean_ns: f64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
    pub messages_per_s: Option<f64>,
    pub preemptions: u64,
    /// It stays encoded, since each would unpack to some 100 KiB.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub histogram: String,
}

impl Pair {
    pub fn new(ranks: [usize; 2], result: &Measurement) -> Self {
        Self {
            ranks,
            size: result.size,
            window: result.window,
            count: result.count,
            min_ns: result.min_ns.unwrap_or(0),
            mean_ns: result.mean_ns.unwrap_or(0.0),
            p50_ns: result.p50_ns.unwrap_or(0),
            p90_ns: result.p90_ns.unwrap_or(0),
            p99_ns: result.p99_ns.unwrap_or(0),
            p999_ns: result.p999_ns.unwrap_or(0),
            max_ns: result.max_ns.unwrap_or(0),
            messages_per_s: result.messages_per_s,
            preemptions: result.preemptions,
            histogram: result
                .histogram
                .clone()
                .map(String::from)
                .unwrap_or_default(),
        }
    }

    pub fn key(&self) -> (u32, u64, [usize; 2]) {
        (self.window, self.size, self.ranks)
    }

    /// Its figures, with the operation and load of `like`, and no histogram.
    pub fn figures(&self, like: &Measurement) -> Measurement {
        Measurement {
            window: self.window,
            rate: like.rate,
            bidirectional: like.bidirectional,
            count: self.count,
            min_ns: Some(self.min_ns),
            mean_ns: Some(self.mean_ns),
            p50_ns: Some(self.p50_ns),
            p90_ns: Some(self.p90_ns),
            p99_ns: Some(self.p99_ns),
            p999_ns: Some(self.p999_ns),
            max_ns: Some(self.max_ns),
            messages_per_s: self.messages_per_s,
            preemptions: self.preemptions,
            ..Measurement::new(&like.op, self.size, like.timed)
        }
    }

    /// The pairs of two runs, with the samples of both.
    pub fn joined(earlier: Vec<Self>, later: Vec<Self>) -> Vec<Self> {
        let like = Measurement::new("", 0, Timed::ByProgram);
        let unpacked = |pair: &Self| Measurement {
            histogram: Histogram::try_from(pair.histogram.clone()).ok(),
            ..pair.figures(&like)
        };
        let mut all = BTreeMap::from_iter(earlier.into_iter().map(|it| (it.key(), it)));
        for pair in later {
            let both = all
                .get(&pair.key())
                .map(|it| unpacked(it).joined(&unpacked(&pair)));
            all.insert(
                pair.key(),
                both.map_or(pair.clone(), |it| Self::new(pair.ranks, &it)),
            );
        }
        all.into_values().collect()
    }

    pub fn has(&self, rank: usize) -> bool {
        self.ranks.contains(&rank)
    }
}
