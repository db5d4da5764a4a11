use std::fmt;
use std::path::Path;

use muslin_text::printable;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a record could not be made, read, written or used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(printable(&message.to_string()).into_owned())
    }

    pub(crate) fn in_file(path: &Path, message: impl fmt::Display) -> Self {
        Self::new(format_args!("{}: {message}", path.display()))
    }
}

/// Returns an [`Error`] with this message.
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::Error::new(format_args!($($message)+)))
    };
}
pub(crate) use refuse;
