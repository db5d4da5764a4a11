//! The keys by which one part refers to what another owns.
//!
//! Operations and regions come and go, so their keys carry a generation: a stale key finds nothing.
//! Other objects stay in their [`Table`] after they close, because peers and reports still name them.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use muslin_transport::RegionId;
use slotmap::{Key as _, KeyData};

slotmap::new_key_type! {
    /// A transfer: a send, write, read or atomic.
    pub struct Tx;
    /// A posted receive.
    pub struct Rx;
    /// A registered region.
    pub struct RegionKey;
    /// Pages that a provider has pinned.
    pub struct PinKey;
    /// A completion entry that is held back for a time.
    pub struct LateKey;
    /// A packet or a timer of the simulated adapter.
    pub struct PacketKey;
}

impl From<RegionId> for RegionKey {
    #[inline]
    fn from(id: RegionId) -> Self {
        KeyData::from_ffi(id.0).into()
    }
}

impl From<RegionKey> for RegionId {
    fn from(key: RegionKey) -> Self {
        Self(key.data().as_ffi())
    }
}

pub trait TableKey: Copy {
    fn at(index: usize) -> Self;
    fn index(self) -> usize;

    /// The number by which a driver knows the object.
    fn number(self) -> u64 {
        self.index() as u64
    }
}

macro_rules! table_keys {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl TableKey for $name {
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

table_keys! {
    DomainKey, AvKey, CqKey, CounterKey, EqKey, ListenerKey, RequestKey, IncidentKey,
    /// An endpoint.
    Ep,
    /// One direction between two endpoints. The two directions have neighbouring keys.
    LinkKey,
}

impl LinkKey {
    #[inline]
    pub fn reverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// A list that only grows, so that a key is never used twice.
pub struct Table<K, T>(Vec<T>, PhantomData<K>);

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<K: TableKey, T> Table<K, T> {
    /// The key that the next item will get.
    pub fn next_key(&self) -> K {
        K::at(self.0.len())
    }

    pub fn push(&mut self, item: T) -> K {
        self.0.push(item);
        K::at(self.0.len() - 1)
    }

    pub fn reserve(&mut self, count: usize) {
        self.0.reserve_exact(count);
    }

    /// Looks up a number that came from a driver.
    #[inline]
    pub fn find(&self, number: u64) -> Option<(K, &T)> {
        let index = usize::try_from(number).ok()?;
        Some((K::at(index), self.0.get(index)?))
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        self.0
            .iter()
            .enumerate()
            .map(|(index, item)| (K::at(index), item))
    }
}

impl<K: TableKey, T> Index<K> for Table<K, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: K) -> &T {
        &self.0[key.index()]
    }
}

impl<K: TableKey, T> IndexMut<K> for Table<K, T> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut T {
        &mut self.0[key.index()]
    }
}

/// Lets the rest of the engine read a part's records by key. Only the part can change them.
macro_rules! read_by_key {
    ($part:ty, $field:ident[$key:ty] -> $record:ty) => {
        impl std::ops::Index<$key> for $part {
            type Output = $record;

            #[inline(always)]
            fn index(&self, key: $key) -> &$record {
                &self.$field[key]
            }
        }
    };
}
pub(crate) use read_by_key;

/// The item at `index` of a list that grows on demand.
#[inline(always)]
pub fn grown<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(list: &mut Vec<T>, len: usize) {
        list.resize_with(len, T::default);
    }
    if list.len() <= index {
        grow(list, index + 1);
    }
    &mut list[index]
}
