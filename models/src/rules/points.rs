//! The points at which rules act, and the calls that they act on.

use std::fmt;
use std::ops::RangeInclusive;

use muslin_transport::OpKind;
use serde::{Deserialize, Serialize};

use super::words::choices;

choices! {
    /// Where in the life of an operation a clause acts.
    Point {
        /// The program posts an operation. The posting endpoint's rules apply.
        Post,
        /// The target's provider processes the operation, or a response comes back. The initiator's
        /// rules apply.
        Arrival,
        /// The provider writes a CQ entry and updates the counter. The posting endpoint's rules apply.
        Entry,
        /// The program reads a CQ. The rules of the first endpoint bound to it apply, and flags, size,
        /// tag and data are those of the next entry.
        Read,
        /// An endpoint is opened, and gets its settings.
        Open,
        /// The program makes a set-up call. The rules of its endpoint apply, or else of its domain.
        Call,
        /// `fi_getinfo` has an answer.
        Getinfo,
    }
}

impl Point {
    /// Every point, in the order in which they are tried for a clause that names none.
    pub const ALL: [Self; 7] = [
        Self::Post,
        Self::Arrival,
        Self::Entry,
        Self::Read,
        Self::Open,
        Self::Call,
        Self::Getinfo,
    ];
}

/// A kind of operation, or a call that is not a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "each is libfabric's call of that name")]
pub enum Call {
    Send,
    Recv,
    Write,
    Read,
    Atomic,
    FetchAtomic,
    CompareAtomic,
    Bind,
    Enable,
    Setopt,
    Cancel,
    Connect,
    Accept,
    Shutdown,
    CloseEndpoint,
    CloseCq,
    CloseDomain,
    Getopt,
    OpenDomain,
    OpenEndpoint,
    OpenAv,
    OpenCq,
    OpenCounter,
    CloseAv,
    CloseCounter,
    Register,
    BindRegion,
    EnableRegion,
    CloseRegion,
    AvInsert,
    AvRemove,
    CounterRead,
    CounterWait,
    CqWait,
    Fork,
    CqRead,
    Open,
    Getinfo,
}

impl Call {
    pub(super) const COUNT: usize = Self::Getinfo as usize + 1;
    /// The calls that a clause sees only if its `op` names them.
    pub(super) const NAMED_ONLY: RangeInclusive<usize> =
        Self::Getopt as usize..=Self::Fork as usize;

    /// The points at which a clause can see it.
    pub(super) fn points(self) -> &'static [Point] {
        match self {
            Self::Recv => &[Point::Post, Point::Entry],
            Self::CqRead => &[Point::Read],
            Self::Open => &[Point::Open],
            Self::Getinfo => &[Point::Getinfo],
            _ if self.is_operation() => &[Point::Post, Point::Arrival, Point::Entry],
            _ => &[Point::Call],
        }
    }

    /// Whether it is a post.
    pub fn is_operation(self) -> bool {
        (self as usize) <= Self::CompareAtomic as usize
    }
}

impl From<OpKind> for Call {
    #[inline]
    fn from(kind: OpKind) -> Self {
        match kind {
            OpKind::Send => Self::Send,
            OpKind::Recv => Self::Recv,
            OpKind::Write => Self::Write,
            OpKind::Read => Self::Read,
            OpKind::FetchAtomic => Self::FetchAtomic,
            OpKind::CompareAtomic => Self::CompareAtomic,
            _ => Self::Atomic,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
