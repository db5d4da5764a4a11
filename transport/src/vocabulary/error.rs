use std::cell::RefCell;

use crate::{Code, Completion, Site};

thread_local! {
    /// The message and call site of this thread's last wrong result. They are kept here because the
    /// public [`Error::Wrong`] has no field for a site.
    static LAST_WRONG: RefCell<Option<(String, Site)>> = const { RefCell::new(None) };
}

/// The result of a call on a transport, and of a whole program.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a call, an operation or a program failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call returned an error code. `FI_EAGAIN` is an ordinary one: read a CQ and try again.
    #[error("{call} returned {code}{}", reason.as_ref().map_or(String::new(), |why| format!(": {why}")))]
    #[non_exhaustive]
    Call {
        /// libfabric's name for the call.
        call: &'static str,
        /// What it returned, as a positive code.
        code: Code,
        /// The cause, where it is known.
        reason: Option<Box<str>>,
    },
    /// An awaited operation ended with this error entry.
    #[error("an operation ended with an error entry: {0}")]
    Entry(Box<Completion>),
    /// The program found a wrong result. Its run ends with [`Outcome::Wrong`](crate::Outcome).
    #[error("{0}")]
    Wrong(String),
    /// The job broke outside the fabric, for example because a rank died.
    #[error("{0}")]
    Job(String),
}

impl Error {
    /// `call` returned `code`.
    pub fn call(call: &'static str, code: Code) -> Self {
        Self::Call {
            call,
            code,
            reason: None,
        }
    }

    /// `call` returned `code`, for a known reason.
    pub fn refused(call: &'static str, code: Code, reason: impl Into<Box<str>>) -> Self {
        Self::Call {
            call,
            code,
            reason: Some(reason.into()),
        }
    }

    /// The program found a wrong result.
    #[track_caller]
    pub fn wrong(what: impl Into<String>) -> Self {
        Self::wrong_at(what.into(), Site::caller())
    }

    /// The same, found at `site`.
    #[doc(hidden)]
    pub fn wrong_at(what: String, site: Site) -> Self {
        LAST_WRONG.set(Some((what.clone(), site)));
        Self::Wrong(what)
    }

    /// Where a wrong result was found, if it is this thread's latest.
    #[doc(hidden)]
    pub fn site(&self) -> Option<Site> {
        LAST_WRONG.with_borrow(|last| match (self, last) {
            (Self::Wrong(own), Some((text, site))) if own == text => Some(*site),
            _ => None,
        })
    }

    /// The code that the call returned, or that the error entry held.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Call { code, .. } => Some(*code),
            Self::Entry(entry) => entry.error,
            Self::Wrong(_) | Self::Job(_) => None,
        }
    }

    /// Whether a call returned `FI_EAGAIN`.
    #[inline]
    pub fn is_again(&self) -> bool {
        matches!(
            self,
            Self::Call {
                code: Code::EAGAIN,
                ..
            }
        )
    }
}

impl From<muslin_memory::OutOfBounds> for Error {
    fn from(error: muslin_memory::OutOfBounds) -> Self {
        Self::refused("Memory", Code::EINVAL, error.to_string())
    }
}

/// Returns [`Error::Wrong`] from the program unless the condition holds. The rest is its message,
/// as for [`format!`].
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return ::std::result::Result::Err($crate::Error::wrong(::std::format!($($message)+)));
        }
    }};
}
