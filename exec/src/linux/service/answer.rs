//! How a call ends, as the program sees it and as a report tells of it.

use muslin_provider::protocol::{Fid, Refusal, Reply, Request};
use muslin_transport::{Code, Error};

use super::call_names;

/// What a call means for its caller's turn.
#[derive(Clone, Copy)]
pub enum Yield {
    Something,
    /// This object has nothing for it, and will not until something changes.
    Empty(Fid),
    /// It got nowhere, and may be tried again for ever.
    Futile,
}

impl Yield {
    pub fn futile_if(is_futile: bool) -> Self {
        if is_futile {
            Self::Futile
        } else {
            Self::Something
        }
    }
}

pub struct Answer {
    pub reply: Reply,
    pub yielded: Yield,
    /// Whether the job has got somewhere.
    pub has_advanced: bool,
}

pub type Result<T = Reply> = std::result::Result<T, Failure>;

pub fn failed(code: Code) -> Reply {
    Reply::Failed { code: code.0 }
}

pub fn value(value: u64) -> Reply {
    Reply::Value { value }
}

pub struct Failure {
    pub code: Code,
    /// Absent if the launcher failed the call before it reached the fabric.
    call: Option<&'static str>,
    reason: Option<Box<str>>,
    /// The feature that the call needs, if that is not simulated.
    pub unsupported: Option<String>,
}

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self {
            code,
            call: None,
            reason: None,
            unsupported: None,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Call {
                call, code, reason, ..
            } => Self {
                code,
                call: Some(call),
                reason,
                unsupported: None,
            },
            _ => error.code().unwrap_or(Code::EOTHER).into(),
        }
    }
}

impl Failure {
    pub fn because(code: Code, reason: &str) -> Self {
        Self {
            reason: Some(reason.into()),
            ..code.into()
        }
    }

    pub fn unsupported(feature: &str) -> Self {
        Self {
            unsupported: Some(feature.into()),
            ..Code::ENOSYS.into()
        }
    }

    pub fn invalid(reason: &str) -> Self {
        Self::because(Code::EINVAL, reason)
    }

    /// The error for a report, unless the call is one whose failure is routine.
    pub fn into_error(self, request: &Request) -> Option<Error> {
        let call = self.call.or_else(|| call_names::of(request))?;
        Some(match self.reason {
            Some(reason) => Error::refused(call, self.code, reason),
            None => Error::call(call, self.code),
        })
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (call, code, reason) = match refusal {
            Refusal::ShortNameBuffer => (
                "fi_getname",
                Code::ETOOSMALL,
                "the name does not fit in the buffer",
            ),
            Refusal::NoWaitDescriptor => (
                "FI_GETWAIT",
                Code::ENODATA,
                "the object was opened without FI_WAIT_FD or FI_WAIT_UNSPEC",
            ),
        };
        Error::refused(call, code, reason).into()
    }
}
