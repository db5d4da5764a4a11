//! The course's notebooks. A wheel can hold only files from the package's own folder, so they
//! travel inside this library.

use pyo3::prelude::*;

macro_rules! embedded {
    ($($name:literal,)*) => {
        vec![$(($name, include_str!(concat!("../../notebooks/", $name)))),*]
    };
}

/// Each one's name and text.
#[pyfunction]
pub(crate) fn notebooks() -> Vec<(&'static str, &'static str)> {
    embedded! {
        "week1-messages.ipynb",
        "week2-one-sided.ipynb",
        "week3-flow-control.ipynb",
        "week4-recovery.ipynb",
        "calibrating.ipynb",
        "eager-against-rendezvous.ipynb",
        "lost-completion.ipynb",
        "real-against-simulated.ipynb",
    }
}
