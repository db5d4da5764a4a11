//! Which block lies in which slot of the server's pool.

use muslin::{Memory, Result};

use crate::protocol::BLOCK;

#[derive(Clone, Default)]
struct Slot {
    key: Option<u64>,
    /// How many transfers are reading it. It cannot be evicted meanwhile.
    pins: usize,
    last_use: u64,
}

pub(crate) struct Store {
    pool: Memory,
    slots: Vec<Slot>,
    uses: u64,
}

impl Store {
    pub fn new(pool: &Memory) -> Self {
        Self {
            pool: pool.clone(),
            slots: vec![Slot::default(); pool.len() / BLOCK],
            uses: 0,
        }
    }

    /// The slot of a block, which is computed if need be. `None` if every slot is pinned.
    pub fn pin(&mut self, key: u64) -> Result<Option<usize>> {
        let usable = (self.slots.iter_mut().enumerate())
            .filter(|(_, it)| it.key == Some(key) || it.pins == 0);
        let Some((index, slot)) = usable.min_by_key(|(_, it)| (it.key != Some(key), it.last_use))
        else {
            return Ok(None);
        };
        if slot.key.replace(key) != Some(key) {
            self.pool.write(index * BLOCK, &crate::compute(key))?;
        }
        self.uses += 1;
        (slot.pins, slot.last_use) = (slot.pins + 1, self.uses);
        Ok(Some(index))
    }

    pub fn unpin(&mut self, slot: usize) {
        self.slots[slot].pins -= 1;
    }

    pub fn pins(&self) -> usize {
        self.slots.iter().map(|slot| slot.pins).sum()
    }
}
