//! The memory of closed regions, which a provider or a peer may still touch.
//!
//! These addresses stay mapped while the domain is open. They are reused for new regions, but only
//! after so many later closes that any transfer has long ended.

use std::collections::{BTreeMap, VecDeque};

use super::memory::Mapping;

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
}

impl Quarantine {
    pub fn add(&mut self, mapping: Mapping) {
        if mapping.is_on_gpu() {
            return self.on_gpu.push(mapping);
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
