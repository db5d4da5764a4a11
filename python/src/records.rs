//! Latency records. `muslin/_records.py` is their public face.

use std::path::PathBuf;

use muslin_latency::compare::Comparison;
use pyo3::prelude::*;

use crate::errors::invalid;
use crate::job::{Job, duration};

#[pyclass(frozen, module = "muslin._native")]
pub(crate) struct Record(muslin::Record);

#[pymethods]
impl Record {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        muslin::Record::from_file(path).map(Self).map_err(invalid)
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.0.save(path).map_err(invalid)
    }

    fn json(&self) -> String {
        self.0.summary_json().to_string()
    }

    fn html(&self) -> String {
        self.0.html()
    }

    fn quantile_ns(&self, result: usize, quantile: f64) -> Option<u64> {
        self.0.results.get(result)?.quantile_ns(quantile)
    }

    /// The comparison with `other`, as text and as a page.
    fn compare(&self, name: &str, other: &Self, others_name: &str) -> PyResult<(String, String)> {
        let comparison =
            Comparison::new((name, &self.0), (others_name, &other.0)).map_err(invalid)?;
        Ok((comparison.to_string(), comparison.html()))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(frozen, module = "muslin._native")]
pub(crate) struct Recorder(muslin::Recorder);

#[pymethods]
impl Recorder {
    #[new]
    fn new() -> Self {
        Self(muslin::Recorder::new())
    }

    fn wrap(&self, job: &Job) -> PyResult<Job> {
        job.0.open(|job| Ok(self.0.wrap(job))).map(Job)
    }

    fn add(&self, name: String, size: usize, seconds: f64) -> PyResult<()> {
        duration(seconds).map(|time| self.0.add(&crate::lines::interned(name, 0).0, size, time))
    }

    fn record(&self, target: &str) -> Record {
        Record(self.0.record(target))
    }
}
