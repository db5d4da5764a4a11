//! Which receive a message gets, and which message a receive.

use muslin_models::rules::Fact;

use super::ledger::{Receive, Transfer};
use super::matching::Position;
use super::receive::queue_of;
use super::table::{Rx, Tx};
use super::{Fabric, Memory};

impl Receive {
    /// `accepts_strangers` is the setting `strangers_match_any`.
    #[inline(always)]
    fn accepts_source(&self, message: &Transfer, accepts_strangers: bool) -> bool {
        self.source.is_none_or(|source| source == message.origin.ep)
            || (accepts_strangers && message.facts.has(Fact::Stranger))
    }
}

impl<M: Memory> Fabric<M> {
    /// The unexpected message that a new receive or a peek finds.
    #[inline]
    pub(super) fn find_message(&mut self, rx: Rx) -> Option<(Position, Tx)> {
        let receive = &self.receives[rx];
        let accepts_strangers = self.endpoints[receive.origin.ep]
            .profile
            .settings
            .strangers_match_any;
        // A removed peer's messages may keep an address that the receive's source now has.
        let removed = &self.stale_sources.removed;
        let address = (receive.source.filter(|_| !removed.is_empty()))
            .and_then(|source| self.addr_of(receive.origin.ep, source));
        let is_wanted = |tx: Tx| {
            let message = &self.transfers[tx];
            receive.accepts_source(message, accepts_strangers)
                || address.is_some_and(|it| removed.get(&message.link.reverse()) == Some(&it))
        };
        let endpoint = &mut self.endpoints[receive.origin.ep];
        let (queue, settings) = (
            &mut endpoint.unexpected[queue_of(receive.flags)],
            &endpoint.profile.settings,
        );
        if let Some(records) = endpoint
            .records
            .as_deref()
            .filter(|_| !settings.masks_unexpected)
        {
            let fits = |tx: Tx| (self.transfers[tx].tag ^ receive.tag) & !records.mask_of(tx) == 0;
            return queue.find(0, u64::MAX, |tx| fits(tx) && is_wanted(tx));
        }
        let oldest = queue.find(receive.tag, receive.ignore, is_wanted)?;
        let is_in_socket =
            |tx: Tx| settings.byte_stream && self.transfers[tx].facts.has(Fact::Stalled);
        if !is_in_socket(oldest.1) {
            return Some(oldest);
        }
        // A provider looks at the messages that it has stored before it reads a socket again.
        let stored = queue.find(receive.tag, receive.ignore, |tx| {
            is_wanted(tx) && !is_in_socket(tx)
        });
        stored.or(Some(oldest))
    }

    /// The posted receive that an arriving message finds.
    #[inline(always)]
    pub(super) fn find_receive(&mut self, tx: Tx) -> Option<(Position, Rx)> {
        let prefers_directed = self.endpoints[self.transfers[tx].to]
            .profile
            .settings
            .directed_first;
        let directed =
            prefers_directed.then(|| self.find_receive_that(tx, |it| it.source.is_some()));
        directed
            .flatten()
            .or_else(|| self.find_receive_that(tx, |_| true))
    }

    /// Whether both a directed receive and one for any source would take a message.
    pub(super) fn is_contested(&mut self, tx: Tx) -> bool {
        self.find_receive_that(tx, |it| it.source.is_some())
            .is_some()
            && self
                .find_receive_that(tx, |it| it.source.is_none())
                .is_some()
    }

    #[inline(always)]
    fn find_receive_that(
        &mut self,
        tx: Tx,
        holds: impl Fn(&Receive) -> bool,
    ) -> Option<(Position, Rx)> {
        let transfer = &self.transfers[tx];
        let accepts_strangers = self.endpoints[transfer.to]
            .profile
            .settings
            .strangers_match_any;
        let wants = |rx: Rx| {
            holds(&self.receives[rx])
                && self.receives[rx].accepts_source(transfer, accepts_strangers)
        };
        self.endpoints[transfer.to].posted[queue_of(transfer.flags)].find(transfer.tag, 0, wants)
    }
}
