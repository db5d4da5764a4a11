//! Objects by id. An id is never valid again once its object is removed.

use muslin_transport::{Code, Error, Result};

pub(super) struct Table<T> {
    noun: &'static str,
    /// Each slot's generation, which is the upper half of its id, and its object.
    slots: Vec<(u32, Option<T>)>,
    free: Vec<u32>,
}

impl<T> Table<T> {
    pub fn new(noun: &'static str) -> Self {
        Self {
            noun,
            slots: Vec::new(),
            free: Vec::new(),
        }
    }

    pub fn insert(&mut self, object: T) -> u64 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() as u32 - 1
        });
        let slot = &mut self.slots[index as usize];
        slot.1 = Some(object);
        u64::from(slot.0) << 32 | u64::from(index)
    }

    #[inline]
    pub fn find(&self, id: u64) -> Option<&T> {
        let (generation, object) = self.slots.get(id as u32 as usize)?;
        object.as_ref().filter(|_| *generation == (id >> 32) as u32)
    }

    #[inline]
    pub fn find_mut(&mut self, id: u64) -> Option<&mut T> {
        let (generation, object) = self.slots.get_mut(id as u32 as usize)?;
        object.as_mut().filter(|_| *generation == (id >> 32) as u32)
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
        self.find(id)?;
        self.free.push(id as u32);
        let (generation, object) = &mut self.slots[id as u32 as usize];
        *generation = generation.wrapping_add(1);
        object.take()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        (0..).zip(&self.slots).filter_map(|(index, slot)| {
            let id: u64 = u64::from(slot.0) << 32 | index;
            Some((id, slot.1.as_ref()?))
        })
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
