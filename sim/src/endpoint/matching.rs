//! An endpoint's posted receives and unexpected messages, and which of them belong together.

use muslin_models::rules::{Fact, RuleId, Settings};
use muslin_transport::Flags;

use super::records::Records;
use super::relinking::Relinking;
use super::tag_queue::{Position, TagQueue};
use crate::base::{Rx, Tx};
use crate::ledger::{Ledger, Receive, Transfer};
use crate::policy::Profile;

/// The index of the tagged queue in a pair. Untagged operations have the other.
pub const TAGGED: usize = 1;

#[inline(always)]
pub fn queue_of(flags: Flags) -> usize {
    usize::from(flags.contains(Flags::TAGGED))
}

pub struct Matching {
    posted: [TagQueue<Rx>; 2],
    unexpected: [TagQueue<Tx>; 2],
    /// `FI_OPT_MIN_MULTI_RECV`
    minimum: usize,
    /// The provider's records, if a rule or setting depends on what is left in them.
    pub records: Option<Box<Records>>,
    relinking: Option<Box<Relinking>>,
    rare: Option<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    /// The messages that a peek has claimed, each with the peek's context.
    claimed: Vec<(Option<u64>, Tx)>,
    /// A value of `FI_OPT_MIN_MULTI_RECV` that a rule made the provider ignore.
    ignored_minimum: Option<(usize, RuleId)>,
}

#[inline(always)]
fn accepts_source(receive: &Receive, message: &Transfer, settings: &Settings) -> bool {
    receive
        .source
        .is_none_or(|source| source == message.origin.ep)
        || (settings.strangers_match_any && message.facts.has(Fact::Stranger))
}

impl Matching {
    pub(super) fn new(profile: &Profile) -> Self {
        Self {
            posted: Default::default(),
            unexpected: Default::default(),
            minimum: profile.settings.min_multi_recv.0 as usize,
            records: profile.reuses_records.then(Box::default),
            relinking: profile.settings.claim_unlinks_twice.then(Box::default),
            rare: None,
        }
    }

    #[inline(always)]
    pub fn posted(&self, queue: usize) -> &TagQueue<Rx> {
        &self.posted[queue]
    }

    #[inline(always)]
    pub fn unexpected(&self, queue: usize) -> &TagQueue<Tx> {
        &self.unexpected[queue]
    }

    /// All posted receives, the untagged ones first.
    pub fn receives(&self) -> impl Iterator<Item = Rx> {
        self.posted.iter().flat_map(TagQueue::items)
    }

    /// All unexpected messages that no peek has claimed, the untagged ones first.
    pub fn messages(&self) -> impl Iterator<Item = Tx> {
        self.unexpected.iter().flat_map(TagQueue::items)
    }

    pub fn claimed(&self) -> impl Iterator<Item = Tx> {
        self.rare
            .iter()
            .flat_map(|it| &it.claimed)
            .map(|(_, tx)| *tx)
    }

    #[inline(always)]
    pub fn minimum(&self) -> usize {
        self.minimum
    }

    pub fn ignored_minimum(&self) -> Option<(usize, RuleId)> {
        self.rare.as_ref()?.ignored_minimum
    }

    pub fn set_minimum(&mut self, minimum: usize, ignored_by: Option<RuleId>) {
        self.rare.get_or_insert_default().ignored_minimum = ignored_by.map(|rule| (minimum, rule));
        if ignored_by.is_none() {
            self.minimum = minimum;
        }
    }

    #[inline(always)]
    pub fn post(&mut self, rx: Rx, receive: &Receive) {
        self.posted[queue_of(receive.flags)].push(receive.tag, receive.ignore, rx);
    }

    #[inline(always)]
    pub fn remove_receive(&mut self, queue: usize, position: Position) {
        self.posted[queue].remove(position);
    }

    /// Removes the oldest posted receive with this context.
    pub fn cancel(&mut self, ledger: &Ledger, context: u64) -> Option<Rx> {
        self.posted.iter_mut().find_map(|queue| {
            let (position, rx) = queue
                .iter()
                .find(|(_, rx)| ledger[*rx].origin.context == Some(context))?;
            queue.remove(position);
            Some(rx)
        })
    }

    pub fn take_receives(&mut self) -> Vec<Rx> {
        let receives = self.receives().collect();
        self.posted = Default::default();
        receives
    }

    /// The posted receive that an arriving message gets.
    #[inline(always)]
    pub fn find_receive(
        &mut self,
        ledger: &Ledger,
        message: &Transfer,
        settings: &Settings,
    ) -> Option<(Position, Rx)> {
        if settings.directed_first
            && let Some(found) = self.find_receive_that(ledger, message, settings, true)
        {
            return Some(found);
        }
        self.posted[queue_of(message.flags)].find(message.tag, 0, |rx| {
            accepts_source(&ledger[rx], message, settings)
        })
    }

    /// Whether both a directed receive and one for any source would take a message.
    pub fn is_contested(
        &mut self,
        ledger: &Ledger,
        message: &Transfer,
        settings: &Settings,
    ) -> bool {
        [true, false].into_iter().all(|is_directed| {
            self.find_receive_that(ledger, message, settings, is_directed)
                .is_some()
        })
    }

    #[inline(never)]
    fn find_receive_that(
        &mut self,
        ledger: &Ledger,
        message: &Transfer,
        settings: &Settings,
        is_directed: bool,
    ) -> Option<(Position, Rx)> {
        let wants = |rx: Rx| {
            ledger[rx].source.is_some() == is_directed
                && accepts_source(&ledger[rx], message, settings)
        };
        self.posted[queue_of(message.flags)].find(message.tag, 0, wants)
    }

