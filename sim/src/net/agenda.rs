//! A priority queue of future events, ordered by time and then by when they were added.
//!
//! The earliest few are in a binary heap. When there are many, the others wait in a radix wheel,
//! by the first digit in which their time differs from the heap's horizon, and move down as that
//! nears. So the cost per item hardly grows with their number.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::base::Time;

const DIGIT_BITS: u32 = 6;
const SLOTS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = Time::BITS.div_ceil(DIGIT_BITS) as usize;
/// A heap of more than this starts the wheel.
const FEW: usize = 32;
/// A slot is a chain of chunks, of up to this many items. Pooling keeps chunks in the cache.
const CHUNK: usize = 12;

#[derive(Clone, Copy)]
struct Scheduled<T> {
    time: Time,
    order: u64,
    event: T,
}

impl<T> Scheduled<T> {
    #[inline]
    fn key(&self) -> u128 {
        u128::from(self.time) << 64 | u128::from(self.order)
    }
}

impl<T> PartialEq for Scheduled<T> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl<T> Eq for Scheduled<T> {}

/// The earliest is the greatest.
impl<T> Ord for Scheduled<T> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.key().cmp(&self.key())
    }
}

impl<T> PartialOrd for Scheduled<T> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }

    #[inline]
    fn le(&self, other: &Self) -> bool {
        other.key() <= self.key()
    }
}

pub struct Agenda<T> {
    /// The earliest item.
    first: Option<Scheduled<T>>,
    /// The other item, if there are just two, as in a ping-pong with its acknowledgements.
    second: Option<Scheduled<T>>,
    /// The rest of what is due up to `horizon`. It is empty only if the wheel is.
    soon: BinaryHeap<Scheduled<T>>,
    /// The end of time, while the wheel is empty.
    horizon: Time,
    made: u64,
    /// For each level, the slots that hold something.
    occupied: [u64; LEVELS],
    /// The newest chunk of each slot.
    slots: Vec<Option<usize>>,
    chunks: Vec<Chunk<T>>,
    free_chunks: Vec<usize>,
}

struct Chunk<T> {
    items: Vec<Scheduled<T>>,
    older: Option<usize>,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self {
            first: None,
            second: None,
            soon: BinaryHeap::new(),
            horizon: Time::MAX,
            made: 0,
            occupied: [0; LEVELS],
            slots: Vec::new(),
            chunks: Vec::new(),
            free_chunks: Vec::new(),
        }
    }
}

impl<T: Copy> Agenda<T> {
    #[inline(always)]
    pub fn add(&mut self, time: Time, event: T) {
        self.made += 1;
        let order = self.made;
        let new = Scheduled { time, order, event };
        match &mut self.first {
            None => self.first = Some(new),
            Some(first) if time < first.time => {
                let second = std::mem::replace(first, new);
                self.add_behind(second);
            }
            Some(_) => self.add_behind(new),
        }
    }

    #[inline(always)]
    fn add_behind(&mut self, item: Scheduled<T>) {
        if self.second.is_none() && self.soon.is_empty() {
            self.second = Some(item)
        } else {
            self.add_to_many(item)
        }
    }

    fn add_to_many(&mut self, item: Scheduled<T>) {
        if let Some(second) = self.second.take() {
            self.place(second);
        }
        self.place(item);
        if self.soon.len() > FEW && !self.is_crowded() {
            self.start_wheel();
        }
    }

    #[inline]
    pub fn next_time(&self) -> Option<Time> {
        self.first.as_ref().map(|first| first.time)
    }

    /// The next two items.
    #[inline]
    pub fn peek(&self) -> [Option<T>; 2] {
        [self.first.as_ref(), self.soon.peek()].map(|next| next.map(|it| it.event))
    }

    fn later(&self) -> impl Iterator<Item = &Scheduled<T>> {
        self.chunks.iter().flat_map(|chunk| &chunk.items)
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        (self
            .first
            .iter()
            .chain(&self.second)
            .chain(&self.soon)
            .chain(self.later()))
        .map(|it| it.event)
    }

    pub fn check(&self) {
        let mut rest = self.second.iter().chain(&self.soon).chain(self.later());
        assert!(
            rest.all(|it| self.first.is_some_and(|first| first.key() < it.key())),
            "the first event is the earliest"
        );
        assert!(
            self.soon.iter().all(|it| it.time <= self.horizon),
            "the heap ends at the horizon"
        );
        assert!(
            self.later().all(|it| it.time > self.horizon),
            "the wheel starts past the horizon"
        );
    }

