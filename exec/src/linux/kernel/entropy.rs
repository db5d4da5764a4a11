//! Random bytes, from the seed.

use muslin_models::random::mix;
use rustc_hash::FxHashMap;

use super::call::{Caller, Handled, Verdict};
use crate::linux::units::ProcessId;

/// The most bytes that one call gives, as on Linux.
const MOST_BYTES: u64 = (32 << 20) - 1;

/// Each process has a stream of its own, so that the order of processes changes nobody's numbers.
pub struct Entropy {
    seed: u64,
    drawn: FxHashMap<ProcessId, u64>,
}

impl Entropy {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            drawn: FxHashMap::default(),
        }
    }

    pub fn draw(&mut self, process: ProcessId, len: usize) -> Vec<u8> {
        let key = mix(
            mix(u64::from_be_bytes(*b"\0entropy"), self.seed),
            process.0 as u64,
        );
        let drawn = self.drawn.entry(process).or_default();
        let first = std::mem::replace(drawn, *drawn + len.div_ceil(8) as u64);
        (first..)
            .flat_map(|index| mix(key, index).to_ne_bytes())
            .take(len)
            .collect()
    }

    /// Fills these buffers, each an address and a length.
    pub fn fill(
        &mut self,
        caller: &Caller,
        buffers: impl IntoIterator<Item = (u64, u64)>,
    ) -> Handled {
        let mut total = 0;
        for (address, len) in buffers {
            let len = len.min(MOST_BYTES - total);
            caller.write(address, &self.draw(caller.process, len as usize))?;
            total += len;
        }
        Ok(Verdict::Done(total as i64))
    }
}
