use muslin::EventKind;
use pyo3::prelude::*;

use crate::awaitable::Pending;
use crate::hints::{Info, named};
use crate::rank::Held;
use crate::region::Region;

/// A completion queue. It gives the entries that no pending operation awaits.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Cq(pub Held<muslin::Cq>);

#[pymethods]
impl Cq {
    fn poll(&self) -> PyResult<Option<Completion>> {
        Ok(self.0.call(|it| it.poll())?.map(Completion))
    }

    fn next(&self) -> PyResult<Pending> {
        let next = self.0.call(|it| Ok(it.next()))?;
        Pending::of(async { next.await.map(Completion) })
    }

    fn progress(&self) -> PyResult<()> {
        self.0.call(|it| it.progress())
    }

    fn close(&self) -> PyResult<()> {
        self.0.call(|it| it.close())
    }
}

/// An entry of a completion queue, exactly as the provider gave it.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Completion(pub muslin::Completion);

#[pymethods]
impl Completion {
    #[getter]
    fn context(&self) -> Option<u64> {
        self.0.context
    }

    #[getter]
    fn flags<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        named(py, "Flags", self.0.flags.bits())
    }

    #[getter]
    fn len(&self) -> usize {
        self.0.len
    }

    #[getter]
    fn olen(&self) -> usize {
        self.0.olen
    }

    #[getter]
    fn data(&self) -> u64 {
        self.0.data
    }

    #[getter]
    fn tag(&self) -> u64 {
        self.0.tag
    }

    #[getter]
    fn source<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        named(py, "Addr", self.0.source.0)
    }

    #[getter]
    fn error<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.0
            .error
            .map(|code| named(py, "Code", code.0))
            .transpose()
    }

    fn offset_in(&self, region: &Region) -> PyResult<Option<usize>> {
        Ok(region.0.get()?.offset_of(self.0.buf))
    }

    fn __repr__(&self) -> String {
        format!("<Completion: {}>", self.0)
    }
}

/// Counts completed operations. Reading it drives progress.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Counter(pub Held<muslin::Counter>);

#[pymethods]
impl Counter {
    fn read(&self) -> PyResult<(u64, u64)> {
        self.0
            .call(|it| it.read())
            .map(|count| (count.successes, count.errors))
    }

    fn set(&self, successes: u64, errors: u64) -> PyResult<()> {
        self.0
            .call(|it| it.set(muslin::Count { successes, errors }))
    }

    fn reach(&self, successes: u64) -> PyResult<Pending> {
        Pending::of_unit(self.0.call(|it| Ok(it.reach(successes)))?)
    }

    fn close(&self) -> PyResult<()> {
        self.0.call(|it| it.close())
    }
}

/// An event queue, which reports on connections.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct EventQueue(pub Held<muslin::EventQueue>);

#[pymethods]
impl EventQueue {
    fn poll(&self) -> PyResult<Option<Event>> {
        Ok(self.0.call(|it| it.poll())?.map(Event))
    }

    fn next(&self) -> PyResult<Pending> {
        let next = self.0.call(|it| Ok(it.next()))?;
        Pending::of(async { next.await.map(Event) })
    }

    fn close(&self) -> PyResult<()> {
        self.0.call(|it| it.close())
    }
}

/// An entry of an event queue.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Event(muslin::Event);

#[pymethods]
impl Event {
    #[getter]
    fn kind(&self) -> &'static str {
        match self.0.kind {
            EventKind::Request(_) => "request",
            EventKind::Connected => "connected",
            EventKind::Shutdown => "shutdown",
            _ => "error",
        }
    }

    #[getter]
    fn info(&self) -> Option<Info> {
        match &self.0.kind {
            EventKind::Request(info) => Some(Info((**info).clone())),
            _ => None,
        }
    }

    #[getter]
    fn error<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        match self.0.kind {
            EventKind::Error(code) => named(py, "Code", code.0).map(Some),
            _ => Ok(None),
        }
    }

    #[getter]
    fn data(&self) -> &[u8] {
        &self.0.data
    }
}
