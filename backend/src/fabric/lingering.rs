//! The program's own memory, after its regions have closed and while a provider may still touch it.
//!
//! Freeing it would let a late write hit the heap, so it stays allocated until those domains close.

use std::collections::{BTreeMap, BTreeSet};

use muslin_transport::{DomainId, Memory};

use super::memory::discard_if_abandoned;

type Held = (Memory, BTreeSet<DomainId>);

#[derive(Default)]
pub(super) struct Lingering {
    /// By identity, while the program may still have it too.
    shared: BTreeMap<usize, Held>,
    /// The program has let go of these, and their pages have been discarded.
    abandoned: Vec<Held>,
}

impl Lingering {
    pub fn add(&mut self, memory: Memory, domain: DomainId) {
        let held = self.shared.entry(memory.identity());
        held.or_insert((memory, BTreeSet::new())).1.insert(domain);
        let shared = self.shared.iter_mut();
        let abandoned =
            shared.filter_map(|(key, (it, _))| discard_if_abandoned(it).then_some(*key));
        for key in Vec::from_iter(abandoned) {
            self.abandoned.extend(self.shared.remove(&key));
        }
    }

    /// Frees the memory that only this domain needed, now that the provider has closed it.
    pub fn release(&mut self, domain: DomainId) {
        let is_needed = |(_, domains): &mut Held| {
            domains.remove(&domain);
            !domains.is_empty()
        };
        self.shared.retain(|_, held| is_needed(held));
        self.abandoned.retain_mut(is_needed);
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        // What is left belongs to domains that could not be closed.
        let shared = std::mem::take(&mut self.shared).into_values();
        shared
            .chain(self.abandoned.drain(..))
            .for_each(std::mem::forget);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_held_until_its_last_domain_closes() {
        let (mut lingering, pool) = (Lingering::default(), Memory::new([0_u8; 8]));
        for domain in [1, 2, 1] {
            lingering.add(pool.clone(), DomainId(domain));
        }
        lingering.release(DomainId(1));
        let pool = pool.into_inner::<[u8; 8]>().unwrap_err();
        lingering.release(DomainId(2));
        assert!(pool.into_inner::<[u8; 8]>().is_ok());
    }

    #[test]
    fn abandoned_memory_loses_its_pages_and_keeps_its_addresses() {
        let (mut lingering, pool) = (Lingering::default(), Memory::new(vec![7_u8; 1 << 20]));
        let middle = pool.as_ptr().wrapping_add(1 << 19);
        // SAFETY: `lingering` keeps the memory allocated.
        let read = || unsafe { middle.read_volatile() };
        lingering.add(pool.clone(), DomainId(1));
        assert_eq!(read(), 7);
        lingering.add(pool, DomainId(2));
        assert_eq!(read(), 0);
        [1, 2]
            .into_iter()
            .for_each(|it| lingering.release(DomainId(it)));
    }
}
