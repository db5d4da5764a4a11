//! Objects by id. An id is never valid again once its object is removed.

use muslin_transport::{Code, Error, Result};
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

pub(super) struct Table<T> {
    noun: &'static str,
    slots: SlotMap<DefaultKey, T>,
}

#[inline]
fn key(id: u64) -> DefaultKey {
    KeyData::from_ffi(id).into()
}

impl<T> Table<T> {
    pub fn new(noun: &'static str) -> Self {
        Self {
            noun,
            slots: SlotMap::new(),
        }
    }

    pub fn insert(&mut self, object: T) -> u64 {
        self.slots.insert(object).data().as_ffi()
    }

    #[inline]
    pub fn find(&self, id: u64) -> Option<&T> {
        self.slots.get(key(id))
    }

    #[inline]
    pub fn find_mut(&mut self, id: u64) -> Option<&mut T> {
        self.slots.get_mut(key(id))
    }

    #[inline]
    pub fn get(&self, id: u64, call: &'static str) -> Result<&T> {
        self.find(id).ok_or_else(|| not_open(self.noun, call))
    }

    #[inline]
    pub fn get_mut(&mut self, id: u64, call: &'static str) -> Result<&mut T> {
        let noun = self.noun;
        self.find_mut(id).ok_or_else(|| not_open(noun, call))
    }

    pub fn remove(&mut self, id: u64) -> Option<T> {
        self.slots.remove(key(id))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.slots
            .iter()
            .map(|(key, object)| (key.data().as_ffi(), object))
    }

    pub fn any(&self, test: impl Fn(&T) -> bool) -> bool {
        self.iter().any(|(_, object)| test(object))
    }

    pub fn ids_where(&self, test: impl Fn(&T) -> bool) -> Vec<u64> {
        let chosen = self.iter().filter(|(_, object)| test(object));
        chosen.map(|(id, _)| id).collect()
    }
}

#[cold]
pub(super) fn not_open(noun: &str, call: &'static str) -> Error {
    Error::refused(call, Code::EINVAL, format!("the {noun} is not open"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_id_does_not_reach_the_slots_next_object() {
        let mut table = Table::new("thing");
        let old = table.insert('a');
        assert_eq!(table.remove(old), Some('a'));
        let new = table.insert('b');
        assert_eq!((table.find(old), table.find(new)), (None, Some(&'b')));
        assert_eq!(table.remove(old), None);
    }
}
