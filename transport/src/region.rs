use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::rc::Rc;

use crate::owner::{Close, Owner};
use crate::{Buf, Code, Error, Object, RegionId, Registration, RemoteSpan, Result, Transport};

/// Registered memory.
///
/// A peer or a device may write to it at any time, so it lends no slices: copy in and out. It
/// stays allocated while an operation may touch it, whatever becomes of this handle.
#[derive(Clone, Debug)]
pub struct Region(Rc<Inner>);

#[derive(Debug)]
struct Inner {
    owner: Owner<Rc<dyn Transport>>,
    registration: Registration,
    len: usize,
    /// Keeps the domain open.
    _domain: Rc<dyn Debug>,
}

impl Close for Rc<dyn Transport> {
    fn close_object(&self, object: Object) -> Result {
        self.close(object)
    }
}

impl Region {
    pub(crate) fn new(
        transport: &Rc<dyn Transport>,
        registration: Registration,
        len: usize,
        domain: Rc<dyn Debug>,
    ) -> Self {
        Self(Rc::new(Inner {
            owner: Owner::new(transport, Object::Region(registration.id)),
            registration,
            len,
            _domain: domain,
        }))
    }

    /// The transport's number for it.
    #[inline]
    pub fn id(&self) -> RegionId {
        self.0.registration.id
    }

    /// How many bytes are registered.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether no bytes are registered.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Some of its bytes. A span that goes past the end is refused when it is posted.
    #[inline]
    pub fn span(&self, range: impl RangeBounds<usize>) -> Span {
        let offset = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        Span {
            region: self.clone(),
            offset,
            len: end.checked_sub(offset).unwrap_or(usize::MAX),
        }
    }

    /// How a peer names the whole of it.
    pub fn remote(&self) -> RemoteSpan {
        let Registration { base, key, .. } = self.0.registration;
        RemoteSpan {
            addr: base,
            len: self.len(),
            key,
        }
    }

    /// Copies `bytes` into the region, starting at `offset`.
    #[inline]
    #[track_caller]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        self.0.owner.job.copy_in(self.id(), offset, bytes)
    }

    /// Fills `into` with the region's bytes, starting at `offset`.
    #[inline]
    #[track_caller]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result {
        self.0.owner.job.copy_out(self.id(), offset, into)
    }

    /// Copies in a number, in the machine's byte order.
    #[track_caller]
    pub fn write_u64(&self, offset: usize, value: u64) -> Result {
        self.write(offset, &value.to_ne_bytes())
    }

    /// Copies out a number, in the machine's byte order.
    #[track_caller]
    pub fn read_u64(&self, offset: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(offset, &mut bytes)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    /// Where a completion's `buf` points, if that is in this region.
    pub fn offset_of(&self, buf: Buf) -> Option<usize> {
        match buf {
            Buf::In(region, offset) if region == self.id() => Some(offset),
            _ => None,
        }
    }

    /// `fi_close`, now: its key stops working, and it can no longer be read or posted.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.owner.close()
    }
}

/// Some bytes of a [`Region`]: what an operation reads or writes. `&Region` converts to one.
#[derive(Clone, Debug)]
pub struct Span {
    region: Region,
    offset: usize,
    len: usize,
}

impl Span {
    /// The region that it lies in.
    #[inline]
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Where in the region it starts.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// How many bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How a peer names it.
    pub fn remote(&self) -> RemoteSpan {
        self.region.remote().at(self.offset, self.len)
    }

    /// Copies its bytes out.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        if !self.is_in_bounds() {
            return Err(Error::refused(
                "Span::to_vec",
                Code::EINVAL,
                "it lies outside its region",
            ));
        }
        let mut bytes = vec![0; self.len];
        self.region.read(self.offset, &mut bytes)?;
        Ok(bytes)
    }

    #[inline]
    pub(crate) fn is_in_bounds(&self) -> bool {
        self.offset
            .checked_add(self.len)
            .is_some_and(|end| end <= self.region.len())
    }
}

impl From<&Region> for Span {
    #[inline]
    fn from(region: &Region) -> Self {
        region.span(..)
    }
}

impl From<&Span> for Span {
    #[inline]
    fn from(span: &Span) -> Self {
        span.clone()
    }
}
