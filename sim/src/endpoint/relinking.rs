//! A list of unexpected messages from which a claimed one is unlinked twice: `claim_unlinks_twice`.
//!
//! The second unlinking joins the neighbours that the message had at the peek. That cuts off what
//! has come between them since, and where a neighbour has been freed, it leaves a dangling link.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::base::Tx;

/// The damage to an endpoint's list of tagged messages. Each method gets that list as it is now.
#[derive(Default)]
pub struct Relinking {
    /// Each unlinked message's neighbours. `None` is the head of the list.
    neighbours: FxHashMap<Tx, [Option<Tx>; 2]>,
    /// Whether a walk past the last message meets freed memory.
    is_end_dangling: bool,
    /// Whether new messages are appended to a freed one, where no walk finds them.
    is_tail_freed: bool,
    /// A message whose backward link dangles, so that removing it leaves it in the list.
    unremovable: Option<Tx>,
}

impl Relinking {
    pub fn is_end_dangling(&self) -> bool {
        self.is_end_dangling
    }

    pub fn loses_new_messages(&self) -> bool {
        self.is_tail_freed || self.is_end_dangling
    }

    /// A message is about to leave the list, for a claim or for good.
    pub(super) fn unlink(&mut self, list: &[Tx], tx: Tx) {
        let Some(index) = list.iter().position(|it| *it == tx) else {
            return;
        };
        let next = list.get(index + 1).copied();
        self.neighbours
            .insert(tx, [list[..index].last().copied(), next]);
        self.is_end_dangling |= self.unremovable == Some(tx);
        self.is_tail_freed &= next.is_some();
    }

    /// A claimed message is received or discarded. Returns the part of the list that is cut off.
    pub(super) fn unlink_again(&mut self, list: &[Tx], tx: Tx) -> Range<usize> {
        let [previous, next] = self.neighbours.remove(&tx).unwrap_or_default();
        let index_of = |tx| list.iter().position(|it| *it == tx);
        let start = previous.map_or(Some(0), |it| Some(index_of(it)? + 1));
        match (start, next.map_or(Some(list.len()), index_of)) {
            (Some(start), Some(end)) => start..end,
            (Some(start), None) => {
                self.is_end_dangling = true;
                start..list.len()
            }
            (None, end) => {
                self.is_tail_freed |= next.is_none();
                self.unremovable = next.filter(|_| end.is_some()).or(self.unremovable);
                0..0
            }
        }
    }
}
