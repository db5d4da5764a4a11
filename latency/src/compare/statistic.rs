//! The figures that are compared.

use crate::record::{Measurement, Run};

/// A figure of a measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Statistic {
    Mean,
    P50,
    P90,
    P99,
    P999,
    Max,
    /// In messages a second, which at one size stand for bytes.
    Bandwidth,
}

impl Statistic {
    pub const ALL: [Self; 7] = [
        Self::P50,
        Self::P90,
        Self::P99,
        Self::P999,
        Self::Max,
        Self::Mean,
        Self::Bandwidth,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mean => "mean",
            Self::P50 => "p50",
            Self::P90 => "p90",
            Self::P99 => "p99",
            Self::P999 => "p99.9",
            Self::Max => "max",
            Self::Bandwidth => "bandwidth",
        }
    }

    pub fn of(self, result: &Measurement) -> Option<f64> {
        self.of_run(&Run::of(result))
    }

    /// Its value in each run of a result.
    pub fn of_runs(self, result: &Measurement) -> Vec<f64> {
        result
            .runs
            .iter()
            .filter_map(|run| self.of_run(run))
            .collect()
    }

    fn of_run(self, run: &Run) -> Option<f64> {
        let ns = match self {
            Self::Mean => return run.mean_ns,
            Self::Bandwidth => return run.messages_per_s,
            Self::P50 => run.p50_ns,
            Self::P90 => run.p90_ns,
            Self::P99 => run.p99_ns,
            Self::P999 => run.p999_ns,
            Self::Max => run.max_ns,
        };
        ns.map(|ns| ns as f64)
    }
}
