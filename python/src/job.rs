use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use muslin::Gathered;
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;

use crate::awaitable::{Pending, Task};
use crate::domain::Domain;
use crate::endpoint::Endpoint;
use crate::errors::{invalid, to_python};
use crate::hints::{Info, setup_of};
use crate::rank::Held;
use crate::region::{Bytes, Region, RemoteSpan};

/// One rank's handle on its job, and the way to everything else. Times are in seconds.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Job(pub Held<muslin::Job>);

pub(crate) fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| invalid(format!("{seconds} is not a time in seconds")))
}

/// A deadline that has passed is no error.
fn time_left(seconds: f64) -> PyResult<Duration> {
    duration(if seconds < 0.0 { 0.0 } else { seconds })
}

#[pymethods]
impl Job {
    fn rank(&self) -> PyResult<usize> {
        Ok(self.0.get()?.rank())
    }

    fn size(&self) -> PyResult<usize> {
        Ok(self.0.get()?.size())
    }

    fn seed(&self) -> PyResult<u64> {
        Ok(self.0.get()?.seed())
    }

    fn restarts(&self) -> PyResult<u32> {
        Ok(self.0.get()?.restarts())
    }

    fn now(&self) -> PyResult<f64> {
        self.0.call(|job| Ok(job.now().as_secs_f64()))
    }

    fn observe(&self, name: &str, value: Bound<PyAny>) -> PyResult<()> {
        let text = value.str()?.to_string();
        self.0.get().map(|job| job.observe(name, text))
    }

    fn open(&self, setup: Bound<PyAny>) -> PyResult<Pending> {
        let setup = setup_of(&setup)?;
        let opened = self.0.call(|job| Ok(job.open(setup)))?;
        Pending::of_outcome(async {
            let endpoint = Endpoint(Held::new(opened.await.map_err(to_python)?)?);
            Python::attach(|py| Ok(Py::new(py, endpoint)?.into_any()))
        })
    }

    fn endpoint(&self, setup: Bound<PyAny>) -> PyResult<Endpoint> {
        let setup = setup_of(&setup)?;
        self.0.open(|job| job.endpoint(setup)).map(Endpoint)
    }

    fn get_info(&self, hints: Bound<PyAny>) -> PyResult<Info> {
        let hints = setup_of(&hints)?.hints;
        self.0.call(|job| job.get_info(&hints)).map(Info)
    }

    fn domain(&self, info: &Info) -> PyResult<Domain> {
        self.0.open(|job| job.domain(&info.0)).map(Domain)
    }

    fn exchange(&self, data: Bytes) -> PyResult<Pending> {
        let exchange = self.0.call(|job| Ok(job.exchange(&data.0)))?;
        let listed = |all: Gathered| Vec::from_iter(all.iter().map(<[u8]>::to_vec));
        Pending::of(async move { exchange.await.map(listed) })
    }

    fn barrier(&self) -> PyResult<Pending> {
        Pending::of_unit(self.0.call(|job| Ok(job.barrier()))?)
    }

    fn share(&self, region: &Region) -> PyResult<Pending> {
        let region = region.0.get()?;
        let shared = self.0.call(|job| Ok(job.share(&region)))?;
        Pending::of(async { Ok(Vec::from_iter(shared.await?.into_iter().map(RemoteSpan))) })
    }

    fn publish(&self, key: &str, value: Bytes) -> PyResult<()> {
        self.0.call(|job| job.publish(key, &value.0))
    }

    fn lookup(&self, key: &str) -> PyResult<Pending> {
        Pending::of(self.0.call(|job| Ok(job.lookup(key)))?)
    }

    fn sleep(&self, seconds: f64) -> PyResult<Pending> {
        let time = time_left(seconds)?;
        let sleep = self.0.call(|job| Ok(job.sleep(time)))?;
        Pending::of_unit(async {
            sleep.await;
            Ok(())
        })
    }

    fn idle(&self) -> PyResult<Pending> {
        let idle = self.0.call(|job| Ok(job.idle()))?;
        Pending::of_unit(async {
            idle.await;
            Ok(())
        })
    }

    fn timeout(&self, seconds: f64, awaitable: Bound<PyAny>) -> PyResult<Pending> {
        let (task, limit) = (Task::new(&awaitable)?, time_left(seconds)?);
        let limited = self.0.call(|job| Ok(job.timeout(limit, task)))?;
        let late = move || {
            Err(PyTimeoutError::new_err(format!(
                "it did not end within {limit:?}"
            )))
        };
        Pending::of_outcome(async move { limited.await.unwrap_or_else(late) })
    }

    fn serve(&self, server: Bound<PyAny>) -> PyResult<Pending> {
        let task = Task::new(&server)?;
        let outcome = Rc::new(Cell::new(None));
        let kept = outcome.clone();
        let served = self.0.call(|job| {
            Ok(job.serve(async move {
                kept.set(task.await.err());
                Ok(())
            }))
        })?;
        Pending::of_outcome(async move {
            served.await.map_err(to_python)?;
            outcome
                .take()
                .map_or_else(|| Ok(Python::attach(|py| py.None())), Err)
        })
    }
}
