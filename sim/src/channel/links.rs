//! A link is one direction of the path between two endpoints. Links are made on first use.

use std::collections::VecDeque;

use muslin_models::rules::{Fact, Facts, RuleId, Settings};
use muslin_transport::Code;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::order::ArrivalOrder;
use super::packet::Packet;
use super::sources::StaleSources;
use super::watches::Watches;
use crate::base::{Ep, Fifo, LinkKey, Table, TableKey, Tx, grown};
use crate::net::Route;

/// An endpoint's first few links are found by a scan, and the rest in a map.
const SCANNED_LINKS: usize = 2;

/// What a link's sender believes about the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Idle,
    Connecting,
    Up,
    Broken,
}

pub struct Link {
    pub from: Ep,
    pub to: Ep,
    /// Grows with each break of the connection, so that packets from before it can be told apart.
    pub epoch: u32,
    pub state: State,
    /// The error of the next post, if the peer has reset the connection and `from` has yet to notice.
    pub reset: Option<Code>,
    /// Whether operations whose order was not promised may pass each other.
    pub may_reorder: bool,
    /// Whether its operations keep their order with those of other links to the same endpoint.
    pub joins_one_queue: bool,
    pub route: Route,
    /// How near the two endpoints are, whether `to` has closed, and who opened the connection.
    pub facts: Facts,
    /// How many of its transfers have not completed.
    pub unfinished: u32,
    /// How many of its messages wait at `to` for a receive.
    pub unexpected: u32,
    pub order: ArrivalOrder,
    /// The transfers that wait for a connection, for the send window or behind a fence.
    pub backlog: Fifo<Tx>,
    pub stall: Option<Box<Stall>>,
    pub broken_by: Option<RuleId>,
}

/// The receiver of a link has stopped reading it.
pub struct Stall {
    pub rule: RuleId,
    /// The transfer at which it stopped.
    pub head: Tx,
    /// Whether the stall ends when a receive takes that message.
    pub is_until_matched: bool,
    /// Whether the receiver has asked the sender to send again.
    pub awaits_resend: bool,
    pub packets: VecDeque<Packet>,
}

impl Link {
    pub fn awaits_resend(&self) -> bool {
        self.stall.as_ref().is_some_and(|it| it.awaits_resend)
    }

    pub fn new((from, to): (Ep, Ep), route: Route, facts: Facts, may_reorder: bool) -> Self {
        Self {
            from,
            to,
            route,
            facts,
            may_reorder,
            joins_one_queue: false,
            epoch: 0,
            state: State::Idle,
            reset: None,
            unfinished: 0,
            unexpected: 0,
            order: ArrivalOrder::default(),
            backlog: Fifo::default(),
            stall: None,
            broken_by: None,
        }
    }

    pub fn is_stalled_at(&self, tx: Tx) -> bool {
        self.stall.as_ref().is_some_and(|stall| stall.head == tx)
    }

    /// Whether its receiver has left bytes in the socket, in which case closing resets it.
    pub fn has_unread_bytes(&self, size_of: impl Fn(Tx) -> usize) -> bool {
        /// How much a provider reads ahead into a buffer of its own.
        const READ_AHEAD: usize = 9000;
        self.stall
            .as_ref()
            .is_some_and(|it| !it.packets.is_empty() || size_of(it.head) > READ_AHEAD)
    }
}

#[derive(Default)]
pub struct Channels {
    links: Table<LinkKey, Link>,
    /// By endpoint.
    outgoing: Vec<SmallVec<[LinkKey; SCANNED_LINKS]>>,
    by_ends: FxHashMap<(Ep, Ep), LinkKey>,
    /// The links on which flow control has dropped operations, and perhaps some that have recovered.
    asked_for_resend: Vec<LinkKey>,
    pub sources: StaleSources,
    pub watches: Watches,
}

crate::base::read_by_key!(Channels, links[LinkKey] -> Link);

impl Channels {
    pub fn reserve(&mut self, ranks: usize) {
        self.links.reserve(2 * ranks);
        self.outgoing.reserve_exact(ranks);
    }

    pub fn iter(&self) -> impl Iterator<Item = (LinkKey, &Link)> {
        self.links.iter()
    }

    /// An endpoint's links to its peers. A connected endpoint has one.
    pub fn outgoing(&self, ep: Ep) -> &[LinkKey] {
        self.outgoing.get(ep.index()).map_or(&[], |links| links)
    }

