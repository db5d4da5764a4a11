//! Registration, RMA and atomics.

use muslin_transport::{Access, AtomicOp, Caps, Datatype};

use super::generator::{Generator, Region};
use crate::random::script::{ATOMIC_AREA, Call, Key, Post, Target, Verb};

impl Generator {
    pub(super) fn register_window(&mut self, node: usize) {
        let len = self.rng.pick([8 << 10, 64 << 10, 320 << 10]);
        self.add_region(node, len, Access::REMOTE);
    }

    pub(super) fn register(&mut self, node: usize) -> Option<()> {
        let remote = [Access::REMOTE, Access::REMOTE_READ, Access::REMOTE_WRITE];
        let access = match self.request.caps.intersects(Caps::RMA | Caps::ATOMIC) {
            true if self.rng.percent(70) => self.rng.pick(remote),
            _ => Access::LOCAL,
        };
        self.add_region(node, 4096, access);
        Some(())
    }

    fn add_region(&mut self, node: usize, len: usize, access: Access) {
        let key = self.rng.between(0, 2) as u64;
        let key = self.rng.maybe(60, Some(key));
        let id = self.add(node, Call::Register { len, access, key });
        let regions = &mut self.nodes[node].regions;
        let is_taken = key.is_some() && regions.iter().any(|it| it.is_open && it.key == key);
        if !is_taken {
            regions.push(Region {
                id,
                len,
                access,
                key,
                is_open: true,
            });
        }
    }

    pub(super) fn deregister(&mut self, node: usize) -> Option<()> {
        let mut later = self.nodes[node].regions.iter_mut().skip(1);
        let region = later.find(|region| region.is_open)?;
        region.is_open = false;
        let id = region.id;
        self.add(node, Call::Deregister(id));
        Some(())
    }

    /// A region of the peer and a key for it. With the hazard, either may be wrong.
    fn aim(&mut self, peer: usize, needed: Access) -> Option<(Region, Key)> {
        let is_bad = self.hazards.bad_access && self.rng.percent(25);
        let regions = &self.nodes[peer].regions;
        let is_fit = |it: &&Region| {
            it.is_open && (it.access.contains(needed) || is_bad && it.access != Access::LOCAL)
        };
        let region = (self.rng).any(&Vec::from_iter(regions.iter().filter(is_fit).copied()))?;
        let key = match regions.iter().find(|it| !it.is_open) {
            _ if !is_bad || !region.access.contains(needed) => Key::Right,
            Some(closed) if self.rng.percent(50) => Key::Of(closed.id),
            _ => Key::Unknown,
        };
        Some((region, key))
    }

    pub(super) fn rma(&mut self, node: usize) -> Option<()> {
        let (peer, is_write) = (self.peer_of(node), self.rng.percent(60));
        let (verb, needed) = match is_write {
            true => (Verb::Write, Access::REMOTE_WRITE),
            false => (Verb::Read, Access::REMOTE_READ),
        };
        let (region, key) = self.aim(peer, needed)?;
        let size = self.rng.size().min(region.len - ATOMIC_AREA);
        let offset = match size > 0 && self.hazards.bad_access && self.rng.percent(8) {
            true => region.len - size + self.rng.between(1, size.min(64)),
            false => self.rng.between(ATOMIC_AREA, region.len - size),
        };
        let is_split = size > 1 && self.rng.percent(10);
        let post = Post {
            verb,
            peer: Some(peer),
            sizes: self.rng.split(size),
            data: self.cq_data().filter(|_| is_write),
            target: Some(Target {
                region: region.id,
                offset,
                key,
                is_split,
            }),
            ..Post::default()
        };
        self.transmit(node, post, is_write);
        Some(())
    }

    pub(super) fn atomic(&mut self, node: usize) -> Option<()> {
        let (op, datatype) = (self.rng.any(AtomicOp::ALL)?, self.rng.any(Datatype::ALL)?);
        let (verb, needed) = match op {
            AtomicOp::Read => (Verb::Fetch(op, datatype), Access::REMOTE_READ),
            _ if op.compares() => (Verb::Compare(op, datatype), Access::REMOTE),
            _ if self.rng.percent(40) => (Verb::Fetch(op, datatype), Access::REMOTE),
            _ => (Verb::Atomic(op, datatype), Access::REMOTE_WRITE),
        };
        let peer = self.peer_of(node);
        let (region, key) = self.aim(peer, needed)?;
        let offset = datatype as usize * ATOMIC_AREA / Datatype::ALL.len();
        let post = Post {
            verb,
            peer: Some(peer),
            sizes: vec![datatype.size() * self.rng.pick([1, 1, 2, 4])],
            target: Some(Target {
                region: region.id,
                offset,
                key,
                is_split: false,
            }),
            ..Post::default()
        };
        self.transmit(node, post, false);
        Some(())
    }
}
