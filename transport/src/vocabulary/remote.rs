//! How an operation names a peer, and a peer's memory.

use std::fmt;

use crate::{Error, Result};

/// A peer, as an address vector names it: `fi_addr_t`.
///
/// After [`Job::open`](crate::Job::open), rank `n` is `Addr::rank(n)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Addr(pub u64);

impl Addr {
    /// `FI_ADDR_UNSPEC`: any peer, or the peer of a connected endpoint.
    pub const UNSPEC: Self = Self(u64::MAX);
    /// `FI_ADDR_NOTAVAIL`: the provider does not know the source.
    pub const NOTAVAIL: Self = Self(u64::MAX);

    /// The address of a rank, in a table that holds all ranks in order.
    #[inline]
    pub const fn rank(rank: usize) -> Self {
        Self(rank as u64)
    }
}

impl Default for Addr {
    #[inline]
    fn default() -> Self {
        Self::NOTAVAIL
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::NOTAVAIL {
            f.pad("FI_ADDR_NOTAVAIL")
        } else {
            self.0.fmt(f)
        }
    }
}

/// Bytes of a peer's registered memory: `fi_rma_iov`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteSpan {
    /// An offset, or a virtual address under `FI_MR_VIRT_ADDR`.
    pub addr: u64,
    /// How many bytes.
    pub len: usize,
    /// The region's key.
    pub key: u64,
}

impl RemoteSpan {
    /// `len` bytes, from `offset` into this span. Bounds are the provider's to check.
    #[must_use]
    pub fn at(self, offset: usize, len: usize) -> Self {
        Self {
            addr: self.addr.wrapping_add(offset as u64),
            len,
            key: self.key,
        }
    }

    /// A form to send to a peer.
    pub fn to_bytes(self) -> [u8; 24] {
        let words = [self.addr, self.len as u64, self.key].map(u64::to_le_bytes);
        std::array::from_fn(|index| words[index / 8][index % 8])
    }

    /// Reads what [`Self::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes.as_chunks() {
            (&[addr, len, key], []) => Ok(Self {
                addr: u64::from_le_bytes(addr),
                len: u64::from_le_bytes(len) as usize,
                key: u64::from_le_bytes(key),
            }),
            _ => Err(Error::wrong(format!(
                "a remote span has 24 bytes, not {}",
                bytes.len()
            ))),
        }
    }
}
