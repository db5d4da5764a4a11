use std::fmt;

use super::{Addr, Code, Flags, Info};
use crate::{Object, RegionId};

/// An entry of a completion queue, exactly as the provider gave it: a source of 0 stays 0, and a
/// context may be absent, wrong or seen twice. See `fi_cq(3)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The operation's context. [`Self::FOREIGN_CONTEXT`] is one that no operation was given.
    pub context: Option<u64>,
    /// What kind of operation completed.
    pub flags: Flags,
    /// Bytes received.
    pub len: usize,
    /// Where the data was put.
    pub buf: Buf,
    /// Remote CQ data, if `flags` has `FI_REMOTE_CQ_DATA`.
    pub data: u64,
    /// The sender's tag.
    pub tag: u64,
    /// The sender, if the endpoint has `FI_SOURCE`.
    pub source: Addr,
    /// The code of an error entry.
    pub error: Option<Code>,
    /// Bytes that did not fit.
    pub olen: usize,
}

impl Completion {
    /// Stands for a context pointer that the provider made up.
    pub const FOREIGN_CONTEXT: u64 = u64::MAX;
}

impl fmt::Display for Completion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.error {
            Some(code) => write!(f, "{code}")?,
            None => f.write_str("success")?,
        }
        write!(f, " (flags {}, len {}", self.flags, self.len)?;
        if self.olen != 0 {
            write!(f, ", olen {}", self.olen)?;
        }
        if self.flags.contains(Flags::TAGGED | Flags::RECV) {
            write!(f, ", tag {:#x}", self.tag)?;
        }
        f.write_str(")")
    }
}

/// The `buf` pointer of a completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Buf {
    /// A null pointer.
    #[default]
    Null,
    /// This offset in one of the rank's regions. See [`Region::offset_of`](crate::Region).
    In(RegionId, usize),
    /// A pointer into no region of this rank.
    Foreign,
}

/// The two values of a counter. See `fi_cntr(3)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Operations that succeeded.
    pub successes: u64,
    /// Operations that failed.
    pub errors: u64,
}

/// An entry of an event queue. See `fi_eq(3)`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The endpoint or listener that it happened to, if the provider named one of ours.
    pub object: Option<Object>,
    /// The data that the peer gave to connect, accept or reject. Some providers pad it.
    pub data: Vec<u8>,
}

impl Event {
    /// An event, for a transport to deliver.
    pub fn new(kind: EventKind, object: Option<Object>, data: Vec<u8>) -> Self {
        Self { kind, object, data }
    }
}

/// What an [`Event`] reports.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum EventKind {
    /// `FI_CONNREQ`. Open an endpoint from the info and accept, or reject it.
    Request(Box<Info>),
    /// `FI_CONNECTED`
    Connected,
    /// `FI_SHUTDOWN`
    Shutdown,
    /// An error entry, such as `FI_ECONNREFUSED` after a rejection.
    Error(Code),
}
