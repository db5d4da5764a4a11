//! The result of an out-of-band exchange.

use std::ops::Index;
use std::rc::Rc;

/// Every rank's bytes from one exchange, indexed by rank. Simulated ranks share one copy.
#[derive(Clone, Debug)]
pub struct Gathered(Rc<[Vec<u8>]>);

impl Gathered {
    /// The contributions, in the order of the ranks.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice)
    }

    /// Whether both are handles on one exchange.
    #[doc(hidden)]
    pub fn is_same(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl FromIterator<Vec<u8>> for Gathered {
    fn from_iter<I: IntoIterator<Item = Vec<u8>>>(contributions: I) -> Self {
        Self(contributions.into_iter().collect())
    }
}

impl Index<usize> for Gathered {
    type Output = [u8];

    fn index(&self, rank: usize) -> &[u8] {
        &self.0[rank]
    }
}
