use std::fmt;
use std::str::FromStr;

use super::names::{UnknownName, look_up};

/// A libfabric error code, with its value on Linux. See `fi_errno(3)`.
///
/// Codes are positive. An error entry keeps the sign that the provider gave it, right or wrong.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Code(pub i32);

macro_rules! codes {
    ($($name:ident = $value:literal),* $(,)?) => {
        impl Code {
            $(#[doc = concat!("`FI_", stringify!($name), "`")] pub const $name: Self = Self($value);)*
        }

        const NAMES: &[(&str, Code)] = &[$((stringify!($name), Code::$name)),*];
    };
}

codes! {
    EPERM = 1, ENOENT = 2, EINTR = 4, EIO = 5, E2BIG = 7, EBADF = 9, EAGAIN = 11, ENOMEM = 12,
    EACCES = 13, EFAULT = 14, EBUSY = 16, ENODEV = 19, EINVAL = 22, EMFILE = 24, ENOSPC = 28,
    ENOSYS = 38, ENOMSG = 42, ENODATA = 61, EOVERFLOW = 75, EMSGSIZE = 90, ENOPROTOOPT = 92,
    EOPNOTSUPP = 95, EADDRINUSE = 98, EADDRNOTAVAIL = 99, ENETDOWN = 100, ENETUNREACH = 101,
    ECONNABORTED = 103, ECONNRESET = 104, ENOBUFS = 105, EISCONN = 106, ENOTCONN = 107,
    ESHUTDOWN = 108, ETIMEDOUT = 110, ECONNREFUSED = 111, EHOSTDOWN = 112, EHOSTUNREACH = 113,
    EALREADY = 114, EINPROGRESS = 115, EREMOTEIO = 121, ECANCELED = 125,
    EKEYREJECTED = 129, EOTHER = 256, ETOOSMALL = 257, EOPBADSTATE = 258, EAVAIL = 259,
    EBADFLAGS = 260, ENOEQ = 261, EDOMAIN = 262, ENOCQ = 263, ECRC = 264, ETRUNC = 265,
    ENOKEY = 266, ENOAV = 267, EOVERRUN = 268, ENORX = 269,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let magnitude = self.0.unsigned_abs();
        match NAMES
            .iter()
            .find(|(_, code)| code.0.unsigned_abs() == magnitude)
        {
            Some((name, _)) => write!(f, "{sign}FI_{name}"),
            None => write!(f, "{sign}errno{magnitude}"),
        }
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Code {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let text = text.trim();
        let (sign, word) = text.strip_prefix('-').map_or((1, text), |word| (-1, word));
        let code = match word
            .strip_prefix("errno")
            .and_then(|digits| digits.parse::<u16>().ok())
        {
            Some(number) => Code(number.into()),
            None => look_up("error code", "FI_", word, NAMES.iter().copied())?,
        };
        Ok(Code(sign * code.0))
    }
}

serde_as_text!(Code);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_keeps_its_sign_through_text() {
        for code in [Code::ETRUNC, Code(-265), Code(32)] {
            assert_eq!(code.to_string().parse(), Ok(code));
        }
        assert_eq!(Code(-265).to_string(), "-FI_ETRUNC");
    }
}
