//! Why a job could not be run.

use std::io;

use muslin_sim::faults::Journal;
use muslin_text::printable;
use muslin_transport::Report;

/// Why a job could not be run at all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The description of the job makes no sense.
    #[error("{0}")]
    Usage(String),
    /// A program did not start.
    #[error("cannot start `{}`: {cause}", printable(program))]
    Start {
        /// Its name.
        program: String,
        /// The system's reason.
        cause: io::Error,
    },
    /// The system lacks or forbids something that the launcher needs.
    #[error("cannot {action}: {cause}")]
    System {
        /// What the launcher tried.
        action: &'static str,
        /// The system's reason.
        cause: io::Error,
    },
    /// A signal asked the launcher to stop. The job's processes are gone.
    #[error("interrupted by signal {signal}")]
    Interrupted {
        /// Its number.
        signal: i32,
        /// What the run had done until then.
        run: Box<(Report, Journal)>,
    },
    /// The launcher is not built for this platform.
    #[error("exec needs Linux with glibc, on x86-64")]
    Platform,
}

/// Says what the launcher was trying when the system refused.
pub(crate) fn cannot(action: &'static str) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::System { action, cause }
}
