//! Dense storage with typed indices. Slots are reused last-in, first-out, so a run repeats exactly.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

pub(super) trait Key: Copy {
    fn at(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(super) struct $name(pub u32);

        impl Key for $name {
            #[inline]
            fn at(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline]
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

keys! {
    DomainKey, AvKey, CqKey, CounterKey, EqKey, ListenerKey, RegionKey, RequestKey,
    /// An endpoint.
    Ep,
    /// One direction between two endpoints. Directions are made in pairs.
    LinkKey,
    /// A transmit operation.
    Tx,
    /// A posted receive.
    Rx,
    IncidentKey,
    /// An entry that is held back.
    LateKey,
    /// A part of the agenda.
    ChunkKey,
}

impl LinkKey {
    #[inline]
    pub fn reverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

pub(super) struct Table<K, T> {
    items: Vec<T>,
    free: Vec<u32>,
    key: PhantomData<K>,
}

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            free: Vec::new(),
            key: PhantomData,
        }
    }
}

impl<K: Key, T> Table<K, T> {
    #[inline]
    pub fn insert(&mut self, item: T) -> K {
        if let Some(index) = self.free.pop() {
            self.items[index as usize] = item;
            return K::at(index as usize);
        }
        self.items.push(item);
        K::at(self.items.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.items.len() - self.free.len()
    }

    pub fn reserve(&mut self, count: usize) {
        self.items.reserve_exact(count);
    }

    /// A slot to fill in place. It holds a dead item, whose buffers can be used again.
    #[inline(always)]
    pub fn vacancy(&mut self, blank: fn() -> T) -> (K, &mut T) {
        let index = self.free.pop().unwrap_or_else(|| self.grow(blank)) as usize;
        (K::at(index), &mut self.items[index])
    }

    #[cold]
    fn grow(&mut self, blank: fn() -> T) -> u32 {
        self.items.push(blank());
        self.items.len() as u32 - 1
    }

    /// Lets a slot be used again. Its item stays in place until then, and must say that it is dead.
    #[inline]
    pub fn recycle(&mut self, key: K) {
        self.free.push(key.index() as u32);
    }

    /// The item with a number that came from outside.
    #[inline]
    pub fn find(&self, number: u64) -> Option<(K, &T)> {
        let index = usize::try_from(number).ok()?;
        Some((K::at(index), self.items.get(index)?))
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        self.items
            .iter()
            .enumerate()
            .map(|(index, item)| (K::at(index), item))
    }
}

impl<K: Key, T> Index<K> for Table<K, T> {
    type Output = T;

    #[inline]
    fn index(&self, key: K) -> &T {
        &self.items[key.index()]
    }
}

impl<K: Key, T> IndexMut<K> for Table<K, T> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut T {
        &mut self.items[key.index()]
    }
}