    pub fn between(&self, from: Ep, to: Ep) -> Option<LinkKey> {
        let mut first = self.outgoing(from).iter().take(SCANNED_LINKS);
        first
            .find(|key| self.links[**key].to == to)
            .or_else(|| self.by_ends.get(&(from, to)))
            .copied()
    }

    /// Adds a link and its reverse, and returns the first.
    pub fn add_pair(&mut self, pair: [Link; 2]) -> LinkKey {
        pair.map(|link| {
            let ends = (link.from, link.to);
            let key = self.links.push(link);
            let outgoing = grown(&mut self.outgoing, ends.0.index());
            outgoing.push(key);
            if outgoing.len() > SCANNED_LINKS {
                self.by_ends.entry(ends).or_insert(key);
            }
            key
        })[0]
    }

    pub fn set_state(&mut self, key: LinkKey, state: State) {
        self.links[key].state = state;
    }

    pub fn set_fact(&mut self, key: LinkKey, fact: Fact, holds: bool) {
        let facts = &mut self.links[key].facts;
        *facts = facts.without(fact).with(fact, holds);
    }

    /// A handshake has reached the sender of a link.
    pub fn establish(&mut self, key: LinkKey) {
        let link = &mut self.links[key];
        link.state = State::Up;
        self.watches.end(key, link.from);
        self.sources.take_record(link.from, key);
    }

    /// The sender of a link learns that its connection is gone, and starts a new epoch.
    pub fn tear_down(&mut self, key: LinkKey, epoch: u32, stays_broken: bool) {
        let link = &mut self.links[key];
        link.state = if stays_broken {
            State::Broken
        } else {
            State::Idle
        };
        (link.epoch, link.reset, link.facts) = (epoch, None, link.facts.without(Fact::Accepted));
        self.watches.end(key, link.from);
        if self.links[key.reverse()].unexpected == 0 {
            self.sources.forget_address(key);
        }
    }

    pub fn blame_break(&mut self, key: LinkKey, rule: Option<RuleId>) {
        self.links[key].broken_by = rule;
        self.links[key.reverse()].broken_by = rule;
    }

    pub fn set_reset(&mut self, key: LinkKey, code: Code) {
        self.links[key].reset = Some(code);
    }

    /// The error that a reset socket gives a post. Only the first post gets the reset's own code.
    pub fn report_reset(&mut self, key: LinkKey) -> Option<Code> {
        self.links[key]
            .reset
            .as_mut()
            .map(|code| std::mem::replace(code, Code::ENOTCONN))
    }

    /// Tells an endpoint's rank to retry every peer that it waits to connect to, because the
    /// endpoint's addresses have changed.
    pub fn end_watches(&mut self, ep: Ep) {
        if let Some(links) = self
            .outgoing
            .get(ep.index())
            .filter(|_| !self.watches.is_empty())
        {
            links.iter().for_each(|link| self.watches.end(*link, ep));
        }
    }

    #[inline(always)]
    pub fn order_mut(&mut self, key: LinkKey) -> &mut ArrivalOrder {
        &mut self.links[key].order
    }

    #[inline(always)]
    pub fn count_post(&mut self, key: LinkKey) {
        self.links[key].unfinished += 1;
    }

    #[inline(always)]
    pub fn count_completion(&mut self, key: LinkKey) -> &Link {
        let link = &mut self.links[key];
        link.unfinished -= 1;
        link
    }

    pub fn count_unexpected(&mut self, key: LinkKey) {
        self.links[key].unexpected += 1;
    }

    pub fn count_matched(&mut self, key: LinkKey) {
        self.links[key].unexpected -= 1;
    }

    pub fn push_backlog(&mut self, key: LinkKey, tx: Tx) {
        self.links[key].backlog.push_back(tx);
    }

    pub fn pop_backlog(&mut self, key: LinkKey) {
        self.links[key].backlog.drop_front();
    }

    pub fn clear_backlog(&mut self, key: LinkKey) {
        self.links[key].backlog = Fifo::default();
    }

    pub fn stall(&mut self, key: LinkKey, stall: Stall) {
        debug_assert!(
            self.links[key].stall.is_none(),
            "a stalled link is not read"
        );
        self.links[key].stall = Some(Box::new(stall));
    }

    pub fn take_stall(&mut self, key: LinkKey) -> Option<Box<Stall>> {
        self.links[key].stall.take()
    }