    /// Whether it holds many items.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.horizon != Time::MAX
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<(Time, T)> {
        let Scheduled { time, event, .. } = self.first?;
        self.first = self.second.take();
        if !self.soon.is_empty() {
            self.move_up();
        }
        Some((time, event))
    }

    fn move_up(&mut self) {
        self.first = self.soon.pop();
        if self.is_crowded() && self.soon.is_empty() {
            self.turn_wheel();
        }
    }

    #[inline(always)]
    fn place(&mut self, item: Scheduled<T>) {
        if item.time <= self.horizon {
            self.soon.push(item);
        } else {
            self.place_later(item);
        }
    }

    fn place_later(&mut self, item: Scheduled<T>) {
        let level = (item.time ^ self.horizon).ilog2() / DIGIT_BITS;
        let digit = (item.time >> (level * DIGIT_BITS)) as usize % SLOTS;
        self.occupied[level as usize] |= 1 << digit;
        let newest = &mut self.slots[level as usize * SLOTS + digit];
        let chunk = match newest.map(|key| &mut self.chunks[key]) {
            Some(chunk) if chunk.items.len() < CHUNK => chunk,
            _ => {
                let key = self.free_chunks.pop().unwrap_or_else(|| {
                    self.chunks.push(Chunk {
                        items: Vec::with_capacity(CHUNK),
                        older: None,
                    });
                    self.chunks.len() - 1
                });
                let chunk = &mut self.chunks[key];
                chunk.older = newest.replace(key);
                chunk
            }
        };
        chunk.items.push(item);
    }

    #[cold]
    fn start_wheel(&mut self) {
        let Some(first) = (self.soon.peek().map(|it| it.time)).filter(|time| *time < Time::MAX)
        else {
            return;
        };
        self.horizon = first;
        self.slots.resize(LEVELS * SLOTS, None);
        let mut all = std::mem::take(&mut self.soon).into_vec();
        for later in all.extract_if(.., |it| it.time > first) {
            self.place(later);
        }
        self.soon = all.into();
    }

    /// Moves the horizon to the earliest slot, until something is within it.
    fn turn_wheel(&mut self) {
        while self.soon.is_empty() {
            let Some(level) = self.occupied.iter().position(|slots| *slots != 0) else {
                self.horizon = Time::MAX;
                return;
            };
            let digit = self.occupied[level].trailing_zeros() as usize;
            self.occupied[level] &= !(1 << digit);
            let mut next = self.slots[level * SLOTS + digit].take();
            let within: Time = (1 << (level as u32 * DIGIT_BITS)) - 1;
            // One chunk goes to the heap whole. More are spread over the levels below.
            self.horizon = match next.map(|key| &self.chunks[key]) {
                Some(Chunk { items, older: None }) => items[0].time | within,
                Some(Chunk { items, .. }) => items[0].time & !within,
                None => continue,
            };
            while let Some(key) = next {
                let mut items = std::mem::take(&mut self.chunks[key].items);
                items.drain(..).for_each(|it| self.place(it));
                (self.chunks[key].items, next) = (items, self.chunks[key].older);
                self.free_chunks.push(key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use muslin_models::random::mix;

    #[test]
    fn it_agrees_with_a_sorted_set_at_every_size_and_spread() {
        for seed in 0..200 {
            let (mut agenda, mut expected) = (Agenda::default(), BTreeSet::new());
            let mut now: Time = 0;
            for step in 0..1500_u64 {
                let random = mix(mix(0, seed), step);
                let is_growing = step / (50 + seed) % 2 == 0;
                if random.is_multiple_of(8) != is_growing {
                    let bits = 1 + (random >> 8) % (1 + seed % 64);
                    let time =
                        (now.saturating_sub(2)).saturating_add(mix(random, 1) >> (64 - bits));
                    agenda.add(time, step);
                    expected.insert((time, step));
                } else {
                    let first = expected.pop_first();
                    assert_eq!(agenda.pop(), first, "seed {seed}, step {step}");
                    now = first.map_or(now, |(time, _)| time);
                }
                if step % 64 == 0 {
                    agenda.check();
                }
                assert_eq!(agenda.next_time(), expected.first().map(|it| it.0));
            }
        }
    }
}
