//! The ranks' registered memory. Its addresses are made up, so they repeat from run to run.

use muslin_transport::Iface;

use crate::base::prefetch;
use crate::fabric::Memory;

/// Each allocation has this much address space to itself.
const SPACING_BITS: u32 = 36;
/// The most that one allocation may hold.
pub(super) const LARGEST: usize = 1 << 31;
const LARGE: usize = 1 << 20;

#[derive(Default)]
struct Allocation {
    bytes: Vec<u8>,
    rank: usize,
    /// The region that it was made for.
    region: u64,
    is_live: bool,
    device: Option<Iface>,
}

#[derive(Default)]
pub(super) struct Heap {
    allocations: Vec<Allocation>,
    free: Vec<usize>,
    /// The allocations whose region has closed, and which an operation may still touch.
    closed: Vec<usize>,
    /// How many of those, and how many bytes, have been added since the last sweep.
    unswept: (usize, usize),
}

#[inline]
fn split(address: u64) -> (usize, usize) {
    (
        ((address >> SPACING_BITS) as usize).wrapping_sub(1),
        (address & ((1 << SPACING_BITS) - 1)) as usize,
    )
}

impl Heap {
    /// Zeroed memory, and its address, unless the machine has no room for it.
    pub fn allocate(&mut self, rank: usize, len: usize, iface: Iface) -> Option<u64> {
        // Only `vec!` gets untouched zero pages, and it aborts where this fails.
        if len >= LARGE {
            Vec::<u8>::new().try_reserve_exact(len).ok()?;
        }
        let index = self.free.pop().unwrap_or_else(|| {
            self.allocations.push(Allocation::default());
            self.allocations.len() - 1
        });
        self.allocations[index] = Allocation {
            bytes: vec![0; len],
            rank,
            region: 0,
            is_live: true,
            device: (iface != Iface::System).then_some(iface),
        };
        Some((index as u64 + 1) << SPACING_BITS)
    }

    /// Marks an allocation to be freed once no operation can touch it. Returns whether a sweep is due.
    ///
    /// A sweep looks at every live operation, so with many of those it waits until it has much to free.
    pub fn retire(&mut self, address: u64, live_operations: usize) -> bool {
        const OPERATIONS_PER_ALLOCATION: usize = 16;
        const MOST_UNSWEPT_BYTES: usize = 64 << 20;
        let index = split(address).0;
        self.closed.push(index);
        self.unswept.0 += 1;
        self.unswept.1 += self.allocations[index].bytes.len();
        self.unswept.0 * OPERATIONS_PER_ALLOCATION >= live_operations
            || self.unswept.1 >= MOST_UNSWEPT_BYTES
    }

    /// Frees the retired allocations that hold none of these addresses.
    pub fn sweep(&mut self, in_use: Vec<u64>) {
        let mut in_use: Vec<_> = in_use.into_iter().map(|it| split(it).0).collect();
        in_use.sort_unstable();
        for index in self
            .closed
            .extract_if(.., |it| in_use.binary_search(it).is_err())
        {
            self.allocations[index].bytes = Vec::new();
            self.allocations[index].is_live = false;
            self.free.push(index);
        }
        self.unswept = (0, 0);
    }

    pub fn label(&mut self, address: u64, region: u64) {
        self.allocations[split(address).0].region = region;
    }

    /// The region and offset that a rank's address falls in.
    #[inline]
    pub fn locate(&self, rank: usize, address: u64) -> Option<(u64, usize)> {
        let (index, offset) = split(address);
        let found = self
            .allocations
            .get(index)
            .filter(|it| it.is_live && it.rank == rank && offset <= it.bytes.len());
        found.map(|allocation| (allocation.region, offset))
    }

    /// `len` bytes from `offset` past the start of the allocation at `base`.
    #[inline]
    pub fn within(&mut self, base: u64, offset: usize, len: usize) -> Option<&mut [u8]> {
        self.allocations
            .get_mut(split(base).0)?
            .bytes
            .get_mut(offset..offset.checked_add(len)?)
    }

    #[inline]
    fn bytes(&mut self, rank: usize, address: u64, len: usize) -> Option<&mut [u8]> {
        let (index, offset) = split(address);
        let allocation = self
            .allocations
            .get_mut(index)
            .filter(|it| it.rank == rank)?;
        allocation.bytes.get_mut(offset..offset.checked_add(len)?)
    }
}

impl Memory for Heap {
    #[inline]
    fn read(&mut self, rank: usize, address: u64, into: &mut [u8]) -> bool {
        self.bytes(rank, address, into.len())
            .map(|bytes| into.copy_from_slice(bytes))
            .is_some()
    }

    #[inline]
    fn write(&mut self, rank: usize, address: u64, from: &[u8]) -> bool {
        self.bytes(rank, address, from.len())
            .map(|bytes| bytes.copy_from_slice(from))
            .is_some()
    }

    #[inline]
    fn append(&mut self, rank: usize, address: u64, len: usize, into: &mut Vec<u8>) -> bool {
        self.bytes(rank, address, len)
            .map(|bytes| into.extend_from_slice(bytes))
            .is_some()
    }

    fn copy(&mut self, from: (usize, u64), to: (usize, u64), len: usize) -> bool {
        if self.bytes(from.0, from.1, len).is_none() || self.bytes(to.0, to.1, len).is_none() {
            return false;
        }
        let ((source, start), (target, offset)) = (split(from.1), split(to.1));
        match self.allocations.get_disjoint_mut([source, target]) {
            Ok([source, target]) => {
                target.bytes[offset..][..len].copy_from_slice(&source.bytes[start..][..len])
            }
            Err(_) => self.allocations[source]
                .bytes
                .copy_within(start..start + len, offset),
        }
        true
    }

    fn iface(&mut self, _rank: usize, address: u64) -> Iface {
        let allocation = self.allocations.get(split(address).0);
        allocation.and_then(|it| it.device).unwrap_or(Iface::System)
    }

    #[inline]
    fn prefetch(&self, address: u64) {
        self.allocations
            .get(split(address).0)
            .inspect(|it| prefetch(*it));
    }
}
