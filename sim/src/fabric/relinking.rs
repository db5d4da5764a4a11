//! A list of unexpected messages from which a claimed one is unlinked twice: `claim_unlinks_twice`.
//!
//! The second unlinking joins the neighbours that the message had at the peek. That cuts off what
//! has come between them since, and where a neighbour has been freed, it leaves a dangling link.

use muslin_models::rules::Death;
use rustc_hash::FxHashMap;

use super::incidents::Effect;
use super::ledger::Origin;
use super::random::Serial;
use super::table::{Ep, Tx};
use super::{Fabric, Memory};

/// An endpoint's list of tagged messages. `None` as a neighbour is the list's own head.
#[derive(Default)]
pub(super) struct Relinking {
    neighbours: FxHashMap<Tx, [Option<Serial>; 2]>,
    /// Whether a walk past the last message meets freed memory.
    is_end_dangling: bool,
    /// Whether new messages are appended to a freed one, where no walk finds them.
    is_tail_freed: bool,
    /// A message whose backward link dangles, so that removing it leaves it in the list.
    unremovable: Option<Serial>,
}

impl<M: Memory> Fabric<M> {
    fn tagged_messages(&self, ep: Ep) -> Vec<(Tx, Serial)> {
        let messages = self.endpoints[ep].unexpected[1].iter();
        messages
            .map(|(_, tx)| (tx, self.transfers[tx].origin.serial))
            .collect()
    }

    /// A message is about to leave the list, for a claim or for good.
    #[cold]
    pub(super) fn note_unlinking(&mut self, tx: Tx) {
        let ep = self.transfers[tx].to;
        let messages = self.tagged_messages(ep);
        let (Some(index), Some(list)) = (
            messages.iter().position(|it| it.0 == tx),
            &mut self.endpoints[ep].relinking,
        ) else {
            return;
        };
        let serial = |index: Option<usize>| Some(messages.get(index?)?.1);
        let next = serial(Some(index + 1));
        list.neighbours
            .insert(tx, [serial(index.checked_sub(1)), next]);
        list.is_end_dangling |= list.unremovable == Some(messages[index].1);
        list.is_tail_freed &= next.is_some();
    }

    /// A claimed message is received or discarded.
    #[cold]
    pub(super) fn unlink_again(&mut self, tx: Tx) {
        let ep = self.transfers[tx].to;
        let messages = self.tagged_messages(ep);
        let Some(list) = &mut self.endpoints[ep].relinking else {
            return;
        };
        let [previous, next] = list.neighbours.remove(&tx).unwrap_or_default();
        let place = |serial| messages.iter().position(|it| it.1 == serial);
        let start = previous.map_or(Some(0), |it| Some(place(it)? + 1));
        let cut_off = match (start, next.map_or(Some(messages.len()), place)) {
            (Some(start), Some(end)) => start..end,
            (Some(start), None) => {
                list.is_end_dangling = true;
                start..messages.len()
            }
            (None, end) => {
                list.is_tail_freed |= next.is_none();
                list.unremovable = next.filter(|_| end.is_some()).or(list.unremovable);
                0..0
            }
        };
        for (tx, _) in &messages[cut_off] {
            self.cut_off(*tx);
        }
    }

    /// A tagged message has been added to the list.
    #[cold]
    pub(super) fn note_linking(&mut self, tx: Tx) {
        let list = self.endpoints[self.transfers[tx].to].relinking.as_ref();
        if list.is_some_and(|it| it.is_tail_freed || it.is_end_dangling) {
            self.cut_off(tx);
        }
    }

    fn cut_off(&mut self, tx: Tx) {
        let endpoint = &mut self.endpoints[self.transfers[tx].to];
        if let Some((position, _)) = endpoint.unexpected[1].find(0, u64::MAX, |it| it == tx) {
            let rule = endpoint.profile.settings.causes.claim_unlinks_twice;
            self.remove_unexpected(self.transfers[tx].to, 1, position);
            self.lose(tx, Effect::FalseSuccess, rule);
            self.stop_waiting(tx);
        }
    }

    /// The provider walks the list to its end, in a search that finds nothing or when it closes.
    #[cold]
    pub(super) fn walk_to_end(&mut self, origin: &Origin) {
        let endpoint = &self.endpoints[origin.ep];
        if endpoint
            .relinking
            .as_ref()
            .is_some_and(|it| it.is_end_dangling)
        {
            let rule = endpoint.profile.settings.causes.claim_unlinks_twice;
            self.die(
                self.rank_of(origin.ep),
                rule,
                Death::Crash,
                origin.call,
                origin.place,
            );
        }
    }
}
