//! An ordered queue that is searched by tag, for posted receives and for unexpected messages.
//!
//! A single item is stored inline, and a short queue is scanned. A long one gets an index by tag,
//! beside a list of its wildcards.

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

struct Overflow<T> {
    slots: VecDeque<Slot<T>>,
    /// The position of the front slot.
    base: u64,
    live: usize,
    chains: Option<Box<Chains>>,
}

/// Where an item is. It holds until the queue next changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(u64);

const LONE: Position = Position(u64::MAX);

pub struct TagQueue<T> {
    /// An item that found the queue empty, which is therefore the oldest.
    lone: Option<T>,
    tag: u64,
    ignore: u64,
    others: Option<Box<Overflow<T>>>,
}

impl<T> Default for TagQueue<T> {
    fn default() -> Self {
        Self {
            lone: None,
            tag: 0,
            ignore: 0,
            others: None,
        }
    }
}

impl<T: Copy> TagQueue<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.lone.is_none() && self.others.as_ref().is_none_or(|others| others.live == 0)
    }

    pub fn len(&self) -> usize {
        usize::from(self.lone.is_some()) + self.others.as_ref().map_or(0, |others| others.live)
    }

    #[inline(always)]
    pub fn lone(&self) -> Option<T> {
        self.lone
    }

    pub fn iter(&self) -> impl Iterator<Item = (Position, T)> {
        let lone = self.lone.map(|item| (LONE, item));
        (lone.into_iter()).chain(self.others.iter().flat_map(|others| others.iter()))
    }

    pub fn items(&self) -> impl Iterator<Item = T> {
        self.iter().map(|(_, item)| item)
    }

    pub fn check(&self) {
        let Some(rest) = &self.others else { return };
        assert_eq!(rest.iter().count(), rest.live, "a queue counts its items");
        if rest.chains.is_some() {
            let is_indexed = |at| rest.chain_of(rest.key(at)).any(|it| it == at);
            assert!(
                rest.iter().all(|(at, _)| is_indexed(at.0)),
                "the index has every item"
            );
        }
    }

    #[inline(always)]
    pub fn push(&mut self, tag: u64, ignore: u64, item: T) {
        if self.is_empty() {
            (self.lone, self.tag, self.ignore) = (Some(item), tag, ignore);
        } else {
            self.others.get_or_insert_default().push(tag, ignore, item);
        }
    }

    /// The oldest item whose tag agrees with this one, outside the bits that either ignores.
    #[inline(always)]
    pub fn find(
        &mut self,
        tag: u64,
        ignore: u64,
        accepts: impl Fn(T) -> bool,
    ) -> Option<(Position, T)> {
        match self.lone {
            Some(item) if (self.tag ^ tag) & !(self.ignore | ignore) == 0 && accepts(item) => {
                Some((LONE, item))
            }
            _ => self.others.as_mut()?.find(tag, ignore, accepts),
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, position: Position) {
        match &mut self.others {
            Some(others) if position != LONE => others.remove(position),
            _ => self.lone = None,
        }
    }
}

impl<T> Default for Overflow<T> {
    fn default() -> Self {
        Self {
            slots: VecDeque::new(),
            base: 0,
            live: 0,
            chains: None,
        }
    }
}

impl<T: Copy> Overflow<T> {
    fn iter(&self) -> impl Iterator<Item = (Position, T)> {
        (self.base..)
            .zip(&self.slots)
            .filter_map(|(at, slot)| Some((Position(at), slot.item?)))
    }

    #[inline(never)]
    fn push(&mut self, tag: u64, ignore: u64, item: T) {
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

    #[inline(never)]
    fn find(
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

    #[inline(never)]
    fn remove(&mut self, Position(at): Position) {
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
