//! Keyed random numbers. Each is a hash of the seed, the operation and the purpose, so removing one
//! decision from a run does not shift the others, as it would in a shared stream.

/// What a random number is for.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// The delay of one kind of packet.
    Delay(u8),
    /// The chance in a clause.
    Chance(u32),
    /// The value of one field.
    Garbage(u32),
    /// How the release of a multi-receive buffer is reported.
    Release,
}

/// Folds a value into a hash, with one step of SplitMix64. The digest uses it too. It is written out
/// because `rand_xoshiro` seeds through a call that costs five times the step.
#[inline(always)]
pub fn mix(hash: u64, value: u64) -> u64 {
    let state = (hash ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

/// Identifies an operation within a run. It is packed to keep the records of operations small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))]
pub struct Serial {
    /// The rank that posted it.
    pub rank: u32,
    /// How many operations that rank had posted before.
    pub number: u64,
}

/// The random numbers of one seed.
#[derive(Clone, Copy, Debug)]
pub struct Random(u64);

impl Random {
    /// The numbers of this seed.
    pub fn new(seed: u64) -> Self {
        Self(mix(0, seed))
    }

    /// The number for one decision about one operation.
    #[inline(always)]
    pub fn draw(self, serial: Serial, purpose: Purpose) -> u64 {
        let purpose = match purpose {
            Purpose::Delay(kind) => u64::from(kind) << 2,
            Purpose::Chance(clause) => u64::from(clause) << 2 | 1,
            Purpose::Garbage(field) => u64::from(field) << 2 | 2,
            Purpose::Release => 3,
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
    fn mixing_is_splitmix64() {
        assert_eq!(mix(0, 0), 0xe220_a839_7b1d_cdaf);
    }
}
