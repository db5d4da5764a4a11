//! All the pairs of a result together, and what stands out among them.

mod outliers;
mod text;

use std::collections::BTreeMap;

pub(crate) use outliers::Outlier;

use crate::record::{Measurement, Pair, Record};

/// All the pairs behind one result.
pub(crate) struct Matrix<'a> {
    pub result: &'a Measurement,
    pub pairs: Vec<&'a Pair>,
    /// Each rank's host.
    pub hosts: Vec<&'a str>,
    pub outliers: Vec<Outlier>,
}

impl Matrix<'_> {
    /// A rank's host, with the rank if the host has several.
    pub fn name(&self, rank: usize) -> String {
        let host = self.hosts[rank];
        match self.hosts.iter().filter(|it| **it == host).count() {
            1 => host.to_owned(),
            _ => format!("{host} (rank {rank})"),
        }
    }
}

impl Record {
    /// One for each result that has pairs.
    pub(crate) fn matrices(&self) -> Vec<Matrix<'_>> {
        let mut by_point = BTreeMap::<_, Vec<_>>::new();
        for pair in &self.pairs {
            by_point
                .entry((pair.window, pair.size))
                .or_default()
                .push(pair);
        }
        let mut matrices = Vec::new();
        for result in &self.results {
            if let Some(pairs) = by_point.remove(&(result.window, result.size)) {
                let hosts = self.hosts();
                matrices.push(Matrix {
                    outliers: outliers::find(&pairs, &hosts, self.basis),
                    result,
                    pairs,
                    hosts,
                });
            }
        }
        matrices
    }
}
