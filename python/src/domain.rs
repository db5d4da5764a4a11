use muslin::{Access, Addr};
use pyo3::prelude::*;

use crate::endpoint::Endpoint;
use crate::hints::{Info, named};
use crate::queues::{Counter, Cq, EventQueue};
use crate::rank::Held;
use crate::region::{Bytes, Region};

/// A domain, with a fabric of its own.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Domain(pub Held<muslin::Domain>);

#[pymethods]
impl Domain {
    fn endpoint(&self, info: &Info) -> PyResult<Endpoint> {
        self.0.open(|it| it.endpoint(&info.0)).map(Endpoint)
    }

    fn av(&self) -> PyResult<Av> {
        self.0.open(|it| it.av()).map(Av)
    }

    #[pyo3(signature = (size = 0))]
    fn cq(&self, size: usize) -> PyResult<Cq> {
        self.0.open(|it| it.cq(size)).map(Cq)
    }

    fn counter(&self) -> PyResult<Counter> {
        self.0.open(|it| it.counter()).map(Counter)
    }

    fn event_queue(&self) -> PyResult<EventQueue> {
        self.0.open(|it| it.event_queue()).map(EventQueue)
    }

    fn listen(&self, eq: &EventQueue) -> PyResult<Listener> {
        let eq = eq.0.get()?;
        self.0.open(|it| it.listen(&eq)).map(Listener)
    }

    fn register(&self, len: usize, access: u64) -> PyResult<Region> {
        self.0
            .open(|it| it.register(len, Access::from_bits_retain(access)))
            .map(Region)
    }

    fn close(&self) -> PyResult<()> {
        self.0.call(|it| it.close())
    }
}

/// An address vector. It turns endpoints' names into the addresses that operations take.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Av(pub Held<muslin::Av>);

#[pymethods]
impl Av {
    fn insert<'py>(&self, py: Python<'py>, name: Bytes) -> PyResult<Bound<'py, PyAny>> {
        named(py, "Addr", self.0.call(|it| it.insert(&name.0))?.0)
    }

    fn remove(&self, addr: u64) -> PyResult<()> {
        self.0.call(|it| it.remove(Addr(addr)))
    }

    fn close(&self) -> PyResult<()> {
        self.0.call(|it| it.close())
    }
}

/// A passive endpoint that is listening.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Listener(Held<muslin::Listener>);

#[pymethods]
impl Listener {
    fn name(&self) -> PyResult<Vec<u8>> {
        self.0.call(|it| it.name())
    }

    fn reject(&self, request: &Info, data: Bytes) -> PyResult<()> {
        self.0.call(|it| it.reject(&request.0, &data.0))
    }

    fn close(&self) -> PyResult<()> {
        self.0.call(|it| it.close())
    }
}
