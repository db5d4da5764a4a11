use muslin::{Access, Addr, Flags};
use pyo3::prelude::*;

use crate::awaitable::Pending;
use crate::domain::{Av, Domain};
use crate::hints::Info;
use crate::op::{Op, placed};
use crate::queues::{Counter, Cq, EventQueue};
use crate::rank::Held;
use crate::region::{Bytes, Local, Region, RemoteSpan};

/// What a rank sends and receives through. Its operations are posted at the call, not at the `await`.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Endpoint(pub Held<muslin::Endpoint>);

impl Endpoint {
    fn begin(&self, op: muslin::Op) -> PyResult<Pending> {
        let spans = op.spans().cloned().collect();
        Pending::operation(self.0.call(|endpoint| Ok(endpoint.start(op)))?, spans)
    }
}

#[pymethods]
impl Endpoint {
    fn buffer(&self, len: usize) -> PyResult<Region> {
        self.0.open(|it| it.buffer(len)).map(Region)
    }

    fn register(&self, len: usize, access: u64) -> PyResult<Region> {
        self.0
            .open(|it| it.register(len, Access::from_bits_retain(access)))
            .map(Region)
    }

    fn send(&self, span: Local, to: u64) -> PyResult<Pending> {
        self.begin(placed(muslin::Op::send(span.0, Addr(to))))
    }

    fn recv(&self, span: Local) -> PyResult<Pending> {
        self.begin(placed(muslin::Op::recv(span.0)))
    }

    fn tsend(&self, span: Local, to: u64, tag: u64) -> PyResult<Pending> {
        self.begin(placed(muslin::Op::send(span.0, Addr(to)).tag(tag)))
    }

    fn trecv(&self, span: Local, tag: u64) -> PyResult<Pending> {
        self.begin(placed(muslin::Op::recv(span.0).tag(tag)))
    }

    fn write(&self, span: Local, to: u64, target: &RemoteSpan) -> PyResult<Pending> {
        self.begin(placed(muslin::Op::write(span.0, Addr(to), target.0)))
    }

    fn read(&self, span: Local, peer: u64, origin: &RemoteSpan) -> PyResult<Pending> {
        self.begin(placed(muslin::Op::read(span.0, Addr(peer), origin.0)))
    }

    fn start(&self, op: &Op) -> PyResult<Pending> {
        self.begin(op.get()?)
    }

    fn submit(&self, op: &Op) -> PyResult<Pending> {
        let op = op.get()?;
        Pending::of_unit(self.0.call(|it| Ok(it.submit(op)))?)
    }

    fn post(&self, op: &Op) -> PyResult<()> {
        let op = op.0.get()?;
        self.0.call(|it| it.post(&op))
    }

    fn cancel(&self, context: u64) -> PyResult<()> {
        self.0.call(|it| it.cancel(context))
    }

    fn barrier(&self) -> PyResult<Pending> {
        Pending::of_unit(self.0.call(|it| Ok(it.barrier()))?)
    }

    fn info(&self) -> PyResult<Info> {
        Ok(Info(self.0.get()?.info().clone()))
    }

    fn name(&self) -> PyResult<Vec<u8>> {
        self.0.call(|it| it.name())
    }

    fn domain(&self) -> PyResult<Domain> {
        self.0.open(|it| Ok(it.domain().clone())).map(Domain)
    }

    fn av(&self) -> PyResult<Av> {
        self.0.open(|it| it.av()).map(Av)
    }

    fn tx_cq(&self) -> PyResult<Cq> {
        self.0.open(|it| it.tx_cq()).map(Cq)
    }

    fn rx_cq(&self) -> PyResult<Cq> {
        self.0.open(|it| it.rx_cq()).map(Cq)
    }

    fn bind_av(&self, av: &Av) -> PyResult<()> {
        let av = av.0.get()?;
        self.0.call(|it| it.bind_av(&av))
    }

    fn bind_cq(&self, cq: &Cq, directions: u64) -> PyResult<()> {
        let cq = cq.0.get()?;
        self.0
            .call(|it| it.bind_cq(&cq, Flags::from_bits_retain(directions)))
    }

    fn bind_selective_cq(&self, cq: &Cq, directions: u64) -> PyResult<()> {
        let cq = cq.0.get()?;
        self.0
            .call(|it| it.bind_selective_cq(&cq, Flags::from_bits_retain(directions)))
    }

    fn bind_counter(&self, counter: &Counter, operations: u64) -> PyResult<()> {
        let counter = counter.0.get()?;
        self.0
            .call(|it| it.bind_counter(&counter, Flags::from_bits_retain(operations)))
    }

    fn bind_eq(&self, eq: &EventQueue) -> PyResult<()> {
        let eq = eq.0.get()?;
        self.0.call(|it| it.bind_eq(&eq))
    }

    fn enable(&self) -> PyResult<()> {
        self.0.call(|it| it.enable())
    }

    fn connect(&self, name: Bytes, data: Bytes) -> PyResult<()> {
        self.0.call(|it| it.connect(&name.0, &data.0))
    }

    fn accept(&self, data: Bytes) -> PyResult<()> {
        self.0.call(|it| it.accept(&data.0))
    }

    fn shutdown(&self) -> PyResult<()> {
        self.0.call(|it| it.shutdown())
    }

    fn close(&self) -> PyResult<()> {
        self.0.call(|it| it.close())
    }
}
