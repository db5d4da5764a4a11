//! Keyed randomness. No decision shares a stream with another, so removing one leaves the rest.

use rand::{RngCore, SeedableRng};
use rand_xoshiro::SplitMix64;

/// What a random number is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    /// The delay of one kind of packet.
    Delay(u8),
    /// The chance in a clause.
    Chance(u32),
    /// The value of one field.
    Garbage(u32),
}

/// Folds a value into a hash. The digest uses it too.
#[inline]
pub(crate) fn mix(hash: u64, value: u64) -> u64 {
    SplitMix64::seed_from_u64(hash ^ value).next_u64()
}

/// An operation, as decisions name it: its rank and that rank's count of operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Serial {
    pub rank: u32,
    pub number: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(mix(0, seed))
    }

    #[inline]
    pub fn draw(self, serial: Serial, purpose: Purpose) -> u64 {
        let purpose = match purpose {
            Purpose::Delay(kind) => u64::from(kind) << 2,
            Purpose::Chance(clause) => u64::from(clause) << 2 | 1,
            Purpose::Garbage(field) => u64::from(field) << 2 | 2,
        };
        mix(
            mix(self.0, purpose << 32 | u64::from(serial.rank)),
            serial.number,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first output of SplitMix64 from 0, as published with the algorithm.
    #[test]
    fn an_upgrade_cannot_change_what_a_seed_means() {
        assert_eq!(mix(0, 0), 0xe220_a839_7b1d_cdaf);
    }
}
