//! The native part of the Python package: each class forwards to the Rust type of the same name.
//!
//! `muslin/_native.pyi` has the types and the documentation that users see.

mod awaitable;
mod domain;
mod endpoint;
mod errors;
mod hints;
mod job;
mod lines;
mod notebooks;
mod op;
mod program;
mod queues;
mod rank;
mod records;
mod region;
mod target;

/// The module `muslin._native`.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    use std::ffi::OsString;
    use std::io::Write;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        awaitable::{Pending, first, gather},
        domain::{Av, Domain, Listener},
        endpoint::Endpoint,
        hints::{Info, constant},
        job::Job,
        notebooks::notebooks,
        op::Op,
        queues::{Completion, Counter, Cq, Event, EventQueue},
        records::{Record, Recorder},
        region::{Region, RemoteSpan, Span},
        target::{Replay, Run, Target},
    };

    /// Runs the `muslin` command. `again` starts it anew, for its child processes.
    #[pyfunction]
    fn command(py: Python, again: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        muslin_backend::command::set_interpreted(again, arguments);
        let status = py.detach(muslin_cli::main);
        // Only a Rust `main` flushes by itself.
        let _ = std::io::stdout().flush();
        status
    }
}
