//! The memory of closed regions, which a provider or a peer may still touch.
//!
//! These addresses stay mapped while the domain is open. They are reused for new regions, but only
//! after so many later closes that any transfer has long ended.

use std::collections::{BTreeMap, VecDeque};

use muslin_transport::Memory;

use super::memory::{Mapping, discard_if_abandoned};

/// A mapping is reused only after this many later mappings, or bytes, have been closed.
const HELD_MAPPINGS: usize = 1 << 16;
const HELD_BYTES: usize = 4 << 30;

#[derive(Default)]
pub(super) struct Quarantine {
    /// Oldest first.
    held: VecDeque<Mapping>,
    held_bytes: usize,
    /// Those that may be used again, by capacity.
    released: BTreeMap<usize, Vec<Mapping>>,
    /// A GPU's memory cannot be given back while its addresses stay valid, so it is kept whole.
    on_gpu: Vec<Mapping>,
    /// The program's own memory, by identity, while the program may still have it too.
    programs_own: BTreeMap<usize, Memory>,
    /// The same once its pages have been discarded. Freeing it would let a late write hit the heap.
    abandoned: Vec<Memory>,
}

impl Quarantine {
    pub fn add(&mut self, mapping: Mapping) {
        if mapping.is_on_gpu() {
            return self.on_gpu.push(mapping);
        } else if let Some(memory) = mapping.programs_own().cloned() {
            drop(mapping);
            return self.add_programs_own(memory);
        }
        mapping.retire();
        self.held_bytes += mapping.capacity();
        self.held.push_back(mapping);
        while let Some(capacity) = self.held.front().map(Mapping::capacity)
            && (self.held.len() > HELD_MAPPINGS || self.held_bytes - capacity >= HELD_BYTES)
        {
            self.held_bytes -= capacity;
            let alike = self.released.entry(capacity).or_default();
            alike.extend(self.held.pop_front());
        }
    }

    fn add_programs_own(&mut self, memory: Memory) {
        self.programs_own.insert(memory.identity(), memory);
        let owned = self.programs_own.iter_mut();
        let abandoned = owned.filter_map(|(key, it)| discard_if_abandoned(it).then_some(*key));
        for key in Vec::from_iter(abandoned) {
            self.abandoned.extend(self.programs_own.remove(&key));
        }
    }

    /// The smallest released mapping that holds `len` bytes, zeroed and between guard pages again.
    pub fn reuse(&mut self, len: usize) -> Option<Mapping> {
        let (&capacity, alike) = self.released.range_mut(len..).next()?;
        let mut mapping = alike.pop()?;
        if mapping.renew(len).is_err() {
            alike.push(mapping);
            return None;
        }
        if alike.is_empty() {
            self.released.remove(&capacity);
        }
        Some(mapping)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_memory_is_held_once_and_loses_its_pages_when_abandoned() {
        let (mut quarantine, pool) = (Quarantine::default(), Memory::new(vec![7_u8; 1 << 20]));
        let middle = pool.as_ptr().wrapping_add(1 << 19);
        for _ in 0..3 {
            quarantine.add(Mapping::of_program(&pool));
        }
        // SAFETY: the quarantine keeps the memory allocated.
        let read = || unsafe { middle.read_volatile() };
        assert_eq!((quarantine.programs_own.len(), read()), (1, 7));
        drop(pool);
        quarantine.add(Mapping::of_program(&Memory::new(vec![0_u8; 8])));
        assert_eq!(read(), 0);
    }

    #[test]
    fn addresses_serve_again_only_after_many_others_have_closed() {
        const LEN: usize = HELD_BYTES / 16;
        let (mut quarantine, first) = (Quarantine::default(), Mapping::anywhere(LEN).unwrap());
        let start = first.start();
        quarantine.add(first);
        // SAFETY: it is still mapped, which is the point of the quarantine.
        unsafe { start.write(7) };
        for _ in 0..16 {
            assert!(quarantine.reuse(8).is_none());
            quarantine.add(Mapping::anywhere(LEN).unwrap());
        }
        assert!(quarantine.reuse(LEN + 1).is_none());
        let again = quarantine.reuse(8).unwrap();
        assert_eq!((again.start(), again.span().len()), (start, 8));
        // SAFETY: it is the first byte of a live mapping.
        assert_eq!(unsafe { start.read() }, 0);
        assert!(quarantine.reuse(8).is_none());
    }
}
