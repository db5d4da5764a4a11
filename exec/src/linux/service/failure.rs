//! A call that failed, as the program sees it and as a report tells of it.

use muslin_provider::protocol::{Refusal, Request};
use muslin_transport::{Code, Error};

use super::posts::call_name;
use super::record::opening_text;

pub struct Failure {
    pub code: Code,
    /// Absent if the launcher failed the call before it reached the fabric.
    call: Option<&'static str>,
    reason: Option<Box<str>>,
}

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self {
            code,
            call: None,
            reason: None,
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
            },
            _ => error.code().unwrap_or(Code::EOTHER).into(),
        }
    }
}

impl Failure {
    pub fn because(code: Code, reason: &str) -> Self {
        Self {
            code,
            call: None,
            reason: Some(reason.into()),
        }
    }

    pub fn invalid(reason: &str) -> Self {
        Self::because(Code::EINVAL, reason)
    }

    /// The error for a report, unless the call is one whose failure is routine.
    pub fn into_error(self, request: &Request) -> Option<Error> {
        let call = self.call.or_else(|| name_of(request))?;
        Some(match self.reason {
            Some(reason) => Error::refused(call, self.code, reason),
            None => Error::call(call, self.code),
        })
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (call, code, reason) = match refusal {
            Refusal::SeveralBuffers => ("fi_mr_regv", Code::EINVAL, "mr_iov_limit is 1"),
            Refusal::MalformedName => (
                "fi_av_insert",
                Code::EINVAL,
                "the name is not one that fi_getname or fi_getinfo gave",
            ),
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

fn name_of(request: &Request) -> Option<&'static str> {
    Some(match request {
        Request::Post { post } => call_name(post),
        Request::Open { what, .. } => opening_text(what),
        Request::Close { .. } => "fi_close",
        Request::Bind { .. } => "fi_ep_bind",
        Request::Enable { .. } => "fi_enable",
        Request::SetMinMultiRecv { .. } | Request::SetOption { .. } => "fi_setopt",
        Request::GetOption { .. } => "fi_getopt",
        Request::SetName { .. } => "fi_setname",
        Request::Listen { .. } => "fi_listen",
        Request::Connect { .. } => "fi_connect",
        Request::Accept { .. } => "fi_accept",
        Request::Reject { .. } => "fi_reject",
        Request::Shutdown { .. } => "fi_shutdown",
        Request::AvInsert { .. } => "fi_av_insert",
        Request::AvRemove { .. } => "fi_av_remove",
        Request::Cancel { .. } => "fi_cancel",
        Request::AvLookup { .. } => "fi_av_lookup",
        Request::AtomicLimit { .. } => "fi_atomicvalid",
        Request::CqRead { .. } => "fi_cq_read",
        Request::CounterWait { .. } => "fi_cntr_wait",
        _ => return None,
    })
}
