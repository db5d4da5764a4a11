use muslin::transport::Site;
use muslin::{Addr, AtomicOp, Datatype, Flags};
use pyo3::prelude::*;

use crate::errors::invalid;
use crate::rank::Held;
use crate::region::{Bytes, Local, RemoteSpan};

/// One operation, ready to post. Start with a constructor, and add what it needs.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Op(pub Held<muslin::Op<'static>>);

/// Makes an operation remember the current line of Python.
pub(crate) fn placed(mut op: muslin::Op) -> muslin::Op {
    op.site = crate::lines::current().unwrap_or(Site::rust_caller());
    op
}

impl Op {
    fn new(op: muslin::Op) -> PyResult<Self> {
        Held::new(placed(op).into_owned()).map(Self)
    }

    pub fn get(&self) -> PyResult<muslin::Op<'static>> {
        Ok(muslin::Op::clone(&*self.0.get()?))
    }

    fn with(
        &self,
        change: impl FnOnce(muslin::Op<'static>) -> muslin::Op<'static>,
    ) -> PyResult<Self> {
        Held::new(change(self.get()?)).map(Self)
    }
}

#[pymethods]
impl Op {
    #[staticmethod]
    fn send(span: Local, to: u64) -> PyResult<Self> {
        Self::new(muslin::Op::send(span.0, Addr(to)))
    }

    #[staticmethod]
    fn inject(data: Bytes, to: u64) -> PyResult<Self> {
        Self::new(muslin::Op::inject(&data.0, Addr(to)))
    }

    #[staticmethod]
    fn recv(span: Local) -> PyResult<Self> {
        Self::new(muslin::Op::recv(span.0))
    }

    #[staticmethod]
    fn write(span: Local, to: u64, target: &RemoteSpan) -> PyResult<Self> {
        Self::new(muslin::Op::write(span.0, Addr(to), target.0))
    }

    #[staticmethod]
    fn inject_write(data: Bytes, to: u64, target: &RemoteSpan) -> PyResult<Self> {
        Self::new(muslin::Op::inject_write(&data.0, Addr(to), target.0))
    }

    #[staticmethod]
    fn read(span: Local, peer: u64, origin: &RemoteSpan) -> PyResult<Self> {
        Self::new(muslin::Op::read(span.0, Addr(peer), origin.0))
    }

    #[staticmethod]
    fn atomic(
        op: u32,
        datatype: u32,
        operands: Local,
        to: u64,
        target: &RemoteSpan,
    ) -> PyResult<Self> {
        let op = AtomicOp::from_raw(op).ok_or_else(|| invalid(format!("{op} is no AtomicOp")))?;
        let datatype = Datatype::from_raw(datatype)
            .ok_or_else(|| invalid(format!("{datatype} is no Datatype")))?;
        Self::new(muslin::Op::atomic(
            op,
            datatype,
            operands.0,
            Addr(to),
            target.0,
        ))
    }

    fn fetch(&self, result: Local) -> PyResult<Self> {
        self.with(|op| op.fetch(result.0))
    }

    fn compare(&self, expected: Local, result: Local) -> PyResult<Self> {
        self.with(|op| op.compare(expected.0, result.0))
    }

    fn and_(&self, span: Local) -> PyResult<Self> {
        self.with(|op| op.and(span.0))
    }

    fn and_remote(&self, span: &RemoteSpan) -> PyResult<Self> {
        self.with(|op| op.and_remote(span.0))
    }

    fn tag(&self, tag: u64) -> PyResult<Self> {
        self.with(|op| op.tag(tag))
    }

    fn ignore(&self, mask: u64) -> PyResult<Self> {
        self.with(|op| op.ignore(mask))
    }

    fn from_(&self, peer: u64) -> PyResult<Self> {
        self.with(|op| op.from(Addr(peer)))
    }

    fn data(&self, data: u64) -> PyResult<Self> {
        self.with(|op| op.data(data))
    }

    fn flags(&self, flags: u64) -> PyResult<Self> {
        self.with(|op| op.flags(Flags::from_bits_retain(flags)))
    }

    fn context(&self, context: u64) -> PyResult<Self> {
        self.with(|op| op.context(context))
    }
}
