//! Tables of objects, each of which belongs to one rank.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Index, IndexMut};

use muslin_verbs::{Handle, errno};

use super::adapter::Adapter;
use super::caller::Caller;
use super::problems::{Result, Topic};

/// Gives out handles, and never the same one twice.
#[derive(Default)]
pub struct Handles(Handle);

impl Handles {
    pub fn next(&mut self) -> Handle {
        self.0 = self.0.wrapping_add(1);
        self.0
    }
}

pub struct Held<T> {
    /// The call that made it.
    pub maker: Caller,
    pub adapter: Adapter,
    /// 0 for the connection manager's objects, which belong to no context.
    pub context: Handle,
    pub item: T,
}

impl<T> Held<T> {
    /// Another object in the same context.
    pub fn beside<U>(&self, maker: Caller, item: U) -> Held<U> {
        Held {
            maker,
            adapter: self.adapter,
            context: self.context,
            item,
        }
    }

    pub fn rank(&self) -> usize {
        self.maker.rank
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.item
    }
}

impl<T> DerefMut for Held<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.item
    }
}

pub struct Objects<T> {
    /// What a report calls one.
    noun: &'static str,
    table: BTreeMap<Handle, Held<T>>,
}

impl<T> Objects<T> {
    pub fn new(noun: &'static str) -> Self {
        Self {
            noun,
            table: BTreeMap::new(),
        }
    }

    /// Looks up a handle that came from a program.
    pub fn find(&mut self, caller: Caller, handle: Handle) -> Result<&mut Held<T>> {
        let found = self
            .table
            .get_mut(&handle)
            .filter(|it| it.rank() == caller.rank);
        found.ok_or_else(|| {
            let why = format!(
                "its {} has been destroyed, or never was one of this process's",
                self.noun
            );
            Topic::BadHandle.refusal(errno::EINVAL, why)
        })
    }

    pub fn get(&self, handle: Handle) -> Option<&Held<T>> {
        self.table.get(&handle)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut Held<T>> {
        self.table.get_mut(&handle)
    }

    pub fn insert(&mut self, handle: Handle, object: Held<T>) {
        self.table.insert(handle, object);
    }

    pub fn remove(&mut self, handle: Handle) -> Option<Held<T>> {
        self.table.remove(&handle)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Handle, &Held<T>)> {
        self.table.iter().map(|(handle, it)| (*handle, it))
    }

    pub fn select(&self, is_wanted: impl Fn(&Held<T>) -> bool) -> Vec<Handle> {
        self.iter()
            .filter(|(_, it)| is_wanted(it))
            .map(|(handle, _)| handle)
            .collect()
    }
}

impl<T> Index<Handle> for Objects<T> {
    type Output = Held<T>;

    fn index(&self, handle: Handle) -> &Held<T> {
        &self.table[&handle]
    }
}

impl<T> IndexMut<Handle> for Objects<T> {
    fn index_mut(&mut self, handle: Handle) -> &mut Held<T> {
        self.table
            .get_mut(&handle)
            .expect("the handle has been looked up")
    }
}
