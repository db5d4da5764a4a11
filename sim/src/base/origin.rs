//! Who made a call, and where.

use muslin_models::random::Serial;
use muslin_transport::Site;

use super::keys::Ep;

/// Where a program made a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Place {
    /// The driver could not tell.
    #[default]
    Unknown,
    /// A line of Rust.
    Source(Site),
    /// A place in a process's code, which only its driver can name.
    Code(u64),
}

impl Place {
    /// The place as a user would look for it.
    pub(crate) fn name(self, name_code: impl FnOnce(u64) -> Option<String>) -> Option<String> {
        match self {
            Self::Unknown => None,
            Self::Source(site) => Some(format!("{}:{}", site.file(), site.line())),
            Self::Code(address) => name_code(address),
        }
    }

    /// Whether the program calls libfabric itself. Muslin's Rust handles supply the contexts, and
    /// keep a region registered for as long as an operation needs it.
    pub(crate) fn is_raw(self) -> bool {
        !matches!(self, Self::Source(_))
    }
}

/// The call that posted an operation.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub ep: Ep,
    pub serial: Serial,
    pub is_receive: bool,
    pub call: &'static str,
    pub place: Place,
    pub context: Option<u64>,
}

impl Origin {
    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.serial.rank as usize
    }

    /// The first call of rank 0, on its first endpoint.
    #[cfg(test)]
    pub fn example() -> Self {
        let serial = Serial { rank: 0, number: 0 };
        Self {
            ep: Ep(0),
            serial,
            is_receive: false,
            call: "fi_send",
            place: Place::Unknown,
            context: None,
        }
    }
}
