//! The numbers by which a compiled model refers to its rules and pools.

/// A rule's index in its model's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleId(pub u16);

/// A pool's number among those of its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(pub u8);

/// A set of a model's pools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolSet(u16);

impl PoolSet {
    /// The most pools that a model may have.
    pub const CAPACITY: usize = u16::BITS as usize;

    /// The set of one pool.
    #[inline]
    pub fn of(id: PoolId) -> Self {
        Self(1 << id.0)
    }

    /// Whether it has no pool.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether it has this pool.
    #[inline]
    pub fn has(self, id: PoolId) -> bool {
        self.0 >> id.0 & 1 != 0
    }

    /// Its pools.
    pub fn ids(self) -> impl Iterator<Item = PoolId> {
        (0..Self::CAPACITY as u8)
            .map(PoolId)
            .filter(move |id| self.has(*id))
    }

    /// The pools of either set.
    #[inline]
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The pools of both sets.
    #[inline]
    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Its pools that `other` lacks.
    #[inline]
    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
