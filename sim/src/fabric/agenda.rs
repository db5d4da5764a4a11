//! The things that are due, in order of time and then of making.
//!
//! The earliest few are in a binary heap. When there are many, the others wait in a radix wheel,
//! by the first digit in which their time differs from the heap's horizon, and move down as that
//! nears. So the cost per item hardly grows with their number.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::Time;
use super::table::{ChunkKey, Table};

const DIGIT_BITS: u32 = 6;
const SLOTS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = Time::BITS.div_ceil(DIGIT_BITS) as usize;
/// A heap of more than this starts the wheel.
const FEW: usize = 32;
/// A slot is a chain of chunks, of up to so many items. Chunks are pooled, so they stay in the cache.
const CHUNK: usize = 12;

#[derive(Clone, Copy)]
struct Appointment<T> {
    time: Time,
    order: u64,
    due: T,
}

impl<T> Appointment<T> {
    #[inline]
    fn key(&self) -> u128 {
        u128::from(self.time) << 64 | u128::from(self.order)
    }
}

impl<T> PartialEq for Appointment<T> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl<T> Eq for Appointment<T> {}

/// The earliest is the greatest.
impl<T> Ord for Appointment<T> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.key().cmp(&self.key())
    }
}

impl<T> PartialOrd for Appointment<T> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }

    #[inline]
    fn le(&self, other: &Self) -> bool {
        other.key() <= self.key()
    }
}

pub(super) struct Agenda<T> {
    /// The earliest item, which in a small job is mostly the only one.
    first: Option<Appointment<T>>,
    /// The rest of what is due up to `horizon`. It is empty only if the wheel is.
    soon: BinaryHeap<Appointment<T>>,
    /// The end of time, while the wheel is empty.
    horizon: Time,
    made: u64,
    /// For each level, the slots that hold something.
    occupied: [u64; LEVELS],
    /// The newest chunk of each slot.
    slots: Vec<Option<ChunkKey>>,
    chunks: Table<ChunkKey, Chunk<T>>,
}

struct Chunk<T> {
    items: Vec<Appointment<T>>,
    older: Option<ChunkKey>,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self {
            first: None,
            soon: BinaryHeap::new(),
            horizon: Time::MAX,
            made: 0,
            occupied: [0; LEVELS],
            slots: Vec::new(),
            chunks: Table::default(),
        }
    }
}

impl<T: Copy> Agenda<T> {
    #[inline(always)]
    pub fn add(&mut self, time: Time, due: T) {
        self.made += 1;
        let order = self.made;
        let new = Appointment { time, order, due };
        match &mut self.first {
            None => self.first = Some(new),
            Some(first) if time < first.time => {
                let second = std::mem::replace(first, new);
                self.add_behind(second);
            }
            Some(_) => self.add_behind(new),
        }
    }

    fn add_behind(&mut self, appointment: Appointment<T>) {
        self.place(appointment);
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
        [self.first.as_ref(), self.soon.peek()].map(|next| next.map(|it| it.due))
    }

    /// Whether it holds many items.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.horizon != Time::MAX
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<(Time, T)> {
        let Appointment { time, due, .. } = self.first.take()?;
        if !self.soon.is_empty() {
            self.move_up();
        }
        Some((time, due))
    }

    fn move_up(&mut self) {
        self.first = self.soon.pop();
        if self.is_crowded() && self.soon.is_empty() {
            self.turn_wheel();
        }
    }

    #[inline(always)]
    fn place(&mut self, appointment: Appointment<T>) {
        if appointment.time <= self.horizon {
            self.soon.push(appointment);
        } else {
            self.place_later(appointment);
        }
    }

    fn place_later(&mut self, appointment: Appointment<T>) {
        let level = (appointment.time ^ self.horizon).ilog2() / DIGIT_BITS;
        let digit = (appointment.time >> (level * DIGIT_BITS)) as usize % SLOTS;
        self.occupied[level as usize] |= 1 << digit;
        let newest = &mut self.slots[level as usize * SLOTS + digit];
        let chunk = match newest.map(|key| &mut self.chunks[key]) {
            Some(chunk) if chunk.items.len() < CHUNK => chunk,
            _ => {
                let (key, chunk) = self.chunks.vacancy(|| Chunk {
                    items: Vec::with_capacity(CHUNK),
                    older: None,
                });
                chunk.older = newest.replace(key);
                chunk
            }
        };
        chunk.items.push(appointment);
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
                self.chunks.recycle(key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::fabric::mix;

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
                assert_eq!(agenda.next_time(), expected.first().map(|it| it.0));
            }
        }
    }
}
