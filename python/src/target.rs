//! Targets, and the runs, searches and replays on them. `muslin/_target.py` is their public face.

use std::path::PathBuf;

use muslin::{Model, Report, Sim, Trace};
use muslin_sim::faults::{Journal, Schedule};
use muslin_sim::replay::Program as Identity;
use muslin_sim::search::{Search, Subject};
use pyo3::exceptions::{PyBaseException, PyKeyboardInterrupt};
use pyo3::prelude::*;

use crate::errors::invalid;
use crate::job::duration;
use crate::program::Program;

#[pyclass(frozen, module = "muslin._native")]
pub(crate) struct Target(muslin::Target);

impl Target {
    fn sim(&self, purpose: &str) -> PyResult<Sim> {
        let real = || invalid(format!("{purpose} needs a sim: target, not {}", self.0));
        Ok(self.0.sim().ok_or_else(real)?.clone().unwatched())
    }
}

#[pymethods]
impl Target {
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        name.parse().map(Self).map_err(invalid)
    }

    #[staticmethod]
    fn of_model(text: &str) -> PyResult<Self> {
        Ok(Self(
            Model::from_toml(text, "the model").map_err(invalid)?.into(),
        ))
    }

    /// Calls the method of this name.
    fn change(&self, setting: &str, value: Bound<PyAny>) -> PyResult<Self> {
        let (target, text) = (self.0.clone(), || value.extract::<String>());
        Ok(Self(match setting {
            "ranks" => target.ranks(value.extract()?),
            "seed" => target.seed(value.extract()?),
            "ranks_per_host" => target.ranks_per_host(value.extract()?),
            "nics" => target.nics(value.extract()?),
            "plain_timing" => target.plain_timing(),
            "fabric" => target.fabric(text()?),
            "domain" => target.domain(text()?),
            "bind" => target.bind(text()?),
            "max_operations" => target.max_operations(value.extract()?),
            "hang_after" => target.hang_after(duration(value.extract()?)?),
            "with" => target.with(&text()?).map_err(invalid)?,
            "without" => target.without(&text()?).map_err(invalid)?,
            "fault" => self
                .sim("a fault")?
                .fault(text()?.parse().map_err(invalid)?)
                .into(),
            "set" => {
                let (variable, value): (String, String) = value.extract()?;
                target.set(&variable, &value).map_err(invalid)?
            }
            "limit" => {
                let (pool, size): (String, u64) = value.extract()?;
                target.limit(&pool, size).map_err(invalid)?
            }
            _ => return Err(invalid(format!("there is no setting `{setting}`"))),
        }))
    }

    fn run(&self, py: Python, program: Py<PyAny>) -> PyResult<Run> {
        let Some(real) = self.0.libfabric() else {
            let sim = self.sim("a run")?;
            sim.check_faults().map_err(invalid)?;
            return Ok(Run::simulated(py, &sim, sim.schedule(), program)?.0);
        };
        let (real, program) = (real.clone().stop_on_interrupt(), Program::new(program));
        let report = py.detach(|| real.run(|job| program.run_rank(job)));
        if report.findings.iter().any(|it| it.kind == "interrupted") {
            return Err(PyKeyboardInterrupt::new_err(()));
        }
        Run::new(py, report, None, &program)
    }

    /// The runs, the failures and the first failing seed.
    fn search(
        &self,
        py: Python,
        seeds: (u64, u64),
        stops: bool,
        program: Py<PyAny>,
    ) -> PyResult<(u64, u64, Option<u64>)> {
        let (sim, program) = (self.sim("a search")?, Program::new(program));
        sim.check_faults().map_err(invalid)?;
        let mut search = Search::new(seeds.0..seeds.1);
        search.stops_at_failure = stops;
        let found = search.run_here(&sim.schedule(), &program.on(py, &sim))?;
        Ok((found.runs, found.failures, found.first_failing_seed))
    }

    /// `test` is the name of a test and the number of its check.
    fn shrink(
        &self,
        py: Python,
        program: Py<PyAny>,
        test: Option<(String, u32)>,
    ) -> PyResult<Option<Replay>> {
        let (sim, program) = (self.sim("shrinking")?, Program::new(program));
        let identity = test.map_or(Identity::Library {}, |(name, check)| Identity::Test {
            name,
            check,
        });
        let shrunk = muslin::Replay::of(
            &program.on(py, &sim),
            sim.setting(identity),
            &sim.schedule(),
            None,
        )?;
        Ok(shrunk.map(|(replay, _)| Replay(replay)))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(frozen, module = "muslin._native")]
pub(crate) struct Run {
    report: Report,
    trace: Option<Trace>,
    #[pyo3(get)]
    exception: Option<Py<PyBaseException>>,
}

impl Run {
    fn new(py: Python, report: Report, trace: Option<Trace>, program: &Program) -> PyResult<Self> {
        let exception = program.take_exception()?.map(|it| it.into_value(py));
        Ok(Self {
            report,
            trace,
            exception,
        })
    }

    fn simulated(
        py: Python,
        sim: &Sim,
        schedule: Schedule,
        program: Py<PyAny>,
    ) -> PyResult<(Self, Journal)> {
        let program = Program::new(program);
        let (report, mut journal) = program.on(py, sim).run(&schedule.traced())?;
        Ok((
            Self::new(py, report, journal.trace.take(), &program)?,
            journal,
        ))
    }
}

#[pymethods]
impl Run {
    fn json(&self) -> PyResult<String> {
        serde_json::to_string(&self.report).map_err(invalid)
    }

    #[getter]
    fn ranks(&self) -> usize {
        self.trace.as_ref().map_or(0, Trace::ranks)
    }

    fn html(&self) -> Option<String> {
        self.trace.as_ref().map(Trace::to_html)
    }

    fn perfetto(&self) -> Option<String> {
        self.trace.as_ref().map(Trace::to_perfetto)
    }

    fn __str__(&self) -> String {
        self.report.to_string()
    }
}

#[pyclass(frozen, module = "muslin._native")]
pub(crate) struct Replay(muslin::Replay);

#[pymethods]
impl Replay {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        muslin::Replay::from_file(path).map(Self).map_err(invalid)
    }

    fn seed(&self) -> u64 {
        self.0.seed()
    }

    fn causes(&self) -> Vec<&str> {
        self.0.causes().collect()
    }

    fn test(&self) -> Option<(&str, u32)> {
        match &self.0.setting().program {
            Identity::Test { name, check } => Some((name, *check)),
            _ => None,
        }
    }

    fn to_toml(&self) -> String {
        self.0.to_toml()
    }

    /// The run, and where it diverged from the saved one.
    fn run(&self, py: Python, program: Py<PyAny>) -> PyResult<(Run, Option<String>)> {
        let sim = Sim::set_as(self.0.setting()).unwatched();
        let (run, journal) = Run::simulated(py, &sim, self.0.schedule(), program)?;
        let divergence = self
            .0
            .compared_with(run.report.clone(), &journal)
            .divergence;
        Ok((run, divergence))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}
