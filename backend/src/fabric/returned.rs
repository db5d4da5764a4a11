//! The return values of calls into a provider.

use muslin_transport::{Code, Error, Result};

pub(super) fn require(holds: bool, call: &'static str, code: Code, reason: &str) -> Result {
    if holds {
        Ok(())
    } else {
        Err(Error::refused(call, code, reason))
    }
}

/// What a call into the provider returned.
#[must_use]
pub(super) struct Returned {
    pub call: &'static str,
    pub value: isize,
}

impl Returned {
    #[inline]
    pub fn is(&self, code: Code) -> bool {
        self.value == -(code.0 as isize)
    }

    /// For a call that returns a count, or a negative code.
    #[inline]
    pub fn count(self) -> Result<usize> {
        usize::try_from(self.value).map_err(|_| self.error())
    }

    /// For a call that returns 0. Some providers forget the sign of their code.
    #[inline]
    pub fn ok(self) -> Result {
        match self.value {
            0 => Ok(()),
            _ => Err(self.error()),
        }
    }

    /// For a call that opens `object`.
    pub fn opened<T>(self, object: *mut T) -> Result<*mut T> {
        let call = self.call;
        self.ok()?;
        let reason = "the provider reported success and opened nothing";
        require(!object.is_null(), call, Code::EOTHER, reason).map(|()| object)
    }

    #[inline]
    pub fn error(&self) -> Error {
        Error::call(self.call, Code(self.value.unsigned_abs() as i32))
    }
}