    /// Queues a packet behind its link's stall, if it must wait there. `settings` are the receiver's.
    #[cold]
    pub fn hold_behind_stall(&mut self, packet: Packet, settings: &Settings) -> bool {
        let was_accepted = self.links[packet.link.reverse()].facts.has(Fact::Accepted);
        let stall = self.links[packet.link].stall.as_mut();
        let stall = stall.filter(|_| packet.kind.waits_behind_stall(settings, was_accepted));
        stall.map(|stall| stall.packets.push_back(packet)).is_some()
    }

    /// The receiver of a link asks for what it has dropped. False if the stall has ended since.
    pub fn ask_for_resend(&mut self, key: LinkKey) -> bool {
        self.asked_for_resend
            .retain(|it| self.links[*it].awaits_resend());
        let stall = self.links[key].stall.as_mut();
        let is_stalled = stall.map(|it| it.awaits_resend = true).is_some();
        self.asked_for_resend.extend(is_stalled.then_some(key));
        is_stalled
    }

    /// A link on which an endpoint waits for what it has dropped.
    pub fn awaited_resend(&self, ep: Ep) -> Option<&Link> {
        let mut links = self.asked_for_resend.iter().map(|key| &self.links[*key]);
        links.find(|it| it.to == ep && it.awaits_resend())
    }

    /// Puts the packets that an earlier stall held back behind the link's new stall.
    pub fn requeue_behind_stall(&mut self, key: LinkKey, packets: &mut VecDeque<Packet>) {
        if let Some(stall) = &mut self.links[key].stall {
            stall.packets.append(packets);
        }
    }

    pub fn check(&self) {
        for (key, link) in self.links.iter() {
            let reverse = &self.links[key.reverse()];
            assert_eq!(
                (link.from, link.to),
                (reverse.to, reverse.from),
                "links come in pairs"
            );
            assert!(
                self.outgoing(link.from).contains(&key),
                "an endpoint knows its links"
            );
            assert!(
                link.backlog.len() <= link.unfinished as usize,
                "a backlog holds only unfinished transfers"
            );
            let mut held = link.stall.iter().flat_map(|it| &it.packets);
            assert!(
                held.all(|it| it.link == key),
                "a stall holds only its own link's packets"
            );
            link.order.check();
        }
    }
}

#[cfg(test)]
mod tests {
    use muslin_models::Model;
    use muslin_models::rules::Channel;
    use muslin_models::schema::Path;

    use super::super::packet::Kind;
    use super::*;
    use crate::net::Net;

    fn connect(channels: &mut Channels, from: Ep, to: Ep) -> LinkKey {
        let route = Net::<()>::new(Model::named("ideal").unwrap().timing()).route(
            Path::Host,
            (0, 0),
            (1, 0),
        );
        channels.add_pair(
            [(from, to), (to, from)].map(|ends| Link::new(ends, route, Facts::default(), false)),
        )
    }

    #[test]
    fn each_pair_of_endpoints_finds_its_link_in_both_directions() {
        let mut channels = Channels::default();
        let links: Vec<_> = (1..6)
            .map(|peer| connect(&mut channels, Ep(0), Ep(peer)))
            .collect();
        channels.check();
        for (peer, link) in (1..).map(Ep).zip(links) {
            assert_eq!(channels.between(Ep(0), peer), Some(link));
            assert_eq!(channels.between(peer, Ep(0)), Some(link.reverse()));
        }
        assert_eq!(channels.between(Ep(1), Ep(2)), None);
    }

    #[test]
    fn a_stall_holds_acknowledgements_only_in_a_byte_stream() {
        let mut channels = Channels::default();
        let (link, head) = (connect(&mut channels, Ep(0), Ep(1)), Tx::default());
        channels.stall(
            link,
            Stall {
                awaits_resend: false,
                rule: RuleId(0),
                head,
                is_until_matched: true,
                packets: VecDeque::new(),
            },
        );
        let mut holds = |kind, byte_stream| {
            let settings = Settings {
                channel: if byte_stream {
                    Channel::Socket
                } else {
                    Channel::Messages
                },
                ..Settings::default()
            };
            channels.hold_behind_stall(
                Packet {
                    kind,
                    link,
                    to: Ep(1),
                    epoch: 0,
                },
                &settings,
            )
        };
        assert!(holds(Kind::Operation(head), false));
        assert_eq!(
            [false, true].map(|it| holds(Kind::Ack(head), it)),
            [false, true]
        );
    }
}
