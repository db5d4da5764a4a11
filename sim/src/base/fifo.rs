//! A queue that stores its first item inline. Most queues of a job rarely hold two items, so they
//! need no allocation and cause no extra cache miss.

use std::collections::VecDeque;

#[allow(clippy::box_collection, reason = "it keeps the queue small")]
pub struct Fifo<T> {
    rest: Option<Box<VecDeque<T>>>,
    /// `None` only if the queue is empty.
    front: Option<T>,
}

/// `push_back`, with room for only one item at first. A `VecDeque` would make room for four.
#[inline(always)]
pub fn push_sparingly<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.capacity() == 0 {
        queue.reserve_exact(1);
    }
    queue.push_back(item);
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        let (front, rest) = (None, None);
        Self { front, rest }
    }
}

impl<T: Copy> Fifo<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.front.is_none()
    }

    pub fn len(&self) -> usize {
        usize::from(self.front.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (self.front.iter()).chain(self.rest.iter().flat_map(|rest| rest.iter()))
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&T> {
        self.front.as_ref()
    }

    #[inline(always)]
    pub fn push_back(&mut self, item: T) {
        match self.front {
            None => self.front = Some(item),
            Some(_) => self.push_behind(item),
        }
    }

    #[inline(never)]
    fn push_behind(&mut self, item: T) {
        self.rest().push_back(item);
    }

    #[inline(always)]
    pub fn drop_front(&mut self) {
        match &mut self.rest {
            Some(rest) if !rest.is_empty() => self.front = rest.pop_front(),
            _ => self.front = None,
        }
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<T> {
        let front = self.front?;
        self.drop_front();
        Some(front)
    }

    fn rest(&mut self) -> &mut VecDeque<T> {
        (self.rest).get_or_insert_with(|| Box::new(VecDeque::with_capacity(1)))
    }
}
