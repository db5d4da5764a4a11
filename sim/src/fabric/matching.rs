//! An ordered queue of tagged things, for posted receives and for unexpected messages.
//!
//! A short queue is scanned. A long one gets an index by tag, beside a list of its wildcards.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

const INDEX_FROM: usize = 24;
const NO_NEXT: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Slot<T> {
    tag: u64,
    ignore: u64,
    /// `None` once removed.
    item: Option<T>,
    /// The position of the next slot in the same chain of the index.
    next: u64,
}

/// The first and last position of each tag's chain. Wildcards share the chain of `None`.
type Chains = FxHashMap<Option<u64>, (u64, u64)>;

pub(super) struct TagQueue<T> {
    slots: VecDeque<Slot<T>>,
    /// The position of the front slot.
    base: u64,
    live: usize,
    chains: Option<Box<Chains>>,
}

/// Where an item is. It holds until the queue next changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position(u64);

impl<T> Default for TagQueue<T> {
    fn default() -> Self {
        Self {
            slots: VecDeque::new(),
            base: 0,
            live: 0,
            chains: None,
        }
    }
}

impl<T: Copy> TagQueue<T> {
    pub fn iter(&self) -> impl Iterator<Item = (Position, T)> {
        (self.base..)
            .zip(&self.slots)
            .filter_map(|(at, slot)| Some((Position(at), slot.item?)))
    }

    #[inline]
    pub fn push(&mut self, tag: u64, ignore: u64, item: T) {
        self.slots.push_back(Slot {
            tag,
            ignore,
            item: Some(item),
            next: NO_NEXT,
        });
        self.live += 1;
        if self.chains.is_some() {
            self.chain(self.base + self.slots.len() as u64 - 1);
        }
    }

    /// The oldest item whose tag agrees with this one, outside the bits that either ignores.
    #[inline]
    pub fn find(
        &mut self,
        tag: u64,
        ignore: u64,
        accepts: impl Fn(T) -> bool,
    ) -> Option<(Position, T)> {
        let fits = |slot: &Slot<T>| {
            slot.item
                .filter(|item| (slot.tag ^ tag) & !(slot.ignore | ignore) == 0 && accepts(*item))
        };
        if let Some(item) = fits(self.slots.front()?) {
            return Some((Position(self.base), item));
        }
        if ignore != 0 || (self.chains.is_none() && self.slots.len() < INDEX_FROM) {
            return (self.base..)
                .zip(&self.slots)
                .find_map(|(at, slot)| Some((Position(at), fits(slot)?)));
        }
        if self.chains.is_none() {
            self.chains = Some(Box::default());
            let live: Vec<_> = self.iter().map(|(at, _)| at.0).collect();
            live.into_iter().for_each(|at| self.chain(at));
        }
        let first_in = |key| {
            self.chain_of(key)
                .find_map(|at| Some((Position(at), fits(self.slot(at))?)))
        };
        [first_in(Some(tag)), first_in(None)]
            .into_iter()
            .flatten()
            .min_by_key(|(at, _)| *at)
    }

    #[inline]
    pub fn remove(&mut self, Position(at): Position) {
        if self.chains.is_some() {
            self.unchain(at);
        }
        self.slots[(at - self.base) as usize].item = None;
        self.live -= 1;
        while self.slots.front().is_some_and(|slot| slot.item.is_none()) {
            self.slots.pop_front();
            self.base += 1;
        }
        if self.slots.len() > 2 * self.live + INDEX_FROM / 2 {
            self.slots.retain(|slot| slot.item.is_some());
            self.chains = None;
        }
    }

    fn slot(&self, at: u64) -> &Slot<T> {
        &self.slots[(at - self.base) as usize]
    }

    fn key(&self, at: u64) -> Option<u64> {
        let slot = self.slot(at);
        (slot.ignore == 0).then_some(slot.tag)
    }

    fn chain_of(&self, key: Option<u64>) -> impl Iterator<Item = u64> {
        let first = self
            .chains
            .as_ref()
            .and_then(|chains| chains.get(&key))
            .map(|ends| ends.0);
        std::iter::successors(first, |at| {
            Some(self.slot(*at).next).filter(|next| *next != NO_NEXT)
        })
    }

    fn chain(&mut self, at: u64) {
        let key = self.key(at);
        self.slots[(at - self.base) as usize].next = NO_NEXT;
        let Some(chains) = &mut self.chains else {
            return;
        };
        let (_, last) = chains.entry(key).or_insert((at, at));
        if *last != at {
            self.slots[(*last - self.base) as usize].next = at;
            *last = at;
        }
    }

    fn unchain(&mut self, at: u64) {
        let (key, next) = (self.key(at), self.slot(at).next);
        let previous = self.chain_of(key).take_while(|other| *other != at).last();
        let Some(chains) = &mut self.chains else {
            return;
        };
        if previous.is_none() && next == NO_NEXT {
            chains.remove(&key);
        } else if let Some((first, last)) = chains.get_mut(&key) {
            match previous {
                None => *first = next,
                Some(previous) => {
                    self.slots[(previous - self.base) as usize].next = next;
                    if *last == at {
                        *last = previous;
                    }
                }
            }
        }
    }
}
