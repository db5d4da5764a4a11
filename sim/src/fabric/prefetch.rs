//! In a large job each packet goes to a rank whose state has left the cache. Asking for that state
//! early, and all at once, overlaps the misses. Nothing here has any other effect.

use super::objects::Endpoint;
use super::table::Rx;
use super::wire::{Due, Packet};
use super::{Fabric, Memory};

const CACHE_LINE: usize = 64;
/// No more than this of one object is fetched.
const MOST_BYTES: usize = 512;

#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(object: &T) {
    let start = std::ptr::from_ref(object).cast::<u8>();
    let len = size_of_val(object).min(MOST_BYTES);
    let fetch = |offset| branches::prefetch_read_data::<u8, 0>(start.wrapping_add(offset));
    (0..len.div_ceil(CACHE_LINE)).for_each(|line| fetch(line * CACHE_LINE));
    fetch(len.saturating_sub(1));
}

impl<M: Memory> Fabric<M> {
    /// Whether so much is under way that the ranks' state cannot all be in the cache.
    #[inline(always)]
    pub(crate) fn is_crowded(&self) -> bool {
        self.agenda.is_crowded()
    }

    /// The rank that the next packet is for.
    #[inline]
    pub(crate) fn next_target(&self) -> Option<usize> {
        match self.agenda.peek()[0]? {
            Due::Packet(packet) => Some(self.rank_of(packet.to)),
            _ => None,
        }
    }

    /// Three packets are in hand. Each step finds its addresses in what the one before has fetched.
    #[inline(never)]
    pub(super) fn prefetch_for(&self, current: Packet) {
        let [next, after_next] = self.agenda.peek();
        if let Some(Due::Packet(packet)) = after_next {
            prefetch(&self.links[packet.link]);
            prefetch(&self.links[packet.link.reverse()]);
            prefetch(&self.endpoints[packet.to]);
            (packet.word.transfer()).inspect(|tx| prefetch(&self.transfers[*tx]));
        }
        if let Some(Due::Packet(packet)) = next {
            let (sender, target) = (self.links[packet.link].from, &self.endpoints[packet.to]);
            prefetch(&self.endpoints[sender].rank);

            prefetch(&self.ranks[target.rank as usize]);
            target.cqs[1].inspect(|cq| prefetch(&self.cqs[*cq]));
            (target.lone_receives()).for_each(|rx| prefetch(&self.receives[rx]));
            (target.last_route).inspect(|(_, onward)| prefetch(&self.links[*onward]));
            (packet.word.transfer()).inspect(|tx| prefetch(&self.transfers[*tx].payload[..]));
        }
        let target = &self.endpoints[current.to];
        for buffer in (target.lone_receives()).filter_map(|rx| self.receives[rx].local.first()) {
            self.memory.expect(buffer.address);
            let region = buffer
                .region
                .and_then(|id| self.regions.find(id.0 & u64::from(u32::MAX)));
            region.inspect(|(_, region)| prefetch(*region));
        }
        if let Some((_, onward)) = target.last_route {
            prefetch(&self.endpoints[self.links[onward].to].incoming);
            self.network.expect(self.links[onward].route);
        }
    }
}

impl Endpoint {
    #[inline(always)]
    fn lone_receives(&self) -> impl Iterator<Item = Rx> {
        self.posted.iter().filter_map(|queue| queue.lone())
    }
}
