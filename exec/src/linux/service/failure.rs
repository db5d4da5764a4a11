//! A call that failed, as the program sees it and as a report tells of it.

use muslin_provider::protocol::Request;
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
        Request::CqRead { .. } => "fi_cq_read",
        Request::CounterWait { .. } => "fi_cntr_wait",
        _ => return None,
    })
}
