//! Memory that a program shares with libfabric and with devices.

use std::any::{Any, TypeId};
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};
use std::{fmt, ptr};

/// Memory that the program allocated, ready to be registered with any number of domains.
///
/// Nothing is copied: operations read and write the original bytes. They are freed only when the
/// last clone has gone and no provider can touch them. A peer may write to them at any time, so
/// this lends no slices. Any thread may copy in and out.
///
/// ```
/// # use muslin_memory::Memory;
/// let pool = Memory::new(vec![0_u8; 4096]);
/// pool.write(8, b"page")?;
/// assert_eq!(&pool.into_inner::<Vec<u8>>().unwrap()[8..12], b"page");
/// # Ok::<(), muslin_memory::OutOfBounds>(())
/// ```
#[derive(Clone)]
pub struct Memory {
    allocation: Arc<Allocation>,
    offset: usize,
    len: usize,
}

struct Allocation {
    bytes: *mut [u8],
    /// From `Box::into_raw`. Moving a `Box` would invalidate `bytes` if they lie inside the owner.
    owner: *mut (dyn Any + Send),
    owner_type: TypeId,
    /// Keeps one thread's copy from racing with another's.
    copies: RwLock<()>,
}

// SAFETY: the owner is `Send`, and is only ever dropped or given back. `copies` guards the bytes.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::into_raw`, and nothing can reach the bytes now.
        drop(unsafe { Box::from_raw(self.owner) });
    }
}

/// Some bytes that were asked for lie outside a [`Memory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{len} bytes at offset {offset} do not fit in memory of {room}")]
pub struct OutOfBounds {
    offset: usize,
    len: usize,
    room: usize,
}

impl Memory {
    /// Takes over the bytes of a `Vec<u8>`, a boxed slice, a mapped file or any other owner.
    pub fn new<T: AsMut<[u8]> + Send + 'static>(owner: T) -> Self {
        let owner = Box::into_raw(Box::new(owner));
        // SAFETY: the pointer is a live box's. The owner is not used again while this borrow lasts.
        let bytes = ptr::from_mut(unsafe { (*owner).as_mut() });
        Self::over(bytes, owner)
    }

    /// Memory that Rust does not own, such as that of a C library. `guard` is dropped when the
    /// memory may be freed.
    ///
    /// # Safety
    /// Until `guard` is dropped, the `len` bytes at `start` are initialized and may be read and
    /// written from any thread. Other code must not use bytes that an operation, a peer or a copy
    /// may be writing, or write bytes that they may be reading.
    pub unsafe fn from_raw_parts(start: *mut u8, len: usize, guard: impl Send + 'static) -> Self {
        struct Guard<T>(T);
        let owner = Box::into_raw(Box::new(Guard(guard)));
        Self::over(ptr::slice_from_raw_parts_mut(start, len), owner)
    }

    fn over<T: Send + 'static>(bytes: *mut [u8], owner: *mut T) -> Self {
        Self {
            allocation: Arc::new(Allocation {
                bytes,
                owner,
                owner_type: TypeId::of::<T>(),
                copies: RwLock::default(),
            }),
            offset: 0,
            len: bytes.len(),
        }
    }

    /// How many bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of its first byte, for code that knows when no operation is using it.
    pub fn as_ptr(&self) -> *mut u8 {
        self.allocation.bytes.cast::<u8>().wrapping_add(self.offset)
    }

    /// Some of its bytes, to register by themselves.
    pub fn part(&self, range: Range<usize>) -> Result<Self, OutOfBounds> {
        let len = range.end.checked_sub(range.start).unwrap_or(usize::MAX);
        self.address_of(range.start, len)?;
        Ok(Self {
            allocation: self.allocation.clone(),
            offset: self.offset + range.start,
            len,
        })
    }

    /// Fills `into` with the memory's bytes, starting at `offset`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), OutOfBounds> {
        let from = self.address_of(offset, into.len())?;
        let _lock = (self.allocation.copies.read()).unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the range is inside the allocation. A write that races with this is a device's or
        // a provider's, and at worst tears the copy.
        unsafe { ptr::copy(from, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Copies `bytes` into the memory, starting at `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), OutOfBounds> {
        let into = self.address_of(offset, bytes.len())?;
        let _lock = (self.allocation.copies.write()).unwrap_or_else(PoisonError::into_inner);
        // SAFETY: as in `read`.
        unsafe { ptr::copy(bytes.as_ptr(), into, bytes.len()) };
        Ok(())
    }

    /// Gives back what [`Self::new`] took. It fails if that is not a `T`, or while a clone, a region
    /// or a provider has the memory. A provider may keep it until its domain closes.
    pub fn into_inner<T: 'static>(mut self) -> Result<T, Self> {
        let is_it = |it: &&mut Allocation| it.owner_type == TypeId::of::<T>();
        let Some(allocation) = Arc::get_mut(&mut self.allocation).filter(is_it) else {
            return Err(self);
        };
        let owner = std::mem::replace(&mut allocation.owner, Box::into_raw(Box::new(())));
        // SAFETY: the pointer came from a `Box<T>`, and nothing else can reach the bytes.
        Ok(*unsafe { Box::from_raw(owner.cast::<T>()) })
    }

    /// The address of the allocation, which all its clones and parts share.
    #[doc(hidden)]
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.allocation).addr()
    }

    /// The whole allocation, if this is its last handle and nobody will look at its contents again.
    #[doc(hidden)]
    pub fn abandoned_bytes(&mut self) -> Option<*mut [u8]> {
        let plain = [TypeId::of::<Vec<u8>>(), TypeId::of::<Box<[u8]>>()];
        let allocation = Arc::get_mut(&mut self.allocation)?;
        (plain.contains(&allocation.owner_type)).then_some(allocation.bytes)
    }

    fn address_of(&self, offset: usize, len: usize) -> Result<*mut u8, OutOfBounds> {
        let room = self.len;
        match offset.checked_add(len) {
            Some(end) if end <= room => Ok(self.as_ptr().wrapping_add(offset)),
            _ => Err(OutOfBounds { offset, len, room }),
        }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Memory({} bytes)", self.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_shares_its_bytes_and_keeps_to_its_bounds() {
        let whole = Memory::new([0_u8; 8]);
        let part = whole.part(2..6).unwrap();
        part.write(1, &[7; 3]).unwrap();
        assert!(part.write(1, &[9; 4]).is_err());
        assert!(part.read(usize::MAX, &mut [0; 2]).is_err());
        assert!(part.part(Range { start: 3, end: 1 }).is_err());
        let whole = whole.into_inner::<[u8; 8]>().unwrap_err();
        drop(part);
        let whole = whole.into_inner::<Vec<u8>>().unwrap_err();
        assert_eq!(whole.into_inner().ok(), Some([0_u8, 0, 0, 7, 7, 7, 0, 0]));
    }

    #[test]
    fn a_guard_is_dropped_with_the_last_handle() {
        let (mut bytes, guard) = ([1_u8; 4], Arc::new(()));
        // SAFETY: `bytes` outlives the memory, and is not used meanwhile.
        let mut memory = unsafe { Memory::from_raw_parts(bytes.as_mut_ptr(), 4, guard.clone()) };
        assert!(memory.abandoned_bytes().is_none());
        let part = memory.part(0..1).unwrap();
        drop(memory);
        assert_eq!(Arc::strong_count(&guard), 2);
        drop(part);
        assert_eq!(Arc::strong_count(&guard), 1);
    }
}
