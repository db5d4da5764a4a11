//! What a program asks for, what it is granted, and libfabric's constants.

use muslin::{
    Access, AtomicOp, Caps, Code, Datatype, EndpointOption, EndpointType, Flags, Order, Progress,
};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::errors::invalid;

/// A number as a member of one of the classes of `muslin._constants`.
pub(crate) fn named<'py>(
    py: Python<'py>,
    class: &str,
    value: impl IntoPyObject<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import("muslin._constants")?
        .call_method1(class, (value,))
}

/// The engine's value of a constant, for the test that Python's copies agree.
#[pyfunction]
pub(crate) fn constant(kind: &str, name: &str) -> PyResult<u64> {
    let value = match kind {
        "Access" => name.parse().map(|it: Access| it.bits()),
        "AtomicOp" => name.parse().map(|it: AtomicOp| it as u64),
        "Caps" => name.parse().map(|it: Caps| it.bits()),
        "Code" => name.parse().map(|it: Code| it.0 as u64),
        "Datatype" => name.parse().map(|it: Datatype| it as u64),
        "EndpointType" => name.parse().map(|it: EndpointType| it as u64),
        "Flags" => name.parse().map(|it: Flags| it.bits()),
        "Order" => name.parse().map(|it: Order| it.bits()),
        "Progress" => name.parse().map(|it: Progress| it as u64),
        _ => return Err(invalid(format!("there is no class `{kind}`"))),
    };
    value.map_err(invalid)
}

/// The fields of `muslin.Hints`.
#[derive(FromPyObject)]
struct Hints {
    caps: u64,
    endpoint: u32,
    order: Option<u64>,
    progress: Option<u32>,
    tx_flags: u64,
    rx_flags: u64,
    inject_size: usize,
    tx_size: usize,
    rx_size: usize,
    iov_limit: usize,
    rma_iov_limit: usize,
    cq_data_size: usize,
    max_msg_size: u64,
    tag_format: u64,
    nic: usize,
}

/// The fields of `muslin.Setup`.
#[derive(FromPyObject)]
struct Setup<'py> {
    hints: Bound<'py, PyAny>,
    cq_size: usize,
    selective: u64,
    min_multi_recv: Option<usize>,
}

impl Hints {
    fn convert(self) -> PyResult<muslin::Hints> {
        let endpoint = EndpointType::from_raw(self.endpoint)
            .ok_or_else(|| invalid("`endpoint` is no EndpointType"))?;
        let mut hints = muslin::Hints::new(Caps::from_bits_retain(self.caps))
            .endpoint(endpoint)
            .nic(self.nic);
        hints.order = self.order.map_or(hints.order, Order::from_bits_retain);
        hints.progress = self.progress.and_then(Progress::from_raw);
        [hints.tx_flags, hints.rx_flags] =
            [self.tx_flags, self.rx_flags].map(Flags::from_bits_retain);
        (hints.inject_size, hints.tx_size, hints.rx_size) =
            (self.inject_size, self.tx_size, self.rx_size);
        (hints.iov_limit, hints.rma_iov_limit) = (self.iov_limit, self.rma_iov_limit);
        (hints.cq_data_size, hints.max_msg_size, hints.tag_format) =
            (self.cq_data_size, self.max_msg_size, self.tag_format);
        Ok(hints)
    }
}

/// Converts `Caps`, `Hints` or a `Setup`.
pub(crate) fn setup_of(object: &Bound<PyAny>) -> PyResult<muslin::Setup> {
    if let Ok(caps) = object.extract() {
        Ok(Caps::from_bits_retain(caps).into())
    } else if object.hasattr("caps")? {
        Ok(object.extract::<Hints>()?.convert()?.into())
    } else if object.hasattr("hints")? {
        let given: Setup = object.extract()?;
        let mut setup = setup_of(&given.hints)?;
        (setup.cq_size, setup.selective) =
            (given.cq_size, Flags::from_bits_retain(given.selective));
        setup
            .options
            .extend(given.min_multi_recv.map(EndpointOption::MinMultiRecv));
        Ok(setup)
    } else {
        Err(PyTypeError::new_err(format!(
            "expected Caps, Hints or a Setup, not {object:?}"
        )))
    }
}

/// What `fi_getinfo` granted.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Info(pub muslin::Info);

macro_rules! fields {
    ($($field:ident: $type:ty),* ; $($flags:ident: $class:literal),*) => {
        #[pymethods]
        impl Info {
            $(#[getter]
            fn $field(&self) -> &$type {
                &self.0.$field
            })*

            $(#[getter]
            fn $flags<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
                named(py, $class, self.0.$flags.bits())
            })*

            fn __repr__(&self) -> String {
                format!("{:?}", self.0)
            }
        }
    };
}

fields! {
    provider: str, domain: str, inject_size: usize, tx_size: usize, rx_size: usize, iov_limit: usize,
    rma_iov_limit: usize, cq_data_size: usize, max_msg_size: u64, tag_format: u64;
    caps: "Caps", order: "Order"
}
