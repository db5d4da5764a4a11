//! Rust's errors as Python's exceptions, and back.

use std::fmt::Display;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The error behind an exception. A report can explain only the original.
#[pyclass(frozen, module = "muslin._native")]
struct Original(muslin::Error);

pub(crate) fn to_python(error: muslin::Error) -> PyErr {
    Python::attach(|py| {
        let arguments = (
            error.to_string(),
            error.code().map(|it| it.0),
            Original(error),
        );
        let module = py.import("muslin._errors");
        module
            .and_then(|it| it.call_method1("Error", arguments))
            .map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// What a rank returns if it ends with this exception.
pub(crate) fn to_rust(py: Python, exception: &PyErr) -> muslin::Error {
    let exception = exception.clone_ref(py).into_value(py).into_bound(py);
    if let Ok(Ok(original)) = exception
        .getattr("_original")
        .map(Bound::cast_into::<Original>)
    {
        return original.get().0.clone();
    }
    let describe = || {
        let described = py
            .import("muslin._places")?
            .call_method1("describe", (&exception,))?;
        let (what, file, line): (String, Bound<PyAny>, u32) = described.extract()?;
        PyResult::Ok(muslin::Error::wrong_at(
            what,
            crate::lines::site(&file, line)?,
        ))
    };
    describe().unwrap_or_else(|_| muslin::Error::Wrong(format!("{exception:?}")))
}

pub(crate) fn invalid(error: impl Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}
