//! In a large job each packet goes to a rank whose state has left the cache. Asking for that state
//! early, and all at once, overlaps the misses. Nothing here has any other effect.

use super::wire::{Due, Packet};
use super::{Fabric, Memory};

const CACHE_LINE: usize = 64;
/// No more than this of one object is fetched.
const MOST_BYTES: usize = 512;

#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(object: &T) {
    let start = std::ptr::from_ref(object).cast::<u8>();
    let len = size_of_val(object).min(MOST_BYTES);
    for offset in (0..len).step_by(CACHE_LINE).chain(len.checked_sub(1)) {
        branches::prefetch_read_data::<u8, 0>(start.wrapping_add(offset));
    }
}

impl<M: Memory> Fabric<M> {
    /// Whether so much is under way that the ranks' state cannot all be in the cache.
    #[inline(always)]
    pub(crate) fn is_crowded(&self) -> bool {
        self.agenda.is_crowded()
    }

    /// Fetches what the next packet will touch first, and then the rest of what this one will.
    #[inline(never)]
    pub(super) fn prefetch_for(&self, packet: Packet) {
        if let Some(Due::Packet(next)) = self.agenda.peek() {
            prefetch(&self.links[next.link]);
            prefetch(&self.links[next.link.reverse()]);
            prefetch(&self.endpoints[next.to]);
            (next.word.transfer()).inspect(|tx| prefetch(&self.transfers[*tx]));
        }
        let (link, target) = (&self.links[packet.link], &self.endpoints[packet.to]);
        prefetch(&self.endpoints[link.from].rank);
        prefetch(&self.endpoints[link.from].receipts);
        prefetch(&self.ranks[target.rank as usize]);
        target.cqs[1].inspect(|cq| prefetch(&self.cqs[*cq]));
        for rx in target.posted.iter().filter_map(|queue| queue.lone()) {
            prefetch(&self.receives[rx]);
        }
        if let Some((_, onward)) = target.last_route {
            prefetch(&self.links[onward]);
        }
        if let Some(tx) = packet.word.transfer() {
            prefetch(&self.transfers[tx].payload[..]);
        }
    }
}
