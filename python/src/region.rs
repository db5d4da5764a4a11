use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView, PySlice};

use crate::errors::invalid;
use crate::rank::Held;

/// The contents of `bytes`, a NumPy array or any other buffer.
pub(crate) struct Bytes(pub Vec<u8>);

impl FromPyObject<'_, '_> for Bytes {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        match object.cast::<PyBytes>() {
            Ok(bytes) => Ok(Self(bytes.as_bytes().to_vec())),
            Err(_) => PyMemoryView::from(&object)?
                .call_method0("tobytes")?
                .extract(),
        }
    }
}

/// Registered memory. A peer may write to it at any time, so copy in and out.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Region(pub Held<muslin::Region>);

#[pymethods]
impl Region {
    fn __len__(&self) -> PyResult<usize> {
        Ok(self.0.get()?.len())
    }

    fn __getitem__(&self, part: Bound<PySlice>) -> PyResult<Span> {
        if !part.getattr("step")?.is_none() {
            return Err(invalid("a span is contiguous, so its slice has no step"));
        }
        let len = self.__len__()?;
        // Unlike a list's slice, this is not cut to fit: a span past the end is a bug to show.
        let bound = |name, default| match part.getattr(name)?.extract::<Option<isize>>()? {
            None => Ok(default),
            Some(index) => usize::try_from(index)
                .ok()
                .or(len.checked_add_signed(index))
                .ok_or_else(|| invalid(format!("{index} lies before a region of {len} bytes"))),
        };
        self.span(bound("start", 0)?, Some(bound("stop", len)?))
    }

    #[pyo3(signature = (start = 0, end = None))]
    fn span(&self, start: usize, end: Option<usize>) -> PyResult<Span> {
        let region = self.0.get()?;
        let end = end.unwrap_or(region.len());
        if start > end || end > region.len() {
            return Err(invalid(format!(
                "{start}:{end} is no part of a region of {} bytes",
                region.len()
            )));
        }
        Held::new(region.span(start..end)).map(Span)
    }

    fn remote(&self) -> PyResult<RemoteSpan> {
        Ok(RemoteSpan(self.0.get()?.remote()))
    }

    fn write(&self, offset: usize, data: Bytes) -> PyResult<()> {
        self.0.call(|region| region.write(offset, &data.0))
    }

    #[pyo3(signature = (offset = 0, len = None))]
    fn read(&self, offset: usize, len: Option<usize>) -> PyResult<Vec<u8>> {
        self.span(offset, len.map(|len| offset.saturating_add(len)))?
            .to_bytes()
    }

    fn write_u64(&self, offset: usize, value: u64) -> PyResult<()> {
        self.0.call(|region| region.write_u64(offset, value))
    }

    fn read_u64(&self, offset: usize) -> PyResult<u64> {
        self.0.call(|region| region.read_u64(offset))
    }

    fn close(&self) -> PyResult<()> {
        self.0.call(|region| region.close())
    }
}

/// Some bytes of a region: what an operation reads or writes.
#[pyclass(frozen, module = "muslin")]
pub(crate) struct Span(Held<muslin::Span>);

#[pymethods]
impl Span {
    fn __len__(&self) -> PyResult<usize> {
        Ok(self.0.get()?.len())
    }

    fn offset(&self) -> PyResult<usize> {
        Ok(self.0.get()?.offset())
    }

    fn remote(&self) -> PyResult<RemoteSpan> {
        Ok(RemoteSpan(self.0.get()?.remote()))
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.0.call(|span| span.to_vec())
    }
}

/// A span, or a whole region.
pub(crate) struct Local(pub muslin::Span);

impl FromPyObject<'_, '_> for Local {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        if let Ok(region) = object.cast::<Region>() {
            Ok(Self(region.get().0.get()?.span(..)))
        } else if let Ok(span) = object.cast::<Span>() {
            Ok(Self(muslin::Span::clone(&*span.get().0.get()?)))
        } else {
            Err(PyTypeError::new_err(format!(
                "an operation needs registered memory, not `{}`; copy the bytes into endpoint.buffer(len)",
                object.get_type().name()?
            )))
        }
    }
}

/// Bytes of a peer's registered memory.
#[pyclass(frozen, eq, module = "muslin")]
#[derive(PartialEq)]
pub(crate) struct RemoteSpan(pub muslin::RemoteSpan);

#[pymethods]
impl RemoteSpan {
    #[new]
    fn new(addr: u64, len: usize, key: u64) -> Self {
        Self(muslin::RemoteSpan { addr, len, key })
    }

    #[getter]
    fn addr(&self) -> u64 {
        self.0.addr
    }

    #[getter]
    fn len(&self) -> usize {
        self.0.len
    }

    #[getter]
    fn key(&self) -> u64 {
        self.0.key
    }

    fn at(&self, offset: usize, len: usize) -> Self {
        Self(self.0.at(offset, len))
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes().to_vec()
    }

    #[staticmethod]
    fn from_bytes(data: Bytes) -> PyResult<Self> {
        muslin::RemoteSpan::from_bytes(&data.0)
            .map(Self)
            .map_err(invalid)
    }

    fn __repr__(&self) -> String {
        let muslin::RemoteSpan { addr, len, key } = self.0;
        format!("RemoteSpan(addr={addr:#x}, len={len}, key={key:#x})")
    }
}
