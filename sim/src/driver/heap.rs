//! The ranks' registered memory. Its addresses are made up, so they repeat from run to run.

use muslin_transport::Iface;

use crate::base::prefetch;
use crate::fabric::Memory;

/// Each allocation has this much address space to itself.
const SPACING_BITS: u32 = 36;
pub(super) const SPACING: u64 = 1 << SPACING_BITS;
/// The most that one allocation may hold.
pub(super) const LARGEST: usize = 1 << 31;
const LARGE: usize = 1 << 20;

#[derive(Default)]
struct Allocation {
    bytes: Vec<u8>,
    /// The program's own memory, in place of `bytes`.
    own: Option<Box<muslin_transport::Memory>>,
    rank: u32,
    /// The region that it was made for.
    region: u64,
    is_live: bool,
    device: Option<Iface>,
}

impl Allocation {
    #[inline]
    fn len(&self) -> usize {
        self.own.as_ref().map_or(self.bytes.len(), |own| own.len())
    }

    #[inline]
    fn holds(&self, offset: usize, len: usize) -> bool {
        offset.checked_add(len).is_some_and(|end| end <= self.len())
    }

    #[inline]
    fn read(&self, offset: usize, into: &mut [u8]) -> bool {
        match self.bytes.get(offset..offset.wrapping_add(into.len())) {
            Some(bytes) => into.copy_from_slice(bytes),
            None => {
                return self
                    .own
                    .as_ref()
                    .is_some_and(|it| it.read(offset, into).is_ok());
            }
        }
        true
    }

    #[inline]
    fn write(&mut self, offset: usize, from: &[u8]) -> bool {
        match self.bytes.get_mut(offset..offset.wrapping_add(from.len())) {
            Some(bytes) => bytes.copy_from_slice(from),
            None => {
                return self
                    .own
                    .as_ref()
                    .is_some_and(|it| it.write(offset, from).is_ok());
            }
        }
        true
    }

    #[inline]
    fn append(&self, offset: usize, len: usize, into: &mut Vec<u8>) -> bool {
        match self.bytes.get(offset..offset.wrapping_add(len)) {
            Some(bytes) => into.extend_from_slice(bytes),
            None if self.holds(offset, len) => {
                let start = into.len();
                into.resize(start + len, 0);
                self.read(offset, &mut into[start..]);
            }
            None => return false,
        }
        true
    }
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
        let allocation = Allocation {
            bytes: vec![0; len],
            device: (iface != Iface::System).then_some(iface),
            ..Allocation::default()
        };
        Some(self.add(rank, allocation))
    }

    /// Gives an address to the program's own memory. Each registration of it gets another.
    pub fn adopt(&mut self, rank: usize, memory: &muslin_transport::Memory) -> u64 {
        let allocation = Allocation {
            own: Some(Box::new(memory.clone())),
            ..Allocation::default()
        };
        self.add(rank, allocation)
    }

    fn add(&mut self, rank: usize, allocation: Allocation) -> u64 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.allocations.push(Allocation::default());
            self.allocations.len() - 1
        });
        self.allocations[index] = Allocation {
            rank: rank as u32,
            is_live: true,
            ..allocation
        };
        (index as u64 + 1) << SPACING_BITS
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
            // The program may want its own memory back.
            || self.allocations[index].own.is_some()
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
            self.allocations[index].own = None;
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
            .filter(|it| it.is_live && it.rank as usize == rank && offset <= it.len());
        found.map(|allocation| (allocation.region, offset))
    }

    /// Copies from `offset` past the start of the allocation at `base`, if the bytes are all there.
    #[inline]
    pub fn copy_out(&self, base: u64, offset: usize, into: &mut [u8]) -> bool {
        (self.allocations.get(split(base).0)).is_some_and(|it| it.read(offset, into))
    }

    #[inline]
    pub fn copy_in(&mut self, base: u64, offset: usize, from: &[u8]) -> bool {
        (self.allocations.get_mut(split(base).0)).is_some_and(|it| it.write(offset, from))
    }

    /// The allocation that a rank's address falls in, and the offset there.
    #[inline]
    fn at(&mut self, rank: usize, address: u64) -> Option<(&mut Allocation, usize)> {
        let (index, offset) = split(address);
        let found = self.allocations.get_mut(index);
        Some((found.filter(|it| it.rank as usize == rank)?, offset))
    }
}

impl Memory for Heap {
    #[inline]
    fn read(&mut self, rank: usize, address: u64, into: &mut [u8]) -> bool {
        self.at(rank, address)
            .is_some_and(|(it, offset)| it.read(offset, into))
    }

    #[inline]
    fn write(&mut self, rank: usize, address: u64, from: &[u8]) -> bool {
        self.at(rank, address)
            .is_some_and(|(it, offset)| it.write(offset, from))
    }

    #[inline]
    fn append(&mut self, rank: usize, address: u64, len: usize, into: &mut Vec<u8>) -> bool {
        self.at(rank, address)
            .is_some_and(|(it, offset)| it.append(offset, len, into))
    }

    fn copy(&mut self, from: (usize, u64), to: (usize, u64), len: usize) -> bool {
        let mut fits = |(rank, address)| {
            self.at(rank, address)
                .is_some_and(|(it, offset)| it.holds(offset, len))
        };
        if !fits(from) || !fits(to) {
            return false;
        }
        let ((source, start), (target, offset)) = (split(from.1), split(to.1));
        match self.allocations.get_disjoint_mut([source, target]) {
            Ok([source, target]) if source.own.is_none() => {
                target.write(offset, &source.bytes[start..][..len])
            }
            _ => {
                let mut bytes = Vec::new();
                self.allocations[source].append(start, len, &mut bytes)
                    && self.allocations[target].write(offset, &bytes)
            }
        }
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
