//! A Python `async def` as the program of a run.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError};

use muslin::{Report, Sim};
use muslin_sim::faults::{Journal, Schedule};
use muslin_sim::search::Subject;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::awaitable::{Task, abandon_all};
use crate::job::Job;
use crate::rank::{Held, Rank};

pub(crate) struct Program {
    function: Py<PyAny>,
    raised: Mutex<Raised>,
}

#[derive(Default)]
struct Raised {
    /// The first exception that ended a rank.
    failure: Option<PyErr>,
    /// One that is no result of the run, and goes to its caller.
    abort: Option<PyErr>,
}

#[derive(Default)]
struct Running {
    rank: Rc<Rank>,
    task: Option<Task>,
}

impl Drop for Running {
    /// Closes the coroutines in a last turn. If their calls failed instead, a loop with a bare
    /// `except` would catch that for ever, and never reach an `await`.
    fn drop(&mut self) {
        Python::attach(|_| {
            self.rank.take_turn(|| {
                self.task = None;
                abandon_all(&self.rank);
            })
        });
    }
}

impl Program {
    pub fn new(function: Py<PyAny>) -> Self {
        crate::lines::forget();
        let raised = Mutex::default();
        Self { function, raised }
    }

    fn raised(&self) -> MutexGuard<'_, Raised> {
        self.raised.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn run_rank(&self, job: muslin::Job) -> muslin::Result {
        let mut running = Running::default();
        let Running { rank, task } = &mut running;
        let start = |py: Python| Task::new(&self.function.bind(py).call1((Job(Held::new(job)?),))?);
        let (ended, has_started) = match rank.take_turn(|| Python::attach(start)) {
            Ok(started) => {
                let task = task.insert(started);
                (
                    poll_fn(|cx| rank.take_turn(|| Pin::new(&mut *task).poll(cx))).await,
                    true,
                )
            }
            Err(error) => (Err(error), false),
        };
        let Err(exception) = ended else {
            return Ok(());
        };
        let (error, is_abort) = Python::attach(|py| {
            // Ctrl-C, `sys.exit` and pytest's skips are no `Exception`, and nor is its `Failed`.
            let is_failure = exception.is_instance_of::<PyException>(py)
                || exception.get_type(py).name().is_ok_and(|it| it == "Failed");
            (
                crate::errors::to_rust(py, &exception),
                !is_failure || !has_started,
            )
        });
        let Raised { failure, abort } = &mut *self.raised();
        if is_abort { abort } else { failure }.get_or_insert(exception);
        Err(error)
    }

    /// The exception that ended the last run, if one did. One that is for the caller is raised.
    pub fn take_exception(&self) -> PyResult<Option<PyErr>> {
        let raised = std::mem::take(&mut *self.raised());
        raised.abort.map_or(Ok(raised.failure), Err)
    }

    pub fn on<'a>(&'a self, py: Python<'a>, sim: &'a Sim) -> impl Subject<Error = PyErr> {
        let runs = sim.subject(|job| self.run_rank(job));
        Simulated {
            py,
            program: self,
            runs,
        }
    }
}

struct Simulated<'a, S> {
    py: Python<'a>,
    program: &'a Program,
    runs: S,
}

impl<S: Subject<Error = Infallible>> Subject for Simulated<'_, S> {
    type Error = PyErr;

    fn run(&self, schedule: &Schedule) -> PyResult<(Report, Journal)> {
        self.program.take_exception()?;
        self.py.check_signals()?;
        // Freeing an object closes it, and the collector's timing would not repeat from a seed.
        let gc = self.py.import("gc")?;
        let was_enabled = gc.call_method0("isenabled")?.is_truthy()?;
        gc.call_method0("disable")?;
        let Ok(run) = self.runs.run(schedule);
        if was_enabled {
            gc.call_method0("enable")?;
            gc.call_method1("collect", (1,))?;
        }
        let abort = self.program.raised().abort.take();
        abort.map_or(Ok(run), Err)
    }
}