    pub fn keep_unexpected(&mut self, tx: Tx, message: &Transfer) {
        self.unexpected[queue_of(message.flags)].push(message.tag, 0, tx);
    }

    pub fn remove_message(&mut self, queue: usize, position: Position) {
        self.unexpected[queue].remove(position);
    }

    /// The oldest unexpected message for which `is_it` holds, whatever its tag.
    pub fn find_message_that(
        &mut self,
        queue: usize,
        is_it: impl Fn(Tx) -> bool,
    ) -> Option<(Position, Tx)> {
        self.unexpected[queue].find(0, u64::MAX, is_it)
    }

    /// The unexpected message that a new receive or a peek gets. `has_source_address` accepts the
    /// messages of a removed peer that had the address which the receive's source has now.
    pub fn find_message(
        &mut self,
        ledger: &Ledger,
        receive: &Receive,
        settings: &Settings,
        has_source_address: impl Fn(&Transfer) -> bool,
    ) -> Option<(Position, Tx)> {
        let is_wanted = |tx: Tx| {
            accepts_source(receive, &ledger[tx], settings) || has_source_address(&ledger[tx])
        };
        let queue = &mut self.unexpected[queue_of(receive.flags)];
        if let Some(records) = self
            .records
            .as_deref()
            .filter(|_| !settings.masks_unexpected)
        {
            let fits = |tx: Tx| (ledger[tx].tag ^ receive.tag) & !records.mask_of(tx) == 0;
            return queue.find(0, u64::MAX, |tx| fits(tx) && is_wanted(tx));
        }
        let oldest = queue.find(receive.tag, receive.ignore, is_wanted)?;
        let is_in_socket = |tx: Tx| settings.is_socket() && ledger[tx].facts.has(Fact::Stalled);
        if !is_in_socket(oldest.1) {
            return Some(oldest);
        }
        // A provider looks at the messages that it has stored before it reads a socket again.
        let stored = queue.find(receive.tag, receive.ignore, |tx| {
            is_wanted(tx) && !is_in_socket(tx)
        });
        stored.or(Some(oldest))
    }

    pub fn claim(&mut self, context: Option<u64>, tx: Tx) {
        self.rare
            .get_or_insert_default()
            .claimed
            .push((context, tx));
    }

    pub fn take_claimed(&mut self, context: Option<u64>) -> Option<Tx> {
        let claimed = &mut self.rare.as_mut()?.claimed;
        let index = claimed.iter().position(|(it, _)| *it == context)?;
        Some(claimed.remove(index).1)
    }

    /// Removes the messages for which `is_it` holds: the unexpected ones, and the claimed ones.
    pub fn take_messages(&mut self, is_it: impl Fn(Tx) -> bool) -> (Vec<Tx>, Vec<Tx>) {
        let mut unexpected = Vec::new();
        for queue in &mut self.unexpected {
            while let Some((position, tx)) = queue.find(0, u64::MAX, &is_it) {
                queue.remove(position);
                unexpected.push(tx);
            }
        }
        let claimed = self.claimed().filter(|tx| is_it(*tx)).collect();
        (self.rare.iter_mut()).for_each(|it| it.claimed.retain(|(_, tx)| !is_it(*tx)));
        (unexpected, claimed)
    }

    /// The state of the tagged list, if the provider unlinks a claimed message twice.
    #[inline(always)]
    pub fn relinking(&self) -> Option<&Relinking> {
        self.relinking.as_deref()
    }

    /// A tagged message is about to be removed.
    pub fn unlink(&mut self, tx: Tx) {
        if let Some(relinking) = &mut self.relinking {
            relinking.unlink(&Vec::from_iter(self.unexpected[TAGGED].items()), tx);
        }
    }

    /// A claimed message is received or discarded. Returns the messages that the provider then loses.
    pub fn unlink_again(&mut self, tx: Tx) -> Vec<Tx> {
        let Some(relinking) = &mut self.relinking else {
            return Vec::new();
        };
        let list: Vec<_> = self.unexpected[TAGGED].items().collect();
        list[relinking.unlink_again(&list, tx)].to_vec()
    }

    pub(super) fn check(&self) {
        self.posted.iter().for_each(TagQueue::check);
        self.unexpected.iter().for_each(TagQueue::check);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Ep, Origin};
    use crate::memory::Segments;

    #[test]
    fn a_message_gets_the_oldest_receive_that_accepts_its_tag_and_source() {
        let profile = Profile::example("");
        let (mut matching, mut ledger) = (Matching::new(&profile), Ledger::default());
        let wanted = [
            (7, 0, Some(Ep(3))),
            (8, 0, None),
            (6, 1, None),
            (7, 0, Some(Ep(0))),
        ];
        let receives = wanted.map(|(tag, ignore, source)| {
            let mut receive = Receive::new(
                Origin::example(),
                (Flags::TAGGED, Default::default()),
                Segments::new(),
            );
            (receive.tag, receive.ignore, receive.source) = (tag, ignore, source);
            let rx = ledger.insert_receive(receive);
            matching.post(rx, &ledger[rx]);
            rx
        });
        matching.check();
        let mut message = Transfer::example();
        (message.flags, message.tag) = (Flags::TAGGED, 7);
        let mut find = |directed_first| {
            let settings = Settings {
                directed_first,
                ..Settings::default()
            };
            matching
                .find_receive(&ledger, &message, &settings)
                .map(|(_, rx)| rx)
        };
        assert_eq!(
            [find(false), find(true)],
            [Some(receives[2]), Some(receives[3])]
        );
    }
}
