use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

/// The random choices of one script.
pub(super) struct Rng(Xoshiro256PlusPlus);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn word(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// From `low` to `high`, both included.
    pub fn between(&mut self, low: usize, high: usize) -> usize {
        low + (self.word() % (high - low + 1) as u64) as usize
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.between(0, 99) < chance
    }

    /// `value` with this chance in percent, and otherwise the default.
    pub fn maybe<T: Default>(&mut self, chance: usize, value: T) -> T {
        if self.percent(chance) {
            value
        } else {
            T::default()
        }
    }

    pub fn any<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        Some(items[self.between(0, items.len().checked_sub(1)?)].clone())
    }

    pub fn pick<T: Copy, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.between(0, N - 1)]
    }

    pub fn weighted<T: Copy>(&mut self, items: &[(usize, T)]) -> T {
        let mut left = self.between(1, items.iter().map(|(weight, _)| weight).sum());
        let is_reached = |(weight, _): &&(usize, T)| {
            left = left.saturating_sub(*weight);
            left == 0
        };
        items.iter().find(is_reached).expect("the weights add up").1
    }

    /// A size in bytes. Providers change protocol at powers of two, so many lie beside one.
    pub fn size(&mut self) -> usize {
        match self.between(0, 19) {
            0 => 0,
            1..=8 => self.between(1, 64),
            9..=11 => self.between(65, 2000),
            12..=14 => (1 << self.between(6, 12)) + self.between(0, 2) - 1,
            15..=16 => (1 << self.between(12, 17)) + self.between(0, 2) - 1,
            17..=18 => self.between(2000, 40_000),
            _ => self.between(40_000, 300_000),
        }
    }

    /// Mostly one buffer of `size` bytes, and sometimes up to four.
    pub fn split(&mut self, size: usize) -> Vec<usize> {
        let (mut sizes, mut left) = (Vec::new(), size);
        if size >= 8 && self.percent(15) {
            for _ in 0..self.between(1, 3) {
                sizes.push(self.between(1, left / 2));
                left -= sizes[sizes.len() - 1];
            }
        }
        sizes.push(left);
        sizes
    }
}
